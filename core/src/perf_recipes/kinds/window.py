"""Attention within a sliding window. A model gets these fields when one of them is set."""

from collections.abc import Sequence
from typing import Any

from perf_recipes.config.declaring import Settings
from perf_recipes.config.values import Count, Natural
from perf_recipes.errors import InvalidValueError
from perf_recipes.kinds.record import LayerKind


class Window(Settings):
    window_size: tuple[Natural, Natural] | None = None
    """How many tokens a query sees before itself, and after itself."""
    window_attn_skip_freq: Count | list[Natural] | None = None
    """Every Nth layer has no window. A list has a 1 for each layer that has one."""


def _tokens(model: Window) -> int:
    return sum(model.window_size or ()) + 1


def _places(model: Window) -> Sequence[int] | None:
    if not model.window_size:
        return None
    every = model.window_attn_skip_freq
    if isinstance(every, int):
        return [1] * (every - 1) + [0]
    return every or [1]


def _read_hf(values: dict[str, Any]) -> dict[str, Any]:
    if values.get("use_sliding_window") is False:
        return {}
    fields: dict[str, Any] = {}
    if (tokens := values.pop("sliding_window", None)) is not None:
        # What is no number is left for the field to refuse.
        fields["window_size"] = [tokens - 1 if isinstance(tokens, int) else tokens, 0]
    if layer_types := values.pop("layer_types", None):
        if not isinstance(layer_types, list):
            raise InvalidValueError("layer_types must be a list")
        windowed = [int(name == "sliding_attention") for name in layer_types]
        every = [*windowed, 0].index(0) + 1
        is_even = windowed == [int((number + 1) % every > 0) for number in range(len(windowed))]
        fields["window_attn_skip_freq"] = every if is_even else windowed
    return fields


def _write_hf(model: Any) -> dict[str, Any]:
    if not model.window_size:
        return {"sliding_window": None}  # Left out, it could mean Transformers' default.
    values: dict[str, Any] = {"sliding_window": _tokens(model)}
    if model.window_attn_skip_freq:
        values["layer_types"] = [
            "sliding_attention" if KIND.name in layer else "full_attention"
            for layer in model.layers
        ]
    return values


KIND = LayerKind(
    "window_attention",
    Window,
    describe=lambda model: f"attention windows of {_tokens(model)}",
    read_hf=_read_hf,
    write_hf=_write_hf,
    places=_places,
    replaces="attention",
)
