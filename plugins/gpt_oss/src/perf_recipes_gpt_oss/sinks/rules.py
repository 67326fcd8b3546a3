"""What Transformer Engine refuses beside attention sinks."""

from perf_recipes import ConfigContainer
from perf_recipes_gpt_oss.sinks import NAME
from perf_recipes_preflight import Finding, LayerRules, Layout, error

_TRADE_HEADS = {"model.cp_comm_type": "a2a"}


@error
def sink_kernel(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Flash attention has no sinks, and under CP only the a2a exchange has them."""
    if cfg.model.attention_backend == "flash":
        message = "flash attention has no sinks."
        return Finding(message, {"model.attention_backend": "auto", **_TRADE_HEADS})
    if layout.cp == 1 or cfg.model.cp_comm_type == "a2a":
        return None
    return Finding(f"attention sinks under CP={layout.cp} need a2a.", _TRADE_HEADS)


RULES = LayerRules(NAME, matmuls=lambda model: [], rules=[sink_kernel])
