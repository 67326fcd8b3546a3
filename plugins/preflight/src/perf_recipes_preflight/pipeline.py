"""How layers split over pipeline stages. The checks, the estimate and the hand-off all ask here.

A stage holds VP chunks. Chunks are listed in the order in which data flows through them, so chunk
`i` is on stage `i % PP`.
"""

import itertools
from typing import Any

from perf_recipes import Model, expand_repeats
from perf_recipes_preflight.layout import Layout


def chunk_sizes(model: Model, layout: Layout) -> list[int]:
    """The split that the engine makes of a layout that passes the split rules."""
    vp = layout.virtual_stages or 1
    if layout.pattern and "|" in layout.pattern:
        return [len(segment) for segment in main_pattern(layout.pattern).split("|")]
    if layout.chunks is not None and not layout.pattern:
        return [chunk.count("t") for chunk in expand_repeats(layout.chunks).split("|")]
    if has_end_stages(layout) and not (layout.pattern and layout.pp == 1):
        layers, stages = middle_share(model, layout)
        per_stage = [max(0, layers // stages) if stages > 0 else 0] * layout.pp
        per_stage[0] = layout.first_layers or per_stage[0]
        per_stage[-1] = layout.last_layers or per_stage[-1]
        return [count // vp for count in per_stage] * vp
    first, last = (0, 0) if layout.pattern else (layout.counts_embedding, layout.counts_loss)
    counts = [(model.num_layers + first + last) // (layout.pp * vp)] * (layout.pp * vp)
    counts[0] -= first
    counts[-1] -= last
    return counts


def main_pattern(pattern: str) -> str:
    """A hybrid pattern without the multi-token-prediction blocks that may follow a slash."""
    return pattern.partition("/")[0]


def has_end_stages(layout: Layout) -> bool:
    return layout.first_layers is not None or layout.last_layers is not None


def middle_share(model: Model, layout: Layout) -> tuple[int, int]:
    """The layers, and the stages, that are left once the end stages have theirs."""
    ends = [count for count in (layout.first_layers, layout.last_layers) if count is not None]
    return model.num_layers - sum(ends), layout.pp - len(ends)


def balanced_split(
    model: Model, pp: int, vp: int | None, *, spare_last: int = 0, relief: int = 0
) -> dict[str, Any] | None:
    """Layout fields that spread the layers as evenly as can be, in the plainest spelling.

    The last chunk has `spare_last` layers fewer, for the loss; `relief` is an older name of that.
    None if the chunks are too many.
    """
    spare_last = spare_last or relief
    chunks = pp * (vp or 1)
    if chunks > model.num_layers + (0 if model.is_hybrid else 2):
        return None
    size = -(-(model.num_layers + spare_last) // chunks)
    counts = [size] * chunks
    counts[-1] -= min(spare_last, size)
    # The ends give up layers first: they also hold the embedding and the loss.
    from_the_ends = [end for i in range(chunks) for end in (chunks - 1 - i, i) if counts[end]]
    for index in list(dict.fromkeys(from_the_ends))[: sum(counts) - model.num_layers]:
        counts[index] -= 1
    if sum(counts) != model.num_layers:
        return None
    fields: dict[str, Any] = dict.fromkeys(("first_layers", "last_layers", "chunks", "pattern"))
    fields |= {"counts_embedding": False, "counts_loss": False}
    is_even = counts == [size] * chunks
    if model.hybrid_layer_pattern:
        letters = main_pattern(model.hybrid_layer_pattern).replace("|", "")
        cuts = itertools.pairwise(itertools.accumulate(counts, initial=0))
        piped = "|".join(letters[start:stop] for start, stop in cuts)
        return fields | {"pattern": letters if is_even and vp is None else piped}
    if is_even or chunks == 1:
        return fields
    if counts == [size - 1, *[size] * (chunks - 2), size - 1] and not model.is_hybrid:
        return fields | {"counts_embedding": True, "counts_loss": True}
    return fields | {"chunks": layout_string(counts, model.mtp_num_layers or 0)}


def layout_string(counts: list[int], mtp_layers: int) -> str:
    """Megatron's notation for chunks of these sizes."""

    def layers(count: int) -> str:
        return f"t*{count}" if count > 3 else "t" * count

    runs = [(layers(count), len(list(run))) for count, run in itertools.groupby(counts[:-1])]
    body = "".join(f"({text}|)*{times}," if times > 1 else f"{text}|" for text, times in runs)
    return f"E{body}{layers(counts[-1])}{'m' * mtp_layers}L"
