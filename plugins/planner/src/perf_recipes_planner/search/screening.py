"""Ruling out sizes on which a layout is in time, but would not be the plan's first."""

from collections.abc import Iterator

import numpy as np

from perf_recipes_planner.candidates import Claim, first_choice
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.evidence import Support
from perf_recipes_planner.planning import Planner
from perf_recipes_planner.search.placing import Placed
from perf_recipes_planner.search.trials import Trials


def screened(planner: Planner, shapes: Layouts, fast: Placed, speeds: Value) -> Iterator[int]:
    """Yield the sizes of the layouts in `fast`, but none on which a late one has better evidence.

    The smallest is always yielded: it usually succeeds, and then the others are not looked at.
    """
    gpus, batches = fast.layouts.num_gpus, fast.layouts.global_batch
    smallest, *others = np.unique(gpus).tolist()
    yield smallest
    if not others:
        return
    trials = _trials_with_like_runs(planner, shapes, others)
    ranked = np.argsort(-trials.column("speed"), kind="stable")
    ranked = ranked[trials.column("has_headroom")[ranked] > 0]
    their_gpus = trials.column("layouts.num_gpus")[ranked]
    their_batches = trials.column("layouts.global_batch")[ranked]
    for size in others:
        here = np.flatnonzero(gpus == size)
        batch, least_speed = int(batches[here[0]]), fast.least_speed[here[0]]
        rivals = ranked[(their_gpus == size) & (their_batches == batch)]
        claims = [Claim(speeds[here].max(), Support()), *_claims(planner, trials, rivals)]
        if own := planner.own_candidate(size, batch):
            claims.append(Claim.of(own, is_own=True))
        is_batch_open = (batches[here] != batch).any()
        if is_batch_open or claims[first_choice(claims)].speed > least_speed:
            yield size


def _trials_with_like_runs(planner: Planner, shapes: Layouts, sizes: list[int]) -> Trials:
    choices = planner.search.fsdp_choices()
    has_like_runs = np.any([planner.evidence.has_like_runs(shapes, f) for f in choices], axis=0)
    placed = Placed.of(planner, shapes, np.flatnonzero(has_like_runs), sizes[0], sizes[-1])
    placed = placed.only(np.isin(placed.layouts.num_gpus, sizes)).in_segments()
    return Trials(planner.search.groups(placed.layouts))


def _claims(planner: Planner, trials: Trials, ranked: Value) -> list[Claim]:
    """Return the fastest of these trials at each level of evidence."""
    best: dict[str, Claim] = {}
    for trial in ranked.tolist():
        support = planner.evidence.support(trials.choice(trial))
        if support.level != "none":
            best.setdefault(support.level, Claim(trials.speed(trial), support))
    return list(best.values())
