"""What measured runs say for a layout, and what in it too few of them support."""

import contextlib
import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from perf_recipes import ConfigContainer, RecipeError, RecipeName
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.estimates import Estimate
from perf_recipes_planner.measurements import Measurement, published_measurements
from perf_recipes_planner.search.choices import FSDP, Choice, choice_of
from perf_recipes_planner.search.space import gpus_of
from perf_recipes_preflight import KEYS, Layout, recipe_of, registry_of

Level = Literal["current", "measured", "recipe", "similar", "none", "slow"]

# What the measured runs cover. tests/planner/test_evidence.py holds these against them.
_LEAST_EP = 8
_MOST_GPUS_WITH_LESS_EP = 16
_MOST_DENSE_PP = 16
_MOST_PP_WITH_EXPERTS = 32

_MOST_GROWTH = 16
"""A run speaks for this many times its GPUs. NVIDIA's lose at most 4% from 64 to 1,024."""
_MOST_GROWTH_WITH_A_RISK = 2
SLOW_SHARE = 0.75
"""A run below this share of the speed of the fastest like it speaks for no layout."""


class Support(NamedTuple):
    """The evidence for one layout."""

    level: Level = "none"
    measurement: Measurement | None = None
    """The run of this layout. If it had another selective recompute, the level is "similar"."""
    risks: tuple[str, ...] = ()
    """What the layout has that too few measured runs support."""
    is_avoidable: bool = False
    """Whether one of the risks comes from the search, and not from a fixed setting."""
    other_model: str = ""
    """The name of a model of the same shape, if only that has had the similar runs."""
    has_other_recompute: bool = False
    """Whether the measurement had another selective recompute, and so is not of this layout."""

    @property
    def is_measured(self) -> bool:
        """Whether this very layout has been measured, and was not slow."""
        return self.has_a_good_run and not self.has_other_recompute

    @property
    def has_a_good_run(self) -> bool:
        """Whether that holds at least with another selective recompute."""
        return self.measurement is not None and self.level != "slow"


class _Risk(NamedTuple):
    name: str
    key: str
    """The setting that causes it."""
    applies: Value


class Evidence:
    """The runs of one model: the published ones, those of a calibration, and one under way."""

    def __init__(
        self,
        config: ConfigContainer,
        fixed: Collection[str],
        calibration: Calibration | None,
        started_as: ConfigContainer | None = None,
    ) -> None:
        self._config, self._fixed = config, fixed
        self._job = Measurement.of(config, math.nan, "")
        self._own_runs = calibration.measurements if calibration else ()
        self._runs_by_grid: dict[tuple[int, ...], list[Measurement]] = {}
        self._current = Measurement.of(started_as, math.nan, "") if started_as else None
        published = (*published_measurements(), *_published_by_plugins(config))
        own, others = self._of_this_job(self._own_runs), self._of_this_job(published)
        self._slow_runs = [*_slow_among(own), *_slow_among(others)]
        for run in (*own, *others, *self._of_this_job([self._current] if self._current else [])):
            grid = (run.tp, run.cp, run.ep, run.expert_tp, run.uses_fsdp)
            self._runs_by_grid.setdefault(grid, []).append(run)

    def has_like_runs(self, layouts: Layouts, uses_fsdp: bool) -> Value:
        """Return whether each layout's grid has been run, on any number of GPUs."""
        pp = np.array([split.pp for split in layouts.splits])
        table = np.zeros((len(layouts.grids), len(pp)), bool)
        for place, grid in enumerate(layouts.grids):
            for run_pp in {run.pp for run in self._runs_of(grid, uses_fsdp)}:
                table[place] |= pp == run_pp
        return table[layouts.grid, layouts.split]

    def has_avoidable_risk(self, layouts: Layouts, uses_fsdp: bool) -> Value:
        """Return that for each layout, though a like run of the model may remove the risk."""
        ep, pp = layouts.of_grids("ep"), layouts.of_splits("pp")
        found = np.zeros(layouts.size, bool)
        for risk in self._risks(gpus_of(layouts), ep, pp, uses_fsdp):
            if risk.key not in self._fixed:
                found |= risk.applies
        return found

    def may_be_sound(self, layouts: Layouts, uses_fsdp: bool) -> Value:
        """Return whether each layout has no avoidable risk, on its size or on a smaller one."""
        return ~self.has_avoidable_risk(layouts, uses_fsdp) | self.has_like_runs(layouts, uses_fsdp)

    def support(self, choice: Choice) -> Support:
        layout = choice.layout
        possible = self._risks(layout.num_gpus, layout.ep, layout.pp, choice.uses_fsdp)
        risks = [risk for risk in possible if risk.applies]
        most_growth = _MOST_GROWTH_WITH_A_RISK if risks else _MOST_GROWTH
        near = [
            run
            for run in self._runs_of(layout, choice.uses_fsdp)
            if run.pp == layout.pp and layout.num_gpus <= most_growth * run.num_gpus
        ]
        same = [run for run in near if run is not self._current and self._is_of(run, choice)]
        same = [run for run in same if run in self._own_runs] or same
        exact = [run for run in same if run.has_the_recompute_of(choice.saver)]
        same, differs = exact or same, bool(same and not exact)
        measurement = min(same, key=lambda run: self._distance(run, layout), default=None)
        if any(run is self._current and run.gpu == self._job.gpu for run in near):
            return Support("current", measurement, has_other_recompute=differs)
        if good := [run for run in same or near if run not in self._slow_runs]:
            if same:
                level: Level = "similar" if differs else "measured"
                return Support(level, measurement, has_other_recompute=differs)
            if any(run.has_the_vocabulary_of(self._job) for run in good):
                return Support("similar")
            name = next((run.model_name for run in good if run.model_name), "another model")
            return Support("similar", other_model=name)
        return Support(
            level="slow" if same else "none",
            measurement=measurement,
            risks=tuple(risk.name for risk in risks),
            is_avoidable=any(risk.key not in self._fixed for risk in risks),
            has_other_recompute=differs,
        )

    def support_of_own(self, config: ConfigContainer) -> Support:
        """A recipe's own layout was tuned by measuring, even if the result is not published."""
        support = self.support(own := choice_of(config))
        if support.level in ("current", "measured", "slow"):
            return support
        is_tuned = self._recipe and self._is_of(self._recipe, own)
        return support._replace(level="recipe") if is_tuned else support

    @functools.cached_property
    def _recipe(self) -> Measurement | None:
        """The layout of the config's recipe, unless the model has been changed."""
        recipe = recipe_of(self._config)
        tuned = recipe and Measurement.of(recipe, math.nan, "")
        return tuned if tuned and tuned.model == self._job.model else None

    def _of_this_job(self, runs: Sequence[Measurement]) -> list[Measurement]:
        job = (self._job.model, self._job.task, self._job.nvlink_domain)
        return [run for run in runs if (run.model, run.task, run.nvlink_domain) == job]

    def _runs_of(self, grid: Layout, uses_fsdp: bool) -> list[Measurement]:
        return self._runs_by_grid.get((grid.tp, grid.cp, grid.ep, grid.expert_tp, uses_fsdp), [])

    def _is_of(self, run: Measurement, choice: Choice) -> bool:
        """Return whether a run of this model had this layout, apart from its replicas."""
        job, layout = self._job, choice.layout
        recomputes_layers = choice.saver["model.recompute_granularity"] == "full"
        return (
            (run.gpu, run.task, run.precision) == (job.gpu, job.task, job.precision)
            and (run.seq_length, run.micro_batch) == (layout.seq_length, layout.micro_batch)
            and (run.tp, run.cp, run.ep) == (layout.tp, layout.cp, layout.ep)
            and (run.pp, run.vp) == (layout.pp, layout.virtual_stages or 1)
            and (run.expert_tp, run.uses_fsdp) == (layout.expert_tp, choice.uses_fsdp)
            and run.recomputes_layers == recomputes_layers
            and run.has_the_vocabulary_of(job)
        )

    def _distance(self, run: Measurement, layout: Layout) -> tuple[object, ...]:
        """A run with the same routing says most, then one with the same size and batch."""
        return (
            run.forces_balance != self._job.forces_balance,
            abs(math.log(run.num_gpus / layout.num_gpus)),
            abs(math.log(run.batch_ratio(layout.num_gpus, layout.global_batch))),
        )

    def _risks(self, gpus: Value, ep: Value, pp: Value, uses_fsdp: bool) -> Iterator[_Risk]:
        model = self._config.model
        most_pp = _MOST_PP_WITH_EXPERTS if model.has_experts else _MOST_DENSE_PP
        yield _Risk(f"PP above {most_pp}", KEYS["pp"], pp > most_pp)
        if model.has_experts:
            least_ep = min(_LEAST_EP, model.num_moe_experts or 1)
            name = f"EP below {least_ep} on more than {_MOST_GPUS_WITH_LESS_EP} GPUs"
            yield _Risk(name, KEYS["ep"], (ep < least_ep) & (gpus > _MOST_GPUS_WITH_LESS_EP))
            yield _Risk("FSDP with experts", FSDP, uses_fsdp)


def contradicts(run: Measurement, config: ConfigContainer, result: Estimate) -> bool:
    """Return whether a run of the config's layout casts doubt on its estimate.

    It does if it was outside the band for no known reason, or if it had its experts forced into
    balance and was slower all the same. A calibration has had the last word on its own cluster.
    """
    if result.calibrated_on:
        return False
    measured, (lowest, highest) = run.tokens_per_second_per_gpu, result.speed_range
    batch_ratio = run.batch_ratio(result.num_gpus, config.train.global_batch_size)
    if run.is_easier_than(config):
        return measured < result.tokens_per_second_per_gpu and batch_ratio >= 1
    if measured < lowest:
        return batch_ratio >= 1
    return measured > highest and batch_ratio <= 1 and not run.other_switches(config)


def proven_speed(support: Support, config: ConfigContainer, result: Estimate) -> float:
    """Return the layout's measured speed if it had no advantage over the config, or else 0."""
    run = support.measurement
    if not (run and support.is_measured) or result.calibrated_on:
        return 0
    has_larger_batch = run.batch_ratio(result.num_gpus, config.train.global_batch_size) > 1
    if has_larger_batch or run.is_easier_than(config) or run.other_switches(config):
        return 0
    return run.tokens_per_second_per_gpu


def speed_range(
    run: Measurement | None, config: ConfigContainer, result: Estimate
) -> tuple[float, float]:
    """Return the ends of the estimate's band, widened to hold a run that contradicts it."""
    lowest, highest = result.speed_range
    if not (run and contradicts(run, config, result)):
        return lowest, highest
    measured = run.tokens_per_second_per_gpu
    if run.is_easier_than(config):  # Real routing is slower, so the band hangs below that run.
        return measured * lowest / result.tokens_per_second_per_gpu, highest
    return min(lowest, measured), max(highest, measured)


def _slow_among(runs: Sequence[Measurement]) -> list[Measurement]:
    """Return the runs of one model that were far behind another at the same work."""

    def work(run: Measurement) -> tuple[object, ...]:
        return run.gpu, run.precision, run.seq_length, run.forces_balance

    by_speed = sorted(runs, key=lambda run: run.tokens_per_second_per_gpu)
    fastest = {work(run): run.tokens_per_second_per_gpu for run in by_speed}
    return [run for run in runs if run.tokens_per_second_per_gpu < SLOW_SHARE * fastest[work(run)]]


def _published_by_plugins(config: ConfigContainer) -> Iterator[Measurement]:
    """Yield the published results of the model's recipes that are not on the shipped list."""
    if (origin := RecipeName.parse(config.origin or "")) is None:
        return
    gpu = config.cluster.gpu
    listed = {run.tokens_per_second_per_gpu for run in published_measurements() if run.gpu == gpu}
    with contextlib.suppress(RecipeError):  # Its plugin is gone, or broken.
        for recipe in registry_of(config).find(model=origin.model, gpu=gpu):
            if result := recipe.published:
                speed = round(result.tokens_per_second_per_gpu, 1)
                if speed not in listed:
                    yield Measurement.of(recipe.build(), speed, result.source)
