"""The settings, arguments and defaults of each release of the engine.

The files in engines/ are extracted from the releases by tests/engine/engine_facts.py.
"""

import functools
import json
from collections.abc import Mapping
from importlib import resources
from typing import Any, NamedTuple

from perf_recipes import OWNERS
from perf_recipes_megatron.translate.names import NAMES, flag_for, name_of
from perf_recipes_preflight import RELEASES

# At start-up, Bridge overwrites some settings with those of the same name in another section.
_OVERWRITING_SECTIONS = ("mixed_precision", "comm_overlap")
_OVERWRITTEN_SECTIONS = ("model", "ddp", "optimizer")
# Where several sections have a name, the first of these is the one that counts.
_SECTIONS_BY_PRIORITY = (*_OVERWRITING_SECTIONS, "model", "rng", "validation", "optimizer", "ddp")


class Argument(NamedTuple):
    """One argument of Megatron-LM's parser."""

    default: Any
    takes: str
    """`switch`, `int`, `float` or `text`. An `s` at the end means a list."""
    flags: Mapping[str, Any]
    """The flags that set it. For a switch, each with the value that it sets."""

    @property
    def kind(self) -> str:
        return self.takes.removesuffix("s")

    @property
    def takes_list(self) -> bool:
        return self.takes.endswith("s")


class Engine:
    """One release of Megatron Bridge, with the Megatron-LM of the same Megatron Core."""

    def __init__(self, release: str) -> None:
        file = resources.files(__package__) / "engines" / f"{release}.json"
        sections = json.loads(file.read_text(encoding="utf-8"))
        self.release = release
        self.presets: dict[str, str] = sections.pop("presets")
        """A digest of each preset for TP overlap."""
        self.choices: dict[str, list[str]] = sections.pop("choices")
        """The values that an argument allows, if it has a fixed set."""
        self.architectures = frozenset(sections.pop("architectures"))
        """The Hugging Face architectures that Bridge takes."""
        self.arguments = {
            name: Argument(default, takes, flags[0] if flags else {flag_for(name): True})
            for name, (default, takes, *flags) in sections.pop("megatron_lm").items()
        }
        """Megatron-LM's arguments, by name."""
        self.defaults = {
            f"{section}.{name}": default
            for section, values in sections.items()
            for name, default in values.items()
        }
        """Bridge's defaults, by dotted key."""
        self._key_by_name = _keys_by_name(sections)

    def owner(self, key: str) -> str:
        """Return the key whose value ends up in Bridge's setting `key`."""
        section, _, name = key.partition(".")
        winner = self._key_by_name.get(name, key)
        if section in _OVERWRITTEN_SECTIONS and winner.startswith(_OVERWRITING_SECTIONS):
            key = winner
        return OWNERS.get(key, key)

    def key_of(self, argument: str) -> str | None:
        """Return the key for an argument of Megatron-LM, if Bridge has that setting."""
        key = self._key_by_name.get(argument)
        return self.owner(key) if key else None

    def argument_of(self, key: str) -> str | None:
        """Return Megatron-LM's argument for a key, if it has one."""
        name = name_of(key).argument or key.partition(".")[2]
        return name if name in self.arguments and self.key_of(name) == key else None


def _keys_by_name(sections: dict[str, dict[str, Any]]) -> dict[str, str]:
    top_level = [section for section in sections if "." not in section and section != "peft"]
    keys = {name.argument: name.key for name in NAMES.values() if name.argument}
    for section in (*_SECTIONS_BY_PRIORITY, *top_level):
        for name in sections[section]:
            keys.setdefault(name, f"{section}.{name}")
    return keys


@functools.cache
def engine_of(release: str) -> Engine:
    """Return a release's engine, or the newest for a release that has no record."""
    newest = list(RELEASES)[-1]
    return Engine(release if release in RELEASES else newest)
