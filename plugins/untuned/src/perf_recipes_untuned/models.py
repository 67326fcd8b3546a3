"""Mistral, MiniMax M2 and OLMoE."""

from collections.abc import Mapping
from typing import Any

from perf_recipes import Architecture, Model

UNFUSED = dict.fromkeys(
    ("apply_rope_fusion", "bias_activation_fusion", "bias_dropout_fusion", "persist_layer_norm"),
    False,
)

MISTRAL = Architecture(
    "MistralForCausalLM",
    "mistral",
    assumes={
        "rope.rope_type": ("default", "yarn"),
        "hidden_act": ("silu",),
        "partial_rotary_factor": (1.0,),
    },
    kinds=("attention", "window_attention", "mlp"),
    builds=UNFUSED,
)
MINIMAX_M2 = Architecture(
    "MiniMaxM2ForCausalLM",
    "minimax_m2",
    assumes={
        "rope.rope_type": ("default",),
        "use_qk_norm": (True,),
        "qk_norm_type": ("per_layer",),
        "use_routing_bias": (True,),
        "shared_intermediate_size": (0,),
        "sliding_window": (None,),
        "router_jitter_noise": (0.0,),
    },
    # The published weights have no prediction layers, and the engine builds none.
    harmless_keys=(
        "use_mtp", "mtp_transformer_layers", "num_mtp_modules", "rotary_dim",
        "partial_rotary_factor", "attn_type_list", "mlp_intermediate_size",
        "layernorm_full_attention_beta", "layernorm_linear_attention_beta", "layernorm_mlp_beta",
        "shared_moe_mode",
    ),
    kinds=("attention", "projection_norms", "experts"),
    implies={"qk_layernorm": True, "moe_router_score_function": "sigmoid"},
    builds={
        **UNFUSED,
        "moe_aux_loss_coeff": 0.001,
        "moe_router_enable_expert_bias": True,
        "rotary_base": 5e6,
    },
    hf_keys={"num_moe_experts": "num_local_experts", "moe_ffn_hidden_size": None},
    quantized_weights={"fp8": ("0.6", "0.8")},
    recognised_by={"transformer_layer_spec": "minimax_m2_layer_spec"},
    has_own_layers=True,
)  # fmt: skip
OLMOE = Architecture(
    "OlmoeForCausalLM",
    "olmoe",
    assumes={"rope.rope_type": ("default",), "clip_qkv": (None,), "norm_topk_prob": (False,)},
    harmless_keys=("attention_bias",),
    converts={"attention_bias": (False,)},
    kinds=("attention", "projection_norms", "experts"),
    implies={"qk_layernorm": True, "moe_router_pre_softmax": True},
    builds={
        **UNFUSED,
        "persist_layer_norm": True,
        "moe_aux_loss_coeff": 0.01,
        "moe_router_dtype": "fp32",
        "moe_router_load_balancing_type": "seq_aux_loss",
    },
    hf_keys={"moe_ffn_hidden_size": None},
    recognised_by={"transformer_layer_spec": "olmoe_layer_spec"},
    has_own_layers=True,
)


def with_defaults(values: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    """Add Transformers' own defaults, for the sizes that a config.json may leave out."""
    return {**values, **{key: value for key, value in defaults.items() if key not in values}}


def mistral(values: Mapping[str, Any]) -> Model:
    defaults = {"sliding_window": 4096, "num_key_value_heads": 8, "intermediate_size": 14336}
    model = Model.from_hf(with_defaults(values, **defaults))
    model.cp_comm_type = "a2a" if "window_attention" in model.kinds else "p2p"
    return model


def minimax_m2(values: Mapping[str, Any]) -> Model:
    """`intermediate_size` is an expert's width, as in OLMoE."""
    stated = with_defaults(
        values,
        head_dim=128,
        num_key_value_heads=8,
        intermediate_size=1536,
        num_experts_per_tok=8,
        num_local_experts=values.get("num_experts", 256),
    )
    model = Model.from_hf(stated)
    # RoPE's share of a head has three spellings. Every release, and `import`, reads this one.
    rope, width = stated.get("rope_parameters"), stated.get("rotary_dim")
    if isinstance(width, int):
        model.hf_config["partial_rotary_factor"] = width / model.head_size
    elif isinstance(rope, dict) and "partial_rotary_factor" in rope:
        model.hf_config["partial_rotary_factor"] = rope["partial_rotary_factor"]
    return model


def olmoe(values: Mapping[str, Any]) -> Model:
    experts = values.get("num_local_experts", 64)
    defaults = {"intermediate_size": 2048, "num_experts": experts, "num_experts_per_tok": 8}
    return Model.from_hf(with_defaults(values, **defaults))
