"""DeepSeek V4's architecture, with the values of its Hugging Face configs."""

from collections.abc import Mapping
from typing import Any

from perf_recipes import Architecture, Model, RecipeError

ARCHITECTURE = Architecture(
    "DeepseekV4ForCausalLM",
    "deepseek_v4",
    assumes={
        "topk_method": ("noaux_tc",),
        "attention_bias": (False,),
        "mlp_bias": (False,),
        "norm_topk_prob": (True,),
        "hc_eps": (1e-6,),
    },
    harmless_keys=("n_shared_experts", "expert_dtype", "swiglu_limit", "router_jitter_noise"),
    kinds=(
        "latent_attention", "sparse_attention", "indexer", "compressed_attention",
        "light_compression", "heavy_compression", "hyper_connections", "hash_routing", "experts",
    ),
    builds={
        "experimental_attention_variant": "dsv4_hybrid",
        "rope_type": "yarn",
        "cp_partition_mode": "zigzag",
        "mscale_all_dim": 1.0,
        "activation_func_clamp_value": 10.0,
        "hash_moe_vocab_size": 129280,
        "mhc_norm_eps_inside_sqrt": True,
        "moe_aux_loss_coeff": 0.0,
        "moe_router_dtype": "fp32",
        "moe_router_enable_expert_bias": True,
        "moe_router_load_balancing_type": "noaux_tc",
        "moe_shared_expert_overlap": True,
    },
    hf_keys={
        "num_moe_experts": "n_routed_experts",
        "mtp_num_layers": "num_nextn_predict_layers",
        "activation_func_clamp_value": "swiglu_limit",
        "hash_moe_vocab_size": "vocab_size",
        "v_head_dim": "head_dim",
        **dict.fromkeys((
            "kv_channels", "kv_lora_rank", "qk_head_dim", "ffn_hidden_size", "rotary_percent",
            "moe_shared_expert_intermediate_size", "moe_aux_loss_coeff",
        )),
    },
    # Bridge names the adapters as DeepSeek names the weights, and Transformers has other names.
    merge_only_targets=dict.fromkeys((
        "experts", "linear_q_down_proj", "linear_q_up_proj", "linear_kv_proj", "linear_proj",
    )),
    ropes={
        "yarn": {
            "rope_type": "yarn",
            "rotary_scaling_factor": "${factor}",
            "original_max_position_embeddings": "${original_max_position_embeddings}",
            **{k: f"${{{k}}}" for k in ("beta_fast", "beta_slow")},
        }
    },
    quantized_weights={"fp8": ("0.8",)},  # Its config says so also where experts are in MXFP4.
    split_by="both",
)  # fmt: skip
CONTIGUOUS_CP = {
    "model.attention_cp_layout": "contiguous",
    "model.linear_cp_layout": "contiguous",
    "model.forward_step": "megatron.bridge.models.deepseek.deepseek_v4_step.forward_step",
}
"""The settings that give each CP rank consecutive tokens."""
FLASH: dict[str, Any] = {
    "model_type": ARCHITECTURE.model_type,
    "architectures": [ARCHITECTURE.name],
    "dtype": "bfloat16",
    "num_hidden_layers": 43,
    "num_hash_layers": 3,
    "num_nextn_predict_layers": 1,
    "hidden_size": 4096,
    "hidden_act": "silu",
    "swiglu_limit": 10.0,
    "num_attention_heads": 64,
    "num_key_value_heads": 1,
    "head_dim": 512,
    "qk_rope_head_dim": 64,
    "q_lora_rank": 1024,
    "o_groups": 8,
    "o_lora_rank": 1024,
    "sliding_window": 128,
    "compress_ratios": [0, 0, *[4, 128] * 20, 4, 0],
    "compress_rope_theta": 160000,
    "index_n_heads": 64,
    "index_head_dim": 128,
    "index_topk": 512,
    "hc_mult": 4,
    "hc_sinkhorn_iters": 20,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 2048,
    "scoring_func": "sqrtsoftplus",
    "routed_scaling_factor": 1.5,
    "max_position_embeddings": 1048576,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000,
    "rope_scaling": {
        "type": "yarn",
        "factor": 16,
        "original_max_position_embeddings": 65536,
        "beta_fast": 32,
        "beta_slow": 1,
    },
    "tie_word_embeddings": False,
    "vocab_size": 129280,
}
PRO = FLASH | {
    "num_hidden_layers": 61,
    "hidden_size": 7168,
    "num_attention_heads": 128,
    "q_lora_rank": 1536,
    "o_groups": 16,
    "compress_ratios": [128, 128, *[4, 128] * 29, 4, 0],
    "index_topk": 1024,
    "n_routed_experts": 384,
    "moe_intermediate_size": 3072,
    "routed_scaling_factor": 2.5,
}
_RATIO_BY_LAYER_TYPE = {
    "sliding_attention": 0,
    "compressed_sparse_attention": 4,
    "heavily_compressed_attention": 128,
}
# Transformers' defaults for these are Flash's.
_SIZES = (
    "num_hash_layers", "num_nextn_predict_layers", "head_dim", "q_lora_rank", "o_groups",
    "o_lora_rank", "sliding_window", "index_n_heads", "index_head_dim", "index_topk", "hc_mult",
    "n_routed_experts", "n_shared_experts", "num_experts_per_tok", "moe_intermediate_size",
    "scoring_func",
)  # fmt: skip


def from_hf(values: Mapping[str, Any], model_id: str | None = None) -> Model:
    """Any model of this architecture, in DeepSeek's keys or in those that Transformers saves."""
    defaults = {key: FLASH[key] for key in _SIZES}
    try:
        stated = _in_published_keys(defaults | dict(values))
        shared_width = int(stated["n_shared_experts"]) * int(stated["moe_intermediate_size"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RecipeError(f"this DeepSeek V4 config has a value out of shape: {error}") from error
    if not stated.get("compress_ratios"):
        raise RecipeError("a DeepSeek V4 config needs compress_ratios or layer_types")
    if not (stated.get("rope_scaling") or stated.get("rope_parameters")):
        raise RecipeError("Megatron Bridge builds DeepSeek V4 only with YaRN in its rope_scaling")
    return Model.from_hf(
        stated,
        hf_model_id=model_id,
        positions_per_layer=2,
        moe_shared_expert_intermediate_size=shared_width or None,
        dsa_kernel_backend="cudnn",
    )


def _in_published_keys(values: dict[str, Any]) -> dict[str, Any]:
    values.pop("auto_map", None)
    ratio_by_type = _RATIO_BY_LAYER_TYPE | (values.pop("compress_rates", None) or {})
    if layer_types := values.pop("layer_types", None):
        values["compress_ratios"] = [ratio_by_type[name] for name in layer_types]
    if routers := values.pop("mlp_layer_types", None):
        values["num_hash_layers"] = count = routers.count("hash_moe")
        if "hash_moe" in routers[count:]:
            raise ValueError("the engine routes by hash only in the first layers")
    rotary_share = values.pop("partial_rotary_factor", None) or 1 / 8
    values.setdefault("qk_rope_head_dim", round(values["head_dim"] * rotary_share))
    if compressed := (values.get("rope_parameters") or {}).get("compress"):
        del values["rope_parameters"]
        values.setdefault("compress_rope_theta", compressed["rope_theta"])
        kept = compressed.keys() - {"rope_theta", "partial_rotary_factor"}
        values["rope_scaling"] = {key: compressed[key] for key in sorted(kept)}
    return values


def flash() -> Model:
    return from_hf(FLASH, "deepseek-ai/DeepSeek-V4-Flash")


def pro() -> Model:
    return from_hf(PRO, "deepseek-ai/DeepSeek-V4-Pro")
