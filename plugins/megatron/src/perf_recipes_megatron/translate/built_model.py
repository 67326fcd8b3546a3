"""The model that the engine builds from Hugging Face values, in the engine's own terms."""

from typing import Any

from perf_recipes import Architecture, ConfigContainer, Model
from perf_recipes_megatron.in_job.handoff import PLAIN_MODEL_TYPE
from perf_recipes_preflight import architecture_of, rope_of, text_values

USUAL: dict[str, Any] = {
    "activation_func": "silu",
    "normalization": "RMSNorm",
    "layernorm_epsilon": 1e-5,
    "position_embedding_type": "rope",
    "rotary_base": 10000,
    "rotary_percent": 1.0,
    "hidden_dropout": 0.0,
    "attention_dropout": 0.0,
    "moe_aux_loss_coeff": 0.0,
    "moe_router_load_balancing_type": "aux_loss",
    **dict.fromkeys(("moe_router_dtype", "moe_router_topk_scaling_factor")),
    **dict.fromkeys((
        "gated_linear_unit", "apply_rope_fusion", "bias_activation_fusion", "bias_dropout_fusion",
        "cross_entropy_loss_fusion", "gradient_accumulation_fusion", "masked_softmax_fusion",
        "moe_grouped_gemm", "moe_permute_fusion", "persist_layer_norm",
    ), True),
    **dict.fromkeys((
        "add_bias_linear", "add_qkv_bias", "attention_output_gate", "attention_softmax_in_fp32",
        "layernorm_zero_centered_gamma", "moe_router_enable_expert_bias", "moe_shared_expert_gate",
        "qk_layernorm", "rope_scaling", "share_embeddings_and_output_weights",
    ), False),
}  # fmt: skip
"""What Bridge gives most architectures. A family's `Architecture.builds` has its differences."""
HF_KEYS = {
    "layernorm_epsilon": "rms_norm_eps",
    "rotary_base": "rope_theta",
    "rotary_percent": "partial_rotary_factor",
    "attention_dropout": "attention_dropout",
    "init_method_std": "initializer_range",
    "moe_aux_loss_coeff": "router_aux_loss_coef",
    "moe_router_topk_scaling_factor": "routed_scaling_factor",
}
PLAIN = Architecture("MegatronForCausalLM", PLAIN_MODEL_TYPE, harmless_keys=tuple(USUAL))
"""A model that no family knows. Its `hf_config` holds the engine's own settings."""


def built_settings(config: ConfigContainer) -> dict[str, Any]:
    """By field name, before the typed fields and pass-throughs are set."""
    known, text = architecture_of(config) or Architecture("", ""), text_values(config.model)
    if text.get("model_type") == PLAIN_MODEL_TYPE:
        return {name: text.get(name, usual) for name, usual in USUAL.items()}
    rope = rope_of(text)
    values = {**text, **rope}
    built = {**USUAL, **known.builds}
    for name, key in {**HF_KEYS, **known.hf_keys}.items():
        if name in HF_KEYS and values.get(key or "") is not None:
            built[name] = values[key or ""]
    for name, value in known.ropes.get(rope.get("rope_type", ""), {}).items():
        if (entry := rope_entry(value)) is None or entry in rope:
            built[name] = value if entry is None else rope[entry]
    return built


def rope_entry(value: Any) -> str | None:
    return value[2:-1] if isinstance(value, str) and value.startswith("${") else None


def model_settings(config: ConfigContainer) -> dict[str, Any]:
    """The model as the engine will have it. A field that is None leaves what was built."""
    typed = {name: value for name, value in config.model.to_dict().items() if value is not None}
    return built_settings(config) | typed


def is_plain(model: Model) -> bool:
    return model.hf_config.get("model_type") == PLAIN_MODEL_TYPE
