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
from perf_recipes_planner.search.evaluating import Search
from perf_recipes_planner.search.trials import Trials
from perf_recipes_preflight import (
    KEYS,
    ConfigError,
    Layout,
    Problem,
    check,
    keeps_its_batch,
    move,
    settle,
)


@attrs.frozen(repr=False)
class Candidate:
    """A config that a plan has found, with its estimate."""

    config: ConfigContainer
    estimate: Estimate

    def __repr__(self) -> str:
        return f"<Candidate {Layout.of(self.config)}: {self.estimate.summary}>"


@attrs.frozen(kw_only=True, repr=False)
class Plan:
    """The best layouts of a config on one cluster."""

    num_gpus: int
    candidates: list[Candidate]
    """The fastest first, one for each grid. Each passes `check` and fits with headroom."""
    own: Candidate | None
    """The config's own layout on this cluster, if it can run there."""
    evaluated: int
    """How many valid layouts had their memory and time computed."""
    wanted_batch: int
    """The batch that was given, or else the config's, scaled with the number of GPUs."""
    global_batch_size: int
    """The batch that the candidates have: the nearest to the wanted one with which any fits."""
    reason: str = ""
    """Why there are no candidates."""
    trials: Trials = attrs.field(factory=Trials)
    """Every layout that was evaluated, for plotting."""

    def __repr__(self) -> str:
        cluster = f"{self.num_gpus} GPUs at a batch of {self.global_batch_size}"
        if not self.candidates:
            return f"<Plan for {cluster}: no candidate>"
        return f"<Plan for {cluster}: {len(self.candidates)} candidates, best {self.candidates[0]}>"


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
    keep_batch: bool | None = None,
) -> Plan:
    """Search the layouts of a config on a cluster. The settings in `fixed` keep their values.

    A `global_batch_size` is kept. Without one, a real run keeps its own. A benchmark's scales with
    the GPUs, and moves to the nearest that works. `keep_batch` overrules that choice, as in
    `scale`. An `exhaustive` search takes longer to find the same.
    """
    fixed = config.keys_of(dict.fromkeys(fixed))
    global_batch_size = batch_to_keep(config, global_batch_size, fixed, keep_batch)
    base = on_cluster(config, num_gpus, gpu, global_batch_size, fixed)
    if moved := sorted(fixed.intersection(config.diff(base))):
        raise RecipeError(f"{moved[0]} is fixed, so the plan cannot also be given another")
    wanted = base.train.global_batch_size
    search = Search(base, fixed, keeps_batch=True, calibration=calibration, exhaustive=exhaustive)
    trials = Trials(search.groups(progress))
    if global_batch_size is None and not trials.column("has_headroom").any():
        near_batches = Search(
            base, fixed, keeps_batch=False, calibration=calibration, exhaustive=exhaustive
        )
        trials = Trials(near_batches.groups(progress))
    batch, ranked = _rank(trials, wanted)
    base.train.global_batch_size = batch
    candidates = _candidates(base, search, trials, ranked, fixed, calibration)
    found = list(itertools.islice(candidates, top))
    own = _candidate(base, calibration)
    if own and own.estimate.verdict == "fits" and _needs_no_remedy(base, fixed):
        found.append(own)  # It may have settings that no search would try.
    return Plan(
        num_gpus=base.cluster.num_gpus,
        candidates=_best_of_each_grid(found)[:top],
        own=own,
        evaluated=len(trials),
        wanted_batch=wanted,
        global_batch_size=batch,
        reason="" if found else _why_none(base, search, trials, ranked, fixed),
        trials=trials,
    )


def batch_to_keep(
    config: ConfigContainer, given: int | None, fixed: Collection[str], keep_batch: bool | None
) -> int | None:
    """Return the global batch that every layout must have, or None if it follows the GPUs."""
    if given is None and (KEYS["global_batch"] in fixed or keeps_its_batch(config, keep_batch)):
        return config.train.global_batch_size
    return given


def on_cluster(
    config: ConfigContainer,
    num_gpus: int | None,
    gpu: str | None,
    batch: int | None,
    fixed: Collection[str],
) -> ConfigContainer:
    """Return a copy of a config on another cluster. Without `batch`, its batch is scaled."""
    base = move(config, gpu, keep=fixed) if gpu else config.copy()
    if num_gpus is not None:
        base.cluster.num_gpus = num_gpus
    scaled = round(config.train.global_batch_size * base.cluster.num_gpus / config.cluster.num_gpus)
    base.train.global_batch_size = max(1, scaled) if batch is None else batch
    return base


def _rank(trials: Trials, wanted_batch: int) -> tuple[int, Value]:
    """Return the nearest batch at which a trial fits, and the trials that do, fastest first."""
    batches = trials.column("layouts.global_batch")
    fits = trials.column("has_headroom") > 0
    possible = np.unique(batches[fits]).tolist()
    batch = min(possible, key=lambda size: (abs(size - wanted_batch), size), default=wanted_batch)
    places = np.flatnonzero(fits & (batches == batch))
    return batch, places[np.argsort(-trials.column("speed")[places], kind="stable")]


def _needs_no_remedy(config: ConfigContainer, fixed: Collection[str]) -> bool:
    settled = config.copy()
    settle(settled, keep=fixed)
    return settled == config


def _best_of_each_grid(candidates: list[Candidate]) -> list[Candidate]:
    best: dict[tuple[object, ...], Candidate] = {}
    for candidate in sorted(candidates, key=lambda each: -each.estimate.tokens_per_second_per_gpu):
        config = candidate.config
        best.setdefault(_grid(Layout.of(config), config.ddp.use_megatron_fsdp), candidate)
    return list(best.values())


def _candidates(
    base: ConfigContainer,
    search: Search,
    trials: Trials,
    ranked: Value,
    fixed: Collection[str],
    calibration: Calibration | None,
) -> Iterator[Candidate]:
    """Yield the fastest trial of each grid that passes every rule, a plugin's included."""
    seen = set()
    for choice in map(trials.choice, ranked):
        grid = _grid(choice.layout, choice.uses_fsdp)
        if grid in seen or not search.space.is_valid(choice.layout):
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
    base: ConfigContainer, search: Search, trials: Trials, ranked: Value, fixed: Collection[str]
) -> str:
    cluster = f"{base.cluster.num_gpus} x {base.cluster.gpu}"
    if trials and not len(ranked):
        # The search gave most of them up early, before it had saved all the memory that it could.
        trials = Trials(Search(base, fixed, keeps_batch=False, exhaustive=True).groups())
        least = trials[int(trials.column("reserved_bytes").argmin())]
        reserved, state = least.fullest.peak_reserved_bytes, least.fullest.state_bytes
        with_fsdp = " with FSDP" if least.choice.uses_fsdp else ""
        return (
            f"nothing fits {cluster} with headroom. The smallest of {len(trials):,} layouts "
            f"({least.choice.layout}{with_fsdp}) reserves an estimated {reserved / 2**30:,.0f} GiB "
            f"of {base.cluster.hardware.memory_gib:.0f}, and {state / 2**30:,.0f} GiB of that are "
            "weights, gradients and optimizer state. --smallest finds a cluster that fits."
        )
    if len(ranked):
        refused, _ = configure(base, trials.choice(ranked[0]), fixed)
        errors = _errors_of(refused)
    else:
        errors = list(search.refusals.values()) or _errors_of(base)
    batch = Layout.of(base).global_batch
    return "\n".join(
        [f"no layout passes the checks on {cluster} at a batch of {batch}.", *map(str, errors)]
    )


def _errors_of(config: ConfigContainer) -> list[Problem]:
    return [problem for problem in check(config) if problem.is_error]
