"""Ordinary attention."""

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
    qkv, projection = matmuls
    query, head = projection.inputs, model.head_size
    gate = query if model.attention_output_gate else 0
    kv = (qkv.outputs - query - gate) // 2
    normed = query + 2 * kv if model.qk_layernorm else 0
    biases = qkv.outputs if model.add_qkv_bias or model.add_bias_linear else 0
    biases += projection.outputs if model.add_bias_linear else 0
    return Block(
        kind="attn",
        matmuls=matmuls,
        other_parameters=model.hidden_size + (2 * head if normed else 0) + biases,
        saved=(
            *normed_input(model, "linear_qkv", "attn_norm"),
            Saved(query + 2 * kv, "split", offloaded_as=("core_attn",)),
            Saved(normed + 2 * gate, "split"),
            Saved(query, "split", offloaded_as=("attn_proj",)),
        ),
        streamed_width=norm_and_residual_width(model) + 6 * (query + kv) + 6 * normed + 8 * gate,
        kernels=30 + (10 if normed else 0) + (6 if gate else 0),
        attention_width=query,
        kv_width=2 * kv,
        head_exchange_width=2 * (query + kv) if model.cp_comm_type == "a2a" else 0,
    )


@hookimpl
def perf_recipes_layer_costs() -> list[LayerCost]:
    return [LayerCost("attention", block)]
