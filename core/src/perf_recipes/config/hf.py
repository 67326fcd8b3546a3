"""Moving the dimensions of a Hugging Face config into typed fields."""

from collections.abc import Collection, Mapping
from typing import Any

from perf_recipes.errors import InvalidValueError
from perf_recipes.kinds import LayerKind

_TEXT_FIELDS = {
    "num_hidden_layers": "num_layers",
    "hidden_size": "hidden_size",
    "mtp_num_hidden_layers": "mtp_num_layers",
    "num_nextn_predict_layers": "mtp_num_layers",
    "tie_word_embeddings": "share_embeddings_and_output_weights",
}
_VISION_FIELDS = {
    "depth": "vision_num_layers",
    "hidden_size": "vision_hidden_size",
    "intermediate_size": "vision_ffn_hidden_size",
    "num_heads": "vision_num_attention_heads",
}
_REQUIRED = ("hidden_size", "num_attention_heads", "vocab_size")


def lift_dimensions(hf_config: Mapping[str, Any], kinds: Collection[LayerKind]) -> dict[str, Any]:
    """Model fields for a Hugging Face config. `${field}` takes the place of each lifted value."""
    text = dict(text_values(hf_config))
    if missing := [key for key in _REQUIRED if text.get(key) is None]:
        raise InvalidValueError(f"the Hugging Face config lacks {', '.join(missing)}")
    fields: dict[str, Any] = {"vocab_size": text["vocab_size"]}
    names = dict(_TEXT_FIELDS)
    for kind in kinds:
        names |= kind.hf_keys
        fields |= kind.read_hf(text) if kind.read_hf else {}

    def lift(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
        lifted = {key: names[key] for key in names if _is_given(key, values.get(key))}
        fields.update({field: values[key] for key, field in lifted.items()})
        return {**values, **{key: f"${{{field}}}" for key, field in lifted.items()}}

    if text_values(hf_config) is hf_config:
        rest = lift(text, names)
    else:
        rest = lift(hf_config, names) | {"text_config": lift(text, names)}
    if isinstance(vision := hf_config.get("vision_config"), Mapping):
        rest["vision_config"] = lift(vision, _VISION_FIELDS) | {"out_hidden_size": "${hidden_size}"}
    return {**fields, "hf_config": rest}


def _is_given(key: str, value: Any) -> bool:
    return value is not None and not (value == 0 and "shared_expert" in key)


def text_values(hf_config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The language model's values, which a multimodal config nests."""
    nested = hf_config.get("text_config")
    return nested if isinstance(nested, Mapping) else hf_config
