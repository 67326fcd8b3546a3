"""The architecture, with the values of its Hugging Face config."""

from collections.abc import Mapping
from typing import Any

from perf_recipes import Architecture, Model

ARCHITECTURE = Architecture(
    "DeepseekV3ForCausalLM",
    "deepseek_v3",
    assumes={
        "rope.rope_type": ("default", "yarn", "deepseek_yarn"),
        "moe_layer_freq": (1,),
        "topk_method": ("noaux_tc",),
        "attention_bias": (False,),
    },
    harmless_keys=(
        "aux_loss_alpha", "ep_size", "n_shared_experts", "qk_head_dim", "rope_interleave",
        "seq_aux",
    ),
    kinds=("latent_attention", "mlp", "experts"),
    builds={
        "apply_rope_fusion": False,
        "rope_type": "rope",
        "moe_aux_loss_coeff": 1e-4,
        "moe_router_dtype": "fp32",
        "moe_router_enable_expert_bias": True,
        "moe_router_load_balancing_type": "seq_aux_loss",
        "moe_router_pre_softmax": True,
        "moe_shared_expert_overlap": True,
    },
    hf_keys={
        "num_moe_experts": "n_routed_experts",
        "moe_aux_loss_coeff": "aux_loss_alpha",
        "num_leading_dense_layers": "first_k_dense_replace",
        "mtp_num_layers": "num_nextn_predict_layers",
        **dict.fromkeys(("kv_channels", "moe_shared_expert_intermediate_size")),
    },
    quantized_weights={"fp8": ("0.6", "0.8")},
    merge_only_targets={"experts": None},  # PEFT skips the dense and the shared MLPs.
    ropes={
        "yarn": {
            "rope_type": "yarn",
            "rotary_scaling_factor": "${factor}",
            "original_max_position_embeddings": "${original_max_position_embeddings}",
            **{k: f"${{{k}}}" for k in ("beta_fast", "beta_slow", "mscale", "mscale_all_dim")},
        }
    },
)  # fmt: skip
DEEPSEEK_V3 = {
    "model_type": ARCHITECTURE.model_type,
    "architectures": [ARCHITECTURE.name],
    "dtype": "bfloat16",
    "num_hidden_layers": 61,
    "first_k_dense_replace": 3,
    "num_nextn_predict_layers": 1,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "hidden_act": "silu",
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "n_group": 8,
    "topk_group": 4,
    "scoring_func": "sigmoid",
    "routed_scaling_factor": 2.5,
    "max_position_embeddings": 163840,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000,
    "rope_scaling": {
        "type": "yarn",
        "factor": 40,
        "original_max_position_embeddings": 4096,
        "beta_fast": 32,
        "beta_slow": 1,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
    "tie_word_embeddings": False,
    "vocab_size": 129280,
}


def from_hf(values: Mapping[str, Any], model_id: str | None = None) -> Model:
    """Any model of this architecture. Transformers has it, so the config's own code is left out."""
    rest = {key: value for key, value in values.items() if key != "auto_map"}
    model = Model.from_hf(rest | {"model_type": ARCHITECTURE.model_type}, hf_model_id=model_id)
    model.mtp_num_layers = model.mtp_num_layers or None
    model.moe_router_score_function = "sigmoid"
    return model


def deepseek_v3() -> Model:
    return from_hf(DEEPSEEK_V3, "deepseek-ai/DeepSeek-V3")
