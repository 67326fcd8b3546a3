"""Dimensions of the model that the parallel sizes must divide."""

from perf_recipes import ConfigContainer, Model
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.rulebook import Finding, Misfit, error, layout_error


def _nest(first: int, second: int) -> bool:
    return not first % second or not second % first


@layout_error
def attention_heads(model: Model, layout: Layout) -> Misfit | None:
    """TP must divide the attention heads, and divide or be a multiple of the query groups."""
    heads, groups, tp = model.num_attention_heads, model.num_query_groups, layout.tp
    if heads % tp:
        return Misfit(f"TP={tp} does not divide {heads} attention heads.", "tp")
    if groups and not _nest(groups, tp):
        return Misfit(f"TP={tp} neither divides {groups} query groups nor is a multiple.", "tp")
    return None


@layout_error
def mamba_heads(model: Model, layout: Layout) -> Misfit | None:
    """TP must divide Mamba's groups, and TP x CP its heads. CP must nest with a rank's groups."""
    if not model.has_mamba:
        return None
    heads, groups, tp, cp = model.mamba_heads, model.mamba_num_groups, layout.tp, layout.cp
    if groups % tp:
        return Misfit(f"TP={tp} does not divide {groups} Mamba groups.", "tp")
    if heads % (tp * cp):
        return Misfit(f"TP x CP = {tp} x {cp} does not divide {heads} Mamba heads.", "cp tp")
    if not _nest(groups // tp, cp):
        message = f"CP={cp} neither divides a rank's {groups // tp} Mamba groups nor is a multiple."
        return Misfit(message, "cp")
    return None


@layout_error
def delta_net_heads(model: Model, layout: Layout) -> Misfit | None:
    """TP x CP must divide the key heads and the value heads of gated delta net."""
    keys, values = model.linear_num_key_heads, model.linear_num_value_heads
    shards = layout.tp * layout.cp
    if not (keys % shards or values % shards) or not model.has_gated_delta_net:
        return None
    return Misfit(
        f"TP x CP = {layout.tp} x {layout.cp} = {shards} must divide gated delta net's "
        f"{keys} key heads and {values} value heads.",
        "cp tp",
    )


@layout_error
def vision_heads(model: Model, layout: Layout) -> Misfit | None:
    """TP must divide the vision tower's heads and its MLP width."""
    heads, width = model.vision_num_attention_heads or 0, model.vision_ffn_hidden_size or 0
    if not (heads % layout.tp or width % layout.tp):
        return None
    message = f"TP={layout.tp} must divide the vision tower's {heads} heads and width of {width}."
    return Misfit(message, "tp")


@layout_error
def mlp_width(model: Model, layout: Layout) -> Misfit | None:
    """TP must divide the width of a dense or shared MLP, and ETP that of an expert."""
    tp, etp = layout.tp, layout.expert_tp
    if tp == 1 and etp == 1:
        return None
    has_experts = model.has_experts
    dense = model.moe_shared_expert_intermediate_size if has_experts else model.ffn_hidden_size
    if (dense or 0) % tp:
        return Misfit(f"TP={tp} does not divide the MLP's width of {dense}.", "tp")
    if has_experts and (model.moe_ffn_hidden_size or 0) % etp:
        message = f"ETP={etp} does not divide an expert's width of {model.moe_ffn_hidden_size}."
        return Misfit(message, "etp")
    return None


@layout_error
def experts_per_rank(model: Model, layout: Layout) -> Misfit | None:
    """EP must divide the experts. A model without experts needs EP=1."""
    if model.has_experts:
        if not (model.num_moe_experts or 0) % layout.ep:
            return None
        return Misfit(f"EP={layout.ep} does not divide {model.num_moe_experts} experts.", "ep")
    if layout.ep == 1 or layout.pattern:  # On a pattern without experts, the engine ignores EP.
        return None
    return Misfit(f"EP={layout.ep} on a model that has no experts.", "ep")


@layout_error
def experts_need_sequence_parallel(model: Model, layout: Layout) -> Misfit | None:
    """Expert layers under TP need sequence parallelism."""
    if layout.tp == 1 or splits_sequence(model, layout) or not model.has_experts:
        return None
    return Misfit(
        f"expert layers refuse TP={layout.tp} without sequence parallelism.", "sequence_parallel"
    )


@layout_error
def sequence_shards(model: Model, layout: Layout) -> Misfit | None:
    """2 x CP must divide the sequence, and so must TP x CP under sequence parallelism."""
    length, tp, cp = layout.seq_length, layout.tp, layout.cp
    if cp > 1 and length % (2 * cp):
        shards = f"2 x CP = 2 x {cp} = {2 * cp}"
    elif length % (tp * cp) and splits_sequence(model, layout):
        shards = f"TP x CP = {tp} x {cp} = {tp * cp}"
    else:
        return None
    return Misfit(f"{shards} does not divide the sequence of {length}.", "seq_length cp")


def splits_sequence(model: Model, layout: Layout) -> bool:
    """Whether sequence parallelism is in effect."""
    return layout.tp > 1 and (layout.sequence_parallel or model.forces_sequence_parallel)


@error
def head_groups(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Heads must make whole groups, in attention, Mamba and gated delta net."""
    model = cfg.model
    pairs = [("attention heads", model.num_attention_heads, "num_query_groups")]
    if model.has_mamba:
        pairs.append(("Mamba heads", model.mamba_heads, "mamba_num_groups"))
    if model.has_gated_delta_net:
        pairs.append(("value heads", model.linear_num_value_heads, "linear_num_key_heads"))
    faults = {key: (label, n) for label, n, key in pairs if n % (getattr(model, key) or 1)}
    if not faults:
        return None
    return Finding(
        " ".join(
            f"model.{key}={getattr(model, key)} does not divide {heads} {label}."
            for key, (label, heads) in faults.items()
        ),
        {f"model.{key}": heads for key, (_, heads) in faults.items()},
    )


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
    """The vocabulary must hold the tokenizer's, and TP must divide it unless it is padded."""
    size, needed = cfg.model.vocab_size, cfg.tokenizer.vocab_size or 0
    if size and size < needed:
        message = f"a vocabulary of {size} cannot hold the tokenizer's {needed}."
        return Finding(message, {"tokenizer.vocab_size": size, "model.should_pad_vocab": True})
    if size and size % layout.tp and not cfg.model.should_pad_vocab:
        message = f"TP={layout.tp} does not divide the vocabulary of {size}."
        return Finding(message, {"model.should_pad_vocab": True})
    return None
