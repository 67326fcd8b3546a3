"""The architectures, with the values of their Hugging Face configs."""

from collections.abc import Mapping
from typing import Any

from perf_recipes import Architecture, Model, RecipeError

ARCHITECTURE = "NemotronHForCausalLM"
VOUCHED_FOR = [
    Architecture(
        ARCHITECTURE,
        "nemotron_h",
        assumes={
            "conv_kernel": (4,),
            "mamba_hidden_act": ("silu",),
            "mamba_proj_bias": (False,),
            "mlp_hidden_act": ("relu2",),
            "use_conv_bias": (True,),
            "n_shared_experts": (1,),
        },
        harmless_keys=(
            "attention_bias", "attention_head_dim", "chunk_size", "expand", "mamba_ssm_cache_dtype",
            "mlp_bias", "moe_shared_expert_overlap", "num_logits_to_keep", "partial_rotary_factor",
            "rescale_prenorm_residual", "time_step_floor", "time_step_limit", "time_step_max",
            "time_step_min", "time_step_rank", "use_mamba_kernels",
        ),
        converts=dict.fromkeys(("attention_bias", "mlp_bias", "use_bias"), (False,)),
        exports={
            "hybrid_override_pattern": "hybrid_layer_pattern",
            "num_hidden_layers": "num_layers",
            "num_nextn_predict_layers": "mtp_num_layers",
            "mtp_hybrid_override_pattern": "mtp_hybrid_override_pattern",
        },
        # PEFT refuses Mamba's out_proj, and skips the shared expert.
        merge_only_targets={"out_proj": None, "experts": None},
        kinds=("attention", "mamba", "mlp", "experts"),
        builds={
            "activation_func": "squared_relu",
            "position_embedding_type": "none",
            "attention_backend": "flash",
            "bias_activation_fusion": False,
            "moe_aux_loss_coeff": 1e-4,
            "moe_router_dtype": "fp32",
            "moe_router_enable_expert_bias": True,
            "moe_router_load_balancing_type": "seq_aux_loss",
            "moe_router_score_function": "sigmoid",
            "moe_router_num_groups": 1,
            "moe_router_group_topk": 1,
        },
        hf_keys={
            "hybrid_layer_pattern": "hybrid_override_pattern",
            "layernorm_epsilon": "layer_norm_epsilon",
            "num_moe_experts": "n_routed_experts",
            "moe_shared_expert_intermediate_size": "moe_shared_expert_intermediate_size",
            **dict.fromkeys(("moe_aux_loss_coeff", "mtp_num_layers")),
        },
    )
]  # fmt: skip
NANO_MODEL_ID = "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"
LIGHTNING_MODEL_ID = "nvidia/NVIDIA-Nemotron-3.5-Lightning-30B-A3B-BF16"
LIGHTNING_MODEL_REVISION = "b3caaabed0263651a17dc1f2d4ce97e794f76c44"

_LETTERS = {
    "mamba": "M",
    "linear_attention": "M",
    "attention": "*",
    "full_attention": "*",
    "mlp": "-",
    "moe": "E",
}
_NEMOTRON_H = {
    "model_type": "nemotron_h",
    "architectures": [ARCHITECTURE],
    "dtype": "bfloat16",
    "head_dim": 128,
    "mamba_head_dim": 64,
    "mlp_hidden_act": "relu2",
    "n_groups": 8,
    "tie_word_embeddings": False,
    "vocab_size": 131072,
}
_NANO = _NEMOTRON_H | {
    "hybrid_override_pattern": "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME",
    "hidden_size": 2688,
    "intermediate_size": 1856,
    "num_attention_heads": 32,
    "num_key_value_heads": 2,
    "mamba_num_heads": 64,
    "ssm_state_size": 128,
    "n_routed_experts": 128,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 1856,
    "moe_shared_expert_intermediate_size": 3712,
    "routed_scaling_factor": 2.5,
    "max_position_embeddings": 262144,
}


def from_hf(values: Mapping[str, Any], model_id: str | None = None) -> Model:
    """Any model of this family, whichever way its config spells the layers."""
    rest = {key: value for key, value in values.items() if key != "auto_map"}
    pattern = _take_pattern(rest, "hybrid_override_pattern", "layers_block_type")
    mtp_pattern = _take_pattern(rest, "mtp_hybrid_override_pattern", "mtp_layers_block_type")
    mtp_layers = rest.pop("num_nextn_predict_layers", 0)
    rest.pop("num_hidden_layers", None)
    if not pattern:
        raise RecipeError("the config has neither hybrid_override_pattern nor layers_block_type")
    model = Model.from_hf(
        rest,
        hf_model_id=model_id,
        num_layers=len(pattern),
        hybrid_layer_pattern=pattern,
        gated_linear_unit=False,
        offload_modules=[],
    )
    if model.has_experts:
        model.moe_shared_expert_overlap = False  # Hugging Face's default rules out latent experts.
    if mtp_layers:
        _predict_further_tokens(model, mtp_layers, mtp_pattern)
    return model


def nemotronh_56b() -> Model:
    size = {
        "hybrid_override_pattern": "M-M-M-M*-" + "M-M-M-M-M*-" * 9 + "M-M-M-M-M-",
        "hidden_size": 8192,
        "intermediate_size": 32768,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "mamba_num_heads": 256,
        "ssm_state_size": 256,
        "max_position_embeddings": 8192,
    }
    return from_hf(_NEMOTRON_H | size, "nvidia/Nemotron-H-56B-Base-8K")


def nemotron_3_nano() -> Model:
    return from_hf(_NANO, NANO_MODEL_ID)


def nemotron_3_5_lightning() -> Model:
    model = from_hf(_NANO | {"max_position_embeddings": 1048576}, LIGHTNING_MODEL_ID)
    _predict_further_tokens(model, 2)
    return model


def nemotron_3_super() -> Model:
    size = {
        "hybrid_override_pattern": (
            "MEMEMEM*EMEMEMEM*EMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEM*EMEMEMEME"
        ),
        "hidden_size": 4096,
        "intermediate_size": 2688,
        "mamba_num_heads": 128,
        "n_routed_experts": 512,
        "num_experts_per_tok": 22,
        "moe_intermediate_size": 2688,
        "moe_latent_size": 1024,
        "moe_shared_expert_intermediate_size": 5376,
        "routed_scaling_factor": 5.0,
    }
    model = from_hf(_NANO | size, "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-BF16")
    _predict_further_tokens(model, 2)
    return model


def nemotron_3_ultra() -> Model:
    size = {
        "hybrid_override_pattern": (
            "MEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*"
            "EMEMEM*EMEMEMEM*EMEMEMEME"
        ),
        "hidden_size": 8192,
        "intermediate_size": 5120,
        "num_attention_heads": 64,
        "mamba_num_heads": 256,
        "n_routed_experts": 512,
        "num_experts_per_tok": 22,
        "moe_intermediate_size": 5120,
        "moe_latent_size": 2048,
        "moe_shared_expert_intermediate_size": 10240,
        "routed_scaling_factor": 5.0,
    }
    model = from_hf(_NANO | size, "nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16")
    _predict_further_tokens(model, 2)
    return model


def _predict_further_tokens(model: Model, depth: int, pattern: str = "*E") -> None:
    """One block, run once for each further token."""
    model.mtp_num_layers = depth
    model.mtp_hybrid_override_pattern = pattern
    model.mtp_use_repeated_layer = True
    model.mtp_loss_scaling_factor = 0.3


def _take_pattern(values: dict[str, Any], letters_key: str, words_key: str) -> str:
    letters, words = values.pop(letters_key, None), values.pop(words_key, None) or []
    if unknown := [word for word in words if word not in _LETTERS]:
        raise RecipeError(f"{words_key} has the unknown layer type {unknown[0]!r}")
    return str(letters or "".join(_LETTERS[word] for word in words))
