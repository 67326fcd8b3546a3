"""Gated delta net."""

from collections.abc import Sequence

from perf_recipes import Model, hookimpl
from perf_recipes_planner.cost.blocks import (
    Block,
    LayerCost,
    Saved,
    norm_and_residual_width,
    normed_input,
)
from perf_recipes_preflight import Matmul

_CONVOLUTION_PASSES = 6
"""How often the convolution and its activation read or write each value, in both passes."""


def block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    heads, head = model.linear_num_value_heads, model.linear_value_head_dim
    in_projection, out_projection = matmuls
    projected, values = in_projection.outputs, out_projection.inputs
    convolved = projected - values - 2 * heads
    convolution = model.linear_conv_kernel_dim * convolved
    rates = 2 * heads  # Each head's A and step bias.
    norms = model.hidden_size + head
    return Block(
        kind="attn",
        matmuls=matmuls,
        other_parameters=convolution + rates + norms,
        saved=(
            *normed_input(model, "in_proj"),
            # The projection, the convolution's output, q, k and v for each value head, the chunks'
            # 64 x 64 inverses, and the output before its norm.
            Saved(2 * convolved + 5 * values + 64 * heads, "split", recomputed_by=("gdn",)),
            Saved(values, "split", feeds="out_proj", recomputed_by=("gdn", "gdn_norm_out")),
        ),
        streamed_width=norm_and_residual_width(model) + _CONVOLUTION_PASSES * convolved,
        kernels=70,
        recomputed_by="gdn",
        head_exchange_width=projected + values,
        scan_width=values,
        scan_state=model.linear_key_head_dim,
        scan_solves=True,
        other_counted_flops=2 * convolution + 8 * heads * head**2,
    )


@hookimpl
def perf_recipes_layer_costs() -> list[LayerCost]:
    return [
        LayerCost("delta_net", block, trait="gated delta net", cheap_recompute=("gdn_norm_out",))
    ]
