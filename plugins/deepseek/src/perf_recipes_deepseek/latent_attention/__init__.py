"""Latent attention: queries, keys and values each pass through a narrow projection.

`rules` and `cost` need their tools, and are imported only when those ask.
"""

from typing import Any, cast

from perf_recipes import Count, LayerKind, Model

NAME = "latent_attention"


class LatentAttention:
    multi_latent_attention: bool | None = None
    q_lora_rank: Count | None = None
    """None projects the queries straight from the hidden state."""
    kv_lora_rank: Count | None = None
    qk_head_dim: Count = 128
    """The part of a query or key that has no position."""
    qk_pos_emb_head_dim: Count = 64
    v_head_dim: Count = 128
    mla_down_proj_fusion: bool = False


def settings_of(model: Model) -> LatentAttention:
    return cast(LatentAttention, model)


def _read_hf(values: dict[str, Any]) -> dict[str, Any]:
    if not values.get("kv_lora_rank"):
        return {}
    settings: dict[str, Any] = {"multi_latent_attention": True, "qk_layernorm": True}
    # The configs that have it count shared experts, where others give their width.
    shared, width = values.get("n_shared_experts"), values.get("moe_intermediate_size")
    if isinstance(shared, int) and isinstance(width, int) and shared:
        settings["moe_shared_expert_intermediate_size"] = shared * width
    return settings


KIND = LayerKind(
    NAME,
    LatentAttention,
    describe=lambda model: "latent attention",
    hf_keys={
        "q_lora_rank": "q_lora_rank",
        "kv_lora_rank": "kv_lora_rank",
        "qk_nope_head_dim": "qk_head_dim",
        "qk_rope_head_dim": "qk_pos_emb_head_dim",
        "v_head_dim": "v_head_dim",
    },
    read_hf=_read_hf,
    places=lambda model: [True] if model.multi_latent_attention or model.kv_lora_rank else None,
    replaces="attention",
    recompute_modules=("mla_up_proj",),
)
