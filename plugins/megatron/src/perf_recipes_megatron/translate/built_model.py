"""The model that the engine builds from Hugging Face values, in the engine's own terms."""

from typing import Any

from perf_recipes import Architecture, ConfigContainer, Model
from perf_recipes_megatron.in_job.handoff import PLAIN_MODEL_TYPE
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
