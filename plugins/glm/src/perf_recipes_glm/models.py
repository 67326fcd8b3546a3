"""The three architectures, and the values of GLM-5's Hugging Face configs."""

import itertools
from collections.abc import Mapping
from typing import Any

from perf_recipes import Architecture, Model, RecipeError
from perf_recipes_deepseek.sparse_attention import has_indexer

_ASSUMES = {
    "rope.rope_type": ("default",),
    "moe_layer_freq": (1,),
    "topk_method": ("noaux_tc",),
    "norm_topk_prob": (True,),
}
_LATENT_ASSUMES = _ASSUMES | {
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "rope_interleave": (True,),
    "partial_rotary_factor": (1.0,),
}
_ROUTER = {
    "moe_aux_loss_coeff": 0.001,
    "moe_router_bias_update_rate": 0,
    "moe_router_dtype": "fp32",
    "moe_router_enable_expert_bias": True,
    "moe_router_load_balancing_type": "seq_aux_loss",
    "moe_shared_expert_overlap": True,
}
_LATENT = _ROUTER | {
    "apply_rope_fusion": False,
    "masked_softmax_fusion": False,
    # YaRN with a factor of 1 is plain RoPE.
    "rope_type": "yarn",
    "rotary_scaling_factor": 1.0,
    "mscale_all_dim": 1.0,
    "moe_router_pre_softmax": True,
}
_HF_KEYS = {
    "num_moe_experts": "n_routed_experts",
    "num_leading_dense_layers": "first_k_dense_replace",
    "mtp_num_layers": "num_nextn_predict_layers",
    "moe_shared_expert_intermediate_size": None,
    "moe_aux_loss_coeff": None,
}

GLM_45 = Architecture(
    "Glm4MoeForCausalLM",
    "glm4_moe",
    assumes=_ASSUMES | {"n_shared_experts": (1,)},
    harmless_keys=("attention_bias", "use_qk_norm", "partial_rotary_factor"),
    kinds=("attention", "mlp", "experts"),
    builds=_ROUTER | {"mtp_loss_scaling_factor": 0.3, "rotary_percent": 0.5},
    hf_keys=_HF_KEYS | {"add_qkv_bias": "attention_bias", "qk_layernorm": "use_qk_norm"},
    merge_only_targets={"experts": None},
    recognised_by={
        "moe_router_score_function": "sigmoid",
        "rotary_percent": 0.5,
        "add_qkv_bias": True,
    },
)
GLM_47_FLASH = Architecture(
    "Glm4MoeLiteForCausalLM",
    "glm4_moe_lite",
    assumes=_LATENT_ASSUMES,
    harmless_keys=("n_shared_experts", "mlp_layer_types"),
    kinds=("latent_attention", "mlp", "experts"),
    builds=_LATENT
    | {"mtp_loss_scaling_factor": 0.3, "attention_softmax_in_fp32": True, "kv_channels": 64},
    hf_keys=_HF_KEYS | {"kv_channels": None},
    merge_only_targets={"experts": None},
    recognised_by={
        "multi_latent_attention": True,
        "moe_router_bias_update_rate": 0,
        "mtp_loss_scaling_factor": 0.3,
    },
)
GLM_5 = Architecture(
    "GlmMoeDsaForCausalLM",
    "glm_moe_dsa",
    assumes=_LATENT_ASSUMES | {"moe_router_dtype": ("float32",)},
    harmless_keys=(
        "n_shared_experts", "ep_size", "indexer_rope_interleave", "index_share_for_mtp_iteration",
    ),
    kinds=("latent_attention", "sparse_attention", "indexer", "mlp", "experts"),
    builds=_LATENT | {
        "experimental_attention_variant": "dsa",
        "cp_comm_type": "allgather",
        "moe_aux_loss_coeff": 0.0,
        "persist_layer_norm": False,
        "dsa_indexer_loss_coeff": 0.001,
        "dsa_indexer_use_sparse_loss": True,
        "dsa_indexer_rope_interleaved": True,
        "dsa_indexer_rotate_activation": False,
        "dsa_indexer_k_norm_epsilon": 1e-6,
    },
    hf_keys=_HF_KEYS | {"kv_channels": None},
    merge_only_targets={"experts": None},
    quantized_weights={"fp8": ("0.8",)},  # 0.6 would load them without their scales.
    split_by="pattern",
    recognised_by={"experimental_attention_variant": "dsa"},
)  # fmt: skip
ARCHITECTURES = {each.model_type: each for each in (GLM_45, GLM_47_FLASH, GLM_5)}

GLM_51 = {
    "model_type": GLM_5.model_type,
    "architectures": [GLM_5.name],
    "dtype": "bfloat16",
    "num_hidden_layers": 78,
    "first_k_dense_replace": 3,
    "num_nextn_predict_layers": 1,
    "hidden_size": 6144,
    "intermediate_size": 12288,
    "hidden_act": "silu",
    "num_attention_heads": 64,
    "num_key_value_heads": 64,
    "q_lora_rank": 2048,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64,
    "v_head_dim": 256,
    "index_n_heads": 32,
    "index_head_dim": 128,
    "index_topk": 2048,
    "indexer_rope_interleave": True,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "n_group": 1,
    "topk_group": 1,
    "routed_scaling_factor": 2.5,
    "max_position_embeddings": 202752,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1000000},
    "tie_word_embeddings": False,
    "vocab_size": 154880,
}
GLM_52 = GLM_51 | {
    "index_topk_freq": 4,
    "index_skip_topk_offset": 3,
    "max_position_embeddings": 1048576,
    "rope_parameters": {"rope_type": "default", "rope_theta": 8000000},
}


def from_hf(values: Mapping[str, Any], model_id: str | None = None) -> Model:
    """Any model of one of the architectures."""
    stated = {key: value for key, value in values.items() if key != "auto_map"}
    stated.setdefault("n_shared_experts", 1)
    architecture = ARCHITECTURES[stated["model_type"]]
    read = {GLM_45.name: _glm_45, GLM_47_FLASH.name: _glm_47_flash, GLM_5.name: _glm_5}
    model = read[architecture.name](stated)
    model.hf_model_id = model_id
    model.mtp_num_layers = model.mtp_num_layers or None
    model.moe_router_score_function = "sigmoid"
    return model


def _glm_45(values: dict[str, Any]) -> Model:
    if "num_mtp_layers" in values:  # As Transformers saves it.
        values["num_nextn_predict_layers"] = values.pop("num_mtp_layers")
    values.setdefault("first_k_dense_replace", 1)
    model = Model.from_hf(values)
    model.add_qkv_bias = bool(values.get("attention_bias"))
    model.qk_layernorm = bool(values.get("use_qk_norm"))
    model.moe_shared_expert_intermediate_size = model.moe_ffn_hidden_size
    return model


def _glm_47_flash(values: dict[str, Any]) -> Model:
    """Transformers reads only `mlp_layer_types`, and without it builds one dense layer."""
    _drop_derived_widths(values)
    values["first_k_dense_replace"] = dense = _dense_layers(values, default=1)
    if dense == 1:
        values.pop("mlp_layer_types", None)
    return Model.from_hf(values)


def _glm_5(values: dict[str, Any]) -> Model:
    _drop_derived_widths(values)
    values["first_k_dense_replace"] = _dense_layers(values, values.get("first_k_dense_replace", 3))
    for key in ("index_n_heads", "index_head_dim", "index_topk", "indexer_rope_interleave"):
        values.setdefault(key, GLM_51[key])
    every, offset = _indexer_schedule(values)
    lists = ("mlp_layer_types", "layer_types", "indexer_types", "index_topk_pattern")
    for key in (*lists, "index_topk_freq", "index_skip_topk_offset"):
        values.pop(key, None)
    if every > 1:
        values |= {"index_topk_freq": every, "index_skip_topk_offset": offset}
    return Model.from_hf(
        values,
        positions_per_layer=2,
        supports_virtual_stages=False,
        forces_sequence_parallel=True,
        dsa_kernel_backend="cudnn",
    )


def _drop_derived_widths(values: dict[str, Any]) -> None:
    """Transformers works these out from a head's two parts."""
    for key in ("head_dim", "qk_head_dim"):
        values.pop(key, None)


def _dense_layers(values: Mapping[str, Any], default: Any) -> Any:
    if (types := values.get("mlp_layer_types")) is None:
        return default
    if not isinstance(types, list) or "dense" in types[types.count("dense") :]:
        raise RecipeError("mlp_layer_types must be a list that has all its dense layers first")
    return types.count("dense")


def _indexer_schedule(values: Mapping[str, Any]) -> tuple[int, int]:
    """Return how often a layer has an indexer, and how many layers at the start all have one."""
    every, offset = values.get("index_topk_freq") or 1, values.get("index_skip_topk_offset", 2)
    if not (isinstance(every, int) and isinstance(offset, int)):
        raise RecipeError("index_topk_freq and index_skip_topk_offset must be whole numbers")
    types = values.get("indexer_types") or values.get("index_topk_pattern")
    if not isinstance(types, list | str):
        # Transformers counts from the offset even if that is 0, and the engine from 1 at least.
        if every > 1 and offset < 1:
            raise RecipeError("with index_skip_topk_offset=0, the first layer has no indexer")
        return every, offset
    own = [name in ("full", "F") for name in types]
    leading = len(list(itertools.takewhile(bool, own)))
    shared = len(list(itertools.takewhile(lambda has_one: not has_one, own[leading:])))
    for schedule in ((every, max(offset, 1)), (shared + 1, leading)):
        if has_indexer(len(own), *schedule) == own:
            return schedule
    raise RecipeError("Megatron Bridge takes indexer_types only if they repeat at even intervals")


def glm_51() -> Model:
    return from_hf(GLM_51, "zai-org/GLM-5.1")


def glm_52() -> Model:
    return from_hf(GLM_52, "zai-org/GLM-5.2")
