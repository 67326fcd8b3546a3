"""The model of an imported run: a family's if one builds the same, or else a plain one."""

import contextlib
from collections.abc import Mapping
from typing import Any

from perf_recipes import Architecture, ConfigContainer, Model, RecipeError, known_kinds, registry
from perf_recipes_megatron.translate.built_model import (
    HF_KEYS,
    model_settings,
    rope_entry,
)
from perf_recipes_megatron.translate.plain import PLAIN, USUAL

Values = dict[str, Any]
"""The model's settings, by the engine's names."""

# Two models that differ in one of these are different architectures.
_STRUCTURE = (
    "activation_func", "gated_linear_unit", "normalization", "layernorm_zero_centered_gamma",
    "position_embedding_type", "add_bias_linear", "add_qkv_bias", "qk_layernorm",
    "attention_output_gate", "hidden_dropout",
)  # fmt: skip
_SHAPE_KEYS = {
    "num_layers": "num_hidden_layers",
    "hidden_size": "hidden_size",
    "max_position_embeddings": "max_position_embeddings",
    "share_embeddings_and_output_weights": "tie_word_embeddings",
    "mtp_num_layers": "mtp_num_hidden_layers",
}
_VISION_KEYS = (
    "depth", "hidden_size", "intermediate_size", "num_heads", "hidden_act", "in_channels",
    "num_position_embeddings", "patch_size", "spatial_merge_size", "temporal_patch_size",
    "deepstack_visual_indexes",
)  # fmt: skip


def as_the_model_card_counts(values: Values) -> None:
    """Bridge spells out what a config keeps short, and can count a layer's two parts apart."""
    if pattern := values.get("hybrid_layer_pattern"):
        values["hybrid_layer_pattern"], *predicting = str(pattern).split("/")
        if predicting:
            values["mtp_hybrid_override_pattern"] = predicting[0]
            values["mtp_num_layers"] = len(predicting)
    if pattern and values.get("vision_config"):
        _join_pairs(values)
    values["mtp_num_layers"] = values.get("mtp_num_layers") or None
    if not values.get("num_moe_experts") or "E" not in str(pattern or "E"):
        for name in [name for name in values if name.startswith(("moe_", "num_moe_"))]:
            del values[name]
        values["expert_tensor_parallel_size"] = None
        values.pop("expert_tensor_parallel_num_weight_shards", None)
    if values.get("tensor_parallel_num_weight_shards") == values.get("tensor_model_parallel_size"):
        values["tensor_parallel_num_weight_shards"] = None
    every = values.get("moe_layer_freq")
    if isinstance(every, list) and every == sorted(every) and len(every) == values["num_layers"]:
        values |= {"num_leading_dense_layers": every.count(0)} if 0 in every else {}
        every = None
    values["moe_layer_freq"] = None if every == 1 else every
    if isinstance(linear := values.get("linear_attention_freq"), list) and 0 in linear:
        period = linear.index(0) + 1
        if linear == [int(n % period != 0) for n in range(1, len(linear) + 1)]:
            values["linear_attention_freq"] = period


def _join_pairs(values: Values) -> None:
    values["hybrid_layer_pattern"] = values["mtp_hybrid_override_pattern"] = None
    for name in (
        "num_layers", "num_layers_in_first_pipeline_stage", "num_layers_in_last_pipeline_stage",
        "recompute_num_layers",
    ):  # fmt: skip
        if isinstance(values.get(name), int):
            values[name] //= 2
    for name, part in (("linear_attention_freq", 0), ("moe_layer_freq", 1)):
        if isinstance(values.get(name), list):
            values[name] = values[name][part::2]
    if isinstance(chunks := values.get("pipeline_model_parallel_layout"), str):
        values["pipeline_model_parallel_layout"] = chunks.replace("tt", "t")


def model_for(typed: Model, values: Values, vocab_size: int) -> Model:
    """One whose Hugging Face values are those of the run. Its typed fields are yet to be set."""
    vision = values.get("vision_config")
    for known in registry.architectures.values():
        is_its_tower = isinstance(vision, dict) and f".{known.model_type}." in str(
            vision.get("_target_")
        )
        if typed.kinds <= set(known.kinds) and (is_its_tower or not vision):
            with contextlib.suppress(RecipeError):
                model = registry.from_hf(_hf_values(known, typed, values, vocab_size)).model
                built = model_settings(ConfigContainer(model=model))
                is_same = all(built[name] == values.get(name, built[name]) for name in _STRUCTURE)
                if is_its_tower or (is_same and not model.has_vision):
                    return model
    if vision:
        raise RecipeError("no installed family knows its vision tower")
    own = {
        name: values.get(name, usual) for name, usual in USUAL.items() if name not in vars(typed)
    }
    names = {"model_type": PLAIN.model_type, "architectures": [PLAIN.name]}
    positions = values.get("max_position_embeddings") or values["seq_length"]
    return Model(hf_config=names | own | {"max_position_embeddings": positions})


def _hf_values(known: Architecture, typed: Model, values: Values, vocab_size: int) -> Values:
    keys: dict[str, str | None] = {**_SHAPE_KEYS, **HF_KEYS}
    for kind in known_kinds().values():
        if kind.name in ("attention", "mlp", *typed.kinds) and not kind.hf_section:
            keys |= {field: key for key, field in list(kind.hf_keys.items())[::-1]}
    text = {"vocab_size": vocab_size, "max_position_embeddings": values["seq_length"]}
    for name, key in (keys | dict(known.hf_keys)).items():
        if key and values.get(name) is not None:
            text[key] = values[name]
        elif key and name in known.hf_keys and name.endswith("layers"):
            text[key] = 0  # Transformers' own default may be more.
    if values.get("rotary_percent") == 1:
        text.pop(HF_KEYS["rotary_percent"], None)
    if rope := _rope(known, values):
        text["rope_scaling"] = rope
    names = {"model_type": known.model_type, "architectures": [known.name]}
    text["dtype"] = "bfloat16"
    if not (vision := values.get("vision_config")):
        return names | text
    tokens = {name: value for name, value in values.items() if name.endswith("_token_id")}
    in_text = {name: tokens.pop(name, None) for name in ("bos_token_id", "eos_token_id")}
    return names | tokens | {
        "tie_word_embeddings": text.pop("tie_word_embeddings", False),
        "text_config": text | in_text,
        "vision_config": {key: vision[key] for key in _VISION_KEYS if key in vision},
    }  # fmt: skip


def _rope(known: Architecture, values: Mapping[str, Any]) -> Values | None:
    for rope_type, settings in known.ropes.items():
        entries = {rope_entry(value): values.get(name) for name, value in settings.items()}
        fixed = [
            values.get(name) == value for name, value in settings.items() if not rope_entry(value)
        ]
        if all(fixed) and any(value is not None for key, value in entries.items() if key):
            only = {
                key.rpartition(".")[2]: choices[0]
                for key, choices in known.takes.items()
                if key.startswith("rope.") and len(choices) == 1 and fixed
            }
            stated = {key: value for key, value in entries.items() if key and value is not None}
            return only | stated | {"rope_type": rope_type}
    return None
