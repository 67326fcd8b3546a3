"""Mamba-2."""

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


def block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    hidden, state = model.hidden_size, model.mamba_state_dim
    in_projection, out_projection = matmuls
    projected, inner = in_projection.outputs, out_projection.inputs
    convolved = inner + 2 * model.mamba_num_groups * state
    convolution = 5 * convolved  # Four taps and a bias.
    rates = 3 * model.mamba_heads  # Each head's A, D and step bias.
    norms = hidden + inner
    return Block(
        kind="mamba",
        matmuls=matmuls,
        other_parameters=convolution + rates + norms,
        saved=(
            *normed_input(model, "in_proj"),
            Saved(projected + inner, "split"),
            Saved(inner, "split", feeds="out_proj"),
        ),
        streamed_width=norm_and_residual_width(model),
        kernels=50,
        head_exchange_width=projected + inner,
        scan_width=inner,
        scan_state=state,
        # Bridge counts the inner width as twice the hidden size, whatever the heads make it.
        # Following it keeps TFLOP/s comparable with logs; time uses the real shapes.
        other_counted_flops=7 * 2 * hidden * state + 6 * hidden * (2 * hidden - inner),
    )


@hookimpl
def perf_recipes_layer_costs() -> list[LayerCost]:
    return [LayerCost("mamba", block, trait="Mamba beside {beside}")]
