"""Putting every worthwhile layout through the cost model."""

from collections.abc import Callable, Collection, Iterator

import numpy as np

from perf_recipes import ConfigContainer
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.cost.arrays import Value, combined_key, example_rows
from perf_recipes_planner.cost.memory import has_headroom
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.search.choices import (
    FSDP,
    Choice,
    configure,
    own_saver,
    savers,
    switch_key,
)
from perf_recipes_planner.search.siblings import Switches, tuned_switches
from perf_recipes_planner.search.space import Space
from perf_recipes_planner.search.trials import TrialGroup
from perf_recipes_preflight import KEYS, Layout, Problem, persists

Progress = Callable[[int, int], None]
_NOT_READ_BY_THE_MODEL = {*KEYS.values(), "comm_overlap.tp_comm_overlap_cfg"}


class Search:
    """Estimates a config under every layout, set of speed switches and way of saving memory.

    Unless it is `exhaustive`, it skips what cannot fit, and what is slower than a choice that fits.
    """

    def __init__(
        self,
        base: ConfigContainer,
        fixed: Collection[str],
        *,
        keeps_batch: bool,
        calibration: Calibration | None = None,
        exhaustive: bool = False,
    ) -> None:
        self.space = Space(base, fixed)
        self.refusals: dict[str, Problem] = {}
        """Errors that ruled choices out, by code."""
        self._base, self._fixed = base, fixed
        self._calibration, self._prunes = calibration, not exhaustive
        self._layouts = self.space.layouts(keeps_batch=keeps_batch)
        own = own_saver(base)
        self._savers = savers(base) if own.keys().isdisjoint(fixed) else [own]
        self._models: dict[str, tuple[CostModel, ConfigContainer]] = {}

    def groups(self, progress: Progress | None = None) -> Iterator[TrialGroup]:
        """Yield the results, a group of layouts at a time."""
        layouts = self._layouts
        if not layouts.size:
            return
        keys, tuned = self._switch_keys(), tuned_switches(self._base, self._fixed)
        everything, unpipelined = np.arange(layouts.size), layouts.of_splits("pp") == 1
        searches = [(switches, fsdp) for switches in tuned for fsdp in self._fsdp_choices()]
        for done, (switches, uses_fsdp) in enumerate(searches, 1):
            # Megatron's FSDP replaces the pipeline.
            rows = everything[unpipelined] if uses_fsdp and FSDP not in self._fixed else everything
            yield from self._by_saver(rows, keys, switches, uses_fsdp)
            if progress:
                progress(done, len(searches))

    def _fsdp_choices(self) -> list[bool]:
        base = self._base
        if FSDP in self._fixed:
            return [base.ddp.use_megatron_fsdp]
        # FSDP saves little where most weights are frozen, and cannot load the usual checkpoints.
        is_ruled_out = base.peft or base.model.freeze_language_model
        return [False] if is_ruled_out or base.checkpoint.pretrained_checkpoint else [False, True]

    def _switch_keys(self) -> Value:
        """Return a number for each layout. Layouts that need the same switches share one."""
        layouts, numbers = self._layouts, dict[object, int]()
        pp = layouts.of_splits("pp")
        # The size of a pipeline matters only where weights are sharded over replicas.
        pipeline = pp if self._base.model.tensor_parallel_num_weight_shards else pp > 1
        has_no_vp = np.array([split.vp is None for split in layouts.splits])[layouts.split]
        examples, case = example_rows(combined_key(layouts.grid, pipeline, has_no_vp))
        keys = (switch_key(self._base, layouts.layout(row)) for row in examples)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])[case]

    def _by_saver(
        self, rows: Value, keys: Value, switches: Switches, uses_fsdp: bool
    ) -> Iterator[TrialGroup]:
        """A layout goes on to the next way of saving memory only if it has not fitted yet."""
        base, layouts = self._base.copy(), self._layouts
        base.update(switches)
        for saver in self._savers:
            choice = Choice(Layout.of(base), saver, uses_fsdp)
            is_done = np.zeros(layouts.size, bool)
            for key, members in self._by_model(base, choice, rows, keys).items():
                group, is_hopeless = self._evaluate(
                    key, choice._replace(switches=switches), members
                )
                is_done[members] = group.has_headroom | is_hopeless
                yield group
            rows = rows[~is_done[rows]] if self._prunes else rows

    def _evaluate(self, key: str, choice: Choice, rows: Value) -> tuple[TrialGroup, Value]:
        """Return the results, and whether each layout is too large whatever it recomputes."""
        model, config = self._models[key]
        layouts = self._layouts.only(rows)
        costs = model.costs(layouts)
        time = self._calibration.corrected(config, costs.time) if self._calibration else costs.time
        tokens = layouts.global_batch * (config.model.seq_length / config.cluster.num_gpus)
        reserved = costs.worst(costs.memory.peak_reserved_bytes)
        speed, fits = tokens / costs.worst(sum(time)), has_headroom(config, reserved)
        is_hopeless = np.logical_not(has_headroom(config, costs.worst(costs.memory.state_bytes)))
        return TrialGroup(choice, model, layouts, speed, reserved, fits), is_hopeless

    def _by_model(
        self, base: ConfigContainer, choice: Choice, rows: Value, keys: Value
    ) -> dict[str, Value]:
        """Return the rows that each cost model serves. Configs share one if only layouts differ."""
        found: dict[str, list[Value]] = {}
        for number in np.flatnonzero(np.bincount(keys[rows])):
            config, members = self._configured(base, choice, rows[keys[rows] == number])
            if config:
                key = _model_key(config)
                if key not in self._models:
                    self._models[key] = (CostModel(config), config)
                found.setdefault(key, []).append(members)
        return {key: np.concatenate(members) for key, members in found.items()}

    def _configured(
        self, base: ConfigContainer, choice: Choice, rows: Value
    ) -> tuple[ConfigContainer | None, Value]:
        """Return a config without errors for one of these layouts, and the rows that it stands for.

        An error may come from a size, so it rules out only the layouts on which it persists.
        """
        layouts = self._layouts
        while len(rows):
            config, errors = configure(
                base, choice._replace(layout=layouts.layout(rows[0])), self._fixed
            )
            if not errors:
                return config, rows
            self.refusals.update({error.code: error for error in errors})
            is_refused = persists(config, errors)
            pp = layouts.of_splits("pp")[rows]
            sizes = combined_key(layouts.grid[rows], pp, layouts.micro_batch[rows] > 1)
            _, examples, case = np.unique(sizes, return_index=True, return_inverse=True)
            refused = np.array([is_refused(layouts.layout(row)) for row in rows[examples]])
            refused[case[0]] = True
            rows = rows[~refused[case]]
        return None, rows


def _model_key(config: ConfigContainer) -> str:
    settings = config.settings()
    return repr([settings[key] for key in settings if key not in _NOT_READ_BY_THE_MODEL])
