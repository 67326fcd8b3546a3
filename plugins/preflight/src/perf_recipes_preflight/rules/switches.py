"""Rules on speed switches that do not suit the run, and on settings that the engine ignores."""

from perf_recipes import ConfigContainer
from perf_recipes_preflight.engine.releases import release_of
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Problem
from perf_recipes_preflight.rulebook import Finding, error, warning
from perf_recipes_preflight.switches.judging import doubts, turning_off

_BRIDGE_WEIGHT_DECAY = 0.1


def _find_harm(cfg: ConfigContainer, *, exports: bool) -> Finding | None:
    if not (harmful := [doubt for doubt in doubts(cfg, exports=exports) if doubt.harm]):
        return None
    reasons = (f"{switch.name} cannot go with {trait}: {harm}." for switch, trait, harm in harmful)
    return Finding(" ".join(reasons), turning_off(cfg, [doubt.switch for doubt in harmful]))


@error
def harmful_switch(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A speed switch is on that is known to crash this kind of run, or to spoil what it learns."""
    return _find_harm(cfg, exports=False)


def export_problem(cfg: ConfigContainer) -> Problem | None:
    """Return the `harmful-switch` error that a config has if its run is exported, if any."""
    finding = _find_harm(cfg, exports=True)
    return harmful_switch.problem(finding) if finding else None


@warning
def unproven_switch(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A speed switch is on that is not known to be right in this kind of real run."""
    if not (unproven := [doubt for doubt in doubts(cfg) if not doubt.harm]):
        return None
    listed = "; ".join(f"{doubt.switch.name}, with {doubt.trait}" for doubt in unproven)
    return Finding(
        f"not known to be right in a real run: {listed}.",
        turning_off(cfg, [doubt.switch for doubt in unproven]),
    )


@error
def setting_ignored(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A pass-through names a setting that the engine accepts and then ignores."""
    if not cfg.passthrough:
        return None
    release = release_of(cfg)
    if not (keys := [f"+{k}" for k in release.ignores if cfg.passthrough.get(k) is not None]):
        return None
    return Finding(
        f"Megatron Bridge {release.name} accepts {' and '.join(keys)}, and then ignores that.",
        dict.fromkeys(keys),
    )


@warning
def weight_decay_ignored(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """`optimizer.weight_decay` differs from the scheduler's weight decay, which the engine uses."""
    decay = cfg.optimizer.weight_decay
    start, end = cfg.scheduler.start_weight_decay, cfg.scheduler.end_weight_decay
    if decay in (_BRIDGE_WEIGHT_DECAY, start, end):
        return None
    return Finding(
        f"optimizer.weight_decay is {decay}, but the engine uses the scheduler's {end}.",
        {"optimizer.weight_decay": decay},
        advice="on the command line, where that sets the scheduler's too",
    )
