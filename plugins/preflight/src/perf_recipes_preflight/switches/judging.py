"""Deciding from their records which speed switches a run can keep."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from perf_recipes import ConfigContainer, blaming
from perf_recipes_preflight import hookspecs
from perf_recipes_preflight.engine.releases import RELEASES
from perf_recipes_preflight.origin import recipe_of
from perf_recipes_preflight.problems import Remedy, apply_and_drop_passthroughs
from perf_recipes_preflight.switches import built_in
from perf_recipes_preflight.switches.record import Switch, Trait


class Doubt(NamedTuple):
    """A switch that is on, and is not known to be right with a trait of this run."""

    switch: Switch
    trait: Trait
    harm: str | None
    """What the switch is known to do to such a run. None if it is only unproven."""


def known_switches(config: ConfigContainer) -> list[Switch]:
    """Return the record of every speed switch, built in or from the config's plugins."""
    config.plugins.include(built_in)
    return list(config.plugins.records(hookspecs.perf_recipes_switches, Switch).values())


def is_real_run(config: ConfigContainer) -> bool:
    """Return whether a config trains a model to keep, as opposed to being a benchmark.

    That takes two of these: the user's data, pretrained weights, and saving checkpoints.
    """
    has_data = config.dataset.is_users_own
    saves = bool(config.checkpoint.save)
    if config.checkpoint.pretrained_checkpoint:
        return has_data or saves
    return has_data and saves


def traits_of(config: ConfigContainer, *, exports: bool = False) -> list[Trait]:
    """Return a run's traits. For a benchmark, only those with which a switch can crash it count."""
    is_real, dataset = is_real_run(config), config.dataset
    traits: dict[Trait, object] = {
        "packs": dataset.enable_offline_packing,
        "adapters": config.peft,
        "images": is_real and dataset.kind == "vision",
        "weights": is_real and config.checkpoint.pretrained_checkpoint,
        "export": exports,
        "data": is_real,
    }
    return [trait for trait, applies in traits.items() if applies]


def doubts(config: ConfigContainer, *, exports: bool = False) -> Iterator[Doubt]:
    """Yield each switch that is on, and is harmful or unproven in this kind of run.

    `exports` says that the run will be exported to Hugging Face.
    """
    if not (traits := traits_of(config, exports=exports)):
        return
    with blaming("a speed switch"):
        for switch in _suspects(config, tuple(traits)):
            if switch.is_on(config) and (doubt := _doubt(switch, traits, config)):
                yield doubt


def _suspects(config: ConfigContainer, traits: tuple[Trait, ...]) -> list[Switch]:
    """Return the switches that could be wrong with these traits. Most are right in every run."""
    cache_key = (Doubt, traits)
    if (suspects := config.plugins.cache.get(cache_key)) is None:
        suspects = [
            switch
            for switch in known_switches(config)
            if switch.harms or not set(traits).issubset(switch.right_with)
        ]
        config.plugins.cache[cache_key] = suspects
    return suspects


def _doubt(switch: Switch, traits: list[Trait], config: ConfigContainer) -> Doubt | None:
    release = config.cluster.engine
    for harm in switch.harms:
        # An unknown release may have the faults of any known one.
        is_in_release = harm.releases is None or release in harm.releases or release not in RELEASES
        harmed = [trait for trait in traits if trait in harm.traits]
        if harmed and is_in_release and harm.when(config):
            return Doubt(switch, harmed[0], harm.why)
    unproven = [trait for trait in traits if trait not in switch.right_with]
    is_real = "data" in traits
    return Doubt(switch, unproven[-1], harm=None) if unproven and is_real else None


def turning_off(config: ConfigContainer, switches: Iterable[Switch]) -> Remedy:
    """Return the changes that turn these switches off, without those that would change nothing."""
    trial = config.copy()
    for switch in switches:
        with blaming(f"the speed switch {switch.name!r}"):
            if switch.is_on(trial):
                trial.update(switch.off(trial))
    return {key: new for key, (old, new) in config.diff(trial).items() if old != new}


def turn_off(config: ConfigContainer, switch: Switch, keep: Collection[str] = ()) -> None:
    """Turn a switch off in place, unless that would change a setting in `keep`."""
    changes = turning_off(config, [switch])
    if set(keep).isdisjoint(changes):
        apply_and_drop_passthroughs(config, changes)


def drop_doubtful(
    config: ConfigContainer,
    since: ConfigContainer,
    *,
    keep: Collection[str] = (),
    exports: bool = False,
) -> None:
    """Turn off, in place, each switch that has come into doubt since the earlier config `since`.

    A switch that was in doubt already is the user's choice: it stays, and `check` reports it. The
    settings in `keep` stay too.
    """
    chosen = {(doubt.switch.name, doubt.harm) for doubt in doubts(since)}
    for doubt in doubts(config, exports=exports):
        if (doubt.switch.name, doubt.harm) not in chosen:
            turn_off(config, doubt.switch, keep)


def drop_unrecorded(config: ConfigContainer, *, keep: Collection[str] = ()) -> None:
    """Remove the recipe's pass-throughs that have no record. Those that the user added stay."""
    if not (config.origin and config.passthrough):
        return
    staying = {*_recorded_keys(config), *keep}
    recipe = recipe_of(config) or config  # Without the recipe, any of them may have come from it.
    for name, value in list(recipe.passthrough.items()):
        if f"+{name}" not in staying and config.passthrough.get(name) == value:
            config.passthrough.pop(name, None)


def given_up(before: ConfigContainer, after: ConfigContainer) -> list[str]:
    """Return the names of the speed switches that are on in `before` and off in `after`."""
    with blaming("a speed switch"):
        names = [
            switch.name
            for switch in known_switches(after)
            if switch.is_on(before) and not switch.is_on(after)
        ]
    recorded = _recorded_keys(after)
    dropped = [f"+{name}" for name in before.passthrough if name not in after.passthrough]
    return names + [key for key in dropped if key not in recorded]


def _recorded_keys(config: ConfigContainer) -> set[str]:
    return {key for switch in known_switches(config) for key in switch.keys}
