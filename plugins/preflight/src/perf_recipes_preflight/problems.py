"""The problems that `check` reports, and how their fixes are worded."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

from perf_recipes import ConfigContainer, one_of

Severity = Literal["error", "warning"]
Remedy = Mapping[str, Any]
"""A change for `ConfigContainer.update` that removes a problem."""


@attrs.frozen
class Problem:
    """One thing that `check` found: an error, which stops the job, or a warning, which does not."""

    severity: Severity = attrs.field(validator=attrs.validators.in_(("error", "warning")))
    code: str
    """A stable name for the kind of problem, such as "global-batch"."""
    message: str
    fix: str = ""
    """How to remove the problem, in words."""
    remedies: tuple[Remedy, ...] = attrs.field(default=(), hash=False)
    """The fix as data: each is a change for `ConfigContainer.update` that removes this problem."""

    @property
    def is_error(self) -> bool:
        return self.severity == "error"

    def __str__(self) -> str:
        fix = f"\n  fix: {self.fix}" if self.fix else ""
        return f"{self.severity}[{self.code}]: {self.message}{fix}"


def spell(value: Any) -> str:
    """Return a value as it is written in a command-line override."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {spell(entry)}" for name, entry in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(spell, value)) + "]"
    return str(value)


def as_overrides(changes: Remedy) -> str:
    """Return changes as the `key=value` words of a command line."""
    words = []
    for key, value in changes.items():
        text = spell(value)
        needs_quotes = any(character in text for character in "|*( ")
        words.append(f"{key}='{text}'" if needs_quotes else f"{key}={text}")
    return " ".join(words)


def describe_remedies(remedies: Sequence[Remedy]) -> str:
    """Return remedies in words. Several numbers for one setting become "set KEY to 2, 4 or 8"."""
    numbers_by_change: dict[str, list[int]] = {}
    for remedy in remedies:
        (key, value), *other_settings = remedy.items()
        if type(value) is int and not other_settings:
            numbers_by_change.setdefault(key, []).append(value)
        else:
            numbers_by_change[as_overrides(remedy)] = []
    return "; or ".join(
        f"set {change} to {one_of(sorted(numbers))}" if numbers else f"set {change}"
        for change, numbers in numbers_by_change.items()
    )


def apply_and_drop_passthroughs(config: ConfigContainer, remedy: Remedy) -> None:
    """Update a config, and remove the pass-throughs that the remedy turns off."""
    config.update(remedy)
    for key in remedy:
        if key.startswith("+"):
            del config.passthrough[key.removeprefix("+")]
