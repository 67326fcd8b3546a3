"""Putting every worthwhile layout through the cost model."""

from collections.abc import Callable, Collection, Iterator
from operator import attrgetter
from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.memory import StageMemory, verdict
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.search.choices import (
    FSDP,
    Choice,
    configure,
    own_saver,
    savers,
    switch_key,
)
from perf_recipes_planner.search.space import Space
from perf_recipes_preflight import KEYS, Layout, Problem, layout_judge, multiples_around, persists

_ALLOCATED = attrgetter("peak_allocated_bytes")
_NOT_READ_BY_THE_MODEL = {*KEYS.values(), "comm_overlap.tp_comm_overlap_cfg"}


class Trial(NamedTuple):
    tokens_per_second_per_gpu: float
    fullest: StageMemory
    has_headroom: bool
    choice: Choice


class Sweep:
    def __init__(self, base: ConfigContainer, fixed: Collection[str], *, keeps_batch: bool) -> None:
        self.space = Space(base, fixed)
        self.refusals: dict[str, Problem] = {}
        """Errors that ruled choices out, by code."""
        self._base, self._fixed, self._keeps_batch = base, fixed, keeps_batch
        self._capacity = base.cluster.hardware.memory_bytes
        own = own_saver(base)
        self._savers = savers(base) if own.keys().isdisjoint(fixed) else [own]
        self._by_switches: dict[tuple[object, ...], CostModel] = {}
        self._refused: dict[tuple[object, ...], Callable[[Layout], bool]] = {}
        self._is_valid = layout_judge(base.model)
        self._by_settings: dict[str, CostModel] = {}

    def trials(self, tp: int, cp: int, pp: int) -> Iterator[Trial]:
        """Those of one dense grid. It stops early along each line where memory only grows."""
        for ep, etp in self.space.expert_grids(tp, pp):
            for uses_fsdp in self._fsdp_choices(pp):
                for layout in self.space.layouts(tp, cp, pp, ep, etp):
                    trials = list(self._by_micro_batch(layout, uses_fsdp))
                    yield from trials
                    # No other split moves enough weights to save such a grid.
                    if trials and trials[0].fullest.state_bytes > 1.2 * self._capacity:
                        break

    def _fsdp_choices(self, pp: int) -> list[bool]:
        base = self._base
        if FSDP in self._fixed:
            return [base.ddp.use_megatron_fsdp]
        # Megatron's FSDP replaces the pipeline, and is there to shard what training adds.
        is_trained = not (base.peft or base.model.freeze_language_model)
        # It can neither load Megatron's usual checkpoints nor be exported.
        is_from_scratch = not base.checkpoint.pretrained_checkpoint
        return [False, True] if pp == 1 and is_trained and is_from_scratch else [False]

    def _by_micro_batch(self, layout: Layout, uses_fsdp: bool) -> Iterator[Trial]:
        switches = switch_key(self._base, layout)
        for micro_batch in self.space.micro_batches(layout.cp):
            sized = self._with_batch(layout, micro_batch)
            if not self._is_valid(sized):
                return
            trial = None
            for rung, saver in enumerate(self._savers):
                choice = Choice(sized, saver, uses_fsdp)
                if model := self._model((rung, uses_fsdp, switches), choice):
                    yield (trial := self._try(model, choice))
                    # A larger micro-batch never gains as much as recomputing whole modules costs.
                    is_last = micro_batch > 1 and rung >= len(self._savers) - 3 and not uses_fsdp
                    if trial.has_headroom or is_last or trial.fullest.state_bytes > self._capacity:
                        break
            if trial is None or not trial.has_headroom:
                return

    def _with_batch(self, layout: Layout, micro_batch: int) -> Layout:
        batch = layout.global_batch
        if not self._keeps_batch:
            near = multiples_around(batch, layout._replace(micro_batch=micro_batch).batch_step)
            batch = min(near, key=lambda size: abs(size - layout.global_batch), default=batch)
        return Layout(layout.num_gpus, batch, micro_batch, *layout[3:])

    def _try(self, model: CostModel, choice: Choice) -> Trial:
        time, stages = model.cost(choice.layout)
        fullest = max(stages, key=_ALLOCATED)
        speed = choice.layout.tokens_per_gpu / sum(time)
        return Trial(speed, fullest, verdict(fullest, self._capacity) == "fits", choice)

    def _model(self, key: tuple[object, ...], choice: Choice) -> CostModel | None:
        if model := self._by_switches.get(key):
            return model
        # An error may come from a size, so it rules out only the layouts on which it persists.
        if key in self._refused and self._refused[key](choice.layout):
            return None
        config, errors = configure(self._base, choice, self._fixed)
        if errors:
            self.refusals.update({error.code: error for error in errors})
            self._refused[key] = persists(config, errors)
            return None
        self._by_switches[key] = self._shared_model(config)
        return self._by_switches[key]

    def _shared_model(self, config: ConfigContainer) -> CostModel:
        """Configs that differ only in their layout share a model, and so its caches."""
        key = repr(
            [v for name, v in config.settings().items() if name not in _NOT_READ_BY_THE_MODEL]
        )
        if key not in self._by_settings:
            self._by_settings[key] = CostModel(config)
        return self._by_settings[key]
