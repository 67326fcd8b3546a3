"""The architecture, with the values of its Hugging Face config."""

from collections.abc import Mapping
from typing import Any

from perf_recipes import Architecture, Model, RecipeError

ARCHITECTURE = Architecture(
    "GptOssForCausalLM",
    "gpt_oss",
    assumes={
        "rope.rope_type": ("yarn",),
        "rope.factor": (32.0,),
        "rope.original_max_position_embeddings": (4096,),
        "swiglu_limit": (7.0,),
    },
    harmless_keys=("experts_per_token", "initial_context_length"),
    kinds=("attention", "window_attention", "attention_sinks", "experts"),
    implies={
        "window_size": [127, 0],
        "window_attn_skip_freq": 2,
        "softmax_type": "learnable",
        "add_bias_linear": True,
        "add_qkv_bias": True,
    },
    builds={
        "activation_func": "quick_gelu",
        "activation_func_clamp_value": 7.0,
        "glu_linear_offset": 1.0,
        "position_embedding_type": "yarn",
        "yarn_rotary_scaling_factor": 32.0,
        "yarn_original_max_position_embeddings": 4096,
        "yarn_beta_fast": 32.0,
        "yarn_beta_slow": 1.0,
        "yarn_correction_range_round_to_int": False,
        "moe_router_load_balancing_type": "none",
        "bias_dropout_fusion": False,
        "persist_layer_norm": False,
    },
    hf_keys={"num_moe_experts": "num_local_experts"},
    merge_only_targets={"experts": ("0.6",)},  # There, they are written transposed.
    quantized_weights={"mxfp4": ("0.6", "0.8")},
)
_120B = {
    "model_type": ARCHITECTURE.model_type,
    "architectures": [ARCHITECTURE.name],
    "num_hidden_layers": 36,
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "hidden_act": "silu",
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "sliding_window": 128,
    "num_local_experts": 128,
    "num_experts_per_tok": 4,
    "router_aux_loss_coef": 0.9,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 150000,
    "tie_word_embeddings": False,
    "vocab_size": 201088,
}


def from_hf(values: Mapping[str, Any], model_id: str | None = None) -> Model:
    """Any model of this architecture."""
    if "sliding_window" in values and values["sliding_window"] is None:
        raise RecipeError("sliding_window cannot be null: the engine builds GPT-OSS with a window")
    return Model.from_hf(values, hf_model_id=model_id, cp_comm_type="a2a")


def gpt_oss_120b() -> Model:
    return from_hf(_120B, "openai/gpt-oss-120b")


def gpt_oss_20b() -> Model:
    values = _120B | {"num_hidden_layers": 24, "num_local_experts": 32}
    return from_hf(values, "openai/gpt-oss-20b")
