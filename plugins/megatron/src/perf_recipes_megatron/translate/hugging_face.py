"""A config's model in Hugging Face's terms, for loading weights and for exporting them."""

from typing import Any

from perf_recipes import Architecture, ConfigContainer
from perf_recipes_megatron.in_job.handoff_model import hf_values
from perf_recipes_preflight import architecture_of, has_ordinary_attention, main_pattern


def hf_shape(config: ConfigContainer) -> dict[str, Any]:
    """Return the sizes that trained weights must agree with, by Hugging Face key."""
    model = config.model
    shape: dict[str, Any] = {}
    # Where every layer has a window, the heads are still those of ordinary attention.
    kinds = model.kinds | {"attention"} if has_ordinary_attention(model) else model.kinds
    for kind in model.kind_records.values():
        if kind.name in kinds and not kind.hf_section:
            for key, field in kind.hf_keys.items():
                if "router" not in field:  # Routing changes no weight's shape.
                    shape[key] = getattr(model, field)
    if "attention" in kinds:
        shape["head_dim"] = model.head_size
    pattern = model.hybrid_layer_pattern
    return shape | {
        "architectures": model.hf_config.get("architectures"),
        "num_hidden_layers": model.num_layers,
        "hidden_size": model.hidden_size,
        "vocab_size": config.vocab_size,
        "tie_word_embeddings": model.share_embeddings_and_output_weights,
        "hybrid_override_pattern": pattern and _hf_pattern(pattern),
        "vision_config.depth": model.vision_num_layers,
        "vision_config.num_hidden_layers": model.vision_num_layers,
        "vision_config.hidden_size": model.vision_hidden_size,
    }


def weights_need(config: ConfigContainer, *, is_trusted: bool) -> dict[str, Any]:
    """Return what this model requires of Hugging Face weights, beyond their shape."""
    architecture = architecture_of(config) or Architecture("", "")
    return {
        "model_type": config.model.hf_config.get("model_type"),
        "is_trusted": is_trusted,
        "quantized": dict(architecture.quantized_weights),
        "prediction_layers": config.model.mtp_num_layers,
        "values": {**architecture.assumes, **architecture.converts},
    }


def exported_values(config: ConfigContainer) -> dict[str, Any]:
    """Return the Hugging Face config of the model as it is trained."""
    model, fields = config.model, config.model.to_dict()
    if model.hybrid_layer_pattern:
        fields["hybrid_layer_pattern"] = _hf_pattern(model.hybrid_layer_pattern)
    values: dict[str, Any] = hf_values(fields) | {"_name_or_path": ""}
    architecture = architecture_of(config) or Architecture("", "")
    for key, field in architecture.exports.items():
        if fields[field]:
            values[key] = fields[field]
    text = values.get("text_config", values)
    text["vocab_size"] = config.vocab_size
    for kind in model.kind_records.values():
        section = values.get(kind.hf_section) if kind.hf_section else text
        if kind.write_hf and section is not None:
            section.update(kind.write_hf(model))
    return values


def _hf_pattern(pattern: str) -> str:
    """Return a hybrid pattern without its prediction layers and its pipeline's bars."""
    return main_pattern(pattern).replace("|", "")
