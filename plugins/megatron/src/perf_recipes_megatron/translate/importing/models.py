"""The model of an imported run: an architecture that a plugin vouches for, or else a plain one."""

import contextlib

from perf_recipes import (
    Architecture,
    ConfigContainer,
    Model,
    RecipeError,
    blaming,
    hookspecs,
    known_kinds,
    registry,
)
from perf_recipes_megatron.translate.built_model import HF_KEYS, model_settings, rope_entry
from perf_recipes_megatron.translate.importing.model_card import Values
from perf_recipes_megatron.translate.plain import PLAIN, USUAL

# Two models that differ in one of these are different architectures.
_STRUCTURE = (
    "activation_func", "gated_linear_unit", "normalization", "layernorm_zero_centered_gamma",
    "position_embedding_type", "add_bias_linear", "add_qkv_bias", "qk_layernorm",
    "attention_output_gate", "hidden_dropout", "positions_per_layer",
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
    "deepstack_visual_indexes", "num_hidden_layers", "num_attention_heads", "image_size",
    "layer_norm_eps", "vision_use_head",
)  # fmt: skip


def model_for(kinds: frozenset[str], values: Values, vocab_size: int) -> Model:
    """Return a model with the run's Hugging Face values. Its other fields are yet to be set.

    `kinds` are the kinds of layer that the run has.
    """
    vision = values.get("vision_config")
    for architecture in _likeliest_architectures_first(values):
        if not kinds <= set(architecture.kinds):
            continue
        if any(values.get(name) != value for name, value in architecture.recognised_by.items()):
            continue
        if vision and not _is_tower_of(architecture, vision):
            continue
        with contextlib.suppress(RecipeError):  # Its family refuses these values.
            model = registry.from_hf(_hf_values(architecture, kinds, values, vocab_size)).model
            if vision or (_has_structure_of(model, values) and not model.has_vision):
                return model
    if vision:
        raise RecipeError("no installed family knows its vision tower")
    return _plain_model(values)


def _likeliest_architectures_first(values: Values) -> list[Architecture]:
    """Return the architectures, in the order of their claims to a run.

    The engine builds some architectures alike. Unless the model's name or a setting tells them
    apart, a plugin that only vouches for one must not take a run from the family of its twin.
    """
    plugins, name = registry.plugins, str(values.get("hf_model_id")).lower()

    def claims(architecture: Architecture) -> tuple[bool, ...]:
        owner = plugins.owner_of(Architecture, architecture.name)
        of_a_family = (hookspecs.perf_recipes_model_from_hf, hookspecs.perf_recipes_register)
        return (
            bool(architecture.recognised_by),
            architecture.model_type in name,
            any(values.get(key) == value for key, value in architecture.suggested_by.items()),
            *(bool(owner and plugins.implements(owner, hook)) for hook in of_a_family),
        )

    return sorted(registry.architectures.values(), key=claims, reverse=True)


def _is_tower_of(architecture: Architecture, vision: object) -> bool:
    """Bridge saves the tower's config with its class, whose module is named for the model type."""
    if architecture.recognised_by:  # Its tower may be another model's.
        return "vision" in architecture.kinds
    class_path = str(vision.get("_target_")) if isinstance(vision, dict) else ""
    return f".{architecture.model_type}." in class_path


def _has_structure_of(model: Model, values: Values) -> bool:
    built = model_settings(ConfigContainer(model=model))
    return all(built[name] == values[name] for name in _STRUCTURE if name in values)


def _plain_model(values: Values) -> Model:
    fields = vars(Model())
    hf_config: Values = {"model_type": PLAIN.model_type, "architectures": [PLAIN.name]}
    for name, usual in USUAL.items():
        if name not in fields:
            hf_config[name] = values.get(name, usual)
    # Among Hugging Face values this name is a mapping's, so the engine's switch is passed through.
    hf_config["rope_scaling"] = False
    positions = values.get("max_position_embeddings") or values["seq_length"]
    return Model(hf_config=hf_config | {"max_position_embeddings": positions})


def _hf_values(
    architecture: Architecture, kinds: frozenset[str], values: Values, vocab_size: int
) -> Values:
    """Return the `config.json` that the run would have in this architecture."""
    names: Values = {"model_type": architecture.model_type, "architectures": [architecture.name]}
    text = _text_values(architecture, kinds, values, vocab_size)
    vision = values.get("vision_config")
    if not vision:
        return names | text
    tokens = {name: value for name, value in values.items() if name.endswith("_token_id")}
    for name in ("bos_token_id", "eos_token_id"):  # Architectures differ in where they read these.
        text[name] = tokens.get(name)
    return {
        **names,
        **tokens,
        **{key: values[key] for key in ("mm_tokens_per_image",) if key in values},
        "tie_word_embeddings": text.pop("tie_word_embeddings", False),
        "text_config": text,
        "vision_config": {key: vision[key] for key in _VISION_KEYS if key in vision},
    }


def _text_values(
    architecture: Architecture, kinds: frozenset[str], values: Values, vocab_size: int
) -> Values:
    text = {"vocab_size": vocab_size, "max_position_embeddings": values["seq_length"]}
    for name, key in _hf_keys(architecture, kinds).items():
        if key and values.get(name) is not None:
            text[key] = values[name]
        elif key and name in architecture.hf_keys and name.endswith("layers"):
            text[key] = 0  # Transformers' own default may be more.
    if values.get("rotary_percent") == 1:
        text.pop(HF_KEYS["rotary_percent"], None)
    if rope := _rope_scaling(architecture, values):
        text["rope_scaling"] = rope
    if architecture.hf_from_settings:
        with blaming(f"hf_from_settings of {architecture.name}"):
            text |= architecture.hf_from_settings(values)
    return text | {"dtype": "bfloat16"}


def _hf_keys(architecture: Architecture, kinds: frozenset[str]) -> dict[str, str | None]:
    """Return the Hugging Face key for each of the engine's settings."""
    keys: dict[str, str | None] = {**_SHAPE_KEYS, **HF_KEYS}
    for kind in known_kinds().values():
        if kind.name in ("attention", "mlp", *kinds) and not kind.hf_section:
            # Reversed, so that the first of a field's several keys wins.
            keys |= {field: key for key, field in reversed(list(kind.hf_keys.items()))}
    return keys | dict(architecture.hf_keys)


def _rope_scaling(architecture: Architecture, values: Values) -> Values | None:
    """Return the `rope_scaling` of the first of the architecture's types that the run has."""
    for rope_type, settings in architecture.ropes.items():
        fixed, entries = {}, {}
        for name, value in settings.items():
            if entry := rope_entry(value):
                entries[entry] = values.get(name)
            else:
                fixed[name] = value
        stated = {entry: value for entry, value in entries.items() if value is not None}
        if stated and all(values.get(name) == value for name, value in fixed.items()):
            required = _required_rope_entries(architecture) if fixed else {}
            return required | stated | {"rope_type": rope_type}
    return None


def _required_rope_entries(architecture: Architecture) -> Values:
    """Return the entries for which the engine takes only one value."""
    return {
        key.rpartition(".")[2]: choices[0]
        for key, choices in architecture.takes.items()
        if key.startswith("rope.") and len(choices) == 1
    }
