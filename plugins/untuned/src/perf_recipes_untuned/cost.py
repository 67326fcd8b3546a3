"""What these kinds add to ordinary attention and the MLP."""

import statistics
from collections.abc import Sequence

from perf_recipes import Model
from perf_recipes_planner import Block, LayerCost, Saved
from perf_recipes_preflight import Matmul
from perf_recipes_untuned import kinds

_NORM_PASSES = 5
"""A norm reads and writes each value, and then reads it and its gradient, and writes a gradient."""
_NORM_KERNELS = 3
_MASK_BYTES = 2 * 2
"""A bias in 16 bits for the layers with a window, and one for the others."""
_MASK_SCRATCH_BYTES = 8 + 8 + 1
"""The distances between positions and their absolute values in int64, and the causal mask."""


def output_norms(model: Model, matmuls: Sequence[Matmul]) -> Block:
    width = 2 * model.hidden_size
    return Block(
        kind="attn",
        other_parameters=width,
        saved=(Saved(width, "residual"),),
        streamed_width=_NORM_PASSES * width,
        kernels=2 * _NORM_KERNELS,
    )


def projection_norms(model: Model, matmuls: Sequence[Matmul]) -> Block:
    """Attention has counted the work, and the weights of one head for each of the two norms."""
    heads = model.num_attention_heads + (model.num_query_groups or model.num_attention_heads)
    return Block(kind="attn", other_parameters=(heads - 2) * model.head_size)


def image_mask(model: Model, matmuls: Sequence[Matmul]) -> Block:
    """The scores that a causal kernel would skip, which are no model FLOPs, and the masks."""
    length = model.seq_length
    window = sum(getattr(model, "window_size", None) or [length]) + 1
    within_window = Block(kind="attn", attention_window=window).reach(length)
    reach = statistics.mean(
        within_window if "window_attention" in layer else length for layer in model.layers
    )
    width = model.num_attention_heads * model.head_size * (2 - reach / length)
    return Block(
        kind="attn",
        attention_width=width,
        other_counted_flops=-2 * width * length,
        mask_bytes=_MASK_BYTES,
        mask_scratch_bytes=_MASK_SCRATCH_BYTES,
    )


LAYER_COSTS = [
    LayerCost(kinds.OUTPUT_NORMS.name, output_norms, trait="norms after attention and the MLP"),
    LayerCost(kinds.PROJECTION_NORMS.name, projection_norms, trait="QK norms over all heads"),
    LayerCost(kinds.IMAGE_MASK.name, image_mask, trait="an attention mask for images"),
]
