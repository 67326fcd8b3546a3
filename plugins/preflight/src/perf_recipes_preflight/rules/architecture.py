"""The model's Hugging Face values: what the engine refuses or ignores, and what nothing knows."""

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
from perf_recipes_preflight.layers.kinds import unjudged_kinds
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import spell
from perf_recipes_preflight.rulebook import Finding, error, warning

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
    "vision_config", "vocab_size", "transformers_version", "quantization_config", "use_cache",
    "pretraining_tp", "rope_theta", "rope_scaling", "rope_parameters", "attention_dropout",
    "hidden_dropout", "layer_norm_epsilon", "norm_eps", "norm_topk_prob", "router_aux_loss_coef",
    "routed_scaling_factor", "output_router_logits", "return_dict", "name_or_path",
))  # fmt: skip


@error
def model_missing(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The engine builds a model from its Hugging Face values, which need a `model_type`."""
    if "model_type" in cfg.model.hf_config:
        return None
    return Finding(
        "model.hf_config has no model_type, so the engine cannot tell which model to build.",
        advice="start from a recipe, or from Model.from_hf(values)",
    )


@error
def hf_config(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Transformers or Megatron Bridge refuses one of the model's Hugging Face values."""
    if not (faults := cfg.model.derived(_findings).refusals + _odd_heads(cfg)):
        return None
    return Finding(
        f"the engine refuses this Hugging Face config: {'; '.join(faults)}.",
        advice="change the value if the model allows that; otherwise the engine cannot train it",
    )


class _Findings(NamedTuple):
    refusals: list[str]
    ignored: dict[str, Any]
    unaccounted: list[str]


def _findings(model: Model) -> _Findings:
    """All configs of a model have the same Hugging Face values, so those are judged once."""
    key = (_Findings, pickle.dumps(model.hf_config))
    if (found := model.plugins.cache.get(key)) is None:
        known, text = model.architecture, text_values(model)
        ignored = dict(_values_outside(text, rope_of(text), known.assumes)) if known else {}
        found = _Findings(list(_refusals(model)), ignored, _unaccounted(model))
        model.plugins.cache[key] = found
    return found


def _odd_heads(cfg: ConfigContainer) -> list[str]:
    heads, width = cfg.model.num_attention_heads, cfg.model.hidden_size
    if width % heads and (known := architecture_of(cfg)) and known.heads_divide_hidden_size:
        return [f"{heads} heads do not divide a width of {width}"]
    return []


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
    """The values that are given, and are none of their choices."""
    for name, allowed in choices.items():
        value = text.get(name)
        if rope and name.startswith("rope."):
            value = rope.get(name.removeprefix("rope.").removeprefix(f"{rope['rope_type']}."))
        if value is not None and value not in allowed:
            yield name, value


@warning
def hf_value_ignored(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The engine starts, but builds another model than the Hugging Face values describe."""
    if not (ignored := cfg.model.derived(_findings).ignored) or not (known := architecture_of(cfg)):
        return None
    values = ", ".join(f"{key_of(cfg.model, name)}={spell(v)}" for name, v in ignored.items())
    assumed = ", ".join(spell(known.assumes[name][0]) for name in ignored)
    return Finding(
        f"the engine ignores {values}, and builds the model as for {assumed}.",
        advice="do not load or export weights that depend on it",
    )


@error
def weights_unconvertible(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The engine cannot build the model as its trained weights need it."""
    if not cfg.checkpoint.pretrained_checkpoint or not (values := unconvertible_values(cfg)):
        return None
    return Finding(
        f"the engine does not build this model with {values}, so trained weights would not work.",
        advice="only pretraining from scratch is possible, and it cannot be exported",
    )


def unconvertible_values(cfg: ConfigContainer) -> str:
    """The Hugging Face values that rule out loading and exporting weights, as overrides."""
    known, text = architecture_of(cfg), text_values(cfg.model)
    found = (
        _values_outside(text, rope_of(text), {**known.assumes, **known.converts}) if known else ()
    )
    return ", ".join(f"{key_of(cfg.model, name)}={spell(value)}" for name, value in found)


@warning
def architecture_unchecked(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """No installed family vouches for the architecture, so the engine may refuse it."""
    values = cfg.model.hf_config
    if "model_type" not in values or architecture_of(cfg):
        return None
    return Finding(
        f"no installed family knows {architecture_name(cfg.model)} ({values['model_type']}). "
        "Whether the engine can build it, and as these values say, is unchecked.",
        advice="install its family, or try it with `launch --rehearse`",
    )


@warning
def layer_unjudged(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The model has a kind of layer whose rules are not installed."""
    if not (kinds := unjudged_kinds(cfg.model)):
        return None
    return Finding(
        f"this model's {' and '.join(kinds)} cannot be judged: no installed plugin has the rules.",
        advice="install the family that brings this kind of layer",
    )


@warning
def architecture_key(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Nothing accounts for one of the Hugging Face values, so check and estimate may be wrong."""
    if not (keys := unaccounted_keys(cfg)):
        return None
    return Finding(
        f"nothing here accounts for the model's {', '.join(keys)}, so the checks and the estimate "
        "take no notice of that.",
        advice="install the family that knows this kind of layer",
    )


def unaccounted_keys(cfg: ConfigContainer) -> list[str]:
    """Hugging Face keys that are on, have no typed field, and are not known to be harmless."""
    return list(cfg.model.derived(_findings).unaccounted)


def _unaccounted(model: Model) -> list[str]:
    values, known = {**model.hf_config, **text_values(model)}, model.architecture
    names = values.keys() - _HARMLESS
    if "vision_config" in values and not model.has_vision:
        names.add("vision_config")
    if known:
        names.difference_update(known.harmless_keys, known.assumes, known.takes)
    return sorted(
        name
        for name in names
        if (value := values[name])
        and not (isinstance(value, str) and value.startswith("${"))
        and not (name.endswith(("_token_id", "_version")) or name.startswith("_"))
    )


@warning
def beyond_positions(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The sequence is longer than the positions that the model's RoPE is made for."""
    text = text_values(cfg.model)
    positions = text.get("max_position_embeddings")
    if not isinstance(positions, int) or layout.seq_length <= positions or cfg.model.has_mamba:
        return None
    rope = rope_of(text)
    factor, original = rope.get("factor"), rope.get("original_max_position_embeddings", positions)
    if isinstance(factor, int | float) and isinstance(original, int):
        positions = max(positions, int(min(original * factor, layout.seq_length)))
    if layout.seq_length <= positions:
        return None
    return Finding(
        f"a sequence of {layout.seq_length:,} is beyond the model's {positions:,} positions. It "
        "runs, but weights that were trained within them do badly there.",
        {key_of(cfg.model, "max_position_embeddings"): layout.seq_length},
        advice="with trained weights, also raise rope_theta or give rope_scaling, beside it",
    )


@warning
def passed_through(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A pass-through goes to the engine unseen. It may be refused, or change memory and speed."""
    if not cfg.passthrough:
        return None
    keys = ", ".join(f"+{key}" for key in cfg.passthrough)
    return Finding(
        f"the checks and the estimate have not judged {keys}.",
        advice="`python train.py --dry-run` in the job folder puts it to the engine",
    )


@warning
def not_imported(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The run that was imported had settings that this config lacks, and that may matter."""
    if not cfg.model.not_imported:
        return None
    return Finding(
        f"the imported run also had {'; '.join(cfg.model.not_imported)}. The checks and the "
        "estimate have not judged that, and a job from this config runs without it.",
        {"model.not_imported": []},
        advice="clear the list only if that does not matter",
    )


@error
def vocabulary_unknown(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Nothing says how large the vocabulary is, and the memory depends on it."""
    if cfg.vocab_size:
        return None
    return Finding("the size of the vocabulary is not known.", advice="set model.vocab_size")
