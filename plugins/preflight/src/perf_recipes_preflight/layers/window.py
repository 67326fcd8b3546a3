"""Attention within a sliding window."""

from perf_recipes import ConfigContainer, Model, hookimpl
from perf_recipes_preflight.layers.attention import ATTENTION
from perf_recipes_preflight.layers.record import LayerRules
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Finding, error


@error
def window_layers(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A list of the layers with a window has an entry for each layer."""
    listed, count = _skip_frequency(cfg.model), cfg.model.num_layers
    if not isinstance(listed, list) or len(listed) >= count:
        return None
    return Finding(
        f"model.window_attn_skip_freq has {len(listed)} entries for {count} layers.",
        {"model.window_attn_skip_freq": 2},
    )


@error
def window_with_cp(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Windowed attention does not work with the ring exchange that CP uses by default."""
    if layout.cp == 1 or cfg.model.cp_comm_type in ("a2a", "all_gather"):
        return None
    return Finding(
        f"a window under CP={layout.cp} needs a2a or all_gather.", {"model.cp_comm_type": "a2a"}
    )


def _skip_frequency(model: Model) -> object:
    return getattr(model, "window_attn_skip_freq", None)


def _with_few_layers(model: Model) -> Remedy:
    return {"model.window_attn_skip_freq": 2} if _skip_frequency(model) else {}


@hookimpl
def perf_recipes_layer_rules() -> list[LayerRules]:
    rules = [*ATTENTION.rules, window_layers, window_with_cp]
    return [
        LayerRules("window_attention", ATTENTION.matmuls, rules, with_few_layers=_with_few_layers)
    ]
