"""Rules on a model's Hugging Face values, and on the settings that no rule can judge."""

from perf_recipes import ConfigContainer, one_of
from perf_recipes_preflight.balancing import added_balance
from perf_recipes_preflight.hf_findings import hf_findings, unconvertible_values
from perf_recipes_preflight.hf_values import (
    architecture_name,
    architecture_of,
    key_of,
    rope_of,
    text_values,
)
from perf_recipes_preflight.layers.kinds import unjudged_kinds, why_unplaced
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import spell
from perf_recipes_preflight.rulebook import Finding, error, warning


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
    faults = hf_findings(cfg.model).refusals + _odd_heads(cfg)
    if not faults:
        return None
    return Finding(
        f"the engine refuses this Hugging Face config: {'; '.join(faults)}.",
        advice="change the value if the model allows that; otherwise the engine cannot train it",
    )


def _odd_heads(cfg: ConfigContainer) -> list[str]:
    heads, width = cfg.model.num_attention_heads, cfg.model.hidden_size
    if width % heads and (known := architecture_of(cfg)) and known.heads_divide_hidden_size:
        return [f"{heads} heads do not divide a width of {width}"]
    return []


@warning
def hf_value_ignored(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The engine starts, but builds another model than the Hugging Face values describe."""
    ignored = hf_findings(cfg.model).ignored
    if not ignored or not (known := architecture_of(cfg)):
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
    findings = hf_findings(cfg.model)
    if not (keys := [key for key in findings.unaccounted if key not in findings.overruled]):
        return None
    return Finding(
        f"nothing here accounts for the model's {', '.join(keys)}, so the checks and the estimate "
        "take no notice of that.",
        advice="install the family that knows this kind of layer",
    )


@warning
def hf_value_overruled(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A Hugging Face value is set, but the checks and the estimate read a typed field instead."""
    if not (overruled := hf_findings(cfg.model).overruled):
        return None
    keys = ", ".join(key_of(cfg.model, key) for key in overruled)
    fields = dict.fromkeys(f"model.{field}" for names in overruled.values() for field in names)
    return Finding(
        f"the checks and the estimate take no notice of {keys}.",
        advice=f"set {one_of(fields)} instead",
    )


@warning
def layer_unplaced(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The settings ask for a kind of layer that none of the model's layers has a place for."""
    if not (reason := why_unplaced(cfg.model)):
        return None
    return Finding(
        f"{reason}, so its rules have not been applied.",
        advice="turn it off, or mend the `replaces` of its kind",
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
    judged = added_balance(cfg)
    if not (keys := ", ".join(f"+{key}" for key in cfg.passthrough if key not in judged)):
        return None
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
