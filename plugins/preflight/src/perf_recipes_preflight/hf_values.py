"""Reading the Hugging Face values that have no typed field."""

from collections.abc import Mapping
from typing import Any

from perf_recipes import Architecture, ConfigContainer, Model


def text_values(model: Model) -> Mapping[str, Any]:
    """Return the language model's Hugging Face values, which a multimodal config nests."""
    return model.hf_text_config


def key_of(model: Model, name: str) -> str:
    """Return the dotted key that sets one of the text values, or `rope.KEY`."""
    text = text_values(model)
    if name.startswith("rope."):
        name = f"{rope_key(text)}.{name.rpartition('.')[2]}"
    return f"model.hf_config{'' if text is model.hf_config else '.text_config'}.{name}"


def rope_key(text: Mapping[str, Any]) -> str:
    return "rope_scaling" if text.get("rope_scaling") else "rope_parameters"


def rope_of(text: Mapping[str, Any]) -> dict[str, Any]:
    """Return the RoPE settings, with their type under `rope_type` however the config spells it."""
    rope = text.get(rope_key(text))
    if not isinstance(rope, dict):
        return {}
    return {**rope, "rope_type": str(rope.get("type") or rope.get("rope_type") or "default")}


def architecture_name(model: Model) -> str | None:
    names = model.hf_config.get("architectures")
    return str(names[0]) if names and isinstance(names, list) else None


def architecture_of(config: ConfigContainer) -> Architecture | None:
    """Return the record of the plugin that vouches for a config's model, if one does."""
    return config.model.architecture
