"""The base of every section: validated assignment, and second spellings."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import attrs

from perf_recipes.config.spellings import ABBREVIATIONS, OWNERS
from perf_recipes.config.values import convert
from perf_recipes.errors import UnknownSettingError, nearest
from perf_recipes.plugins import Plugins, building_with, installed_plugins, using

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:
    dataclass_transform = lambda **_: lambda cls: cls  # noqa: E731

_Section = TypeVar("_Section", bound="Section")
_T = TypeVar("_T")
_set = object.__setattr__
_MUTABLE = frozenset((list, dict))


def _copied(value: Any) -> Any:
    """A deep copy of plain data, many times faster than the general one."""
    if type(value) is list:
        return [_copied(item) if type(item) in _MUTABLE else item for item in value]
    if type(value) is dict:
        return {name: _copied(v) if type(v) in _MUTABLE else v for name, v in value.items()}
    return value


def _fields_of(declaring: type) -> dict[str, Any]:
    """The annotation of each setting that a class declares or inherits."""
    declared = [getattr(base, "__annotations__", {}) for base in declaring.__mro__]
    return {n.lstrip("_"): kind for group in declared for n, kind in group.items() if n.islower()}


fields_of: Callable[[type], dict[str, Any]] = functools.cache(_fields_of)


def defaults_of(declaring: type) -> dict[str, Any]:
    values = {n: vars(declaring).get(f"_{n}", getattr(declaring, n)) for n in fields_of(declaring)}
    return {n: v.factory() if hasattr(v, "factory") else _copied(v) for n, v in values.items()}


class _AttrsFields:
    """Lets attrs' functions take a section. As attrs classes, they would double a lookup's time."""

    def __get__(self, section: object, kind: type) -> Any:
        return attrs.fields(attrs.make_class(kind.__name__, list(fields_of(kind))))


@dataclass_transform(kw_only_default=True, eq_default=False)
class Settings:
    """Declares settings. An annotation is a setting's rule, and the value its default."""


class Section(Settings):
    """A group of settings. The instance's `__dict__` holds them, and nothing else."""

    __slots__ = ("_container", "_derived", "_plugins")
    __attrs_attrs__ = _AttrsFields()
    KEY: ClassVar[str]
    """The section's name in a ConfigContainer."""

    def __init__(self, **settings: Any) -> None:
        _set(self, "_plugins", building_with.get())
        vars(self).update(defaults_of(type(self)))
        for name, value in settings.items():
            setattr(self, name, value)

    @property
    def plugins(self) -> Plugins:
        """Those of the registry that made this. They say which GPUs, kinds and rules there are."""
        return getattr(self, "_plugins", None) or installed_plugins

    @classmethod
    def coerce(cls: type[_Section], value: object) -> _Section | None:
        """`value` as this section, or None if it cannot be one."""
        return value if isinstance(value, cls) else None

    def copy(self: _Section) -> _Section:
        """An independent copy."""
        twin = object.__new__(type(self))
        _set(twin, "_plugins", self.plugins)
        vars(twin).update(Section.to_dict(self))
        return twin

    def to_dict(self) -> dict[str, Any]:
        """Every setting, as plain data."""
        return {n: _copied(v) if type(v) in _MUTABLE else v for n, v in vars(self).items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"

    def __deepcopy__(self: _Section, memo: object = None) -> _Section:
        return self.copy()

    __copy__ = __deepcopy__

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            self._store(name, value)

    def _annotation(self, name: str) -> Any:
        """None if the section has no such setting."""
        return fields_of(type(self)).get(name)

    def _converted(self, name: str, value: Any) -> Any:
        with using(building_with.get() or self.plugins):
            return convert(self._key(name), self._annotation(name), value)

    def _store(self, name: str, value: Any) -> None:
        vars(self)[name] = value
        _set(self, "_derived", None)

    def derived(self: _Section, function: Callable[[_Section], _T]) -> _T:
        """The result of a function of only this section, remembered until the section changes."""
        known: Any = getattr(self, "_derived", None)
        # A list or a mapping can change in place, where no assignment tells.
        if known is None or known[0] != known[1]:
            mutable = [value for value in vars(self).values() if type(value) in _MUTABLE]
            _set(self, "_derived", known := (mutable, _copied(mutable), {}))
        if function not in known[2]:
            known[2][function] = function(self)
        return known[2][function]  # type: ignore[no-any-return]

    def _key(self, name: str) -> str:
        return f"{self.KEY}.{name}".lstrip(".")

    def _owner(self, name: str) -> tuple[object, str]:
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
        return [self._key(name) for name in vars(self)]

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
            if self._annotation(name) is None:
                setattr(*self._owner(name), value)
            else:
                self._store(name, self._converted(name, value))

        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return getattr(*self._owner(name))
