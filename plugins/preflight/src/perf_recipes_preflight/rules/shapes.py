"""Rules on the model's dimensions, and on the parallel sizes that must divide them."""

from perf_recipes import ConfigContainer, Model
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.rulebook import Finding, error, layout_error


def one_divides_the_other(first: int, second: int) -> bool:
    return first % second == 0 or second % first == 0


@layout_error
def attention_heads(model: Model, layout: Layout) -> Finding | None:
    """TP must divide the attention heads, and divide or be a multiple of the query groups."""
    heads, groups, tp = model.num_attention_heads, model.num_query_groups, layout.tp
    if heads % tp:
        return Finding(f"TP={tp} does not divide {heads} attention heads.", vary=["tp"])
    if groups and not one_divides_the_other(groups, tp):
        return Finding(
            f"TP={tp} neither divides {groups} query groups nor is a multiple.", vary=["tp"]
        )
    return None


@layout_error
def mlp_width(model: Model, layout: Layout) -> Finding | None:
    """TP must divide the width of a dense or shared MLP, and ETP that of an expert."""
    tp, etp = layout.tp, layout.expert_tp
    if tp == 1 and etp == 1:
        return None
    has_experts = model.has_experts
    dense = model.moe_shared_expert_intermediate_size if has_experts else model.ffn_hidden_size
    if has_experts and (model.ffn_hidden_size or 0) % tp and "mlp" in model.kinds:
        dense = model.ffn_hidden_size
    if (dense or 0) % tp:
        return Finding(f"TP={tp} does not divide the MLP's width of {dense}.", vary=["tp"])
    if has_experts and (model.moe_ffn_hidden_size or 0) % etp:
        message = f"ETP={etp} does not divide an expert's width of {model.moe_ffn_hidden_size}."
        return Finding(message, vary=["etp"])
    return None


@layout_error
def experts_per_rank(model: Model, layout: Layout) -> Finding | None:
    """EP must divide the experts. A model without experts needs EP=1."""
    if model.has_experts:
        if (model.num_moe_experts or 0) % layout.ep == 0:
            return None
        return Finding(
            f"EP={layout.ep} does not divide {model.num_moe_experts} experts.", vary=["ep"]
        )
    if layout.ep == 1 or layout.pattern:  # On a pattern without experts, the engine ignores EP.
        return None
    return Finding(f"EP={layout.ep} on a model that has no experts.", vary=["ep"])


@layout_error
def experts_need_sequence_parallel(model: Model, layout: Layout) -> Finding | None:
    """Expert layers under TP need sequence parallelism."""
    if layout.tp == 1 or splits_sequence(model, layout) or not model.has_experts:
        return None
    return Finding(
        f"expert layers refuse TP={layout.tp} without sequence parallelism.",
        vary=["sequence_parallel"],
    )


@layout_error
def sequence_shards(model: Model, layout: Layout) -> Finding | None:
    """2 x CP must divide the sequence, and so must TP x CP under sequence parallelism."""
    length, tp, cp = layout.seq_length, layout.tp, layout.cp
    if cp > 1 and length % (2 * cp):
        shards = f"2 x CP = 2 x {cp} = {2 * cp}"
    elif length % (tp * cp) and splits_sequence(model, layout):
        shards = f"TP x CP = {tp} x {cp} = {tp * cp}"
    else:
        return None
    return Finding(f"{shards} does not divide the sequence of {length}.", vary=["seq_length", "cp"])


def splits_sequence(model: Model, layout: Layout) -> bool:
    """Return whether the job will really use sequence parallelism."""
    return layout.tp > 1 and (layout.sequence_parallel or model.forces_sequence_parallel)


@error
def head_groups(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The number of query groups must divide the attention heads."""
    return whole_groups(
        cfg.model, "attention heads", cfg.model.num_attention_heads, "num_query_groups"
    )


def whole_groups(model: Model, label: str, heads: int, groups_field: str) -> Finding | None:
    """Return a finding unless the model's field `groups_field` divides the `heads`."""
    groups = getattr(model, groups_field)
    if not groups or heads % groups == 0:
        return None
    message = f"model.{groups_field}={groups} does not divide {heads} {label}."
    return Finding(message, {f"model.{groups_field}": heads})


@error
def mtp_pattern(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """On a model with a hybrid pattern, multi-token prediction needs a pattern of its own."""
    model = cfg.model
    if not (layout.pattern and model.mtp_num_layers) or model.mtp_hybrid_override_pattern:
        return None
    if "/" in layout.pattern:
        return None
    return Finding(
        f"{model.mtp_num_layers} multi-token prediction layers have no pattern.",
        {"model.mtp_hybrid_override_pattern": "*E" if model.has_experts else "*-"},
    )


@error
def vocabulary(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The model's vocabulary must hold the tokenizer's, and be padded or divisible by TP."""
    size, needed = cfg.model.vocab_size, cfg.tokenizer.vocab_size or 0
    if size and size < needed:
        message = f"a vocabulary of {size} cannot hold the tokenizer's {needed}."
        return Finding(message, {"tokenizer.vocab_size": size, "model.should_pad_vocab": True})
    if size and size % layout.tp and not cfg.model.should_pad_vocab:
        message = f"TP={layout.tp} does not divide the vocabulary of {size}."
        return Finding(message, {"model.should_pad_vocab": True})
    return None


@error
def expert_width(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """`moe_ffn_hidden_size` can be set only in a model with experts."""
    if cfg.model.num_moe_experts or not cfg.model.moe_ffn_hidden_size or layout.pattern:
        return None
    message = "model.moe_ffn_hidden_size is set, but the model has no experts."
    return Finding(message, {"model.moe_ffn_hidden_size": None})


@error
def expert_layers(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """`moe_layer_freq` must cover every layer, and at least one layer must have the experts."""
    model = cfg.model
    frequency, dense = model.moe_layer_freq, model.num_leading_dense_layers
    if not (frequency or dense):
        return None
    in_every_layer = {"model.moe_layer_freq": None, "model.num_leading_dense_layers": 0}
    has_key_for_dense = "${num_leading_dense_layers}" in model.hf_text_config.values()
    if model.is_hybrid and (frequency or not has_key_for_dense):
        return Finding(
            "the engine places this model's experts by its pattern alone.", in_every_layer
        )
    if isinstance(frequency, list) and len(frequency) != model.num_layers:
        message = (
            f"model.moe_layer_freq has {len(frequency)} entries for {model.num_layers} layers."
        )
        return Finding(message, {"model.moe_layer_freq": None})
    if model.num_moe_experts and "experts" not in model.kinds and not model.unknown_kinds:
        return Finding(f"none of the {model.num_layers} layers has the experts.", in_every_layer)
    return None
