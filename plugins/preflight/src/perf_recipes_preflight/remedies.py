"""Finding values that remove a layout error, by putting candidates through the rules."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from perf_recipes import MAX_COUNT, Model
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.pipeline import balanced_split
from perf_recipes_preflight.rulebook import Finding, LayoutTest

Fields = dict[str, Any]
_MOST_VALUES = 5
_MOST_TRIES = 8


@functools.lru_cache(maxsize=1024)
def divisors(number: int) -> tuple[int, ...]:
    small = [factor for factor in range(1, math.isqrt(number) + 1) if not number % factor]
    return tuple(sorted({*small, *(number // factor for factor in small)}))


def multiples_around(value: float, step: int) -> list[int]:
    """The multiples of `step` on either side of `value`."""
    below = int(value // step) * step
    return [multiple for multiple in (below, below + step) if 0 < multiple <= MAX_COUNT]


def gpu_step(layout: Layout, gpus_per_node: int) -> int:
    """Every GPU count that is a multiple of this fills both grids and whole nodes."""
    grids = math.lcm(layout.tp * layout.cp, layout.expert_tp * layout.ep) * layout.pp
    return math.lcm(grids, gpus_per_node)


def find_remedies(
    model: Model,
    layout: Layout,
    test: LayoutTest,
    finding: Finding,
    passing: Iterable[LayoutTest],
    gpus_per_node: int,
) -> list[Fields]:
    """Changes that pass `test`: those that break none of `passing`, if there are any."""
    clean: list[Fields] = []
    partial: list[Fields] = []
    for field in finding.vary:
        found, tries = 0, 0
        for fields in _candidates(field, model, layout, gpus_per_node):
            trial = layout._replace(**fields)
            if trial == layout or test(model, trial):
                continue
            changed = {name: new for name, new in fields.items() if new != getattr(layout, name)}
            if any(other(model, trial) for other in passing):
                partial.append(changed)
            else:
                clean.append(changed)
                found += 1
            tries += 1
            if found == _MOST_VALUES or tries == _MOST_TRIES:
                break
    return clean or partial[:_MOST_VALUES]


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
        for value in sorted(
            _VALUES[field](model, layout), key=lambda v: abs(math.log(v / current))
        ):
            yield {field: value, "vp": None} if (field, value) == ("pp", 1) else {field: value}


def _splits(model: Model, layout: Layout, vp: int | None) -> Iterator[Fields]:
    vp = vp if layout.pp > 1 and model.supports_virtual_stages else None
    for stages in dict.fromkeys((vp, None)):
        if fields := balanced_split(model, layout.pp, stages):
            yield {"vp": stages, **fields}
            return
    yield {"pp": 1, "vp": None, **(balanced_split(model, 1, None) or {})}


def _virtual_stages(model: Model, layout: Layout) -> Iterator[Fields]:
    places = model.num_layers + layout.counts_embedding + layout.counts_loss
    if layout.pp > 1 and not places % layout.pp:
        yield from ({"vp": vp} for vp in divisors(places // layout.pp) if 1 < vp <= 256)
    if layout.chunks is None and "|" not in (layout.pattern or ""):
        yield {"vp": None}
    elif layout.pp == 1 or not model.supports_virtual_stages:
        yield from _splits(model, layout, None)


def _up_to(number: int, limit: int) -> list[int]:
    return [divisor for divisor in divisors(number) if divisor <= limit]


_VALUES: dict[str, Callable[[Model, Layout], Iterable[int]]] = {
    "tp": lambda model, layout: _up_to(model.num_attention_heads, max(layout.tp, 8)),
    "pp": lambda model, layout: _up_to(layout.num_gpus, min(model.num_layers, 64)),
    "cp": lambda model, layout: _up_to(layout.num_gpus, layout.cp),
    "ep": lambda model, layout: divisors(model.num_moe_experts or 1),
    "etp": lambda model, layout: _up_to(math.lcm(layout.expert_tp, 8), layout.expert_tp),
    "micro_batch": lambda model, layout: range(1, min(layout.micro_batch, 16)),
    "global_batch": lambda model, layout: multiples_around(layout.global_batch, layout.batch_step),
    "seq_length": lambda model, layout: multiples_around(
        layout.seq_length, math.lcm(2 * layout.cp, layout.tp * layout.cp)
    ),
}
