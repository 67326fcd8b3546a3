"""The vision tower, which comes before the layers."""

from perf_recipes import Model
from perf_recipes_planner.cost.blocks import (
    Block,
    Saved,
)
from perf_recipes_preflight import Matmul

IMAGE_PATCHES = 256
"""Bridge's mock conversations have one image of 256 x 256 pixels, in patches of 16 x 16."""


def vision_tower(model: Model) -> Block:
    """All of it, for one patch. A merger sees one token for every four patches."""
    depth, hidden = model.vision_num_layers or 0, model.vision_hidden_size or 0
    width = model.vision_ffn_hidden_size or 4 * hidden
    patch = model.vision_value("in_channels", 3) * model.vision_value("temporal_patch_size", 2)
    patch *= model.vision_value("patch_size", 16) ** 2
    shapes = (
        ("linear_qkv", hidden, 3 * hidden, "outputs"),
        ("linear_proj", hidden, hidden, "inputs"),
        ("linear_fc1", hidden, width, "outputs"),
        ("linear_fc2", width, hidden, "inputs"),
    )
    return Block(
        kind="vision",
        matmuls=(
            Matmul("patch_embed", patch, hidden, "tokens", is_quantized=False),
            *(Matmul(*shape, copies=depth, is_quantized=False) for shape in shapes),  # type: ignore[arg-type]
        ),
        other_parameters=depth * (9 * hidden + width)
        + hidden * (1 + model.vision_value("num_position_embeddings", 0)),
        saved=(
            Saved(depth * 4 * hidden, "residual"),
            Saved(depth * (4 * hidden + 2 * width), "split"),
        ),
        streamed_width=depth * (34 * hidden + 5 * width),
        kernels=50 * depth,
        attention_width=2 * depth * hidden,  # Not causal, so twice the work.
    )


def patches_per_token(model: Model) -> int:
    return model.vision_value("spatial_merge_size", 2) ** 2


def vision_projection(model: Model) -> Block:
    """The mergers that turn groups of patches into tokens, for one such token."""
    merged = patches_per_token(model) * (model.vision_hidden_size or 0)
    copies = 1 + model.vision_deepstack_outputs
    return Block(
        kind="projection",
        matmuls=(
            Matmul("linear_fc1", merged, merged, "outputs", copies, is_quantized=False),
            Matmul("linear_fc2", merged, model.hidden_size, "inputs", copies, is_quantized=False),
        ),
        other_parameters=copies * (3 * merged + model.hidden_size),
        saved=(Saved(copies * 4 * merged, "split"),),
        kernels=20 * copies,
    )
