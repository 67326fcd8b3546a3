"""Putting layouts through the cost model, under each set of switches and way of saving memory."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import attrs
import numpy as np

from perf_recipes import ConfigContainer
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.cost.memory import has_headroom
from perf_recipes_planner.learning import left_over
from perf_recipes_planner.search.choices import FSDP, Choice, MemorySettings, own_saver, savers
from perf_recipes_planner.search.siblings import tuned_switches
from perf_recipes_planner.search.space import gpus_of
from perf_recipes_planner.search.trials import TrialGroup
from perf_recipes_planner.search.variants import SwitchKeys, Variant, Variants
from perf_recipes_preflight import Layout

Progress = Callable[[int, int], None]


class Scope(NamedTuple):
    """How much a search tries. By default, it saves memory only in layouts that need it."""

    is_exhaustive: bool = False
    """Whether every layout is tried with every saver."""
    savers: slice = slice(None)
    """Which of the savers, from none to the most thorough."""
    switches: slice = slice(None)
    """Which of the sets of switches. The config's own is the first."""
    allows: Callable[[Layouts, bool], Value] | None = None
    """Returns which layouts to try, given whether they would use FSDP."""
    least_speeds: Value = None
    """For each layout, the tokens/s a GPU below which it is not worth a slower saver."""
    leaves_out: tuple[str, ...] = ()
    """The parts of a step that do not count, for a ceiling on the speed."""


WHOLE = Scope()
_BETWEEN_SAVERS = 1.05
"""How much a calibration may favour one saver over a faster one."""


class Search:
    """Estimates one config under any layouts, on any number of its GPU type."""

    def __init__(
        self,
        base: ConfigContainer,
        fixed: Collection[str],
        calibration: Calibration | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.variants = Variants(base, fixed)
        self._base, self._fixed = base, fixed
        self._calibration, self._progress = calibration, progress
        # A ceiling leaves out the corrections that depend on a step's shares, and allows for them.
        self._named_factors = calibration and attrs.evolve(calibration, sketches=())
        self._allowance = _allowance_for(calibration) if calibration else 1.0
        own = own_saver(base)
        self._savers = savers(base) if own.keys().isdisjoint(fixed) else [own]
        self._switches = tuned_switches(base, fixed)

    def groups(self, layouts: Layouts, scope: Scope = WHOLE) -> Iterator[TrialGroup]:
        """Yield the results, a group of layouts at a time."""
        if not layouts.size:
            return
        keys, own = self.variants.switch_keys(layouts), Layout.of(self._base)
        searches = list(itertools.product(self._switches[scope.switches], self.fsdp_choices()))
        for done, (switches, uses_fsdp) in enumerate(searches, 1):
            is_tried = self.goes_with(layouts, uses_fsdp)
            if scope.allows:
                is_tried &= scope.allows(layouts, uses_fsdp)
            choice = Choice(own, {}, uses_fsdp, switches)
            yield from self._by_saver(choice, layouts, np.flatnonzero(is_tried), keys, scope)
            if self._progress:
                self._progress(done, len(searches))

    def fsdp_choices(self) -> list[bool]:
        base = self._base
        if FSDP in self._fixed:
            return [base.ddp.use_megatron_fsdp]
        # FSDP saves little where most weights are frozen, and cannot load the usual checkpoints.
        is_ruled_out = base.peft or base.model.freeze_language_model
        return [False] if is_ruled_out or base.checkpoint.pretrained_checkpoint else [False, True]

    def goes_with(self, layouts: Layouts, uses_fsdp: bool) -> Value:
        """Return which layouts are tried with this choice. Megatron's FSDP replaces a pipeline."""
        if uses_fsdp and FSDP not in self._fixed:
            return layouts.of_splits("pp") == 1
        return np.ones(layouts.size, bool)

    def _by_saver(
        self, choice: Choice, layouts: Layouts, rows: Value, keys: SwitchKeys, scope: Scope
    ) -> Iterator[TrialGroup]:
        for saver in self._savers[scope.savers]:
            choice = choice._replace(saver=saver)
            is_done = np.zeros(layouts.size, bool)
            for variant, members in self.variants.serving(choice, layouts, rows, keys):
                group, is_hopeless = self._evaluate(variant, choice, layouts, members, scope)
                is_done[members] = is_hopeless | self._needs_no_other(group, saver, scope)
                yield group
            rows = rows if scope.is_exhaustive else rows[~is_done[rows]]

    def _needs_no_other(self, group: TrialGroup, saver: MemorySettings, scope: Scope) -> Value:
        """The first saver is the fastest. Among the others, the order depends on the layout."""
        if saver is not self._savers[0]:
            return False
        if scope.least_speeds is not None:
            ceilings = group.speed if scope.leaves_out else group.speed * self._allowance
            return group.has_headroom | (ceilings < scope.least_speeds[group.rows])
        return group.has_headroom

    def _evaluate(
        self, variant: Variant, choice: Choice, everything: Layouts, rows: Value, scope: Scope
    ) -> tuple[TrialGroup, Value]:
        """Return the results, and whether each layout is too large whatever it recomputes."""
        config, layouts = variant.config, everything.only(rows)
        costs = variant.model.costs(layouts)
        calibration = self._named_factors if scope.leaves_out else self._calibration
        time = calibration.corrected(config, costs.time) if calibration else costs.time
        parts = (part for name, part in time._asdict().items() if name not in scope.leaves_out)
        tokens = layouts.global_batch * (config.model.seq_length / gpus_of(layouts))
        reserved = costs.worst(costs.memory.peak_reserved_bytes)
        speed, fits = tokens / costs.worst(sum(parts)), has_headroom(config, reserved)
        if scope.leaves_out:
            speed = speed * self._allowance
        is_hopeless = np.logical_not(has_headroom(config, costs.worst(costs.memory.state_bytes)))
        return TrialGroup(choice, variant.model, layouts, rows, speed, reserved, fits), is_hopeless


def _allowance_for(calibration: Calibration) -> float:
    """Return the speed-up of a layout that is like every run that beat its named factors."""
    pulls = (left_over(run, [run]) for run in calibration.sketches)
    return _BETWEEN_SAVERS * math.exp(min(1, -sum(pull for pull in pulls if pull < 0)))
