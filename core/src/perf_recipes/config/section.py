"""The base of every section: validated assignment, and second spellings."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import attrs

from perf_recipes.config.spellings import ABBREVIATIONS, OWNERS
from perf_recipes.config.values import convert
from perf_recipes.errors import UnknownSettingError, nearest

_Section = TypeVar("_Section", bound="Section")
_MUTABLE = (list, dict)
_set = object.__setattr__


def _copied(value: Any) -> Any:
    """A deep copy of plain data, many times faster than the general one."""
    if type(value) not in _MUTABLE:
        return value
    if isinstance(value, list):
        return [_copied(item) for item in value]
    return {name: _copied(entry) for name, entry in value.items()}


def _fields_of(section_type: type) -> dict[str, "attrs.Attribute[Any]"]:
    """A section's fields by their public names."""
    return {field.alias: field for field in attrs.fields(section_type)}


fields_of: Callable[[type], dict[str, "attrs.Attribute[Any]"]] = functools.cache(_fields_of)


class Section:
    """A group of settings. A subclass is a slotted attrs class whose annotations are the rules."""

    __slots__ = ("_container",)
    KEY: ClassVar[str]
    """The section's name in a ConfigContainer."""

    @classmethod
    def coerce(cls: type[_Section], value: object) -> _Section | None:
        """`value` as this section, or None if it cannot be one."""
        return value if isinstance(value, cls) else None

    def copy(self: _Section) -> _Section:
        """An independent copy."""
        twin = object.__new__(type(self))
        for field in fields_of(type(self)).values():
            value = getattr(self, field.name)
            _set(twin, field.name, _copied(value) if type(value) in _MUTABLE else value)
        return twin

    def to_dict(self) -> dict[str, Any]:
        """Every setting, as plain data."""
        fields = fields_of(type(self)).items()
        return {name: _copied(getattr(self, field.name)) for name, field in fields}

    # Written once here: having attrs compile these for every section slows each cold start.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.to_dict().items())
        return f"{type(self).__name__}({settings})"

    def _key(self, name: str) -> str:
        return f"{self.KEY}.{name}".lstrip(".")

    def _store(self, field: "attrs.Attribute[Any]", value: Any) -> None:
        if value is not field.default:
            value = convert(self._key(str(field.alias)), field.type, value)
        _set(self, field.name, value)

    def _owner(self, name: str) -> tuple["Section", str]:
        """The section and field behind a name that is no field here."""
        key = self._key(name)
        container = getattr(self, "_container", None)
        section, _, field = OWNERS.get(key, "").partition(".")
        if section and section == self.KEY:
            return self, field
        if section and container is not None:
            return getattr(container, section), field
        raise (container or self)._unknown(key)

    def _known_keys(self) -> list[str]:
        return [self._key(name) for name in fields_of(type(self))]

    def _unknown(self, key: str) -> UnknownSettingError:
        section, dot, name = key.rpartition(".")
        known = self._known_keys()
        # The names alone, since a shared section would make any two look alike.
        by_name = {other.rpartition(".")[2]: other for other in reversed(known)}
        by_name |= {o.rpartition(".")[2]: o for o in known if o.startswith(f"{section}.")}
        closest = ABBREVIATIONS.get(name.lower()) or by_name.get(nearest(name, by_name, 0.7) or "")
        message = f"unknown setting {key}" + (f"; did you mean {closest}?" if closest else ".")
        if dot and section.partition(".")[0] != "cluster":
            message += f" A Bridge setting with no field here is written +{key}."
        elif name.lower() == "dp":
            message += " DP is the GPUs that TP, PP and CP leave."
        elif not closest:
            message += " `perf-recipes show --format yaml` prints them all."
        return UnknownSettingError(message)

    # Hidden from type checkers, which would otherwise accept any misspelt name.
    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            field = fields_of(type(self)).get(name.removeprefix("_"))
            if field is None:
                setattr(*self._owner(name), value)
            else:
                self._store(field, value)

        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return getattr(*self._owner(name))
