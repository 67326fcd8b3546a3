"""Changes to a config by dotted key, from Python, a file or the command line."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from perf_recipes.config.bare import MAX_DEPTH, Bare
from perf_recipes.config.spellings import OWNERS
from perf_recipes.errors import InvalidValueError

_DOTTED = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+", re.ASCII)


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Turn `section.key=value` arguments into changes for `ConfigContainer.update`."""
    changes: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = (part.strip() for part in argument.partition("="))
        if not equals or not key:
            raise InvalidValueError(f"{argument!r} is no override: write section.key=value")
        is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        value = text[1:-1] if is_quoted else Bare(text)
        if changes.setdefault(key, value) != value:
            raise InvalidValueError(f"{key} is given twice, as {changes[key]} and as {value}")
    return changes


def flatten(
    changes: Mapping[str, Any], is_field: Callable[[str], bool], prefix: str = ""
) -> Iterator[tuple[str, str, Any]]:
    """Yield (key as written, its owner, value). A pass-through's owner starts with "+"."""
    for name, value in changes.items():
        if not isinstance(name, str):
            raise InvalidValueError(f"{prefix}{name!r} is no setting: a key must be text")
        key = f"{prefix}{name}"
        if key.count(".") >= MAX_DEPTH:
            raise InvalidValueError(f"{key[:60]}...: nesting deeper than {MAX_DEPTH} is refused")
        is_passed = "+" in key or key.startswith("passthrough.")
        plain = key.replace("+", "").removeprefix("passthrough.")
        owner = OWNERS.get(plain, plain)
        if is_field(owner):
            yield key, owner, value
        elif isinstance(value, Mapping) and not (is_passed and "." in plain):
            if plain == "peft":
                yield key, "peft.", None
            yield from flatten(value, is_field, f"{key}.")
        elif not is_passed or plain.startswith("env_vars."):
            yield key, owner, value
        elif _DOTTED.fullmatch(plain) and not plain.startswith("cluster."):
            yield key, f"+{plain}", value
        else:
            raise InvalidValueError(f"{key} is no Bridge setting: write +section.key=value")
