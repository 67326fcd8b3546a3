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

# How often each operation reads or writes a value, over the forward and the backward pass.
_ROPE_PASSES, _QK_NORM_PASSES, _GATE_PASSES = 6, 6, 8
_KERNELS, _QK_NORM_KERNELS, _GATE_KERNELS = 30, 10, 6


def block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    qkv, projection = matmuls
    query_width = projection.inputs
    gate_width = query_width if model.attention_output_gate else 0
    key_width = (qkv.outputs - query_width - gate_width) // 2  # The values are as wide.
    qkv_width = query_width + 2 * key_width
    normed_width = qkv_width if model.qk_layernorm else 0

    norm_parameters = model.hidden_size + (2 * model.head_size if model.qk_layernorm else 0)
    biases = qkv.outputs if model.add_qkv_bias or model.add_bias_linear else 0
    biases += projection.outputs if model.add_bias_linear else 0

    streamed_width = norm_and_residual_width(model)
    streamed_width += _ROPE_PASSES * (query_width + key_width)
    streamed_width += _QK_NORM_PASSES * normed_width
    streamed_width += _GATE_PASSES * gate_width

    kernels = _KERNELS
    kernels += _QK_NORM_KERNELS if model.qk_layernorm else 0
    kernels += _GATE_KERNELS if model.attention_output_gate else 0
    return Block(
        kind="attn",
        matmuls=matmuls,
        other_parameters=norm_parameters + biases,
        saved=(
            *normed_input(model, "linear_qkv", "attn_norm"),
            Saved(qkv_width, "split", offloaded_as=("core_attn",)),
            Saved(normed_width + 2 * gate_width, "split"),
            Saved(query_width, "split", offloaded_as=("attn_proj",)),
        ),
        streamed_width=streamed_width,
        kernels=kernels,
        attention_width=query_width,
        has_rope="mamba" not in model.kinds,  # Beside Mamba, attention has no positions.
        kv_width=2 * key_width,
        # With a2a, CP exchanges the queries, keys and values, and then the output.
        head_exchange_width=qkv_width + query_width if model.cp_comm_type == "a2a" else 0,
    )


@hookimpl
def perf_recipes_layer_costs() -> list[LayerCost]:
    return [LayerCost("attention", block)]
