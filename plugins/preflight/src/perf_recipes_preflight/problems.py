"""What a check reports."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

from perf_recipes import one_of

Severity = Literal["error", "warning"]
Remedy = Mapping[str, Any]


@attrs.frozen
class Problem:
    """An error stops the job. A warning lets it run, badly."""

    severity: Severity = attrs.field(validator=attrs.validators.in_(("error", "warning")))
    code: str
    message: str
    fix: str = ""
    remedies: tuple[Remedy, ...] = attrs.field(default=(), hash=False)
    """The fix as data: each is a change for `ConfigContainer.update` that removes this problem."""

    @property
    def is_error(self) -> bool:
        return self.severity == "error"

    def __str__(self) -> str:
        fix = f"\n  fix: {self.fix}" if self.fix else ""
        return f"{self.severity}[{self.code}]: {self.message}{fix}"


def spell(value: Any) -> str:
    """A value as an override writes it."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {spell(entry)}" for name, entry in value.items()) + "}"
    return f"[{','.join(map(spell, value))}]" if isinstance(value, list) else str(value)


def as_overrides(changes: Remedy) -> str:
    """Changes as they are typed on a command line."""
    texts = {key: spell(value) for key, value in changes.items()}
    return " ".join(
        f"{key}='{text}'" if any(mark in text for mark in "|*( ") else f"{key}={text}"
        for key, text in texts.items()
    )


def describe_remedies(remedies: Sequence[Remedy]) -> str:
    """Remedies in words. Numbers for one setting are listed together."""
    groups: dict[str, list[int]] = {}
    for remedy in remedies:
        (key, value), *others = remedy.items()
        if type(value) is int and not others:
            groups.setdefault(key, []).append(value)
        else:
            groups[as_overrides(remedy)] = []
    return "; or ".join(
        f"set {key} to {one_of(sorted(values))}" if values else f"set {key}"
        for key, values in groups.items()
    )
