"""What the engine and Transformer Engine refuse beside windows and sinks."""

from perf_recipes import ConfigContainer, Model
from perf_recipes_gpt_oss.attention import SINKS, WINDOW, window_of
from perf_recipes_preflight import ATTENTION, Finding, LayerRules, Layout, error

_TRADE_HEADS = {"model.cp_comm_type": "a2a"}


@error
def window_layers(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A list of the layers with a window has an entry for each layer."""
    listed, count = window_of(cfg.model).window_attn_skip_freq, cfg.model.num_layers
    if not isinstance(listed, list) or len(listed) >= count:
        return None
    return Finding(
        f"model.window_attn_skip_freq has {len(listed)} entries for {count} layers.",
        {"model.window_attn_skip_freq": 2},
    )


@error
def window_with_cp(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A window cannot go round the ring that CP uses by default."""
    if layout.cp == 1 or cfg.model.cp_comm_type in ("a2a", "all_gather"):
        return None
    return Finding(f"a window under CP={layout.cp} needs a2a or all_gather.", _TRADE_HEADS)


@error
def sink_kernel(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Flash attention has no sinks, and under CP only a2a has."""
    if cfg.model.attention_backend == "flash":
        message = "flash attention has no sinks."
        return Finding(message, {"model.attention_backend": "auto", **_TRADE_HEADS})
    if layout.cp == 1 or cfg.model.cp_comm_type == "a2a":
        return None
    return Finding(f"attention sinks under CP={layout.cp} need a2a.", _TRADE_HEADS)


def _with_few_layers(model: Model) -> dict[str, int]:
    return {"model.window_attn_skip_freq": 2} if window_of(model).window_attn_skip_freq else {}


RULES = [
    LayerRules(
        WINDOW,
        ATTENTION.matmuls,
        [*ATTENTION.rules, window_layers, window_with_cp],
        with_few_layers=_with_few_layers,
    ),
    LayerRules(SINKS, lambda model: [], [sink_kernel]),
]
