"""Gemma 3, as a language model and with its SigLIP tower."""

from collections.abc import Mapping
from typing import Any

from perf_recipes import Architecture, Dataset, Model, RecipeError
from perf_recipes_untuned.models import UNFUSED, with_defaults

# Transformers' own. From 4B up, the published configs state little else.
_TEXT_DEFAULTS = {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-6,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "rope_theta": 1_000_000.0,
    "rope_local_base_freq": 10_000.0,
}
_TOWER_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
}
_FULL_ATTENTION_EVERY = 6
_IMAGE_TOKENS = 256


def _engine_settings(text: Mapping[str, Any]) -> dict[str, Any]:
    stated = {**_TEXT_DEFAULTS, **text}
    return {
        "rotary_base": [stated["rope_local_base_freq"], stated["rope_theta"]],
        "softmax_scale": stated["query_pre_attn_scalar"] ** -0.5,
    }


def _hf_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    local_base, base = settings["rotary_base"]
    factor = settings["rope_scaling_factor"]
    return {
        "rope_local_base_freq": local_base,
        "rope_theta": base,
        "rope_scaling": None if factor == 1 else {"rope_type": "linear", "factor": factor},
        "query_pre_attn_scalar": round(settings["softmax_scale"] ** -2),
    }


TEXT = Architecture(
    "Gemma3ForCausalLM",
    "gemma3_text",
    assumes={
        "rope.rope_type": ("default", "linear"),
        "attn_logit_softcapping": (None,),
        "final_logit_softcapping": (None,),
        "use_bidirectional_attention": (False,),
    },
    takes={"hidden_activation": ("gelu_pytorch_tanh",)},
    harmless_keys=(
        "attention_bias", "cache_implementation", "query_pre_attn_scalar", "rope_local_base_freq",
    ),
    converts={"attention_bias": (False,)},
    heads_divide_hidden_size=True,
    kinds=("attention", "window_attention", "mlp", "output_norms"),
    implies={"qk_layernorm": True},
    builds={
        **UNFUSED,
        "activation_func": "fast_gelu",
        "attention_backend": "flash",
        "layernorm_zero_centered_gamma": True,
        "rope_scaling_factor": 1.0,
    },
    ropes={"linear": {"rope_scaling_factor": "${factor}"}},
    recognised_by={"transformer_layer_spec": "gemma3_layer_spec"},
    has_own_layers=True,
    settings_from_hf=_engine_settings,
    hf_from_settings=_hf_values,
)  # fmt: skip
WITH_TOWER = TEXT._replace(
    name="Gemma3ForConditionalGeneration",
    model_type="gemma3",
    kinds=(*TEXT.kinds, "vision", "image_mask"),
    harmless_keys=(
        *TEXT.harmless_keys, "mm_tokens_per_image", "boi_token_index", "eoi_token_index",
        "image_token_index",
    ),
    builds={**TEXT.builds, "is_vision_language": True, "attention_backend": "fused"},
)  # fmt: skip


def text_model(values: Mapping[str, Any]) -> Model:
    text, every = _language_model(values)
    text.setdefault("tie_word_embeddings", True)
    # Bridge would insist on flash attention, which on some GPUs has no kernel for these heads.
    model = Model.from_hf(text, cp_comm_type="a2a", attention_backend="auto")
    return _with_windows(model, every)


def model_with_tower(values: Mapping[str, Any]) -> Model:
    text, every = _language_model(_section(values, "text_config"))
    is_tied = text.pop("tie_word_embeddings", True)
    whole = with_defaults(values, tie_word_embeddings=is_tied, mm_tokens_per_image=_IMAGE_TOKENS)
    tower = with_defaults(_section(values, "vision_config"), **_TOWER_DEFAULTS)
    model = Model.from_hf(
        whole | {"text_config": text, "vision_config": tower},
        forward_step="megatron.bridge.training.vlm_step.forward_step",
        supports_virtual_stages=False,
        attention_backend="auto",  # As in Bridge's recipes: cuDNN may lack a kernel for the mask.
        freeze_language_model=False,
        freeze_vision_model=False,
    )
    return _with_windows(model, every)


def mock_images() -> Dataset:
    return Dataset(
        kind="vision",
        hf_processor_path="google/gemma-3-4b-it",  # All sizes share one image processor.
        pad_to_max_length=True,
        num_workers=1,
        persistent_workers=False,
    )


def _section(values: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    section = values.get(key) or {}
    if not isinstance(section, Mapping):
        raise RecipeError(f"{key} must be a mapping")
    return section


def _language_model(values: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """Return its values in the published spelling, and how often a layer has no window."""
    text = dict(values)
    if ropes := _section(text, "rope_parameters"):  # As Transformers 5 saves them.
        local, full = _section(ropes, "sliding_attention"), dict(_section(ropes, "full_attention"))
        if local.get("rope_type", "default") != "default":
            raise RecipeError("Megatron Bridge scales RoPE only in Gemma's layers without a window")
        bases = {
            "rope_local_base_freq": local.get("rope_theta"),
            "rope_theta": full.pop("rope_theta", None),
        }
        text |= {key: base for key, base in bases.items() if base}
        text["rope_scaling"] = text.get("rope_scaling") or (full if "factor" in full else None)
    text.pop("rope_parameters", None)
    text.pop("_sliding_window_pattern", None)  # Transformers saves it, and never reads it.
    every = text.pop("sliding_window_pattern", _FULL_ATTENTION_EVERY)
    return with_defaults(text, **_TEXT_DEFAULTS), every


def _with_windows(model: Model, every: Any) -> Model:
    """A list of `layer_types` wins over the pattern."""
    windows: Any = model  # The fields of a kind of layer are not declared on Model.
    if not getattr(model, "window_attn_skip_freq", None):
        windows.window_attn_skip_freq = every
    return model
