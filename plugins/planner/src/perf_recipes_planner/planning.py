"""The best layouts for a cluster."""

from collections.abc import Collection

import attrs
import numpy as np

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.candidates import CLEAR_GAIN, gain, in_order, marked
from perf_recipes_planner.candidates import Candidate as Candidate
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.estimates import estimate
from perf_recipes_planner.evidence import Evidence
from perf_recipes_planner.search.choices import configure
from perf_recipes_planner.search.evaluating import Progress as Progress
from perf_recipes_planner.search.evaluating import Scope, Search
from perf_recipes_planner.search.shortlist import Shortlist
from perf_recipes_planner.search.space import Space
from perf_recipes_planner.search.trials import Trial, Trials
from perf_recipes_preflight import (
    KEYS,
    ConfigError,
    Problem,
    check,
    follow_batch,
    keeps_its_batch,
    move,
    published_match,
    settle,
)


@attrs.frozen(kw_only=True, repr=False)
class Plan:
    """The best layouts of a config on one cluster."""

    num_gpus: int
    candidates: list[Candidate]
    """The one to use, by speed and evidence; the fastest; the best measured one; then the rest.

    Each passes `check`, and fits with headroom or is a published run.
    """
    own: Candidate | None
    """The config's own layout on this cluster, if it can run there."""
    best_measured: Candidate | None = None
    """The fastest layout that has been measured and fits, whether or not it is a candidate."""
    evaluated: int
    """How many valid layouts had their memory and time computed."""
    wanted_batch: int
    """The batch that was given, or else the config's, scaled with the number of GPUs."""
    global_batch_size: int
    """The batch that the candidates have: the nearest to the wanted one with which any fits."""
    reason: str = ""
    """Why there are no candidates."""
    lacks_memory: bool = False
    """Whether that is because no layout fits with headroom."""
    tight: Candidate | None = None
    """Then, a layout that fits without headroom: the config's own, or else the smallest."""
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
    started_as: ConfigContainer | None = None,
) -> Plan:
    """Search the layouts of a config on a cluster. The settings in `fixed` keep their values.

    A `global_batch_size` is kept. Without one, a real run keeps its own. A benchmark's scales with
    the GPUs, and moves to the nearest that works. `keep_batch` overrules that choice, as in
    `scale`. An `exhaustive` search takes longer to find the same. `started_as` is the config of a
    run that is under way, whose parallel sizes are then the firmest evidence.
    """
    planner = Planner(
        config, gpu, global_batch_size, fixed, keep_batch, calibration, progress, started_as
    )
    size = config.cluster.num_gpus if num_gpus is None else num_gpus
    return planner.plan(size, top, exhaustive=exhaustive)


class Planner:
    """Plans one config on any number of GPUs of one type. The arguments are those of `plan`."""

    def __init__(
        self,
        config: ConfigContainer,
        gpu: str | None,
        batch: int | None,
        fixed: Collection[str],
        keep_batch: bool | None,
        calibration: Calibration | None = None,
        progress: Progress | None = None,
        started_as: ConfigContainer | None = None,
    ) -> None:
        self.fixed = config.keys_of(dict.fromkeys(fixed))
        keeps_batch = KEYS["global_batch"] in self.fixed or keeps_its_batch(config, keep_batch)
        self.batch = config.train.global_batch_size if batch is None and keeps_batch else batch
        """The global batch that every layout must have, or None if it follows the GPUs."""
        self.base = move(config, gpu, keep=self.fixed) if gpu else config.copy()
        """The config on the GPU type, at its own size."""
        self.search = Search(self.base, self.fixed, calibration, progress)
        self.evidence = Evidence(self.base, self.fixed, calibration, started_as)
        self._config, self._calibration = config, calibration

    def wanted_batch(self, num_gpus: Value) -> Value:
        """Return the batch to keep, or else the config's, scaled to these numbers of GPUs."""
        if self.batch is not None:
            return np.full_like(num_gpus, self.batch)
        scaled = self.base.train.global_batch_size * num_gpus / self.base.cluster.num_gpus
        return np.maximum(1, np.round(scaled)).astype(int)

    def on(self, num_gpus: int) -> ConfigContainer:
        """Return the config on this many GPUs, with the wanted batch."""
        base = self.base.copy()
        base.cluster.num_gpus = num_gpus
        base.train.global_batch_size = int(self.wanted_batch(base.cluster.num_gpus))
        if self.batch is None:
            follow_batch(base, self.base, keep=self.fixed)
        if moved := self.fixed and sorted(self.fixed.intersection(self._config.diff(base))):
            raise RecipeError(f"{moved[0]} is fixed, so the plan cannot also be given another")
        return base

    def plan(self, num_gpus: int, top: int, *, exhaustive: bool = False) -> Plan:
        base, scope = self.on(num_gpus), Scope(is_exhaustive=exhaustive)
        space, wanted = Space(base, self.fixed), base.train.global_batch_size
        trials = Trials(self.search.groups(space.layouts(keeps_batch=True), scope))
        if self.batch is None and not trials.column("has_headroom").any():
            trials = Trials(self.search.groups(space.layouts(keeps_batch=False), scope))
        batch, ranked = _rank(trials, wanted)
        base.train.global_batch_size = batch
        shortlist = Shortlist(base, trials, self.evidence, self.fixed, self._calibration)
        found, own = shortlist.best(ranked, top), self._as_candidate(base)
        if own and self._is_candidate(own):
            found.append(own)  # It may have settings that no search would try.
        candidates = in_order(found, own, self._published_speed(own, found))
        measured = (
            each
            for each in (*candidates, own)
            if each and each.support.is_measured and each.estimate.fits
        )
        result = Plan(
            num_gpus=num_gpus,
            candidates=candidates[:top],
            own=marked(own, candidates[0]) if own and candidates else own,
            best_measured=next(measured, None),
            evaluated=len(trials),
            wanted_batch=wanted,
            global_batch_size=batch,
            trials=trials,
        )
        if found:
            return result
        if trials and not len(ranked):
            return self._out_of_memory(result, base)
        return attrs.evolve(result, reason=self._why_refused(base, trials, ranked))

    def own_candidate(self, num_gpus: int, batch: int) -> Candidate | None:
        """Return the config's own layout, if the plan for this size and batch would offer it."""
        base = self.on(num_gpus)
        base.train.global_batch_size = batch
        own = self._as_candidate(base)
        return own if own and self._is_candidate(own) else None

    def _as_candidate(self, base: ConfigContainer) -> Candidate | None:
        try:
            result = estimate(base, calibration=self._calibration)
        except ConfigError:
            return None
        return Candidate(base, result, self.evidence.support_of_own(base))

    def _published_speed(self, own: Candidate | None, found: list[Candidate]) -> float:
        """Return that of the config as it is, or 0. With a calibration, the cluster is another."""
        if not (own and own.support.measurement) or self._calibration:
            return 0
        is_at_stake = any(gain(other, own) >= CLEAR_GAIN for other in found)
        match = published_match(own.config) if is_at_stake else None  # The lookup is slow.
        return match.published.tokens_per_second_per_gpu if match else 0

    def _is_candidate(self, own: Candidate) -> bool:
        """A tight config is one too, if it has run on this many GPUs or fewer."""
        if own.estimate.verdict != "fits":
            match = own.estimate.fits and own.support.measurement and published_match(own.config)
            if not (match and match.num_gpus <= own.estimate.num_gpus):
                return False
        settled = own.config.copy()
        settle(settled, keep=self.fixed)
        return settled == own.config

    def _out_of_memory(self, empty: Plan, base: ConfigContainer) -> Plan:
        # The search gave most layouts up before it had saved all the memory that it could.
        layouts = Space(base, self.fixed).layouts(keeps_batch=False)
        trials = Trials(self.search.groups(layouts, Scope(is_exhaustive=True)))
        least = trials[int(trials.column("reserved_bytes").argmin())]
        tight = [empty.own]
        if least.choice.layout.global_batch == empty.global_batch_size:
            tight.append(self._as_candidate(configure(base, least.choice, self.fixed)[0]))
        smallest = _about_the_smallest(least, len(trials), base)
        return attrs.evolve(
            empty,
            reason=f"nothing fits {_cluster_of(base)} with headroom. {smallest}",
            lacks_memory=True,
            tight=next((marked(each, each) for each in tight if each and each.estimate.fits), None),
        )

    def _why_refused(self, base: ConfigContainer, trials: Trials, ranked: Value) -> str:
        if len(ranked):
            refused, _ = configure(base, trials.choice(ranked[0]), self.fixed)
            errors = _errors_of(refused)
        else:
            errors = list(self.search.variants.refusals.values()) or _errors_of(base)
        # A fixed setting is the likely cause, above all where it fails on any number of GPUs.
        size = f"{base.cluster.num_gpus} GPUs"
        errors.sort(key=lambda error: size in error.message)
        errors.sort(key=lambda error: not any(key in error.fix for key in self.fixed))
        where = f"{_cluster_of(base)} at a batch of {base.train.global_batch_size}"
        return "\n".join([f"no layout passes the checks on {where}.", *map(str, errors)])


def _rank(trials: Trials, wanted_batch: int) -> tuple[int, Value]:
    """Return the nearest batch at which a trial fits, and the trials that do, fastest first."""
    batches = trials.column("layouts.global_batch")
    fits = trials.column("has_headroom") > 0
    possible = np.unique(batches[fits]).tolist()
    batch = min(possible, key=lambda size: (abs(size - wanted_batch), size), default=wanted_batch)
    places = np.flatnonzero(fits & (batches == batch))
    return batch, places[np.argsort(-trials.column("speed")[places], kind="stable")]


def _cluster_of(config: ConfigContainer) -> str:
    return f"{config.cluster.num_gpus} x {config.cluster.gpu}"


def _about_the_smallest(least: Trial, count: int, base: ConfigContainer) -> str:
    reserved, state = least.fullest.peak_reserved_bytes, least.fullest.state_bytes
    with_fsdp = " with FSDP" if least.choice.uses_fsdp else ""
    return (
        f"The smallest of {count:,} layouts ({least.choice.layout}{with_fsdp}) reserves an "
        f"estimated {reserved / 2**30:,.0f} GiB of {base.cluster.hardware.memory_gib:.0f}, and "
        f"{state / 2**30:,.0f} GiB of that are weights, gradients and optimizer state."
    )


def _errors_of(config: ConfigContainer) -> list[Problem]:
    return [problem for problem in check(config) if problem.is_error]
