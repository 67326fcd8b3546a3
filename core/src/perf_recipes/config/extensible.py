"""A section that gains the fields of further kinds of layer. The model is the only one."""

import functools
import keyword
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import attrs

from perf_recipes.config.declaring import Field, fields_of
from perf_recipes.config.section import Section, generate_subclass
from perf_recipes.config.spellings import OWNERS
from perf_recipes.errors import InvalidValueError, PluginError
from perf_recipes.kinds import claims
from perf_recipes.kinds.built_in import ON_EVERY_MODEL
from perf_recipes.kinds.record import LayerKind

_MAX_ADDED_FIELDS = 100
# Their values are checked against the installed kinds.
_NAMING_KINDS = ("recompute_modules", "hybrid_layer_pattern")


class ExtensibleSection(Section):
    layer_kinds: list[str] = attrs.Factory(list)
    """The further kinds whose fields this model has. Setting such a field adds its kind."""

    def __init__(self, **settings: Any) -> None:
        # The kinds go first, since they decide which other settings exist.
        super().__init__(layer_kinds=settings.pop("layer_kinds", []), **settings)

    @property
    def unknown_kinds(self) -> list[str]:
        """The kinds that it was saved with, and that no installed plugin brings."""
        return [name for name in self.layer_kinds if name not in claims.known_kinds(self.plugins)]

    def _kinds_with_fields(self) -> Mapping[str, LayerKind]:
        """Return the installed kinds whose fields this model has, by name."""
        if not self.layer_kinds:
            return ON_EVERY_MODEL
        names = (*ON_EVERY_MODEL, *self.layer_kinds)
        return {n: kind for n, kind in claims.known_kinds(self.plugins).items() if n in names}

    def _absent_field(self, name: str) -> Field | None:
        """Return the field of this name in a kind that the model does not have yet."""
        kinds = claims.claimants(self.plugins).get(claims.field_claim(name))
        return fields_of(kinds[0].settings)[name] if kinds else None

    def _annotation(self, name: str) -> Any:
        if name in _NAMING_KINDS and self.unknown_kinds:
            return Any
        if field := self._fields().get(name) or self._absent_field(name):
            return field.annotation
        # Without its plugin, a kind's fields are kept as they were saved.
        return Any if self.unknown_kinds and self._is_free_name(name) else None

    def _is_free_name(self, name: str) -> bool:
        if not name.isidentifier() or name.startswith("_") or keyword.iskeyword(name):
            return False
        is_taken = name in vars(self) or hasattr(type(self), name) or self._key(name) in OWNERS
        return not is_taken and name != "self"

    def _converted(self, name: str, value: Any) -> Any:
        if name not in vars(self):
            self._kind_bringing(name)  # Two kinds that claim it would also disagree on its type.
        return super()._converted(name, value)

    def _kind_bringing(self, name: str) -> LayerKind | None:
        return claims.kind_claiming(self.plugins, claims.field_claim(name), self.layer_kinds)

    def _store(self, name: str, value: Any) -> None:
        if name == "layer_kinds":
            vars(self).setdefault(name, [])
            for kind_name in value:  # None is removed: a kind stays for as long as its fields do.
                self._add_kind(kind_name)
            return
        if name not in self._fields():
            if kind := self._kind_bringing(name):
                self._add_kind(kind.name)
            else:
                self._add_fields(name)
        super()._store(name, value)

    def _add_kind(self, name: str) -> None:
        if name in self.layer_kinds:
            return
        kind = claims.known_kinds(self.plugins).get(name)
        if kind and name not in ON_EVERY_MODEL:
            claims.require_compatible(self.plugins, kind, self._kinds_with_fields())
            for field in fields_of(kind.settings):
                if not self._is_free_name(field):
                    raise PluginError(
                        f"model.{field} is claimed by the kind of layer {name} and by the model "
                        "itself; rename it in the kind"
                    )
            self._add_fields(kind.settings)
        super()._store("layer_kinds", [*self.layer_kinds, name])

    def _add_fields(self, source: type | str) -> None:
        """Add the fields of a kind's settings, or one field of a kind that is not installed."""
        if len(vars(self)) >= len(fields_of(self._written_class())) + _MAX_ADDED_FIELDS:
            raise InvalidValueError(f"further kinds can add {_MAX_ADDED_FIELDS} fields at most")
        smaller: type = type(self)
        object.__setattr__(self, "__class__", _class_with(smaller, source))
        for name, field in _fields_in(source).items():
            vars(self)[name] = field.new_default()

    def _owner(self, name: str) -> tuple[object, str]:
        if self._key(name) not in OWNERS and (field := self._absent_field(name)):
            return SimpleNamespace(default=field.new_default()), "default"
        return super()._owner(name)


def _fields_in(source: type | str) -> dict[str, Field]:
    return {source: Field(Any, None)} if isinstance(source, str) else fields_of(source)


@functools.lru_cache(maxsize=256)
def _class_with(base: type, source: type | str) -> type:
    return generate_subclass(base, _fields_in(source))
