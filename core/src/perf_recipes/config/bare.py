"""Text as a user typed it, before a field has said what it means."""

import math
import re
from typing import Any

MAX_DEPTH = 32
_NULLS = ("", "~", "null", "none")
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,30}")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][-+]?[0-9]{1,3})?")
_INFINITIES = {".inf": math.inf, "-.inf": -math.inf}


class Bare(str):
    """Text that had no quotes. The field that takes it decides its type."""

    __slots__ = ()


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, Bare) and value.lower() in _NULLS)


def infer(text: str) -> Any:
    """Return what unquoted text means where no field gives it a type."""
    word = text.lower()
    if word in _NULLS:
        return None
    if word in ("true", "false"):
        return word == "true"
    if _INTEGER.fullmatch(word):
        return int(word.replace("_", ""))
    return float(word) if _DECIMAL.fullmatch(word) else _INFINITIES.get(word, str(text))
