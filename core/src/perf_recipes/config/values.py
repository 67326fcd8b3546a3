"""Holding a value against a field's annotation, and reading typed text as that type."""

import math
import re
import reprlib
import types
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import attrs

from perf_recipes.errors import InvalidValueError, one_of


class Bare(str):
    """Text as a user typed it, without quotes. The field that takes it decides what it means."""

    __slots__ = ()


class Range(NamedTuple):
    low: float
    high: float


# The upper limits are far above any real run. They keep a slip of the finger from stalling a tool.
MAX_COUNT = 2**24
Count = Annotated[int, Range(1, MAX_COUNT)]
Layers = Annotated[int, Range(1, 4096)]
LayersOrZero = Annotated[int, Range(0, 4096)]
Natural = Annotated[int, Range(0, 2**48)]
Steps = Annotated[int, Range(1, 2**48)]
Ratio = Annotated[float, Range(0, 1e6)]
Positive = Annotated[float, Range(1e-6, 1e15)]
Fraction = Annotated[float, Range(0, 1)]

MAX_DEPTH = 32
_NULLS = ("", "~", "null", "none")
_SWITCHES = {"true": True, "yes": True, "on": True, "1": True}
_SWITCHES |= {"false": False, "no": False, "off": False, "0": False}
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,30}")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][-+]?[0-9]{1,3})?")
_INFINITIES = {".inf": math.inf, "-.inf": -math.inf}


class _MismatchError(Exception):
    pass


def convert(key: str, annotation: Any, value: Any) -> Any:
    """The value to store for `key`, or an error that says what is allowed."""
    try:
        return _convert(annotation, value)
    except _MismatchError:
        expected = describe(annotation)
        raise InvalidValueError(f"{key} must be {expected}, not {reprlib.repr(value)}") from None
    except InvalidValueError as error:
        raise InvalidValueError(f"{key}: {error}") from None


def type_fault(record: Any) -> str | None:
    """What is wrong with a record that a plugin gave, by the annotations of its class."""
    try:
        for field in attrs.fields(type(record)):
            convert(field.name, field.type, getattr(record, field.name))
    except InvalidValueError as error:
        return str(error)
    return None


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, Bare) and value.lower() in _NULLS)


def infer(text: str) -> Any:
    """What bare text means where no field gives a type."""
    word = text.lower()
    if word in _NULLS:
        return None
    if word in ("true", "false"):
        return word == "true"
    if _INTEGER.fullmatch(word):
        return int(word.replace("_", ""))
    return float(word) if _DECIMAL.fullmatch(word) else _INFINITIES.get(word, str(text))


def describe(annotation: Any) -> str:
    """An annotation in words."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, types.UnionType):
        return f"{describe(arguments[0])}, or null"
    if origin is Annotated:
        base, limit = arguments
        bounds = f" from {limit.low} to {limit.high:,.0f}" if isinstance(limit, Range) else ""
        return describe(base) + bounds
    if origin is Literal:
        return one_of(arguments)
    if origin is list:
        return f"a list of {describe(arguments[0])}"
    if origin in (dict, Mapping):
        return f"a mapping from names to {describe(arguments[1])}"
    words = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
    return "plain data" if annotation is Any else words.get(annotation, f"a {annotation.__name__}")


def _convert(annotation: Any, value: Any) -> Any:
    if annotation is Any:
        return _plain(value, MAX_DEPTH - 4)  # A file nests it under a section and a key.
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, types.UnionType):
        return None if is_null(value) else _convert(arguments[0], value)
    if origin is Annotated:
        value, limit = _convert(arguments[0], value), arguments[1]
        if not isinstance(limit, Range):
            return limit(value)
        return _require(limit.low <= value <= limit.high, value)
    if origin is Literal:
        text = str(_convert(type(arguments[0]), value)).lower()
        matches = [choice for choice in arguments if str(choice).lower() == text]
        return _require(bool(matches), matches)[0]
    if origin is list:
        items = _items(value) if isinstance(value, Bare) else value
        items = _require(isinstance(items, list | tuple), items)
        return [_convert(arguments[0], item) for item in items]
    if origin in (dict, Mapping):
        entries = _structure(value) if isinstance(value, Bare) else value
        entries = _require(isinstance(entries, Mapping), entries)
        return {_text(name): _convert(arguments[1], entry) for name, entry in entries.items()}
    if annotation in _SCALARS:
        return _SCALARS[annotation](value)
    coerced = annotation.coerce(value)
    return _require(coerced is not None, coerced)


def _require(condition: bool, value: Any) -> Any:
    if not condition:
        raise _MismatchError
    return value


def _switch(value: Any) -> Any:
    value = _SWITCHES.get(value.lower()) if isinstance(value, Bare) else value
    return _require(isinstance(value, bool), value)


def _integer(value: Any) -> Any:
    if isinstance(value, Bare):
        value = infer(value)
        return int(value) if isinstance(value, float) and value.is_integer() else _integer(value)
    return _require(hasattr(value, "__index__") and not isinstance(value, bool), value).__index__()


def _number(value: Any) -> Any:
    value = infer(value) if isinstance(value, Bare) else value
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(_require(is_number and abs(value) < 1e300, value))


def _text(value: Any) -> Any:
    return str(_require(isinstance(value, str), value))


_SCALARS: dict[type, Callable[[Any], Any]] = {
    bool: _switch,
    int: _integer,
    float: _number,
    str: _text,
}


def _structure(text: Bare) -> Any:
    from perf_recipes.formats import parse_yaml

    return parse_yaml(text.encode(errors="replace"))


def _items(text: Bare) -> Any:
    if text.startswith("["):
        return _structure(text)
    return [] if is_null(text) else [Bare(item.strip()) for item in text.split(",")]


def _plain(value: Any, depth: int) -> Any:
    if depth < 0:
        raise InvalidValueError(f"nesting deeper than {MAX_DEPTH} is refused")
    if isinstance(value, Bare):
        return _plain(_structure(value), depth) if value[:1] in ("[", "{") else infer(value)
    if isinstance(value, Mapping):
        return {_text(name): _plain(entry, depth - 1) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    is_scalar = value is None or type(value) in _SCALARS
    return _require(is_scalar and value == value, value)
