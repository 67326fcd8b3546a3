"""The architectures, with the values of their Hugging Face configs."""

from collections.abc import Mapping
from typing import Any

from perf_recipes import Architecture, Model, RecipeError

ARCHITECTURES = {
    "Qwen2ForCausalLM": "qwen2",
    "Qwen3ForCausalLM": "qwen3",
    "Qwen3MoeForCausalLM": "qwen3_moe",
    "Qwen3NextForCausalLM": "qwen3_next",
    "Qwen3_5ForCausalLM": "qwen3_5_text",
    "Qwen3_5MoeForCausalLM": "qwen3_5_moe_text",
}
_QWEN35 = ("qwen3_5_text", "qwen3_5_moe_text")
_UNFUSED = dict.fromkeys(("apply_rope_fusion", "bias_dropout_fusion", "persist_layer_norm"), False)
_KINDS = {
    "qwen3_moe": ("attention", "experts"),
    "qwen3_next": ("attention", "delta_net", "experts"),
    "qwen3_5_text": ("attention", "delta_net", "mlp"),
    "qwen3_5_moe_text": ("attention", "delta_net", "experts"),
}
_GATED = {
    "moe_aux_loss_coeff": 1e-3,
    "layernorm_zero_centered_gamma": True,
    "moe_router_dtype": "fp32",
    "moe_router_load_balancing_type": "global_aux_loss",
    "moe_shared_expert_gate": True,
}
_BUILDS: dict[str, dict[str, Any]] = {
    "qwen3_moe": {"moe_aux_loss_coeff": 1e-3},
    "qwen3_next": _GATED,
    **dict.fromkeys(_QWEN35, _GATED | {"rotary_percent": 0.25}),
}
# The engine writes in_proj's adapter in a wrong shape, and PEFT skips the shared expert.
_MERGE_ONLY = {"in_proj": None, "experts": None}


def _architecture(name: str, model_type: str) -> Architecture:
    usual = Architecture(
        name,
        model_type,
        assumes={
            "rope.rope_type": ("default", "yarn"),
            "attention_bias": (model_type == "qwen2",),
            "qkv_bias": (model_type == "qwen2",),
            "use_qk_norm": (model_type != "qwen2",),
            "use_sliding_window": (False,),
            "decoder_sparse_step": (1,),
            "mlp_only_layers": ([],),
        },
        harmless_keys=("max_window_layers", "sliding_window", "partial_rotary_factor"),
        kinds=_KINDS.get(model_type, ("attention", "mlp")),
        builds=_UNFUSED | _BUILDS.get(model_type, {}),
        hf_keys={"moe_aux_loss_coeff": None},  # Bridge ignores router_aux_loss_coef.
        merge_only_targets=_MERGE_ONLY if model_type == "qwen3_next" else {},
        quantized_weights={"fp8": ("0.8",)},  # 0.6 would load them without their scales.
    )
    if model_type not in _QWEN35:
        return usual
    return usual._replace(
        assumes={
            **usual.assumes,
            "rope.rope_type": ("default",),
            "attn_output_gate": (True,),
            "mtp_use_dedicated_embeddings": (False,),
        },
        harmless_keys=(*usual.harmless_keys, "mamba_ssm_dtype"),
        hf_keys={},
        merge_only_targets={"experts": None},
        suggested_by={"vocab_size": 248320},  # Bridge 0.6 builds it as it does Qwen3-Next.
        has_own_layers=True,
    )


VOUCHED_FOR = [_architecture(name, model_type) for name, model_type in ARCHITECTURES.items()]

_QWEN3_MOE = {
    "model_type": "qwen3_moe",
    "architectures": ["Qwen3MoeForCausalLM"],
    "dtype": "bfloat16",
    "head_dim": 128,
    "hidden_act": "silu",
    "max_position_embeddings": 40960,
    "norm_topk_prob": True,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_key_value_heads": 4,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1000000.0,
    "router_aux_loss_coef": 0.001,
    "tie_word_embeddings": False,
    "vocab_size": 151936,
}


def from_hf(values: Mapping[str, Any], model_id: str | None = None) -> Model:
    """Any model of this family."""
    values = dict(values)
    layers = values.pop("layer_types", None) or []
    if not isinstance(layers, list):
        raise RecipeError("layer_types must be a list")
    if values.get("model_type") == "qwen2":  # Qwen2.5 is one too.
        return Model.from_hf(values, hf_model_id=model_id, add_qkv_bias=True)
    is_qwen35 = values.get("model_type") in _QWEN35
    has_delta_net = is_qwen35 or values.get("model_type") == "qwen3_next"
    if has_delta_net:
        # Transformers saves the list of layers in place of the interval.
        every = layers.index("full_attention") + 1 if "full_attention" in layers else 4
        values.setdefault("full_attention_interval", every)
    return Model.from_hf(
        values,
        hf_model_id=model_id,
        qk_layernorm=True,
        attention_output_gate=has_delta_net,
        positions_per_layer=2 if is_qwen35 else 1,
    )


def qwen3_30b_a3b() -> Model:
    size = {
        "num_hidden_layers": 48,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "moe_intermediate_size": 768,
        "num_attention_heads": 32,
    }
    return from_hf(_QWEN3_MOE | size, "Qwen/Qwen3-30B-A3B")


def qwen3_235b_a22b() -> Model:
    size = {
        "num_hidden_layers": 94,
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "moe_intermediate_size": 1536,
        "num_attention_heads": 64,
    }
    return from_hf(_QWEN3_MOE | size, "Qwen/Qwen3-235B-A22B")


def qwen3_next_80b_a3b() -> Model:
    differences = {
        "model_type": "qwen3_next",
        "architectures": ["Qwen3NextForCausalLM"],
        "num_hidden_layers": 48,
        "hidden_size": 2048,
        "intermediate_size": 5120,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "num_experts": 512,
        "num_experts_per_tok": 10,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        "full_attention_interval": 4,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "max_position_embeddings": 262144,
        "partial_rotary_factor": 0.25,
        "rope_theta": 10000000,
    }
    model = from_hf(_QWEN3_MOE | differences, "Qwen/Qwen3-Next-80B-A3B-Instruct")
    model.mtp_num_layers = 1  # The checkpoint has this layer, though its config does not say so.
    return model
