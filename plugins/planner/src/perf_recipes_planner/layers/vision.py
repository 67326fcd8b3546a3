"""The vision tower, and the mergers that turn its patches into tokens."""

from collections.abc import Sequence

from perf_recipes import Model, hookimpl
from perf_recipes_planner.cost.blocks import Block, LayerCost, Saved
from perf_recipes_preflight import Matmul

IMAGE_PATCHES = 256
"""Bridge's mock conversations have one image of 256 x 256 pixels, in patches of 16 x 16."""
_HIDDEN_PASSES, _ACTIVATION_PASSES = 34, 5
"""How often a layer's norms, residuals and RoPE, and its GELU, read or write each value."""


def tower(model: Model, matmuls: Sequence[Matmul]) -> Block:
    """All of the tower's layers, for one patch."""
    depth, hidden = model.vision_num_layers or 0, model.vision_hidden_size or 0
    mlp_width = model.vision_ffn_hidden_size or 4 * hidden
    frames = 1 if model.vision_pooled_tokens else model.vision_value("temporal_patch_size", 2)
    pixels = model.vision_value("patch_size", 16) ** 2
    patch_values = model.vision_value("in_channels", 3) * frames * pixels
    embedding = Matmul("patch_embed", patch_values, hidden, "tokens", is_quantized=False)
    biases = 3 * hidden + hidden + mlp_width + hidden  # One for each output of the four matmuls.
    norms = 2 * 2 * hidden  # Two, each with a weight and a bias.
    positions, patches = model.vision_value("num_position_embeddings", 0), IMAGE_PATCHES
    if model.vision_pooled_tokens:
        side = model.vision_value("image_size", 224) // model.vision_value("patch_size", 16)
        positions = patches = max(1, side * side)
    return Block(
        kind="vision",
        matmuls=(embedding, *matmuls),
        other_parameters=depth * (biases + norms) + hidden * (1 + positions),
        saved=(
            Saved(depth * 4 * hidden, "residual"),  # Before and after each of two norms.
            # Queries, keys, values and attention's output; the activation's input and output.
            Saved(depth * (4 * hidden + 2 * mlp_width), "split"),
        ),
        streamed_width=depth * (_HIDDEN_PASSES * hidden + _ACTIVATION_PASSES * mlp_width),
        kernels=50 * depth,
        attention_width=2 * depth * hidden,  # Not causal, so twice the work.
        tokens_per_sample=patches,
    )


def mergers(model: Model) -> Block:
    """The mergers that turn a group of patches into one token, for one such token."""
    if model.vision_pooled_tokens:
        return _projection_of_pooled_patches(model)
    patches_per_token = model.vision_value("spatial_merge_size", 2) ** 2
    merged = patches_per_token * (model.vision_hidden_size or 0)
    copies = 1 + model.vision_deepstack_outputs
    return Block(
        kind="projection",
        matmuls=(
            Matmul("linear_fc1", merged, merged, "outputs", copies, is_quantized=False),
            Matmul("linear_fc2", merged, model.hidden_size, "inputs", copies, is_quantized=False),
        ),
        other_parameters=copies * (3 * merged + model.hidden_size),  # A norm, and two biases.
        saved=(Saved(copies * 4 * merged, "split"),),
        kernels=20 * copies,
        tokens_per_sample=IMAGE_PATCHES // patches_per_token,
    )


def _projection_of_pooled_patches(model: Model) -> Block:
    hidden = model.vision_hidden_size or 0
    return Block(
        kind="projection",
        matmuls=(Matmul("projector", hidden, model.hidden_size, "outputs", is_quantized=False),),
        other_parameters=3 * hidden,  # Its own norm, and the weight and bias of the tower's last.
        saved=(Saved(2 * hidden, "residual"),),
        kernels=20,
        tokens_per_sample=model.vision_pooled_tokens,
    )


@hookimpl
def perf_recipes_layer_costs() -> list[LayerCost]:
    return [LayerCost("vision", tower, trait="a vision tower", connector=mergers)]
