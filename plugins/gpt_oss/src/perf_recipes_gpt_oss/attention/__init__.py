"""Two kinds of layer: attention within a window, and the sinks that attention can have.

`rules` and `cost` need their tools, and are imported only when those ask.
"""

from collections.abc import Sequence
from typing import Any, Literal, cast

from perf_recipes import Count, LayerKind, Model, Natural

WINDOW, SINKS = "window_attention", "attention_sinks"


class Window:
    window_size: tuple[Natural, Natural] | None = None
    """The tokens that a query sees before itself, and after."""
    window_attn_skip_freq: Count | list[Natural] | None = None
    """Every Nth layer has no window. A list has a 1 for each layer that does."""


class Sinks:
    softmax_type: Literal["vanilla", "off-by-one", "learnable"] | None = None
    """All but vanilla give each head a score that belongs to no token."""


def window_of(model: Model) -> Window:
    return cast(Window, model)


def window_tokens(model: Model) -> int:
    return sum(window_of(model).window_size or ()) + 1


def _windowed_layers(model: Model) -> Sequence[int] | None:
    window = window_of(model)
    if not window.window_size:
        return None
    every = window.window_attn_skip_freq
    return [1] * (every - 1) + [0] if isinstance(every, int) else every or [1]


def _read_hf(values: dict[str, Any]) -> dict[str, Any]:
    """Other architectures mean other things by these keys. Their families can set the fields."""
    if values.get("model_type") != "gpt_oss":
        return {}
    tokens, types = values.pop("sliding_window", 128), values.pop("layer_types", None)
    windowed = [int(name == "sliding_attention") for name in types or ()]
    alternates = windowed == [1, 0] * (len(windowed) // 2)
    return {
        "window_size": [tokens - 1 if isinstance(tokens, int) else tokens, 0],
        "window_attn_skip_freq": 2 if alternates else windowed,
        "softmax_type": "learnable",
        "add_bias_linear": True,
        "add_qkv_bias": values.pop("attention_bias", True),
    }


KINDS = [
    LayerKind(
        WINDOW,
        Window,
        describe=lambda model: f"attention windows of {window_tokens(model)}",
        read_hf=_read_hf,
        places=_windowed_layers,
        replaces="attention",
    ),
    LayerKind(
        SINKS,
        Sinks,
        describe=lambda model: "attention sinks",
        places=lambda model: None if model.softmax_type in (None, "vanilla") else [True],
    ),
]
