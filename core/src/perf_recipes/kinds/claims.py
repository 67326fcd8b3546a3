"""Which kinds of layer exist, and which of them owns a field or a letter."""

from collections.abc import Collection
from typing import TypeVar

from perf_recipes import hookspecs
from perf_recipes.errors import PluginError
from perf_recipes.kinds import built_in
from perf_recipes.kinds.record import LayerKind
from perf_recipes.plugins import Plugin, Plugins, Spec, current_plugins

_Record = TypeVar("_Record")


def known_kinds(plugins: Plugins | None = None) -> dict[str, LayerKind]:
    """Return the built-in kinds of layer and those that plugins add, by name."""
    plugins = plugins or current_plugins()
    plugins.include(built_in)
    return plugins.records(hookspecs.perf_recipes_layer_kinds, LayerKind)


def records_by_kind(plugins: Plugins, spec: Spec, record: type[_Record]) -> dict[str, _Record]:
    """Return a tool's record for each kind of layer. The kind's own plugin outranks any other."""

    def claim(plugin: Plugin, name: str) -> int:
        known_kinds(plugins)
        return plugin is plugins.owner_of(LayerKind, name)

    return plugins.records(spec, record, claim=claim)


def field_claim(name: str) -> str:
    return f"model.{name}"


def letter_claim(letter: str) -> str:
    return f"the letter {letter}"


def claimants(plugins: Plugins) -> dict[str, list[LayerKind]]:
    """Return the kinds that claim each field and letter. A plugin is warned of a shared claim."""
    found: dict[str, list[LayerKind]] | None = plugins.cache.get(claimants)
    if found is None:
        found = {}
        for kind in known_kinds(plugins).values():
            for claim in _claims_of(kind):
                found.setdefault(claim, []).append(kind)
        plugins.cache[claimants] = found
        for claim, rivals in found.items():
            if len(rivals) > 1:
                _warn_of_rivals(plugins, claim, rivals)
    return found


def kind_claiming(plugins: Plugins, claim: str, own_kinds: Collection[str]) -> LayerKind | None:
    """Return the one kind that a field or a letter means in a model that has `own_kinds`."""
    rivals = claimants(plugins).get(claim, [])
    meant = [kind for kind in rivals if kind.name in own_kinds] or rivals
    if len(meant) > 1:
        raise PluginError(_dispute(plugins, claim, meant))
    return meant[0] if meant else None


def require_compatible(plugins: Plugins, kind: LayerKind, own_kinds: Collection[str]) -> None:
    """Refuse a kind that two plugins define, or that shares a claim with one of `own_kinds`."""
    plugins.require_one_owner(LayerKind, kind.name)
    for claim in _claims_of(kind):
        kind_claiming(plugins, claim, [*own_kinds, kind.name])


def _claims_of(kind: LayerKind) -> list[str]:
    letters = [letter_claim(kind.letter)] if kind.letter else []
    return [*map(field_claim, kind.field_names), *letters]


def _warn_of_rivals(plugins: Plugins, claim: str, rivals: list[LayerKind]) -> None:
    for kind in rivals:
        owner = plugins.owner_of(LayerKind, kind.name)
        if owner and not owner.is_built_in:
            owner.report(_dispute(plugins, claim, rivals))


def _dispute(plugins: Plugins, claim: str, rivals: list[LayerKind]) -> str:
    names = []
    for kind in rivals:
        owner = plugins.owner_of(LayerKind, kind.name)
        source = f"of plugin {owner}" if owner and not owner.is_built_in else "(built in)"
        names.append(f"{kind.name} {source}")
    return (
        f"{claim} is claimed by the kinds of layer {' and '.join(sorted(names))}; "
        "rename it in one, or block that plugin"
    )
