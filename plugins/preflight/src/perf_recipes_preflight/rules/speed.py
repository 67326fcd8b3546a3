"""Warnings of settings that start, and then run far slower than they need to."""

from perf_recipes import ConfigContainer, Model
from perf_recipes_preflight.engine.releases import release_of
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.remedies import multiples_around
from perf_recipes_preflight.rulebook import Finding, warning

_CARDS = "in Megatron Bridge's model verification cards"
_LEAST_REAL_WIDTH = 1024
"""Narrower models are tests and rehearsals, whose speed does not matter."""
_TILE_WIDTH = 64
_ALIGNED_WIDTH = 8
"""BF16 values in 16 bytes, without which the fastest tensor-core kernels do not apply."""
_WIDE_TP = 4
_FEW_VALUES = 512 * 2048
"""The largest hidden state on one GPU, in tokens x width, among the runs that TP slowed so."""


@warning
def slow_packed_cp(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Packs with all-to-all CP have been measured 2 to 9 times slower than without CP."""
    model = cfg.model
    has_both = cfg.dataset.enable_offline_packing and model.cp_comm_type == "a2a" and layout.cp > 1
    if not has_both or model.graphs_whole_iteration or "attn" in model.graphed_modules:
        return None
    message = (
        "with all-to-all CP, Transformer Engine 2.15 reorders each sample of a pack in Python. "
        "SFT of an 8B model on H100 ran at 457 tokens/s a GPU with it, and at 2,207 on shorter "
        f"packs without CP, {_CARDS}."
    )
    if not (release := release_of(cfg)).loops_over_packs:
        message += (
            f" Bridge {release.name}'s Transformer Engine has a kernel for this, but is unmeasured "
            "here. `estimate` still counts the loop, so it may be far too slow."
        )
    return Finding(
        message,
        {"model.cp_comm_type": "p2p"},
        {"model.context_parallel_size": 1},
    )


@warning
def slow_deterministic(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Deterministic mode with gated delta net has been measured over 10 times slower."""
    if not (cfg.passthrough.get("model.deterministic_mode") and "delta_net" in cfg.model.kinds):
        return None
    return Finding(
        "deterministic mode runs gated delta net in plain PyTorch. A 27B model on GB200 ran at 208 "
        f"tokens/s a GPU with it, and at 2,638 without it in a similar layout, {_CARDS}.",
        {"+model.deterministic_mode": False},
    )


@warning
def slow_tp(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Experts with a wide TP on short micro-batches have been measured 5 to 8 times slower."""
    model, tokens = cfg.model, layout.micro_batch * layout.seq_length // (layout.cp * layout.tp)
    if layout.tp < _WIDE_TP or tokens * model.hidden_size > _FEW_VALUES:
        return None
    if not model.has_experts or model.graphs_whole_iteration or _is_tiny(model):
        return None
    return Finding(
        f"TP={layout.tp} leaves each GPU {tokens} tokens of a micro-batch, so it mostly waits for "
        "the host. SFT of a 30B model on H100 ran at 403 tokens/s a GPU with TP=8, and at 3,396 "
        f"with TP=1, {_CARDS}.",
        advice="use a smaller TP and a larger EP, or a longer sequence or larger micro-batch",
    )


@warning
def odd_width(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Matmuls are slower unless widths are multiples of 64, and of 8 on each rank."""
    model = cfg.model
    if _is_tiny(model):
        return None
    widths = {"model.hidden_size": (model.hidden_size, 1)}
    if "mlp" in model.kinds:
        widths["model.ffn_hidden_size"] = (model.ffn_hidden_size or 0, layout.tp)
    if model.has_experts:
        widths["model.moe_ffn_hidden_size"] = (model.moe_ffn_hidden_size or 0, layout.expert_tp)
    for key, (width, shards) in widths.items():
        if width % _TILE_WIDTH:
            return Finding(
                f"{key} is {width}, and matmuls run fastest on multiples of {_TILE_WIDTH}. Off a "
                f"multiple of {_ALIGNED_WIDTH} they can take several times as long, by NVIDIA's "
                "guide to matrix multiplication. The estimate does not count this.",
                advice="for a model of your own, use "
                + " or ".join(map(str, multiples_around(width, _TILE_WIDTH))),
            )
        if width % shards == 0 and width // shards % _ALIGNED_WIDTH:
            return Finding(
                f"{key} is {width} / {shards} = {width // shards} on a rank, and the fastest "
                f"matmuls need a multiple of {_ALIGNED_WIDTH}. The estimate does not count this.",
                advice="use a smaller TP or ETP",
            )
    return None


@warning
def odd_vocabulary(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The output layer is slower unless each rank's share of the vocabulary is a multiple of 8."""
    model = cfg.model
    size = model.vocab_size  # Without one, the engine pads the tokenizer's.
    if not size or size % layout.tp or _is_tiny(model):
        return None
    if size // layout.tp % _ALIGNED_WIDTH == 0:
        return None
    padded = multiples_around(size, _TILE_WIDTH * layout.tp)[-1]
    return Finding(
        f"a rank has {size // layout.tp} of the vocabulary's {size} tokens, and the fastest "
        f"matmuls need a multiple of {_ALIGNED_WIDTH}. The estimate does not count this.",
        advice=f"for a model that trains from scratch, set model.vocab_size={padded}",
    )


def _is_tiny(model: Model) -> bool:
    return model.hidden_size < _LEAST_REAL_WIDTH
