"""The model that the engine builds from Hugging Face values, in the engine's own terms."""

from typing import Any

from perf_recipes import Architecture, ConfigContainer, Model, blaming
from perf_recipes_megatron.in_job.handoff_model import PLAIN_MODEL_TYPE
from perf_recipes_megatron.translate.plain import USUAL
from perf_recipes_preflight import architecture_of, rope_of, text_values

HF_KEYS = {
    "layernorm_epsilon": "rms_norm_eps",
    "rotary_base": "rope_theta",
    "rotary_percent": "partial_rotary_factor",
    "attention_dropout": "attention_dropout",
    "init_method_std": "initializer_range",
    "moe_aux_loss_coeff": "router_aux_loss_coef",
    "moe_router_topk_scaling_factor": "routed_scaling_factor",
}
"""The Hugging Face key that Bridge usually reads each of these settings from."""


def built_settings(config: ConfigContainer) -> dict[str, Any]:
    """Return the model's settings by name, as they are before fields and pass-throughs are set."""
    text = text_values(config.model)
    if text.get("model_type") == PLAIN_MODEL_TYPE:
        return {name: text.get(name, usual) for name, usual in USUAL.items()}
    architecture = architecture_of(config) or Architecture("", "")
    rope = rope_of(text)
    stated = {**text, **rope}
    built = {**USUAL, **architecture.builds}
    for name, usual_key in (dict.fromkeys(architecture.builds) | HF_KEYS).items():
        key = architecture.hf_keys.get(name, usual_key)
        if key and stated.get(key) is not None:
            built[name] = stated[key]
    for name, value in architecture.ropes.get(rope.get("rope_type", ""), {}).items():
        entry = rope_entry(value)
        if entry is None:
            built[name] = value
        elif entry in rope:
            built[name] = rope[entry]
    if architecture.settings_from_hf:
        with blaming(f"settings_from_hf of {architecture.name}"):
            built |= architecture.settings_from_hf(text)
    return built


def rope_entry(value: Any) -> str | None:
    """Return the `key` of a `${key}` in `Architecture.ropes`, or None for a fixed value."""
    return value[2:-1] if isinstance(value, str) and value.startswith("${") else None


def model_settings(config: ConfigContainer) -> dict[str, Any]:
    """Return the model as the engine will have it. A field that is None leaves what was built."""
    typed = {name: value for name, value in config.model.to_dict().items() if value is not None}
    return built_settings(config) | typed


def is_plain(model: Model) -> bool:
    """Whether the model has no Hugging Face architecture, and is given by the engine's settings."""
    return model.hf_config.get("model_type") == PLAIN_MODEL_TYPE
