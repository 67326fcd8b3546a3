"""The architectures, with the values of their Hugging Face configs."""

from collections.abc import Mapping
from typing import Any

from perf_recipes import Architecture, Model

QWEN3_VL = "Qwen3VLMoeForConditionalGeneration"
QWEN35_VL = "Qwen3_5MoeForConditionalGeneration"
MODEL_TYPES = {
    QWEN3_VL: "qwen3_vl_moe",
    QWEN35_VL: "qwen3_5_moe",
    "Qwen3VLForConditionalGeneration": "qwen3_vl",
    "Qwen3_5ForConditionalGeneration": "qwen3_5",
}
_BUILDS = {
    "position_embedding_type": "mrope",
    "apply_rope_fusion": False,
    "attention_softmax_in_fp32": True,
    "bias_dropout_fusion": False,
    "persist_layer_norm": False,
    "moe_aux_loss_coeff": 1e-3,
    "moe_router_dtype": "fp32",
}
_QWEN3_VL_BUILDS = {
    "bias_dropout_fusion": True,
    "persist_layer_norm": True,
    "masked_softmax_fusion": False,
}
_QWEN35_BUILDS = {
    "layernorm_zero_centered_gamma": True,
    "moe_router_load_balancing_type": "global_aux_loss",
    "moe_shared_expert_gate": True,
}
VOUCHED_FOR = [
    Architecture(
        name,
        model_type,
        assumes={
            "rope.rope_type": ("default", "yarn"),
            "attn_output_gate": (name.startswith("Qwen3_5"),),
            "decoder_sparse_step": (1,),
            "mlp_only_layers": ([],),
            "mtp_use_dedicated_embeddings": (False,),
        },
        harmless_keys=("attention_bias", "mamba_ssm_dtype", "partial_rotary_factor"),
        converts={"attention_bias": (False,)},
        quantized_weights={"fp8": ("0.8",)} if not model_type.endswith("moe") else {},
        # PEFT finds no place for the experts' adapters, and passes over them.
        merge_only_targets={"experts": None},
        kinds=("attention", "delta_net", "mlp", "experts", "vision"),
        builds=_BUILDS
        | (_QWEN35_BUILDS if name.startswith("Qwen3_5") else {})
        | (_QWEN3_VL_BUILDS if name == QWEN3_VL else {}),
        ropes={"default": {"mrope_section": "${mrope_section}"}},
    )
    for name, model_type in MODEL_TYPES.items()
]
_FORWARD_STEP = "megatron.bridge.models.qwen_vl.qwen3_vl_step.forward_step"

_TEXT = {
    "dtype": "bfloat16",
    "hidden_act": "silu",
    "max_position_embeddings": 262144,
    "num_experts_per_tok": 8,
    "rms_norm_eps": 1e-6,
}
_VISION = {
    "depth": 27,
    "hidden_act": "gelu_pytorch_tanh",
    "hidden_size": 1152,
    "in_channels": 3,
    "intermediate_size": 4304,
    "num_heads": 16,
    "num_position_embeddings": 2304,
    "patch_size": 16,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
}


def from_hf(values: Mapping[str, Any], model_id: str | None = None) -> Model:
    """Any model of this family."""
    text = dict(values.get("text_config", {}))
    layers = text.pop("layer_types", None) or []
    is_qwen35 = values["architectures"][0].startswith("Qwen3_5")
    if is_qwen35:
        # Transformers saves the list of layers in place of the interval.
        every = layers.index("full_attention") + 1 if "full_attention" in layers else 4
        text.setdefault("full_attention_interval", every)
    model = Model.from_hf(
        {**values, "text_config": text},
        hf_model_id=model_id,
        forward_step=_FORWARD_STEP,
        qk_layernorm=True,
    )
    if is_qwen35:
        model.positions_per_layer = 2
        model.attention_output_gate = True
    else:
        model.supports_virtual_stages = False
        model.forces_sequence_parallel = True
    return model


def qwen3_vl_30b_a3b() -> Model:
    return _qwen3_vl(
        "Qwen/Qwen3-VL-30B-A3B-Instruct",
        num_hidden_layers=48,
        hidden_size=2048,
        intermediate_size=6144,
        moe_intermediate_size=768,
        num_attention_heads=32,
    )


def qwen3_vl_235b_a22b() -> Model:
    return _qwen3_vl(
        "Qwen/Qwen3-VL-235B-A22B-Instruct",
        num_hidden_layers=94,
        hidden_size=4096,
        intermediate_size=12288,
        moe_intermediate_size=1536,
        num_attention_heads=64,
    )


def qwen35_vl_35b_a3b() -> Model:
    return _qwen35_vl(
        "Qwen/Qwen3.5-35B-A3B",
        num_hidden_layers=40,
        hidden_size=2048,
        num_attention_heads=16,
        linear_num_value_heads=32,
        moe_intermediate_size=512,
        shared_expert_intermediate_size=512,
    )


def qwen35_vl_122b_a10b() -> Model:
    return _qwen35_vl("Qwen/Qwen3.5-122B-A10B", num_hidden_layers=48, hidden_size=3072)


def qwen35_vl_397b_a17b() -> Model:
    return _qwen35_vl(
        "Qwen/Qwen3.5-397B-A17B",
        num_hidden_layers=60,
        hidden_size=4096,
        num_experts=512,
        num_experts_per_tok=10,
    )


def _qwen3_vl(model_id: str, **size: int) -> Model:
    text = {
        "bos_token_id": 151643,
        "eos_token_id": 151645,
        "head_dim": 128,
        "num_experts": 128,
        "num_key_value_heads": 4,
        "rope_theta": 5000000,
        "rope_scaling": {
            "rope_type": "default",
            "mrope_interleaved": True,
            "mrope_section": [24, 20, 20],
        },
        "vocab_size": 151936,
    }
    values = {
        "model_type": "qwen3_vl_moe",
        "architectures": [QWEN3_VL],
        "tie_word_embeddings": False,
        "vision_start_token_id": 151652,
        "vision_end_token_id": 151653,
        "image_token_id": 151655,
        "video_token_id": 151656,
        "text_config": _TEXT | text | size,
        "vision_config": _VISION | {"deepstack_visual_indexes": [8, 16, 24]},
    }
    return from_hf(values, model_id)


def _qwen35_vl(model_id: str, **size: int) -> Model:
    text = {
        "eos_token_id": 248044,
        "head_dim": 256,
        "num_attention_heads": 32,
        "num_key_value_heads": 2,
        "num_experts": 256,
        "moe_intermediate_size": 1024,
        "shared_expert_intermediate_size": 1024,
        "router_aux_loss_coef": 0.001,
        "full_attention_interval": 4,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 64,
        "mtp_num_hidden_layers": 1,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 10000000,
            "partial_rotary_factor": 0.25,
            "mrope_interleaved": True,
            "mrope_section": [11, 11, 10],
        },
        "vocab_size": 248320,
    }
    values = {
        "model_type": "qwen3_5_moe",
        "architectures": [QWEN35_VL],
        "tie_word_embeddings": False,
        "vision_start_token_id": 248053,
        "vision_end_token_id": 248054,
        "image_token_id": 248056,
        "video_token_id": 248057,
        "text_config": _TEXT | text | size,
        "vision_config": _VISION | {"deepstack_visual_indexes": []},
    }
    return from_hf(values, model_id)
