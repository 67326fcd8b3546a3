"""The layouts that are worth an estimate."""

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.architecture import Architecture, PlacedBlock
from perf_recipes_preflight import KEYS, Layout, balanced_split, divisors

_T = TypeVar("_T")
_MOST_TP, _MOST_PP, _MOST_CP = 16, 64, 64
_LEAST_TOKENS_PER_CP_RANK = 2048
_MOST_TOKENS_PER_PASS = 65_536
_LAYERS_PER_CHUNK = (1, 2, 3, 4, 6, 12)
_SPLIT_FIELDS = Layout._fields[Layout._fields.index("first_layers") :]


class Space:
    """`fixed` holds the keys of settings that keep the config's value."""

    def __init__(self, config: ConfigContainer, fixed: Collection[str]) -> None:
        self._config, self._own, self._fixed = config, Layout.of(config), fixed
        self._spared_layers = _loss_in_layers(config)
        self._splits = functools.cache(self._find_splits)

    def grids(self) -> list[tuple[int, int, int]]:
        """(TP, CP, PP)"""
        own, sizes = self._own, divisors(self._own.num_gpus)
        most_tp = min(_MOST_TP, self._config.cluster.nvlink_domain)
        most_cp = min(_MOST_CP, max(1, own.seq_length // _LEAST_TOKENS_PER_CP_RANK))
        most_pp = min(_MOST_PP, self._config.model.num_layers)
        heads = self._config.model.num_attention_heads
        grids = itertools.product(
            self._values("tp", (tp for tp in sizes if tp <= most_tp and not heads % tp)),
            self._values("cp", (cp for cp in sizes if cp <= most_cp)),
            self._values("pp", (pp for pp in sizes if pp <= most_pp)),
        )
        return [(tp, cp, pp) for tp, cp, pp in grids if not own.num_gpus % (tp * cp * pp)]

    def expert_grids(self, tp: int, pp: int) -> list[tuple[int, int | None]]:
        """(EP, ETP)"""
        model, ranks = self._config.model, self._own.num_gpus // pp
        if not model.has_experts:
            return list(itertools.product(self._values("ep", [1]), self._values("etp", [None])))
        pairs = itertools.product(
            self._values("ep", divisors(model.num_moe_experts or 1)), self._values("etp", {1, tp})
        )
        return [(ep, etp) for ep, etp in pairs if not ranks % (ep * (etp or 1))]

    def micro_batches(self, cp: int) -> list[int]:
        if self._config.dataset.enable_offline_packing:
            return self._values("micro_batch", [1])
        most = max(1, _MOST_TOKENS_PER_PASS * cp // self._own.seq_length)
        return self._values("micro_batch", (size for size in (1, 2, 4, 8, 16) if size <= most))

    def layouts(self, tp: int, cp: int, pp: int, ep: int, etp: int | None) -> Iterator[Layout]:
        """One for each split, the plainest first, with the config's own batch sizes."""
        (sequence_parallel,) = self._values("sequence_parallel", [tp > 1])
        for vp, split in self._splits(pp):
            yield Layout(*self._own[:4], tp, pp, vp, cp, ep, etp, sequence_parallel, *split)

    def _values(self, field: str, choices: Iterable[_T]) -> list[_T]:
        return [getattr(self._own, field)] if KEYS[field] in self._fixed else list(choices)

    def _find_splits(self, pp: int) -> list[tuple[int | None, tuple[Any, ...]]]:
        model, own = self._config.model, self._own
        own_split = (own.virtual_stages, tuple(getattr(own, name) for name in _SPLIT_FIELDS))
        if any(KEYS[name] in self._fixed for name in _SPLIT_FIELDS):
            return [(own.vp, own_split[1])] if pp == own.pp else []
        counts: list[int | None] = [None]
        if pp > 1 and model.supports_virtual_stages:
            per_stage = -(-model.num_layers // pp)
            counts += sorted(
                {vp for size in _LAYERS_PER_CHUNK if 1 < (vp := per_stage // size) <= 256}
            )
        splits = [
            (vp, tuple(fields[name] for name in _SPLIT_FIELDS))
            for vp in self._values("vp", counts)
            for spared in (0, self._spared_layers)
            if (fields := balanced_split(model, pp, vp, spare_last=spared if pp > 1 else 0))
        ]
        if pp == own.pp and KEYS["vp"] not in self._fixed:
            splits.append(own_split)
        return list(dict.fromkeys(splits))


def _loss_in_layers(config: ConfigContainer) -> int:
    """How many layers' worth of weights the logits and multi-token prediction multiply by."""
    architecture = Architecture(config)

    def active(blocks: Iterable[PlacedBlock]) -> int:
        return sum(
            runs * (block.dense_parameters + block.top_k * block.parameters_per_expert)
            for block, runs, _, _ in blocks
        )

    ends = active([architecture.output, *architecture.mtp])
    stack = active(architecture.placed_blocks()) - ends - active(architecture.vision)
    return round(ends / stack * config.model.num_layers)
