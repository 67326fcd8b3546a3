"""Holding a config's switches against their records."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from perf_recipes import ConfigContainer, RecipeError, Registry, registry
from perf_recipes_preflight import hookspecs
from perf_recipes_preflight.engine.releases import RELEASES
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.switches import communication, compute, experts, graphs
from perf_recipes_preflight.switches.record import Switch, Trait

_BUILT_IN = [*graphs.SWITCHES, *experts.SWITCHES, *compute.SWITCHES, *communication.SWITCHES]


class Doubt(NamedTuple):
    """A switch that is on, and is not known to be right in this run."""

    switch: Switch
    trait: Trait
    harm: str | None
    """None if it is only unproven."""


def known_switches(config: ConfigContainer) -> list[Switch]:
    return list(config.plugins.records(hookspecs.perf_recipes_switches, Switch, _BUILT_IN).values())


def is_real_run(config: ConfigContainer) -> bool:
    """Whether what it learns matters. A benchmark may read data or weights, but saves nothing."""
    has_data, checkpoint = config.dataset.is_users_own, config.checkpoint
    if checkpoint.pretrained_checkpoint:
        return has_data or bool(checkpoint.save)
    return has_data and bool(checkpoint.save)


def traits_of(config: ConfigContainer, *, exports: bool = False) -> list[Trait]:
    """A benchmark has only those under which a switch can end it."""
    is_real, dataset = is_real_run(config), config.dataset
    traits: dict[Trait, object] = {
        "packs": dataset.enable_offline_packing,
        "adapters": config.peft,
        "images": is_real and dataset.kind == "vision",
        "weights": is_real and config.checkpoint.pretrained_checkpoint,
        "export": exports,
        "data": is_real,
    }
    return [trait for trait, has_it in traits.items() if has_it]


def doubts(config: ConfigContainer, *, exports: bool = False) -> Iterator[Doubt]:
    if not (traits := traits_of(config, exports=exports)):
        return
    for switch in _suspects(config, tuple(traits)):
        if switch.is_on(config) and (doubt := _doubt(switch, traits, config)):
            yield doubt


def _suspects(config: ConfigContainer, traits: tuple[Trait, ...]) -> list[Switch]:
    """Most switches are right in every run, and need no look."""
    if (found := config.plugins.cache.get(key := (Doubt, traits))) is None:
        switches = known_switches(config)
        found = [s for s in switches if s.harms or not set(traits).issubset(s.right_with)]
        config.plugins.cache[key] = found
    return found


def _doubt(switch: Switch, traits: list[Trait], config: ConfigContainer) -> Doubt | None:
    release = config.cluster.engine
    for harm in switch.harms:
        # A release that has no record may have the faults of any other.
        is_in_release = harm.releases is None or release in harm.releases or release not in RELEASES
        harmed = [trait for trait in traits if trait in harm.traits]
        if harmed and is_in_release and harm.when(config):
            return Doubt(switch, harmed[0], harm.why)
    unproven = [trait for trait in traits if trait not in switch.right_with]
    return Doubt(switch, unproven[-1], None) if unproven and "data" in traits else None


def turning_off(config: ConfigContainer, switches: Iterable[Switch]) -> Remedy:
    """The changes that turn these switches off, without those that would change nothing."""
    trial = config.copy()
    for switch in switches:
        if switch.is_on(trial):
            trial.update(switch.off(trial))
    changed = config.diff(trial).items()
    return {key: new for key, (old, new) in changed if old != new}


def turn_off(config: ConfigContainer, switch: Switch, keep: Collection[str] = ()) -> None:
    """It stays on if that would change a setting in `keep`."""
    if set(keep).isdisjoint(changes := turning_off(config, [switch])):
        config.update(changes)
        for key in (key for key in changes if key.startswith("+")):
            del config.passthrough[key[1:]]


def drop_doubtful(
    config: ConfigContainer,
    since: ConfigContainer,
    *,
    keep: Collection[str] = (),
    exports: bool = False,
) -> None:
    """Turn off each switch that the change from `since` has put in doubt, except those in `keep`.

    One that was in doubt before is the user's choice, and `check` speaks of it.
    """
    chosen = {(doubt.switch.name, doubt.harm) for doubt in doubts(since)}
    for doubt in doubts(config, exports=exports):
        if (doubt.switch.name, doubt.harm) not in chosen:
            turn_off(config, doubt.switch, keep)


def drop_unrecorded(config: ConfigContainer, *, keep: Collection[str] = ()) -> None:
    """Remove the recipe's pass-throughs that have no record. Those that the user added stay."""
    if not (config.origin and config.passthrough):
        return
    recorded = {key for switch in known_switches(config) for key in switch.keys}
    recipe = recipe_of(config) or config  # Without the recipe, any of them may be its.
    for name, value in list(recipe.passthrough.items()):
        if f"+{name}" not in {*recorded, *keep} and config.passthrough.get(name) == value:
            config.passthrough.pop(name, None)


def recipe_of(config: ConfigContainer) -> ConfigContainer | None:
    """The recipe that a config started from, if that is installed."""
    recipes = registry if config.plugins is registry.plugins else Registry(config.plugins)
    try:
        return recipes.get(config.origin) if config.origin else None
    except RecipeError:
        return None


def given_up(before: ConfigContainer, after: ConfigContainer) -> list[str]:
    """The names of the switches that were on, and are off."""
    switches = known_switches(after)
    recorded = {key for switch in switches for key in switch.keys}
    passed = [f"+{name}" for name in before.passthrough if name not in after.passthrough]
    names = [switch.name for switch in switches if switch.is_on(before) and not switch.is_on(after)]
    return names + [key for key in passed if key not in recorded]
