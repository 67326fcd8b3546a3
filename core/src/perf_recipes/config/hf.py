"""Moving the dimensions of a Hugging Face config into typed fields."""

from collections.abc import Mapping
from typing import Any

from perf_recipes.architectures import Architecture, named_architecture
from perf_recipes.errors import InvalidValueError, blaming
from perf_recipes.kinds.built_in import BASE_LAYER, ON_EVERY_MODEL
from perf_recipes.kinds.claims import known_kinds
from perf_recipes.kinds.record import LayerKind
from perf_recipes.plugins import Plugins

_GENERAL_FIELDS = {
    "num_hidden_layers": "num_layers",
    "hidden_size": "hidden_size",
    "mtp_num_hidden_layers": "mtp_num_layers",
    "num_nextn_predict_layers": "mtp_num_layers",
    "tie_word_embeddings": "share_embeddings_and_output_weights",
}
_REQUIRED = ("hidden_size", "num_attention_heads", "vocab_size")


def fields_from_hf(hf_config: Mapping[str, Any], plugins: Plugins) -> dict[str, Any]:
    """Return the model fields for a Hugging Face config, whose other values become `hf_config`."""
    text = dict(text_values(hf_config))
    if missing := [key for key in _REQUIRED if text.get(key) is None]:
        raise InvalidValueError(f"the Hugging Face config lacks {', '.join(missing)}")
    architecture = named_architecture(hf_config, plugins) or Architecture("", "")
    listed = architecture.kinds or tuple(ON_EVERY_MODEL)
    kinds = [kind for name, kind in known_kinds(plugins).items() if name in (*BASE_LAYER, *listed)]
    fields = {
        "layer_kinds": [name for name in listed if name not in ON_EVERY_MODEL],
        "vocab_size": text["vocab_size"],
        **architecture.implies,
    }

    field_by_key = dict(_GENERAL_FIELDS)
    for kind in kinds:
        if not kind.hf_section:
            field_by_key |= kind.hf_keys
            fields |= _read(kind, text)
    is_nested = text_values(hf_config) is not hf_config
    rest = dict(hf_config) if is_nested else text
    fields |= _lift(rest, field_by_key)
    if is_nested:
        fields |= _lift(text, field_by_key)
        rest["text_config"] = text

    for kind in kinds:
        if kind.hf_section and isinstance(rest.get(kind.hf_section), Mapping):
            section = rest[kind.hf_section] = dict(rest[kind.hf_section])
            fields |= _read(kind, section)
            fields |= _lift(section, kind.hf_keys)
    return {**fields, "hf_config": rest}


def _read(kind: LayerKind, values: dict[str, Any]) -> dict[str, Any]:
    with blaming(f"read_hf of {kind.name}"):
        return dict(kind.read_hf(values)) if kind.read_hf else {}


def _lift(values: dict[str, Any], field_by_key: Mapping[str, str]) -> dict[str, Any]:
    """Return the values that have a field, and leave `${field}` in the place of each."""
    fields = {}
    for key, field in field_by_key.items():
        value = values.get(key)
        means_none = value is None or (value == 0 and "shared_expert" in key)
        if not means_none:
            fields[field], values[key] = value, f"${{{field}}}"
    return fields


def text_values(hf_config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the language model's values, which a multimodal config nests."""
    nested = hf_config.get("text_config")
    return nested if isinstance(nested, Mapping) else hf_config
