"""Ordinary attention. Other kinds of attention use its heads."""

from perf_recipes.config.declaring import Settings
from perf_recipes.config.values import Count
from perf_recipes.kinds.record import LayerKind


class Attention(Settings):
    num_attention_heads: Count = 1
    num_query_groups: Count | None = None
    kv_channels: Count | None = None
    qk_layernorm: bool | None = None
    attention_output_gate: bool | None = None
    add_qkv_bias: bool | None = None
    cp_comm_type: str | None = None


KIND = LayerKind(
    "attention",
    Attention,
    hf_keys={
        "num_attention_heads": "num_attention_heads",
        "num_key_value_heads": "num_query_groups",
        "head_dim": "kv_channels",
    },
    letter="*",
    recompute_modules=("core_attn", "layernorm"),
)
