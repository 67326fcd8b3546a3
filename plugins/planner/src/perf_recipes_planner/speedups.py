"""The changes that would make a config faster, for `estimate` and for `report`."""

from collections.abc import Iterator

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_cli import Speedup
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.candidates import CLEAR_GAIN
from perf_recipes_planner.estimates import Estimate, estimate
from perf_recipes_planner.evidence import Evidence
from perf_recipes_planner.planning import plan
from perf_recipes_planner.search.choices import choice_of, own_saver, savers
from perf_recipes_planner.tuned import CHANGE_THE_TRAINING, Changes, differences, nearest_recipe
from perf_recipes_preflight import (
    KEYS,
    Layout,
    as_settings,
    balanced_split,
    check,
    doubts,
    drop_doubtful,
    settle,
)

_LEAST_GAIN = 0.02
_MOST_SPEEDUPS = 8
_SEQUENCE_PARALLEL = {KEYS["sequence_parallel"]: True}


def speedups(
    config: ConfigContainer, calibration: Calibration | None = None, *, searches: bool = False
) -> list[Speedup]:
    """Return changes that each pass `check`, fit, and are right for this run, the best first.

    Those that the nearest tuned recipe has, and that the cost model does not see, come last.
    If it `searches`, which takes as long as a plan, a whole other layout may be one of them.
    Raises ConfigError if the config has errors.
    """
    own = estimate(config, calibration=calibration)
    tuned = nearest_recipe(config)
    tried = [(change, tuned.origin) for change in differences(config, tuned)] if tuned else []
    # A recipe was tuned by measuring, which an estimate of its neighbours cannot improve on.
    if tuned is None or any(change for change, _ in tried):
        tried += [(change, None) for change in _usual_changes(config)]
        if searches:
            tried += [(change, None) for change in _planned_changes(config, own, calibration)]
    evidence = Evidence(config, (), calibration)
    objections, risks = _objections(config), set(evidence.support(choice_of(config)).risks)
    found: list[Speedup] = []
    for change, recipe in tried:
        try:
            changed = _changed(config, change)
            result = estimate(changed, calibration=calibration)
        except RecipeError:
            continue
        changes = {key: new for key, (_, new) in config.diff(changed).items()}
        needs_more_memory = result.peak_allocated_bytes > own.peak_allocated_bytes
        is_tight = result.verdict == "tight" and needs_more_memory and not recipe
        if not changes or not result.fits or is_tight:
            continue
        if _objections(changed) - objections or any(
            k.startswith(CHANGE_THE_TRAINING) for k in changes
        ):
            continue
        if not (recipe or risks.issuperset(evidence.support(choice_of(changed)).risks)):
            continue
        gain = result.tokens_per_second_per_gpu / own.tokens_per_second_per_gpu - 1
        if gain >= _LEAST_GAIN:
            found.append(Speedup(changes, gain, recipe))
        elif recipe and abs(gain) < 1e-9 and changes.keys() <= change.keys():
            found.append(Speedup(changes, None, recipe))
    return _without_repeats(found)


def _changed(config: ConfigContainer, change: Changes) -> ConfigContainer:
    """Return the config with a change, and with the switches that must follow from it."""
    changed = config.copy()
    changed.update(change)
    drop_doubtful(changed, config)
    settle(changed, keep=change, since=config)
    return changed


def _objections(config: ConfigContainer) -> set[str]:
    """Return the codes of the config's warnings, and its switches that may be wrong in this run."""
    return {problem.code for problem in check(config)} | {d.switch.name for d in doubts(config)}


def _usual_changes(config: ConfigContainer) -> Iterator[Changes]:
    layout = Layout.of(config)
    if layout.tp > 1:
        yield _SEQUENCE_PARALLEL
        yield _SEQUENCE_PARALLEL | {"comm_overlap.tp_comm_overlap": True}
    yield {"comm_overlap.overlap_grad_reduce": True, "comm_overlap.overlap_param_gather": True}
    yield from (saver for saver in savers(config) if saver != own_saver(config))
    yield {KEYS["micro_batch"]: 2 * layout.micro_batch}
    for field in ("tp", "cp", "ep"):
        if (size := getattr(layout, field)) % 2 == 0:
            yield {KEYS[field]: size // 2}
    pipelines: list[tuple[int, int | None]] = [(layout.pp, n * (layout.vp or 1)) for n in (2, 5)]
    if layout.pp % 2 == 0:
        pipelines.append((layout.pp // 2, layout.vp if layout.pp > 2 else None))
    for pp, vp in pipelines if layout.pp > 1 else ():
        if split := balanced_split(config.model, pp, vp):
            yield as_settings({"pp": pp, "vp": vp, **split})


def _planned_changes(
    config: ConfigContainer, own: Estimate, calibration: Calibration | None
) -> Iterator[Changes]:
    """Yield the way to the plan's first layout, if that is clearly faster."""
    fixed = [key for key in config.settings() if key.startswith(CHANGE_THE_TRAINING)]
    found = plan(config, top=1, fixed=fixed, calibration=calibration, keep_batch=True)
    for first in found.candidates:
        gain = first.estimate.tokens_per_second_per_gpu / own.tokens_per_second_per_gpu - 1
        if gain >= CLEAR_GAIN:
            yield {key: new for key, (_, new) in config.diff(first.config).items()}


def _without_repeats(found: list[Speedup]) -> list[Speedup]:
    """Leave out a change that only adds settings to another, and gains little by them."""
    kept: list[Speedup] = []
    for speedup in sorted(found, key=lambda each: len(each.changes)):
        parts = [other for other in kept if other.changes.items() <= speedup.changes.items()]
        if all((speedup.gain or 0) >= (part.gain or 0) + _LEAST_GAIN for part in parts):
            kept.append(speedup)
    costed = sorted((each for each in kept if each.gain), key=lambda each: -(each.gain or 0))
    return [*costed[:_MOST_SPEEDUPS], *(each for each in kept if each.gain is None)]
