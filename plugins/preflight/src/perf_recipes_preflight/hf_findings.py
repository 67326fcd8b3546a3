"""Which of a model's Hugging Face values the engine refuses or ignores, and which nothing knows."""

import pickle
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from perf_recipes import ConfigContainer, Model, one_of
from perf_recipes_preflight.hf_values import (
    architecture_name,
    architecture_of,
    key_of,
    rope_key,
    rope_of,
    text_values,
)
from perf_recipes_preflight.problems import spell

_ALWAYS_TAKES = {
    "hidden_act": (
        "silu", "gelu", "relu", "relu2", "squared_relu", "gelu_pytorch_tanh", "fast_gelu",
        "quick_gelu", "sigmoid", "tanh",
    ),
    **dict.fromkeys(("dtype", "torch_dtype"), ("bfloat16", "float16", "float32", "half", "float")),
}  # fmt: skip
# Transformers insists on these types, and on these entries for each type of RoPE.
_TYPES = {"rms_norm_eps": float, "initializer_range": float, "max_position_embeddings": int}
_ROPE_NEEDS = {
    **dict.fromkeys(("linear", "dynamic", "yarn"), ("factor",)),
    "longrope": ("short_factor", "long_factor"),
}
_BUILDABLE = ("ForCausalLM", "ForConditionalGeneration")
# Bookkeeping, and numbers that change what is learnt but no shape.
_HARMLESS = frozenset((
    *_ALWAYS_TAKES, *_TYPES, "architectures", "model_type", "auto_map", "text_config",
    "vocab_size", "transformers_version", "quantization_config", "use_cache",
    "pretraining_tp", "rope_theta", "rope_scaling", "rope_parameters", "attention_dropout",
    "hidden_dropout", "layer_norm_epsilon", "norm_eps", "norm_topk_prob", "router_aux_loss_coef",
    "routed_scaling_factor", "output_router_logits", "return_dict", "name_or_path",
))  # fmt: skip


class HfFindings(NamedTuple):
    refusals: list[str]
    """Why Transformers or the engine would refuse the config."""
    ignored: dict[str, Any]
    """The values that the engine takes no notice of, by key."""
    unaccounted: list[str]
    """The keys that no field holds, and that are not known to be harmless."""
    overruled: dict[str, list[str]]
    """The keys that have a value of their own although fields hold it, each with those fields."""


def hf_findings(model: Model) -> HfFindings:
    return model.derived(_shared_findings)


def _shared_findings(model: Model) -> HfFindings:
    """All configs of a model have the same Hugging Face values, so those are judged once."""
    key = (HfFindings, pickle.dumps(model.hf_config), model.kinds)
    if (found := model.plugins.cache.get(key)) is None:
        known, text = model.architecture, text_values(model)
        ignored = dict(_values_outside(text, rope_of(text), known.assumes)) if known else {}
        found = HfFindings(list(_refusals(model)), ignored, _unaccounted(model), _overruled(model))
        model.plugins.cache[key] = found
    return found


def _refusals(model: Model) -> Iterator[str]:
    text, known = text_values(model), model.architecture
    if "model_type" not in model.hf_config:
        return
    if not (architecture_name(model) or "").endswith(_BUILDABLE):
        yield f"model.hf_config.architectures needs a name that ends in {one_of(_BUILDABLE)}"
    if known and "AutoModelForCausalLM" in str(model.hf_config.get("auto_map")):
        yield "model.hf_config.auto_map names code of its own in place of the architecture"
    for name, kind in _TYPES.items():
        if name in text and type(text[name]) is not kind:
            number = "a whole number" if kind is int else "a number with a decimal point"
            yield f"{key_of(model, name)} must be {number}, not {text[name]!r}"
    rope, needs = rope_of(text), {**_ROPE_NEEDS, **(known.rope_needs if known else {})}
    if text.get(rope_key(text)) and not rope:
        yield f"{key_of(model, rope_key(text))} must be a mapping"
    for name in needs.get(rope.get("rope_type", ""), ()):
        if name not in rope:
            yield f"{rope['rope_type']} RoPE needs {key_of(model, f'rope.{name}')}"
    for takes in (_ALWAYS_TAKES, known.takes if known else {}):
        for name, value in _values_outside(text, rope, takes):
            yield f"{key_of(model, name)} is {spell(value)}, not {one_of(takes[name])}"


def _values_outside(
    text: Mapping[str, Any], rope: Mapping[str, Any], choices: Mapping[str, tuple[Any, ...]]
) -> Iterator[tuple[str, Any]]:
    """Yield each key whose value is given, and is none of its choices, with that value."""
    for name, allowed in choices.items():
        value = text.get(name)
        if rope and name.startswith("rope."):
            value = rope.get(name.removeprefix("rope.").removeprefix(f"{rope['rope_type']}."))
        if value is not None and value not in allowed:
            yield name, value


def unconvertible_values(cfg: ConfigContainer) -> str:
    """Return the Hugging Face values that rule out loading and exporting weights, as overrides."""
    known, text = architecture_of(cfg), text_values(cfg.model)
    if not known:
        return ""
    found = _values_outside(text, rope_of(text), {**known.assumes, **known.converts})
    return ", ".join(f"{key_of(cfg.model, name)}={spell(value)}" for name, value in found)


def unaccounted_keys(cfg: ConfigContainer) -> list[str]:
    """Return the Hugging Face keys that are set, and that nothing here takes into account."""
    return list(hf_findings(cfg.model).unaccounted)


def _unaccounted(model: Model) -> list[str]:
    values, known = {**model.hf_config, **text_values(model)}, model.architecture
    names = values.keys() - _HARMLESS
    names -= {kind.hf_section for name, kind in model.kind_records.items() if name in model.kinds}
    if known:
        names.difference_update(known.harmless_keys, known.assumes, known.takes)
    return sorted(
        name
        for name in names
        if (value := values[name])
        and not _is_placeholder(value)
        and not (name.endswith(("_token_id", "_version")) or name.startswith("_"))
    )


def _overruled(model: Model) -> dict[str, list[str]]:
    text = text_values(model)
    # A null or a 0 may be the config.json's own, unless a kind would have taken the key out.
    taken_out = {
        key
        for name, kind in model.kind_records.items()
        if kind.write_hf and name in model.kinds
        for key in kind.write_hf(model)
    }
    return {
        key: fields
        for key, fields in model.fields_by_hf_key.items()
        if key in text and not _is_placeholder(text[key]) and (text[key] or key in taken_out)
    }


def _is_placeholder(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("${")
