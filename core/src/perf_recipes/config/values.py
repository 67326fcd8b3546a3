"""Checking a value against a field's annotation, and converting a user's text to that type."""

import reprlib
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import attrs

from perf_recipes.config.bare import MAX_DEPTH, Bare, infer, is_null
from perf_recipes.errors import InvalidValueError, one_of

_SWITCHES = {"true": True, "yes": True, "on": True, "1": True}
_SWITCHES |= {"false": False, "no": False, "off": False, "0": False}
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Range:
    """The limits of a number in an annotation, as in `Annotated[float, Range(0, 1)]`."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def __call__(self, value: float) -> Any:
        _require(self.low <= value <= self.high)
        return value


class Among:
    """Like Literal, for choices that plugins add to."""

    def __init__(self, choices: Callable[[], Iterable[str]]) -> None:
        self.choices = choices

    def __call__(self, value: str) -> Any:
        return _choice(tuple(self.choices()), value)


# The upper limits are far above any real run. They keep a slip of the finger from stalling a tool.
MAX_COUNT = 2**24
Count = Annotated[int, Range(1, MAX_COUNT)]
"""The annotation for a field that holds a whole number from 1."""
Layers = Annotated[int, Range(1, 4096)]
LayersOrZero = Annotated[int, Range(0, 4096)]
Natural = Annotated[int, Range(0, 2**48)]
"""The annotation for a field that holds a whole number from 0."""
Steps = Annotated[int, Range(1, 2**48)]
Ratio = Annotated[float, Range(0, 1e6)]
Positive = Annotated[float, Range(1e-6, 1e15)]
Fraction = Annotated[float, Range(0, 1)]


class _MismatchError(Exception):
    pass


def convert(key: str, annotation: Any, value: Any) -> Any:
    """Return `value` as the type of `annotation`, or raise an error that names `key`."""
    try:
        return _convert(annotation, value)
    except _MismatchError:
        expected = describe(annotation)
        raise InvalidValueError(f"{key} must be {expected}, not {reprlib.repr(value)}") from None
    except InvalidValueError as error:
        raise InvalidValueError(f"{key}: {error}") from None


def type_fault(record: Any) -> str | None:
    """Return what is wrong with a plugin's record, by the annotations of its class."""
    try:
        for field in attrs.fields(type(record)):
            convert(field.name, field.type, getattr(record, field.name))
    except InvalidValueError as error:
        return str(error)
    return None


def describe(annotation: Any) -> str:
    """Return an annotation in words."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, types.UnionType):
        return ", or ".join("null" if arm is type(None) else describe(arm) for arm in arguments)
    if origin is Annotated:
        base, limit = arguments
        if isinstance(limit, Among):
            return one_of(limit.choices())
        bounds = f" from {limit.low} to {limit.high:,.0f}" if isinstance(limit, Range) else ""
        return describe(base) + bounds
    if origin is Literal:
        return one_of(arguments)
    if origin in (list, tuple):
        return f"a list of {' and '.join(map(describe, arguments))}"
    if origin in (dict, Mapping):
        return f"a mapping from names to {describe(arguments[1])}"
    return "plain data" if annotation is Any else _WORDS.get(annotation, f"a {annotation.__name__}")


def _convert(annotation: Any, value: Any) -> Any:
    if converter := _CONVERTERS.get(get_origin(annotation) or annotation):
        return converter(get_args(annotation), value)
    coerced = annotation.coerce(value)
    _require(coerced is not None)
    return coerced


def _require(condition: bool) -> None:
    if not condition:
        raise _MismatchError


def _union(arms: Any, value: Any) -> Any:
    if is_null(value) and type(None) in arms:
        return None
    for arm in arms:
        if arm is not type(None):
            try:
                return _convert(arm, value)
            except _MismatchError:
                continue
    raise _MismatchError


def _choice(choices: Any, value: Any) -> Any:
    text = str(_convert(type(choices[0]), value)).lower()
    for choice in choices:
        if str(choice).lower() == text:
            return choice
    raise _MismatchError


def _annotated(parts: Any, value: Any) -> Any:
    base, limit = parts
    return limit(_convert(base, value))


def _text(_: Any, value: Any) -> Any:
    _require(isinstance(value, str))
    return str(value)


def _list(kinds: Any, value: Any) -> Any:
    """A tuple is kept as a list too, which is what a file can hold."""
    if isinstance(value, Bare):
        items = [] if is_null(value) else [Bare(item.strip()) for item in value.split(",")]
        value = _structure(value) if value.startswith("[") else items
    _require(isinstance(value, list | tuple) and len(kinds) in (1, len(value)))
    return [_convert(kinds[index % len(kinds)], item) for index, item in enumerate(value)]


def _mapping(kinds: Any, value: Any) -> Any:
    entries = _structure(value) if isinstance(value, Bare) else value
    _require(isinstance(entries, Mapping))
    return {_convert(str, name): _convert(kinds[1], entry) for name, entry in entries.items()}


def _switch(_: Any, value: Any) -> Any:
    value = _SWITCHES.get(value.lower()) if isinstance(value, Bare) else value
    _require(isinstance(value, bool))
    return value


def _integer(_: Any, value: Any) -> Any:
    if isinstance(value, Bare):
        value = infer(value)
        value = int(value) if isinstance(value, float) and value.is_integer() else value
    _require(hasattr(value, "__index__") and not isinstance(value, bool))
    return value.__index__()


def _number(_: Any, value: Any) -> Any:
    value = infer(value) if isinstance(value, Bare) else value
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    _require(is_number and abs(value) < 1e300)
    return float(value)


def _structure(text: Bare) -> Any:
    from perf_recipes.formats import parse_yaml  # Only here, so that a lookup imports no YAML.

    return parse_yaml(text.encode(errors="replace"))


def _plain(value: Any, depth: int) -> Any:
    if depth < 0:
        raise InvalidValueError(f"nesting deeper than {MAX_DEPTH} is refused")
    if isinstance(value, Bare):
        return _plain(_structure(value), depth) if value[:1] in ("[", "{") else infer(value)
    if isinstance(value, Mapping):
        return {_convert(str, name): _plain(entry, depth - 1) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    is_scalar = value is None or type(value) in _WORDS
    _require(is_scalar and value == value)  # NaN is the one value that does not equal itself.
    return value


_CONVERTERS: dict[Any, Callable[[Any, Any], Any]] = {
    Any: lambda _, value: _plain(value, MAX_DEPTH - 4),  # A file nests it under two keys.
    Annotated: _annotated,
    Literal: _choice,
    Union: _union,
    types.UnionType: _union,
    str: _text,
    bool: _switch,
    int: _integer,
    float: _number,
    list: _list,
    tuple: _list,
    dict: _mapping,
    Mapping: _mapping,
}
