"""The fewest GPUs that finish a run in time."""

import math
from collections.abc import Collection

import attrs
import numpy as np

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.estimates import SECONDS_A_DAY
from perf_recipes_planner.planning import (
    LARGEST_CLUSTER,
    Plan,
    Progress,
    fewest_that_fit,
    on_cluster,
    pins,
    plan,
)

_FASTER_THAN_SEEN = 1.1
"""How much faster a GPU may be in a cluster of another size than in those that were planned."""


def plan_deadline(
    config: ConfigContainer,
    tokens: float,
    days: float,
    gpu: str | None = None,
    global_batch_size: int | None = None,
    *,
    top: int = 10,
    fixed: Collection[str] = (),
    progress: Progress | None = None,
    calibration: Calibration | None = None,
) -> Plan:
    """The plan for the fewest GPUs that train on `tokens` in `days`, up to 16,384."""
    if not (tokens > 0 and days > 0):
        raise RecipeError("a deadline needs tokens and days above 0")
    fixed, batch = pins(config, fixed, global_batch_size)
    node = on_cluster(config, 1, gpu, None, fixed).cluster.gpus_per_node
    rate = tokens / days / SECONDS_A_DAY
    plans: dict[int, Plan] = {}

    def speed_on(count: int) -> float:
        if count not in plans:
            plans[count] = plan(
                config,
                count,
                gpu,
                batch,
                top=top,
                fixed=fixed,
                progress=progress,
                calibration=calibration,
            )
        best = plans[count].candidates
        return best[0].estimate.tokens_per_second_per_gpu if best else 0.0

    # Powers of two suit most layouts, so they show how fast a GPU can be.
    enough = (
        1 << (fewest_that_fit(config, gpu, batch, fixed, progress, exactly=False) - 1).bit_length()
    )
    while (speed := speed_on(enough)) * enough < rate and enough < LARGEST_CLUSTER:
        needed = 1 << (math.ceil(rate / speed) - 1).bit_length() if speed else 0
        enough = min(LARGEST_CLUSTER, max(2 * enough, needed // 2))
    if speed * enough < rate:
        reason = plans[enough].reason
        if speed:
            needed_days = plans[enough].candidates[0].estimate.days(tokens)
            reason = f"even {enough:,} GPUs take an estimated {needed_days:,.1f} days."
        return attrs.evolve(plans[enough], candidates=[], reason=reason)
    fastest = max(map(speed_on, list(plans))) * _FASTER_THAN_SEEN
    for count in (*range(1, node), *range(node, enough, node)):
        is_possible = count < enough and count * fastest >= rate
        if (
            is_possible
            and _may_reach(plans[enough], count, rate)
            and speed_on(count) * count >= rate
        ):
            return plans[count]
    return plans[enough]


def _may_reach(larger: Plan, count: int, rate: float) -> bool:
    """Whether a layout like one that is fast enough in the larger cluster can fill this one.

    Any other factor of the count can go into PP, whose splits are uneven, or into DP.
    """
    for batch in larger.trials.batches:
        layouts = batch.layouts
        ranks = np.lcm(
            layouts.of_grids("tp") * layouts.of_grids("cp"),
            layouts.of_grids("ep") * layouts.of_grids("expert_tp"),
        )
        is_fast = batch.has_headroom & (batch.speed * _FASTER_THAN_SEEN * count >= rate)
        stages = layouts.of_splits("pp")[is_fast]
        for size, pp in set(zip(ranks[is_fast].tolist(), stages.tolist(), strict=True)):
            if any(not count % (size * near) for near in range(pp // 2 + 1, 2 * pp)):
                return True
    return False
