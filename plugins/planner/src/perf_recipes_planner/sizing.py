"""The fewest GPUs on which a config fits, or on which a run finishes in time."""

import functools
import math
from collections.abc import Collection, Iterable, Iterator

import attrs

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_planner.budgets import Assumptions, Budget, Course, require_number
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.estimates import SECONDS_A_DAY
from perf_recipes_planner.planning import Candidate, Plan, Planner, Progress
from perf_recipes_planner.real_run import SAVE_INTERVAL, as_real_run, is_benchmark, on_data_of
from perf_recipes_planner.search.sizes import Deadline, Sizes
from perf_recipes_planner.search.space import LARGEST_CLUSTER, Space
from perf_recipes_preflight import KEYS, keeps_its_batch

_A_FEW_FEWER = 0.75
_HALF = 0.5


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
    started_as: ConfigContainer | None = None,
) -> Plan:
    """Return the plan for the fewest GPUs on which a layout fits, up to 16,384."""
    planner = Planner(
        config, gpu, global_batch_size, fixed, keep_batch, calibration, progress, started_as
    )
    _require_a_free_size(planner)
    sizes = Sizes(planner)
    for size in _with_own_size(sizes.possible(), config.cluster.num_gpus):
        if (found := planner.plan(size, top)).candidates:
            return found
    return _on_no_size(next(_on_large_clusters(planner, sizes, top)))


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
    assumptions: Assumptions | None = None,
    started_as: ConfigContainer | None = None,
) -> Plan:
    """Return the plan for the fewest GPUs that train on `tokens` in `days`, up to 16,384.

    These are the expected days of the first candidate's `budget`. That candidate has no risk that
    another layout would avoid. A benchmark's candidates have the switches of a real run.
    """
    require_number("days", days)
    real, keep_batch = as_real_run(config, fixed), keeps_its_batch(config, keep_batch)
    planner = Planner(
        real, gpu, global_batch_size, fixed, keep_batch, calibration, progress, started_as
    )
    _require_a_free_size(planner)
    course = Course(planner.base, tokens, (assumptions or Assumptions()).for_config(config, fixed))
    found = _in_time(planner, course, tokens, days, top)
    return _with_data_of(config, found) if is_benchmark(config) else found


def fastest_on_fewer(planner: Planner, found: Plan) -> Plan | None:
    """Return the fastest plan for a few fewer GPUs, if it is as fast in total as the one found.

    A batch that is kept makes some sizes slow, and rules others out.
    """
    best, rate = None, _total_rate(found) if found.candidates else 1
    fewest = math.ceil(found.num_gpus * (_A_FEW_FEWER if found.candidates else _HALF))
    sizes = _may_reach(planner, rate, fewest, found.num_gpus - 1)
    while sizes:
        smaller = planner.plan(sizes.pop(), top=1)
        is_sound = smaller.candidates and not smaller.candidates[0].support.is_avoidable
        if is_sound and _total_rate(smaller) >= rate:
            best, rate = smaller, _total_rate(smaller)
            sizes = _may_reach(planner, rate, fewest, smaller.num_gpus - 1)
    return best


def _may_reach(planner: Planner, rate: float, fewest: int, most: int) -> list[int]:
    """Return the sizes that may train this many tokens a second, in rising order."""
    deadline = Deadline(rate, lambda gpus, _: rate / gpus, planner.evidence.may_be_sound)
    return list(Sizes(planner, deadline).possible_between(fewest, most))


def _total_rate(found: Plan) -> float:
    return found.candidates[0].estimate.tokens_per_second_per_gpu * found.num_gpus


def _with_data_of(benchmark: ConfigContainer, found: Plan) -> Plan:
    """Return a plan of a benchmark's real run, with the benchmark's data for the stand-in."""

    def restored(candidate: Candidate) -> Candidate:
        return attrs.evolve(candidate, config=on_data_of(benchmark, candidate.config))

    return attrs.evolve(
        found,
        candidates=[restored(candidate) for candidate in found.candidates],
        own=found.own and restored(found.own),
        best_measured=found.best_measured and restored(found.best_measured),
    )


def _in_time(planner: Planner, course: Course, tokens: float, days: float, top: int) -> Plan:
    def first_in_time(sizes: Sizes, *, takes_risks: bool) -> Plan | None:
        for size in sizes.possible():
            found = planner.plan(size, top)
            for first in found.candidates[:1]:
                is_allowed = takes_risks or not first.support.is_avoidable
                if is_allowed and course.budget(first.config, first.estimate).days <= days:
                    return found
        return None

    deadline = Deadline(
        least_rate=tokens / days / SECONDS_A_DAY,
        least_speed=functools.partial(course.least_speed, days=days),
        allows=planner.evidence.may_be_sound,
    )
    sizes = Sizes(planner, deadline)
    if found := first_in_time(sizes, takes_risks=False):
        return found
    large_plans = _on_large_clusters(planner, sizes, top)
    if not (largest := next(large_plans)).candidates:
        return _on_no_size(largest)
    if largest.candidates[0].support.is_avoidable:  # Nothing else fits, on any size.
        risky = Sizes(planner, deadline._replace(allows=None))
        if found := first_in_time(risky, takes_risks=True):
            return found
    return _too_late(course, largest, large_plans)


def _too_late(course: Course, largest: Plan, smaller_plans: Iterable[Plan]) -> Plan:
    """Name a deadline that can be met. Beyond some size, more GPUs only slow a run down."""

    def budget_of(found: Plan) -> Budget:
        return course.budget(found.candidates[0].config, found.candidates[0].estimate)

    best, takes_risks = largest, largest.candidates[0].support.is_avoidable
    for smaller in smaller_plans:
        for first in smaller.candidates[:1]:
            is_allowed = takes_risks or not first.support.is_avoidable
            if is_allowed and budget_of(smaller).days < budget_of(best).days:
                best = smaller
        if 2 * smaller.num_gpus <= best.num_gpus:
            break
    needed = budget_of(best)
    reason = (
        f"no cluster of up to {LARGEST_CLUSTER:,} GPUs meets the deadline. Of a few round sizes, "
        f"{best.num_gpus:,} GPUs are the fastest, and meet --days {_rounded_up(needed.days):g}."
    )
    if (other := needed.other_save_interval) and other[1] < needed.days:
        reason += f" With {SAVE_INTERVAL}={other[0]}, they meet --days {_rounded_up(other[1]):g}."
    return attrs.evolve(best, candidates=[], reason=reason)


def _rounded_up(days: float) -> float:
    """Return three digits."""
    last_digit = 10.0 ** (math.floor(math.log10(days)) - 2)
    return math.ceil(days / last_digit) * last_digit


def _on_no_size(largest: Plan) -> Plan:
    """Say that the reason for one size stands for all."""
    if largest.candidates:
        return largest
    reason = f"no cluster of up to {LARGEST_CLUSTER:,} GPUs will do. For example, {largest.reason}"
    return attrs.evolve(largest, reason=reason)


def _require_a_free_size(planner: Planner) -> None:
    if KEYS["num_gpus"] in planner.fixed:
        raise RecipeError(f"{KEYS['num_gpus']} is given, so there is no smallest cluster to find")


def _with_own_size(sizes: Iterable[int], own: int) -> Iterable[int]:
    """A published run counts on its own size, even where the search finds no headroom."""
    previous = 0
    for size in sizes:
        if previous < own < size:
            yield own
        yield size
        previous = size
    if previous < own:
        yield own


def _on_large_clusters(planner: Planner, sizes: Sizes, top: int) -> Iterator[Plan]:
    """Yield at least one plan to show why no size will do, the largest first."""

    def has_layouts(size: int) -> bool:
        space = Space(planner.on(size), planner.fixed)
        return space.layouts(keeps_batch=planner.batch is not None).size > 0

    round_sizes = sizes.round_sizes()
    for size in [*filter(has_layouts, round_sizes)] or round_sizes[:1]:
        yield planner.plan(size, top)
