"""Routed experts, with their router and any shared expert."""

from collections.abc import Sequence

from perf_recipes import Model, hookimpl
from perf_recipes_planner.cost.blocks import (
    Block,
    LayerCost,
    Saved,
    activation_width,
    gates,
    norm_and_residual_width,
)
from perf_recipes_preflight import Matmul

_ROUTER_PASSES = 40
"""How often routing reads or writes each expert's score, in both passes."""
_SHARED_KERNELS, _LATENT_KERNELS = 20, 12


def block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    hidden, count = model.hidden_size, model.num_moe_experts or 1
    shared, latent = model.moe_shared_expert_intermediate_size or 0, model.moe_latent_size or 0
    up, down = (matmul for matmul in matmuls if matmul.is_routed)
    whole, fused = ("moe",), "fused_group_mlp"
    with_shared = (*whole, "shared_experts")
    return Block(
        kind="moe",
        matmuls=[matmul for matmul in matmuls if not matmul.is_routed],
        expert_matmuls=(up, down),
        experts=count,
        top_k=model.moe_router_topk or 2,
        other_parameters=hidden + (count if model.add_bias_linear else 0),
        other_parameters_per_expert=up.outputs + down.outputs if model.add_bias_linear else 0,
        saved=(
            Saved(hidden, "residual", offloaded_as=("mlp_norm",)),
            Saved(hidden, "residual", recomputed_by=("layernorm",)),
            Saved(6 * count + latent, "residual", recomputed_by=whole),  # Scores are FP32.
            Saved(gates(model) * shared, "split", recomputed_by=with_shared),
            Saved(shared, "split", feeds="linear_fc2", recomputed_by=with_shared),
            Saved(
                up.inputs,
                "routed",
                feeds="linear_fc1",
                recomputed_by=whole,
                offloaded_as=("expert_fc1", fused),
            ),
            Saved(up.outputs, "routed split", recomputed_by=whole, offloaded_as=("moe_act", fused)),
            Saved(
                down.inputs,
                "routed split",
                feeds="linear_fc2",
                recomputed_by=(*whole, "moe_act"),
                offloaded_as=(fused,),
            ),
        ),
        streamed_width=norm_and_residual_width(model)
        + activation_width(model, shared)
        + _ROUTER_PASSES * count,
        kernels=(_SHARED_KERNELS if shared else 0) + (_LATENT_KERNELS if latent else 0),
        recomputed_by="moe",
    )


@hookimpl
def perf_recipes_layer_costs() -> list[LayerCost]:
    return [
        LayerCost(
            "experts",
            block,
            cheap_recompute=("layernorm", "moe_act"),
            thorough_recompute=("layernorm", "moe"),
        )
    ]
