"""The base class of every section: validated assignment, copying, and second spellings."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from perf_recipes.config.declaring import MUTABLE_TYPES, Field, Settings, copy_plain, fields_of
from perf_recipes.config.spellings import ABBREVIATIONS, OWNERS
from perf_recipes.config.values import convert
from perf_recipes.errors import UnknownSettingError, nearest
from perf_recipes.plugins import Plugins, building_with, current_plugins, installed_plugins, using

_Section = TypeVar("_Section", bound="Section")
_T = TypeVar("_T")


class _Remembered(NamedTuple):
    """The results of `Section.derived`, with what shows whether they still hold."""

    containers: list[Any]
    """The section's own lists and mappings, which can change without an assignment."""
    containers_then: list[Any]
    results: dict[Callable[[Any], Any], Any]


class Section(Settings):
    """A group of settings. The instance's `__dict__` holds them, and nothing else.

    attrs' functions see only a class and its fields. So a section that another registry made, or
    that has a plugin's fields, is an instance of a generated subclass that carries them.
    """

    __slots__ = ("_container", "_remembered")
    KEY: ClassVar[str]
    """The section's name in a ConfigContainer."""
    plugins: ClassVar[Plugins] = installed_plugins
    """The plugins of the registry that made it. They say which GPUs, kinds and rules exist."""
    _generated_from: ClassVar[type | None] = None

    def __init__(self, **settings: Any) -> None:
        self._belong_to(current_plugins() if self.plugins is installed_plugins else self.plugins)
        for name, field in fields_of(self._written_class()).items():
            vars(self)[name] = field.new_default()
        for name, value in settings.items():
            setattr(self, name, value)

    @classmethod
    def coerce(cls: type[_Section], value: object) -> _Section | None:
        """Return `value` as this section, or None if it cannot be one."""
        return value if isinstance(value, cls) else None

    def copy(self: _Section) -> _Section:
        """Return an independent copy."""
        twin = object.__new__(type(self))
        vars(twin).update(copy_plain(vars(self)))
        return twin

    def to_dict(self) -> dict[str, Any]:
        """Return every setting as plain data."""
        settings: dict[str, Any] = copy_plain(vars(self))
        return settings

    def derived(self: _Section, function: Callable[[_Section], _T]) -> _T:
        """Return `function(self)`, and remember the result until this section changes."""
        remembered: _Remembered | None = getattr(self, "_remembered", None)
        if remembered is None or remembered.containers != remembered.containers_then:
            containers = [value for value in vars(self).values() if type(value) in MUTABLE_TYPES]
            remembered = _Remembered(containers, copy_plain(containers), {})
            object.__setattr__(self, "_remembered", remembered)
        if function not in remembered.results:
            remembered.results[function] = function(self)
        result: _T = remembered.results[function]
        return result

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Section) or other.KEY != self.KEY:
            return False
        return self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"

    def __deepcopy__(self: _Section, memo: object = None) -> _Section:
        return self.copy()

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle finds a class by its name, which a generated class shares with the written one.
        return object.__new__, (self._written_class(),), vars(self)

    def __setstate__(self, settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            self._store(name, value)

    @classmethod
    def _fields(cls) -> dict[str, Field]:
        return fields_of(cls)  # type: ignore[arg-type]  # mypy takes the class for unhashable.

    def _written_class(self) -> type:
        return self._generated_from or type(self)

    def _belong_to(self, plugins: Plugins) -> None:
        object.__setattr__(self, "__class__", _class_for(self._written_class(), plugins))

    def _annotation(self, name: str) -> Any:
        """Return the annotation of a setting, or None if the section has no such setting."""
        field = self._fields().get(name)
        return None if field is None else field.annotation

    def _converted(self, name: str, value: Any) -> Any:
        with using(building_with.get() or self.plugins):
            return convert(self._key(name), self._annotation(name), value)

    def _store(self, name: str, value: Any) -> None:
        vars(self)[name] = value
        object.__setattr__(self, "_remembered", None)

    def _key(self, name: str) -> str:
        return f"{self.KEY}.{name}".lstrip(".")

    def _owner(self, name: str) -> tuple[object, str]:
        """Return the section and the field that a second spelling stands for."""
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
        # Compare names without their sections, which would make any two keys look alike.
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


def generate_subclass(base: Any, fields: Mapping[str, Field], **attributes: Any) -> type:
    """Return a subclass of a section's class that has more fields, or other class attributes."""
    namespace = {
        "__module__": base.__module__,
        "__annotations__": {name: field.annotation for name, field in fields.items()},
        "_generated_from": base._generated_from or base,
        **{name: field.default for name, field in fields.items()},
        **attributes,
    }
    return type(base.__name__, (base,), namespace)


@functools.lru_cache(maxsize=512)
def _class_for(written: type, plugins: Plugins) -> type:
    if plugins is installed_plugins:
        return written
    return generate_subclass(written, {}, plugins=plugins)
