"""A config's switches as they follow each kind of layout, with their cost models."""

from collections.abc import Collection
from typing import NamedTuple

import attrs
import numpy as np

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value, combined_key, example_rows
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.search.choices import NO_SAVER, Choice, configure, offloads, switch_key
from perf_recipes_planner.search.space import gpus_of
from perf_recipes_preflight import KEYS, Problem, persists

_NOT_READ_BY_THE_MODEL = {*KEYS.values(), "comm_overlap.tp_comm_overlap_cfg"}
_SIZES_APART = 4096
"""Above any parallel size, so that five of them make one number."""


class Variant(NamedTuple):
    """The switches that some layouts share. The config has one of those layouts."""

    config: ConfigContainer
    model: CostModel


class SwitchKeys(NamedTuple):
    """Which layouts need the same switches."""

    keys: list[tuple[bool, ...]]
    of_layout: Value
    """For each layout, its place in `keys`."""


class _Refusal:
    """Errors of one config. They may come from a size, so each layout is judged for them."""

    def __init__(self, config: ConfigContainer, errors: list[Problem]) -> None:
        self._persists = persists(config, errors)
        self._verdicts: dict[int, bool] = {}

    def spared(self, layouts: Layouts, rows: Value) -> Value:
        """Return the rows without these errors. One is judged for all that have its sizes."""
        some = layouts.only(rows)
        tp, cp, pp = some.of_grids("tp"), some.of_grids("cp"), some.of_splits("pp")
        sizes = 2 * (some.micro_batch > 1) + (gpus_of(some) > tp * cp * pp)
        for size in (tp, cp, pp, some.of_grids("ep"), some.of_grids("expert_tp")):
            sizes = sizes * _SIZES_APART + size
        distinct, examples, case = np.unique(sizes, return_index=True, return_inverse=True)
        keys = distinct.tolist()
        for key, row in zip(keys, examples.tolist(), strict=True):
            if key not in self._verdicts:
                self._verdicts[key] = self._persists(some.layout(row))
        return rows[~np.array([self._verdicts[key] for key in keys], bool)[case]]


@attrs.define
class _Settled:
    """What has been learnt about the layouts of one choice and one switch key."""

    variant: int | None = None
    refusals: list[_Refusal] = attrs.Factory(list)


class Variants:
    """Settling switches is most of a search's work, so searches of other sizes share this."""

    def __init__(self, base: ConfigContainer, fixed: Collection[str]) -> None:
        self.refusals: dict[str, Problem] = {}
        """Errors that ruled choices out, by code."""
        self._base, self._fixed = base, fixed
        self._variants: list[Variant] = []
        self._place_of_variant: dict[str, int] = {}
        self._switched: dict[str, ConfigContainer] = {}
        self._settled: dict[object, _Settled] = {}

    def switch_keys(self, layouts: Layouts) -> SwitchKeys:
        pp = layouts.of_splits("pp")
        has_no_vp = np.array([split.vp is None for split in layouts.splits])[layouts.split]
        traits = [layouts.grid, pp > 1, has_no_vp]
        if shards := self._base.model.tensor_parallel_num_weight_shards:
            traits.append(gpus_of(layouts) // (layouts.of_grids("cp") * pp) % shards == 0)
        examples, case = example_rows(combined_key(*traits))
        places: dict[tuple[bool, ...], int] = {}
        keys = (switch_key(self._base, layouts.layout(row)) for row in examples)
        of_case = np.array([places.setdefault(key, len(places)) for key in keys])
        return SwitchKeys(list(places), of_case[case])

    def serving(
        self, choice: Choice, layouts: Layouts, rows: Value, keys: SwitchKeys
    ) -> list[tuple[Variant, Value]]:
        """Return the variants of a choice, each with those of the rows that it serves."""
        found: dict[int, list[Value]] = {}
        key_of_row = keys.of_layout[rows]
        for place in np.flatnonzero(np.bincount(key_of_row)):
            settled = self._settled_for(choice, keys.keys[place])
            members = self._settle(settled, choice, layouts, rows[key_of_row == place])
            if settled.variant is not None and len(members):
                found.setdefault(settled.variant, []).append(members)
        return [(self._variants[place], np.concatenate(rows)) for place, rows in found.items()]

    def _settled_for(self, choice: Choice, key: tuple[bool, ...]) -> _Settled:
        """Layouts that share their switches without recompute also share them with it."""
        branch = (choice.uses_fsdp, repr(choice.switches))
        plain = self._settled.get((branch, repr(NO_SAVER), key))
        only_recomputes = choice.saver != NO_SAVER and not offloads(choice.saver)
        is_shared = only_recomputes and plain and plain.variant is not None and not plain.refusals
        name = (branch, repr(choice.saver), plain.variant if plain and is_shared else key)
        return self._settled.setdefault(name, _Settled())

    def _settle(self, settled: _Settled, choice: Choice, layouts: Layouts, rows: Value) -> Value:
        """Find a config without errors for one of these layouts. Return the rows that it serves."""
        for refusal in settled.refusals:
            rows = refusal.spared(layouts, rows)
        while settled.variant is None and len(rows):
            example = Choice(layouts.layout(rows[0]), choice.saver, choice.uses_fsdp)
            config, errors = configure(self._with_switches(choice), example, self._fixed)
            if errors:
                self.refusals.update({error.code: error for error in errors})
                settled.refusals.append(_Refusal(config, errors))
                rows = settled.refusals[-1].spared(layouts, rows[1:])
            else:
                settled.variant = self._place_of(config)
        return rows

    def _with_switches(self, choice: Choice) -> ConfigContainer:
        name = repr(choice.switches)
        if name not in self._switched:
            self._switched[name] = self._base.copy()
            self._switched[name].update(choice.switches)
        return self._switched[name]

    def _place_of(self, config: ConfigContainer) -> int:
        """Configs share a variant if only their layouts differ."""
        settings = config.settings()
        name = repr([settings[key] for key in settings if key not in _NOT_READ_BY_THE_MODEL])
        if name not in self._place_of_variant:
            self._place_of_variant[name] = len(self._variants)
            self._variants.append(Variant(config, CostModel(config)))
        return self._place_of_variant[name]
