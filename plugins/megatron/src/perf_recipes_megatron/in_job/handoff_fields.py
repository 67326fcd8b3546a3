"""Setting the fields of the engine's config classes, and refusing those that they lack."""

import dataclasses
import enum
from typing import Any

Settings = dict[str, Any]


class HandoffError(Exception):
    """The engine is missing, or does not take a setting."""


def fill(section: str, target: Any, settings: Settings) -> Any:
    """Set each value that is not None. Refuses a setting that is on, and that `target` lacks."""
    known = field_names(target)
    for name, value in settings.items():
        if value is not None and name in known:
            set_field(target, f"{section}.{name}", value, known)
        elif value and value != "none":  # What is off needs no field.
            off = "false" if value is True else "null"
            raise HandoffError(
                f"{section}.{name} is {value}, but this Bridge's {type(target).__name__} has no "
                f"such setting.\n  fix: set {section}.{name}={off}, or use a release that has it"
            )
    return target


def field_names(target: Any) -> set[str]:
    parts = [target, getattr(target, "transformer", None)]
    return {
        field.name
        for part in parts
        if dataclasses.is_dataclass(part)
        for field in dataclasses.fields(part)
        if field.init
    }


def set_field(target: Any, key: str, value: Any, known: set[str]) -> None:
    import torch

    name = key.rpartition(".")[2]
    if name not in known:
        import difflib

        closest = "".join(f"; did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
        raise HandoffError(f"{key}: Bridge's {type(target).__name__} has no such setting{closest}")
    current = getattr(target, name)
    # Bridge's own recipes name the attention backend in text, which the engine reads too.
    if isinstance(value, str) and isinstance(current, enum.Enum) and name != "attention_backend":
        if value not in type(current).__members__:
            raise HandoffError(f"{key} must be one of {', '.join(type(current).__members__)}")
        value = type(current)[value]
    elif isinstance(value, str) and name.endswith("dtype"):
        dtype = getattr(torch, value.removeprefix("torch."), None)
        value = dtype if isinstance(dtype, torch.dtype) else value
    setattr(target, name, tuple(value) if isinstance(current, tuple) and value else value)
