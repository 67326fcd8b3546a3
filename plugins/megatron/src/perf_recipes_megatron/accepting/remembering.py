"""The site's options that a suite keeps, so that `accept --out DIR` alone can go on with it."""

import os
from pathlib import Path
from typing import Any

_OF_ONE_COMMAND = (
    "out", "force", "submit", "explain", "as_json", "mock_tokenizer", "trust_remote_code",
)  # fmt: skip
_PATHS = ("profiles", "calibration", "container")
_CHOOSE_ANOTHER_SITE = {"cluster", "profiles", "launcher"}
_CONTAINER = {"container", "no_container"}


def typed_site_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return them as plain data, with paths that hold in any working folder."""
    typed = {}
    for name, value in options.items():
        is_absent = value is None or value == () or (name == "no_container" and not value)
        if is_absent or name in _OF_ONE_COMMAND:
            continue
        is_path = isinstance(value, Path) or (name in _PATHS and os.path.exists(value))
        typed[name] = os.path.abspath(value) if is_path else value
    return typed


def still_holding(earlier: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Return those of the earlier options that the present ones do not replace."""
    typed = typed_site_options(options)
    if any(typed[name] != earlier.get(name) for name in _CHOOSE_ANOTHER_SITE & typed.keys()):
        return {}
    replaced = {*typed, *_OF_ONE_COMMAND, *(_CONTAINER if _CONTAINER & typed.keys() else ())}
    return {
        name: Path(str(value)) if name == "profiles" else value
        for name, value in earlier.items()
        if name in options and name not in replaced
    }
