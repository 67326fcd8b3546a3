"""How layers split over pipeline stages. The checks, the estimate and the hand-off all ask here.

A stage holds VP chunks. Chunks are listed in the order in which data flows through them, so chunk
`i` is on stage `i % PP`.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from perf_recipes import Model, blaming, expand_repeats
from perf_recipes_preflight.layout import Layout

_LONGEST_SPELLED_RUN = 3
"""A layout string writes a longer run of layers as "t*4"."""


def chunk_sizes(model: Model, layout: Layout) -> list[int]:
    """Return the number of layers in each pipeline chunk. The layout must pass the split rules."""
    vp = layout.virtual_stages or 1
    if layout.pattern and "|" in layout.pattern:
        return [len(segment) for segment in main_pattern(layout.pattern).split("|")]
    if layout.chunks is not None and not layout.pattern:
        return [chunk.count("t") for chunk in expand_repeats(layout.chunks).split("|")]
    if has_end_stages(layout) and not (layout.pattern and layout.pp == 1):
        layers, stages = middle_share(model, layout)
        per_middle_stage = max(0, layers // stages) if stages > 0 else 0
        per_stage = [per_middle_stage] * layout.pp
        per_stage[0] = layout.first_layers or per_stage[0]
        per_stage[-1] = layout.last_layers or per_stage[-1]
        return [count // vp for count in per_stage] * vp
    # An even split, in which the embedding and the loss may each take the place of a layer.
    embedding = 1 if layout.counts_embedding and not layout.pattern else 0
    loss = 1 if layout.counts_loss and not layout.pattern else 0
    chunks = layout.pp * vp
    counts = [(model.num_layers + embedding + loss) // chunks] * chunks
    counts[0] -= embedding
    counts[-1] -= loss
    return counts


def main_pattern(pattern: str) -> str:
    """Return a hybrid pattern without the multi-token prediction layers after its slash."""
    return pattern.partition("/")[0]


def has_end_stages(layout: Layout) -> bool:
    """Return whether the first or the last stage is given a layer count of its own."""
    return layout.first_layers is not None or layout.last_layers is not None


def middle_share(model: Model, layout: Layout) -> tuple[int, int]:
    """Return the layers and the stages that remain beside the end stages."""
    ends = [count for count in (layout.first_layers, layout.last_layers) if count is not None]
    return model.num_layers - sum(ends), layout.pp - len(ends)


def balanced_split(
    model: Model, pp: int, vp: int | None, *, spare_last: int = 0, relief: int = 0
) -> dict[str, Any] | None:
    """Return the Layout fields that spread the layers most evenly, or None if chunks are too many.

    The last chunk gets `spare_last` fewer layers, to leave room for the loss. `relief` is an older
    name for `spare_last`. Of the ways to write a split, the simplest is used.
    """
    chunks = pp * (vp or 1)
    # The embedding and the loss can each have a chunk without layers, but not in a hybrid model.
    if chunks > model.num_layers + (0 if model.is_hybrid else 2):
        return None
    spared = spare_last or relief
    size = math.ceil((model.num_layers + spared) / chunks)
    counts = _trimmed_chunks(model.num_layers, chunks, size, spared)
    if sum(counts) != model.num_layers:
        return None
    if any(start in tied_layers(model) for start in itertools.accumulate(counts)):
        counts = _chunks_of_whole_groups(model, chunks, spared)
        if not counts:
            return None

    fields: dict[str, Any] = dict.fromkeys(("first_layers", "last_layers", "chunks", "pattern"))
    fields |= {"counts_embedding": False, "counts_loss": False}
    is_even = counts == [size] * chunks
    if model.hybrid_layer_pattern:
        letters = main_pattern(model.hybrid_layer_pattern).replace("|", "")
        if is_even and vp is None:
            return fields | {"pattern": letters}
        bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
        return fields | {"pattern": "|".join(letters[start:stop] for start, stop in bounds)}
    if is_even or chunks == 1:
        return fields
    one_short_at_each_end = [size - 1] + [size] * (chunks - 2) + [size - 1]
    if counts == one_short_at_each_end and not model.is_hybrid:
        return fields | {"counts_embedding": True, "counts_loss": True}
    return fields | {"chunks": layout_string(counts, model.mtp_num_layers or 0)}


def tied_layers(model: Model) -> Mapping[int, str]:
    """Return the layers, from 0, that cannot begin a chunk, each with the kind that forbids it."""
    return model.derived(_tied_layers) if model.layer_kinds else {}


def _tied_layers(model: Model) -> dict[int, str]:
    tied: dict[int, str] = {}
    for name, kind in model.kind_records.items():
        if kind.needs_previous_layer and name in model.kinds:
            with blaming(f"needs_previous_layer of {name}"):
                needs = kind.needs_previous_layer(model)[: model.num_layers]
            tied |= {number: name for number, is_tied in enumerate(needs) if is_tied and number}
    return tied


def _chunks_of_whole_groups(model: Model, chunks: int, spare_last: int) -> list[int]:
    """Return the most even chunks that part no tied layers, or none if the groups are too few."""
    layers, tied = model.num_layers, tied_layers(model)
    starts = [number for number in range(1, layers) if number not in tied]
    if len(starts) < chunks - 1:
        return []
    bounds = [0]
    for chunks_left in range(chunks, 1, -1):
        ideal = bounds[-1] + (layers + spare_last - bounds[-1]) / chunks_left
        leaving_enough = starts[: len(starts) - (chunks_left - 2)]
        _, start = min((abs(number - ideal), number) for number in leaving_enough)
        bounds.append(start)
        starts = starts[starts.index(start) + 1 :]
    return [stop - start for start, stop in itertools.pairwise([*bounds, layers])]


def _trimmed_chunks(layers: int, chunks: int, size: int, spare_last: int) -> list[int]:
    """Start with `size` layers in each chunk, and remove the excess, one layer from a chunk."""
    counts = [size] * chunks
    counts[-1] -= min(spare_last, size)
    excess = sum(counts) - layers
    # Work inwards from the last and first chunks, which also hold the loss and the embedding.
    inwards = dict.fromkeys(end for i in range(chunks) for end in (chunks - 1 - i, i))
    with_layers = [index for index in inwards if counts[index]]
    for index in with_layers[:excess]:
        counts[index] -= 1
    return counts


def layout_string(counts: list[int], mtp_layers: int) -> str:
    """Return Megatron's layout string for chunks with these numbers of layers."""

    def layers(count: int) -> str:
        return f"t*{count}" if count > _LONGEST_SPELLED_RUN else "t" * count

    text = "E"
    for count, equal_chunks in itertools.groupby(counts[:-1]):
        repeats = len(list(equal_chunks))
        text += f"({layers(count)}|)*{repeats}," if repeats > 1 else f"{layers(count)}|"
    return text + layers(counts[-1]) + "m" * mtp_layers + "L"
