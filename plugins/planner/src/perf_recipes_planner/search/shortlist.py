"""Making candidates of the few trials that a plan may show."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from perf_recipes import ConfigContainer
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.candidates import Candidate, slot
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.estimates import estimate
from perf_recipes_planner.evidence import Evidence, Support
from perf_recipes_planner.search.choices import Choice, configure
from perf_recipes_planner.search.trials import Trials
from perf_recipes_preflight import ConfigError, layout_judge


class Shortlist:
    """Each candidate passes every rule, a plugin's included, and fits with headroom."""

    def __init__(
        self,
        base: ConfigContainer,
        trials: Trials,
        evidence: Evidence,
        fixed: Collection[str],
        calibration: Calibration | None,
    ) -> None:
        self._base, self._trials, self._evidence = base, trials, evidence
        self._fixed, self._calibration = fixed, calibration
        self._is_valid = layout_judge(base.model)
        self._made: dict[int, Candidate | None] = {}

    def best(self, ranked: Value, top: int) -> list[Candidate]:
        """Return the `top` fastest of these trials, and the fastest at each level of evidence."""
        is_risky = self._column(self._evidence.has_avoidable_risk)[ranked]
        has_like_runs = self._column(self._evidence.has_like_runs)[ranked]
        may_be_sound, like = ranked[~is_risky | has_like_runs], ranked[has_like_runs]
        sound = self._fastest(may_be_sound, top, lambda support: not support.is_avoidable)
        room = max(1, top - len(sound))
        return [
            *sound,
            *self._fastest(ranked[is_risky], room, lambda support: support.is_avoidable),
            *self._fastest(like, 1, lambda support: support.level == "current"),
            *self._fastest(like, 1, lambda support: support.level == "measured"),
            *self._fastest(like, 1, lambda support: support.has_a_good_run),
            *self._fastest(like, 1, lambda support: support.level == "similar"),
        ]

    def _column(self, of_layouts: Callable[[Layouts, bool], Value]) -> Value:
        parts = [of_layouts(group.layouts, group.choice.uses_fsdp) for group in self._trials.groups]
        return np.concatenate(parts or [np.zeros(0, bool)])

    def _fastest(
        self, ranked: Value, count: int, is_wanted: Callable[[Support], bool]
    ) -> list[Candidate]:
        return list(itertools.islice(self._best_of_each_slot(ranked.tolist(), is_wanted), count))

    def _best_of_each_slot(
        self, ranked: Iterable[int], is_wanted: Callable[[Support], bool]
    ) -> Iterator[Candidate]:
        filled = set()
        for trial in ranked:
            choice = self._trials.choice(trial)
            support = self._evidence.support(choice)
            if not is_wanted(support) or slot(choice, support) in filled:
                continue
            if trial not in self._made:
                self._made[trial] = self._candidate(choice, support)
            if candidate := self._made[trial]:
                filled.add(slot(choice, support))
                yield candidate

    def _candidate(self, choice: Choice, support: Support) -> Candidate | None:
        if not self._is_valid(choice.layout):
            return None
        # A plugin's remedy may have changed the switches that the trial was costed with.
        config, errors = configure(self._base, choice, self._fixed)
        try:
            result = None if errors else estimate(config, calibration=self._calibration)
        except ConfigError:
            return None
        return Candidate(config, result, support) if result and result.verdict == "fits" else None
