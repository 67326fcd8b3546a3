"""Declaring settings. Every class of them is an attrs class, with keyword-only fields."""

import functools
import inspect
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, get_origin, get_type_hints

import attrs

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:
    dataclass_transform = lambda **_: lambda cls: cls  # noqa: E731

MUTABLE_TYPES = frozenset((list, dict))


@dataclass_transform(kw_only_default=True, eq_default=False)
class Settings:
    """Subclass this to declare settings. A field's annotation says which values it takes."""

    def __init_subclass__(cls) -> None:
        if inspect.get_annotations(cls):
            # Section has the methods: a model must also take the fields of kinds it has yet to get.
            attrs.define(
                cls,
                kw_only=True,
                slots=False,
                init=False,
                eq=False,
                repr=False,
                on_setattr=attrs.setters.NO_OP,
                field_transformer=_in_file_order,
            )
            # attrs removes the defaults from the class, and programs read them there.
            for field in attrs.fields(cls):  # type: ignore[arg-type]
                is_plain = not hasattr(field.default, "factory") and field.name == field.alias
                if is_plain and not field.inherited:
                    setattr(cls, field.name, field.default)


def _in_file_order(cls: type, fields: list[Any]) -> list[Any]:
    """A class's own fields come first, and with them any inherited ones that it places there."""
    placed_after = vars(cls).get("_PLACED_AFTER", {})
    names = []
    for field in fields:
        if not field.inherited:
            names += [field.name, *placed_after.get(field.name, ())]
    by_name = {field.name: field for field in fields}
    return [by_name[name] for name in dict.fromkeys([*names, *by_name])]


class Field(NamedTuple):
    annotation: Any
    default: Any
    """A value, or an `attrs.Factory`."""

    def new_default(self) -> Any:
        if hasattr(self.default, "factory"):
            return self.default.factory()
        return copy_plain(self.default)


@functools.lru_cache(maxsize=512)
def fields_of(settings: type) -> dict[str, Field]:
    """Return the fields of an attrs class, or of a plain class of annotated defaults."""
    if attrs.has(settings):
        if any(isinstance(field.type, str) for field in attrs.fields(settings)):
            attrs.resolve_types(settings)
        return {field.alias: Field(field.type, field.default) for field in attrs.fields(settings)}
    return {
        name: Field(annotation, getattr(settings, name, attrs.NOTHING))
        for name, annotation in get_type_hints(settings, include_extras=True).items()
        if name.islower() and get_origin(annotation) is not ClassVar
    }


def copy_plain(value: Any) -> Any:
    """Return a deep copy of plain data, many times faster than `copy.deepcopy` does."""
    if type(value) is list:
        return [copy_plain(item) if type(item) in MUTABLE_TYPES else item for item in value]
    if type(value) is dict:
        return {k: copy_plain(v) if type(v) in MUTABLE_TYPES else v for k, v in value.items()}
    return value
