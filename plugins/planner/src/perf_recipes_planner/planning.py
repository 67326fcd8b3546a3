"""The best layouts for a cluster, and the smallest cluster for a model."""

import itertools
from collections.abc import Callable, Collection, Iterator

import attrs

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_planner.estimates import Estimate, estimate
from perf_recipes_planner.search.choices import configure
from perf_recipes_planner.search.sweep import Sweep, Trial
from perf_recipes_preflight import KEYS, ConfigError, Layout, check, move, settle

Progress = Callable[[int, int], None]
_LARGEST_CLUSTER = 2**14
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
    trials: list[Trial] = attrs.field(factory=list, repr=False)


def plan(
    config: ConfigContainer,
    num_gpus: int | None = None,
    gpu: str | None = None,
    global_batch_size: int | None = None,
    *,
    top: int = 10,
    fixed: Collection[str] = (),
    progress: Progress | None = None,
) -> Plan:
    """Search the layouts of a config on a cluster. The settings in `fixed` keep their values.

    A `global_batch_size` is kept. Without one, the batch scales with the GPUs as in `scale`, and
    moves to the nearest that works.
    """
    fixed = config.keys_of(dict.fromkeys(fixed))
    if global_batch_size is None and KEYS["global_batch"] in fixed:
        global_batch_size = config.train.global_batch_size
    base = _on_cluster(config, num_gpus, gpu, global_batch_size, fixed)
    if moved := sorted(fixed.intersection(config.diff(base))):
        raise RecipeError(f"{moved[0]} is fixed, so the plan cannot also be given another")
    wanted = batch = base.train.global_batch_size
    sweep = Sweep(base, fixed, keeps_batch=True)
    trials = list(_run(sweep, progress))
    if global_batch_size is None and not any(trial.has_headroom for trial in trials):
        trials += _run(Sweep(base, fixed, keeps_batch=False), progress)
        batches = {trial.choice.layout.global_batch for trial in trials if trial.has_headroom}
        batch = min(batches, key=lambda size: (abs(size - wanted), size), default=wanted)
    base.train.global_batch_size = batch
    ranked = [t for t in trials if t.has_headroom and t.choice.layout.global_batch == batch]
    ranked.sort(key=lambda trial: -trial.tokens_per_second_per_gpu)
    candidates = list(itertools.islice(_candidates(base, ranked, fixed), top))
    own = _candidate(base)
    settle(settled := base.copy(), keep=fixed)
    if own and own.estimate.verdict == "fits" and settled == base:
        candidates.append(own)  # It may have settings that no search would try.
    candidates.sort(key=lambda candidate: -candidate.estimate.tokens_per_second_per_gpu)
    best_of_grid: dict[tuple[object, ...], Candidate] = {}
    for candidate in candidates:
        grid = _grid(Layout.of(candidate.config), candidate.config.ddp.use_megatron_fsdp)
        best_of_grid.setdefault(grid, candidate)
    candidates = list(best_of_grid.values())[:top]
    return Plan(
        num_gpus=base.cluster.num_gpus,
        candidates=candidates,
        own=own,
        evaluated=len(trials),
        wanted_batch=wanted,
        global_batch_size=batch,
        reason="" if candidates else _why_none(base, sweep, trials, ranked, fixed),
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
) -> Plan:
    """The plan for the fewest GPUs on which a layout fits, up to 16,384."""
    fixed = config.keys_of(dict.fromkeys(fixed))
    if KEYS["num_gpus"] in fixed:
        raise RecipeError(f"{KEYS['num_gpus']} is given, so there is no smallest cluster to find")
    if global_batch_size is None and KEYS["global_batch"] in fixed:
        global_batch_size = config.train.global_batch_size

    def fits(count: int) -> bool:
        base = _on_cluster(config, count, gpu, global_batch_size, fixed)
        sweep = Sweep(base, fixed, keeps_batch=global_batch_size is not None)
        return any(trial.has_headroom for trial in _run(sweep, progress))

    node = _on_cluster(config, 1, gpu, None, fixed).cluster.gpus_per_node
    doubling = [node * 2**power for power in range(15) if node * 2**power <= _LARGEST_CLUSTER]
    enough = next(filter(fits, doubling), None)
    if enough is not None:
        step = 1 if enough == node else node * max(1, enough // (2 * node * _COUNTS_TRIED_BETWEEN))
        fewer = range(1 if enough == node else enough // 2 + step, enough, step)
        enough = next(filter(fits, fewer), enough)
    count = enough or doubling[-1]
    return plan(config, count, gpu, global_batch_size, top=top, fixed=fixed, progress=progress)


def _on_cluster(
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


def _run(sweep: Sweep, progress: Progress | None) -> Iterator[Trial]:
    grids = sweep.space.grids()
    for done, grid in enumerate(grids, 1):
        yield from sweep.trials(*grid)
        if progress:
            progress(done, len(grids))


def _candidates(
    base: ConfigContainer, ranked: list[Trial], fixed: Collection[str]
) -> Iterator[Candidate]:
    """The best of each grid that passes every rule, plugins' too."""
    seen = set()
    for trial in ranked:
        if (grid := _grid(trial.choice.layout, trial.choice.uses_fsdp)) in seen:
            continue
        # A plugin's remedy may have changed the switches that the trial was costed with.
        candidate = _candidate(configure(base, trial.choice, fixed)[0])
        if candidate and candidate.estimate.verdict == "fits":
            seen.add(grid)
            yield candidate


def _grid(layout: Layout, uses_fsdp: bool) -> tuple[object, ...]:
    etp = layout.expert_tp if layout.ep > 1 else layout.etp
    return layout.tp, layout.pp, layout.cp, layout.ep, etp, uses_fsdp


def _candidate(config: ConfigContainer) -> Candidate | None:
    try:
        return Candidate(config, estimate(config))
    except ConfigError:
        return None


def _why_none(
    base: ConfigContainer,
    sweep: Sweep,
    trials: list[Trial],
    ranked: list[Trial],
    fixed: Collection[str],
) -> str:
    cluster = f"{base.cluster.num_gpus} x {base.cluster.gpu}"
    if trials and not ranked:
        least = min(trials, key=lambda trial: trial.fullest.peak_allocated_bytes)
        reserved = least.fullest.peak_reserved_bytes / 2**30
        state = least.fullest.state_bytes / 2**30
        return (
            f"nothing fits {cluster} with headroom. The smallest of {len(trials):,} layouts "
            f"({least.choice.layout}) reserves an estimated {reserved:,.0f} GiB of "
            f"{base.cluster.hardware.memory_gib:.0f}, and {state:,.0f} GiB of that are weights, "
            "gradients and optimizer state. --smallest finds a cluster that fits."
        )
    refused = configure(base, ranked[0].choice, fixed)[0] if ranked else base
    errors = list(sweep.refusals.values()) if not ranked else []
    errors = errors or [problem for problem in check(refused) if problem.is_error]
    batch = Layout.of(base).global_batch
    return "\n".join(
        [f"no layout passes the checks on {cluster} at a batch of {batch}.", *map(str, errors)]
    )
