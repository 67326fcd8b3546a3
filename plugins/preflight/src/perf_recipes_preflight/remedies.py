"""Searching for the changes that remove a layout error, by trying candidates on the rules."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from perf_recipes import MAX_COUNT, Model
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.pipeline import balanced_split
from perf_recipes_preflight.rulebook import Finding, LayoutTest

Fields = dict[str, Any]
"""New values for some fields of a Layout."""

_MAX_SUGGESTIONS = 5
_MAX_TRIES = 8
# The largest values that are suggested.
_MAX_TP = 8
_MAX_PP = 64
_MAX_VP = 256
_MAX_MICRO_BATCH = 15


@functools.lru_cache(maxsize=1024)
def divisors(number: int) -> tuple[int, ...]:
    """Return the divisors of a number, in rising order."""
    small = [factor for factor in range(1, math.isqrt(number) + 1) if not number % factor]
    return tuple(sorted({*small, *(number // factor for factor in small)}))


def multiples_around(value: float, step: int) -> list[int]:
    """Return the positive multiples of `step` on either side of `value`."""
    below = int(value // step) * step
    return [multiple for multiple in (below, below + step) if 0 < multiple <= MAX_COUNT]


def gpu_step(layout: Layout, gpus_per_node: int) -> int:
    """Return the smallest GPU count that fills the dense grid, the expert grid and whole nodes."""
    both_grids = math.lcm(layout.tp * layout.cp, layout.expert_tp * layout.ep) * layout.pp
    return math.lcm(both_grids, gpus_per_node)


def find_remedies(
    model: Model,
    layout: Layout,
    test: LayoutTest,
    finding: Finding,
    passing: Iterable[LayoutTest],
    gpus_per_node: int,
) -> list[Fields]:
    """Return changes that pass `test`, preferring those that break none of the `passing` tests."""
    complete: list[Fields] = []
    breaking_another: list[Fields] = []
    for field in finding.vary:
        found = tries = 0
        for fields in _candidates(field, model, layout, gpus_per_node):
            trial = layout._replace(**fields)
            if trial == layout or test(model, trial):
                continue
            if any(other(model, trial) for other in passing):
                breaking_another.append(changed_fields(layout, fields))
            else:
                complete.append(changed_fields(layout, fields))
                found += 1
            tries += 1
            if found == _MAX_SUGGESTIONS or tries == _MAX_TRIES:
                break
    return complete or breaking_another[:_MAX_SUGGESTIONS]


def changed_fields(layout: Layout, fields: Fields) -> Fields:
    """Return the fields whose values differ from the layout's."""
    return {name: value for name, value in fields.items() if value != getattr(layout, name)}


def _candidates(field: str, model: Model, layout: Layout, gpus_per_node: int) -> Iterator[Fields]:
    if field == "split":
        yield from _splits(model, layout, layout.virtual_stages)
    elif field == "vp":
        yield from _virtual_stages(model, layout)
    elif field == "sequence_parallel":
        yield {field: True}
    elif field == "num_gpus":
        step = gpu_step(layout, gpus_per_node)
        yield from ({field: count} for count in multiples_around(layout.num_gpus, step))
    else:
        current = getattr(layout, field) or 1
        sizes = _sizes_to_try(field, model, layout)
        nearest_first = sorted(sizes, key=lambda size: abs(math.log(size / current)))
        for size in nearest_first:
            ends_pipeline = field == "pp" and size == 1
            yield {"pp": 1, "vp": None} if ends_pipeline else {field: size}


def _splits(model: Model, layout: Layout, vp: int | None) -> Iterator[Fields]:
    """Yield one balanced split: with this VP, or else without VP, or else without a pipeline."""
    vp = vp if layout.pp > 1 and model.supports_virtual_stages else None
    for stages in dict.fromkeys((vp, None)):
        if fields := balanced_split(model, layout.pp, stages):
            yield {"vp": stages, **fields}
            return
    yield {"pp": 1, "vp": None, **(balanced_split(model, 1, None) or {})}


def _virtual_stages(model: Model, layout: Layout) -> Iterator[Fields]:
    slots = model.num_layers + layout.counts_embedding + layout.counts_loss
    if layout.pp > 1 and not slots % layout.pp:
        yield from ({"vp": vp} for vp in divisors(slots // layout.pp) if 1 < vp <= _MAX_VP)
    if layout.chunks is None and "|" not in (layout.pattern or ""):
        yield {"vp": None}
    elif layout.pp == 1 or not model.supports_virtual_stages:
        yield from _splits(model, layout, None)


def _divisors_up_to(number: int, limit: int) -> list[int]:
    return [divisor for divisor in divisors(number) if divisor <= limit]


def _sizes_to_try(field: str, model: Model, layout: Layout) -> Iterable[int]:
    match field:
        case "tp":
            return _divisors_up_to(model.num_attention_heads, max(layout.tp, _MAX_TP))
        case "pp":
            return _divisors_up_to(layout.num_gpus, min(model.num_layers, _MAX_PP))
        case "cp":
            return _divisors_up_to(layout.num_gpus, layout.cp)
        case "ep":
            return divisors(model.num_moe_experts or 1)
        case "etp":
            return _divisors_up_to(math.lcm(layout.expert_tp, _MAX_TP), layout.expert_tp)
        case "micro_batch":
            return range(1, min(layout.micro_batch, _MAX_MICRO_BATCH + 1))
        case "global_batch":
            return multiples_around(layout.global_batch, layout.batch_step)
        case "seq_length":
            step = math.lcm(2 * layout.cp, layout.tp * layout.cp)
            return multiples_around(layout.seq_length, step)
    raise ValueError(f"a finding cannot vary {field!r}")
