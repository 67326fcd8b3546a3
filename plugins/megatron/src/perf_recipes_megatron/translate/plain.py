"""The model that no family knows. Every lookup imports this module, so it stays light."""

from typing import Any

from perf_recipes import Architecture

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
PLAIN = Architecture("MegatronForCausalLM", "megatron", harmless_keys=tuple(USUAL))
"""A model that no family knows. Its `hf_config` holds the engine's own settings."""
