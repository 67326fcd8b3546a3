"""The best layouts for a cluster."""

import itertools
from collections.abc import Collection, Iterator

import attrs
import numpy as np

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.estimates import Estimate, estimate
from perf_recipes_planner.search.choices import configure
from perf_recipes_planner.search.evaluating import Progress as Progress
from perf_recipes_planner.search.evaluating import Sweep
from perf_recipes_planner.search.trials import Trials
from perf_recipes_preflight import KEYS, ConfigError, Layout, check, move, settle

LARGEST_CLUSTER = 2**14
_COUNTS_TRIED_BETWEEN = 16


@attrs.frozen
class Candidate:
    config: ConfigContainer
    estimate: Estimate


@attrs.frozen(kw_only=True)
class Plan:
    num_gpus: int
    candidates: list[Candidate]
    """The fastest first, one for each grid. Each passes `check` and fits with headroom."""
    own: Candidate | None
    """The config's own layout on this cluster, if it can run there."""
    evaluated: int
    """How many valid layouts had their memory and time computed."""
    wanted_batch: int
    global_batch_size: int
    reason: str = ""
    """Why there are no candidates."""
    trials: Trials = attrs.field(factory=Trials, repr=False)


def plan(
    config: ConfigContainer,
    num_gpus: int | None = None,
    gpu: str | None = None,
    global_batch_size: int | None = None,
    *,
    top: int = 10,
    fixed: Collection[str] = (),
    progress: Progress | None = None,
    calibration: Calibration | None = None,
    exhaustive: bool = False,
) -> Plan:
    """Search the layouts of a config on a cluster. The settings in `fixed` keep their values.

    A `global_batch_size` is kept. Without one, the batch scales with the GPUs as in `scale`, and
    moves to the nearest that works. An `exhaustive` search takes longer to find the same.
    """
    fixed = config.keys_of(dict.fromkeys(fixed))
    if global_batch_size is None and KEYS["global_batch"] in fixed:
        global_batch_size = config.train.global_batch_size
    base = on_cluster(config, num_gpus, gpu, global_batch_size, fixed)
    if moved := sorted(fixed.intersection(config.diff(base))):
        raise RecipeError(f"{moved[0]} is fixed, so the plan cannot also be given another")
    wanted = batch = base.train.global_batch_size
    sweep = Sweep(base, fixed, keeps_batch=True, calibration=calibration, exhaustive=exhaustive)
    trials = Trials(list(sweep.batches(progress)))
    if global_batch_size is None and not trials.column("has_headroom").any():
        freer = Sweep(
            base, fixed, keeps_batch=False, calibration=calibration, exhaustive=exhaustive
        )
        trials = Trials(list(freer.batches(progress)))
    batches, fit = trials.column("layouts.global_batch"), trials.column("has_headroom") > 0
    batch = min(
        np.unique(batches[fit]).tolist(), key=lambda n: (abs(n - wanted), n), default=wanted
    )
    base.train.global_batch_size = batch
    ranked = np.flatnonzero(fit & (batches == batch))
    ranked = ranked[np.argsort(-trials.column("speed")[ranked], kind="stable")]
    found = list(
        itertools.islice(_candidates(base, sweep, trials, ranked, fixed, calibration), top)
    )
    own = _candidate(base, calibration)
    settle(settled := base.copy(), keep=fixed)
    if own and own.estimate.verdict == "fits" and settled == base:
        found.append(own)  # It may have settings that no search would try.
    best_of_grid: dict[tuple[object, ...], Candidate] = {}
    for candidate in sorted(found, key=lambda c: -c.estimate.tokens_per_second_per_gpu):
        grid = _grid(Layout.of(candidate.config), candidate.config.ddp.use_megatron_fsdp)
        best_of_grid.setdefault(grid, candidate)
    return Plan(
        num_gpus=base.cluster.num_gpus,
        candidates=list(best_of_grid.values())[:top],
        own=own,
        evaluated=len(trials),
        wanted_batch=wanted,
        global_batch_size=batch,
        reason="" if found else _why_none(base, sweep, trials, ranked, fixed),
        trials=trials,
    )


def plan_smallest(
    config: ConfigContainer,
    gpu: str | None = None,
    global_batch_size: int | None = None,
    *,
    top: int = 10,
    fixed: Collection[str] = (),
    progress: Progress | None = None,
    calibration: Calibration | None = None,
) -> Plan:
    """The plan for the fewest GPUs on which a layout fits, up to 16,384."""
    fixed, batch = pins(config, fixed, global_batch_size)
    count = fewest_that_fit(config, gpu, batch, fixed, progress)
    return plan(
        config, count, gpu, batch, top=top, fixed=fixed, progress=progress, calibration=calibration
    )


def pins(
    config: ConfigContainer, fixed: Collection[str], batch: int | None
) -> tuple[set[str], int | None]:
    keys = config.keys_of(dict.fromkeys(fixed))
    if KEYS["num_gpus"] in keys:
        raise RecipeError(f"{KEYS['num_gpus']} is given, so there is no smallest cluster to find")
    is_pinned = batch is None and KEYS["global_batch"] in keys
    return keys, config.train.global_batch_size if is_pinned else batch


def fewest_that_fit(
    config: ConfigContainer,
    gpu: str | None,
    batch: int | None,
    fixed: Collection[str],
    progress: Progress | None,
    *,
    exactly: bool = True,
) -> int:
    """Unless `exactly`, the first power of two of nodes will do."""

    def fits(count: int) -> bool:
        sweep = Sweep(
            on_cluster(config, count, gpu, batch, fixed), fixed, keeps_batch=batch is not None
        )
        return any(found.has_headroom.any() for found in sweep.batches(progress))

    node = on_cluster(config, 1, gpu, None, fixed).cluster.gpus_per_node
    doubling: list[int] = [
        node * 2**power for power in range(15) if node * 2**power <= LARGEST_CLUSTER
    ]
    enough = next(filter(fits, doubling), None)
    if enough is None or not exactly:
        return enough or doubling[-1]
    step = 1 if enough == node else node * max(1, enough // (2 * node * _COUNTS_TRIED_BETWEEN))
    return next(
        filter(fits, range(1 if enough == node else enough // 2 + step, enough, step)), enough
    )


def on_cluster(
    config: ConfigContainer,
    num_gpus: int | None,
    gpu: str | None,
    batch: int | None,
    fixed: Collection[str],
) -> ConfigContainer:
    base = move(config, gpu, keep=fixed) if gpu else config.copy()
    if num_gpus is not None:
        base.cluster.num_gpus = num_gpus
    scaled = round(config.train.global_batch_size * base.cluster.num_gpus / config.cluster.num_gpus)
    base.train.global_batch_size = max(1, scaled) if batch is None else batch
    return base


def _candidates(
    base: ConfigContainer,
    sweep: Sweep,
    trials: Trials,
    ranked: Value,
    fixed: Collection[str],
    calibration: Calibration | None,
) -> Iterator[Candidate]:
    """The best of each grid that passes every rule, plugins' too."""
    seen = set()
    for choice in map(trials.choice, ranked):
        grid = _grid(choice.layout, choice.uses_fsdp)
        if grid in seen or not sweep.space.is_valid(choice.layout):
            continue
        # A plugin's remedy may have changed the switches that the trial was costed with.
        config, errors = configure(base, choice, fixed)
        candidate = None if errors else _candidate(config, calibration)
        if candidate and candidate.estimate.verdict == "fits":
            seen.add(grid)
            yield candidate


def _grid(layout: Layout, uses_fsdp: bool) -> tuple[object, ...]:
    return layout.tp, layout.pp, layout.cp, layout.ep, layout.etp or 1, uses_fsdp


def _candidate(config: ConfigContainer, calibration: Calibration | None) -> Candidate | None:
    try:
        return Candidate(config, estimate(config, calibration=calibration))
    except ConfigError:
        return None


def _why_none(
    base: ConfigContainer, sweep: Sweep, trials: Trials, ranked: Value, fixed: Collection[str]
) -> str:
    cluster = f"{base.cluster.num_gpus} x {base.cluster.gpu}"
    if trials and not len(ranked):
        # The search gave most of them up early, before it had saved all the memory that it could.
        trials = Trials(list(Sweep(base, fixed, keeps_batch=False, exhaustive=True).batches()))
        least = trials[int(trials.column("reserved_bytes").argmin())]
        reserved, state = least.fullest.peak_reserved_bytes, least.fullest.state_bytes
        with_fsdp = " with FSDP" if least.choice.uses_fsdp else ""
        return (
            f"nothing fits {cluster} with headroom. The smallest of {len(trials):,} layouts "
            f"({least.choice.layout}{with_fsdp}) reserves an estimated {reserved / 2**30:,.0f} GiB "
            f"of {base.cluster.hardware.memory_gib:.0f}, and {state / 2**30:,.0f} GiB of that are "
            "weights, gradients and optimizer state. --smallest finds a cluster that fits."
        )
    refused = configure(base, trials.choice(ranked[0]), fixed)[0] if len(ranked) else base
    errors = [] if len(ranked) else list(sweep.refusals.values())
    errors = errors or [problem for problem in check(refused) if problem.is_error]
    batch = Layout.of(base).global_batch
    return "\n".join(
        [f"no layout passes the checks on {cluster} at a batch of {batch}.", *map(str, errors)]
    )
