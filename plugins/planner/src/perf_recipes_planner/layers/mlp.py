"""The dense MLP."""

from collections.abc import Sequence

from perf_recipes import Model, hookimpl
from perf_recipes_planner.cost.blocks import (
    Block,
    LayerCost,
    Saved,
    activation_width,
    norm_and_residual_width,
    normed_input,
)
from perf_recipes_preflight import Matmul


def block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    up, down = matmuls
    residual, normed = normed_input(model, "linear_fc1", "mlp_norm")
    biases = up.outputs + down.outputs if model.add_bias_linear else 0
    return Block(
        kind="mlp",
        matmuls=matmuls,
        other_parameters=model.hidden_size + biases,
        saved=(
            residual,
            normed._replace(recomputed_by=("mlp",)),
            Saved(up.outputs, "split", recomputed_by=("mlp",)),
            Saved(down.inputs, "split", feeds="linear_fc2", recomputed_by=("mlp",)),
        ),
        streamed_width=norm_and_residual_width(model) + activation_width(model, down.inputs),
        kernels=20,
        recomputed_by="mlp",
    )


@hookimpl
def perf_recipes_layer_costs() -> list[LayerCost]:
    return [LayerCost("mlp", block, thorough_recompute=("mlp",))]
