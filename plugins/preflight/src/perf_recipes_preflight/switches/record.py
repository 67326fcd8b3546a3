"""The record of one speed switch: when it is on, how to turn it off, and where it is right."""

from collections.abc import Callable, Collection, Mapping
from operator import attrgetter
from typing import Any, Literal

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_preflight.problems import Remedy

Trait = Literal["data", "packs", "images", "adapters", "weights", "export"]
"""Something that a real run can have, and that a speed switch may not be right with."""
EVERY_TRAIT: frozenset[Trait] = frozenset(
    ("data", "packs", "images", "adapters", "weights", "export")
)
"""All the traits of a real run: data, packs, images, adapters, weights and export."""
TRAINED = "trained"
"""A switch's `evidence` when training tests get the same loss and gradient with it on and off."""


@attrs.frozen
class Harm:
    """A known way in which a speed switch spoils a run. `check` reports it as an error."""

    traits: tuple[Trait, ...]
    """The harm applies to a run with any one of these traits."""
    why: str
    """What goes wrong, as the user reads it."""
    releases: tuple[str, ...] | None = None
    """The releases of Megatron Bridge that have the fault. None means all of them."""
    when: Callable[[ConfigContainer], object] = lambda config: True
    """A further condition on the config."""


@attrs.frozen(kw_only=True)
class Switch:
    """The record of a speed switch, which says in which real runs it is known to be right."""

    name: str
    """A few words that name the switch for the user."""
    is_on: Callable[[ConfigContainer], object]
    """Tells whether a config has the switch on."""
    off: Callable[[ConfigContainer], Remedy]
    """Returns the changes that turn the switch off in a config."""
    right_with: Collection[Trait]
    """A real run keeps the switch only if all of the run's traits are here, and no harm applies."""
    evidence: str
    """`TRAINED`, or if only a GPU runs it, a place in the engine's source: `FILE: NAME`."""
    does: str = ""
    """One sentence on what the switch does, for `show --explain`."""
    harms: tuple[Harm, ...] = ()
    needs_several_gpus: bool = False
    """If true, a rehearsal on one GPU turns the switch off."""
    keys: tuple[str, ...] = ()
    """The settings that make up the switch. A pass-through starts with "+"."""

    @classmethod
    def of_settings(
        cls, name: str, off: Mapping[str, Any], *, on: Collection[Any] | None = None, **known: Any
    ) -> "Switch":
        """Make a record from `off`, the settings and values that turn a switch off.

        The switch is on when the first of those settings has a value in `on`, or by default any
        true value. The other arguments are fields of Switch.
        """
        first = next(iter(off))
        read = _reader_of(first)
        is_on = read if on is None else lambda config: read(config) in on
        return cls(name=name, is_on=is_on, off=lambda config: off, keys=tuple(off), **known)


def _reader_of(key: str) -> Callable[[ConfigContainer], Any]:
    if key.startswith("+"):
        name = key.removeprefix("+")
        return lambda config: config.passthrough.get(name)
    return attrgetter(key)


def always_right(name: str, key: str, evidence: str = TRAINED, *, does: str = "") -> Switch:
    """Make the record of a single boolean setting that is right in every real run."""
    return Switch.of_settings(
        name, {key: False}, right_with=EVERY_TRAIT, evidence=evidence, does=does
    )


def all_but(*traits: Trait) -> frozenset[Trait]:
    """Return every trait except these."""
    return EVERY_TRAIT.difference(traits)


def unproven(
    name: str, *keys: str, evidence: str, does: str, on_when_false: bool = False
) -> Switch:
    """Make the record of pass-throughs that no real run keeps. The first says if it is on."""
    first, off = _reader_of(keys[0]), dict.fromkeys(keys)
    return Switch(
        name=name,
        is_on=lambda config: first(config) is False if on_when_false else first(config),
        off=lambda config: off,
        right_with=(),
        evidence=evidence,
        does=does,
        keys=keys,
    )
