"""Moving the dimensions of a Hugging Face config into typed fields."""

from collections.abc import Collection, Mapping
from typing import Any

from perf_recipes.architectures import Architecture, named_architecture
from perf_recipes.config.spellings import OWNERS
from perf_recipes.errors import InvalidValueError, PluginError, blaming
from perf_recipes.kinds.built_in import BASE_LAYER, ON_EVERY_MODEL
from perf_recipes.kinds.claims import claimants, field_claim, known_kinds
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


def fields_from_hf(
    hf_config: Mapping[str, Any], plugins: Plugins, model_fields: Collection[str]
) -> dict[str, Any]:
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

    for name in fields:
        is_known = name in model_fields or field_claim(name) in claimants(plugins)
        if not is_known and field_claim(name) not in OWNERS:
            owner = plugins.owner_of(Architecture, architecture.name)
            raise PluginError(
                f"plugin {owner}: the architecture {architecture.name}, or a kind of layer that it "
                f"lists, sets model.{name}, which does not exist"
            )
    return {**fields, "hf_config": rest}


def fields_by_hf_key(model: Any) -> dict[str, list[str]]:
    """Return the fields that hold the value of each of a model's Hugging Face keys."""
    fields = {key: [field] for key, field in _GENERAL_FIELDS.items()}
    for name, kind in model.kind_records.items():
        if name in model.kinds and not kind.hf_section:
            fields |= {key: [field] for key, field in kind.hf_keys.items()}
            if kind.write_hf:
                fields |= {key: list(kind.field_names) for key in kind.write_hf(model)}
    return fields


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
