"""The fewest GPUs on which a config fits, or on which a run finishes in time."""

import math
from collections.abc import Collection

import attrs
import numpy as np

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.estimates import SECONDS_A_DAY
from perf_recipes_planner.planning import Plan, batch_to_keep, on_cluster, plan
from perf_recipes_planner.search.evaluating import Progress, Search
from perf_recipes_preflight import KEYS

LARGEST_CLUSTER = 2**14
_COUNTS_TRIED_BETWEEN = 16
"""How many sizes are tried between one power of two of nodes and the next."""
_FASTER_THAN_SEEN = 1.1
"""How much faster a GPU may be in a cluster of another size than in those that were planned."""


def plan_smallest(
    config: ConfigContainer,
    gpu: str | None = None,
    global_batch_size: int | None = None,
    *,
    top: int = 10,
    fixed: Collection[str] = (),
    progress: Progress | None = None,
    calibration: Calibration | None = None,
    keep_batch: bool | None = None,
) -> Plan:
    """Return the plan for the fewest GPUs on which a layout fits, up to 16,384."""
    fixed, batch = _fixed_settings(config, fixed, global_batch_size, keep_batch)
    count = _fewest_that_fit(config, gpu, batch, fixed, progress)
    return plan(
        config,
        count,
        gpu,
        batch,
        top=top,
        fixed=fixed,
        progress=progress,
        calibration=calibration,
        keep_batch=keep_batch,
    )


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
    keep_batch: bool | None = None,
) -> Plan:
    """Return the plan for the fewest GPUs that train on `tokens` in `days`, up to 16,384."""
    if not (tokens > 0 and days > 0):
        raise RecipeError("a deadline needs tokens and days above 0")
    fixed, batch = _fixed_settings(config, fixed, global_batch_size, keep_batch)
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
                keep_batch=keep_batch,
            )
        best = plans[count].candidates
        return best[0].estimate.tokens_per_second_per_gpu if best else 0.0

    # Powers of two suit most layouts, so they show how fast a GPU can be.
    enough = _power_of_two(_fewest_that_fit(config, gpu, batch, fixed, progress, exactly=False))
    while (speed := speed_on(enough)) * enough < rate and enough < LARGEST_CLUSTER:
        needed = _power_of_two(math.ceil(rate / speed)) if speed else 0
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
        is_worth_planning = is_possible and _may_reach(plans[enough], count, rate)
        if is_worth_planning and speed_on(count) * count >= rate:
            return plans[count]
    return plans[enough]


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _fixed_settings(
    config: ConfigContainer, fixed: Collection[str], batch: int | None, keep_batch: bool | None
) -> tuple[set[str], int | None]:
    """Return the keys that keep their values, and the global batch if it is one of them."""
    keys = config.keys_of(dict.fromkeys(fixed))
    if KEYS["num_gpus"] in keys:
        raise RecipeError(f"{KEYS['num_gpus']} is given, so there is no smallest cluster to find")
    return keys, batch_to_keep(config, batch, keys, keep_batch)


def _fewest_that_fit(
    config: ConfigContainer,
    gpu: str | None,
    batch: int | None,
    fixed: Collection[str],
    progress: Progress | None,
    *,
    exactly: bool = True,
) -> int:
    """Return the fewest GPUs that fit. Unless `exactly`, the nodes are a power of two."""

    def fits(count: int) -> bool:
        resized = on_cluster(config, count, gpu, batch, fixed)
        search = Search(resized, fixed, keeps_batch=batch is not None)
        return any(group.has_headroom.any() for group in search.groups(progress))

    node = on_cluster(config, 1, gpu, None, fixed).cluster.gpus_per_node
    doubling = [node << power for power in range(15) if node << power <= LARGEST_CLUSTER]
    enough = next(filter(fits, doubling), None)
    if enough is None or not exactly:
        return enough or doubling[-1]
    if enough == node:
        smaller = range(1, node)
    else:
        too_few = enough // 2
        step = node * max(1, too_few // (node * _COUNTS_TRIED_BETWEEN))
        smaller = range(too_few + step, enough, step)
    return next(filter(fits, smaller), enough)


def _may_reach(larger: Plan, count: int, rate: float) -> bool:
    """Whether a layout like one that is fast enough in the larger cluster can fill this one.

    Any other factor of the count can go into PP, whose splits are uneven, or into DP.
    """
    for group in larger.trials.groups:
        layouts = group.layouts
        ranks = np.lcm(
            layouts.of_grids("tp") * layouts.of_grids("cp"),
            layouts.of_grids("ep") * layouts.of_grids("expert_tp"),
        )
        is_fast = group.has_headroom & (group.speed * _FASTER_THAN_SEEN * count >= rate)
        stages = layouts.of_splits("pp")[is_fast]
        for size, pp in set(zip(ranks[is_fast].tolist(), stages.tolist(), strict=True)):
            if any(not count % (size * near) for near in range(pp // 2 + 1, 2 * pp)):
                return True
    return False
