"""What is known of one speed switch."""

from collections.abc import Callable, Collection, Mapping
from operator import attrgetter
from typing import Any, Literal

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_preflight.problems import Remedy

Trait = Literal["data", "packs", "images", "adapters", "weights", "export"]
"""What a real run has, and a benchmark lacks."""
EVERY_TRAIT: frozenset[Trait] = frozenset(
    ("data", "packs", "images", "adapters", "weights", "export")
)
TRAINED = "trained"
"""As evidence: the training tests give the same loss and gradient with and without the switch."""


@attrs.frozen
class Harm:
    """A way in which a switch is known to spoil a run."""

    traits: tuple[Trait, ...]
    """Any one of them is enough."""
    why: str
    releases: tuple[str, ...] | None = None
    """None means every release."""
    when: Callable[[ConfigContainer], object] = lambda config: True
    """What else the config must have for it."""


@attrs.frozen(kw_only=True)
class Switch:
    name: str
    """In a few words, as the user reads it."""
    is_on: Callable[[ConfigContainer], object]
    off: Callable[[ConfigContainer], Remedy]
    right_with: Collection[Trait]
    """A real run keeps the switch only if all of its traits are here, and no harm applies."""
    evidence: str
    """`TRAINED`, or where only a GPU reaches it, a place in the engine: `FILE: NAME`."""
    harms: tuple[Harm, ...] = ()
    needs_several_gpus: bool = False
    """A rehearsal goes without it."""
    keys: tuple[str, ...] = ()
    """The settings that it stands for. A pass-through starts with "+"."""

    @classmethod
    def of_settings(
        cls, name: str, off: Mapping[str, Any], *, on: Collection[Any] | None = None, **known: Any
    ) -> "Switch":
        """A switch that the first setting of `off` turns on: by a value in `on`, or any true one.

        The other settings of `off` serve it, and go with it.
        """
        first = next(iter(off))
        read = _passed(first[1:]) if first.startswith("+") else attrgetter(first)
        is_on = read if on is None else lambda config: read(config) in on
        return cls(name=name, is_on=is_on, off=lambda config: off, keys=tuple(off), **known)


def _passed(key: str) -> Callable[[ConfigContainer], Any]:
    return lambda config: config.passthrough.get(key)


def all_but(*traits: Trait) -> frozenset[Trait]:
    return EVERY_TRAIT.difference(traits)
