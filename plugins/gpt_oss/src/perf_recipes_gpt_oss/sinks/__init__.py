"""Attention sinks: each head has a score that belongs to no token.

`rules` and `cost` need their tools, and are imported only when those ask.
"""

from typing import Any, Literal

from perf_recipes import LayerKind

NAME = "attention_sinks"


class Sinks:
    softmax_type: Literal["vanilla", "off-by-one", "learnable"] | None = None
    """Every type but vanilla has sinks."""


def _read_hf(values: dict[str, Any]) -> dict[str, Any]:
    return {"add_qkv_bias": values.pop("attention_bias")} if "attention_bias" in values else {}


KIND = LayerKind(
    NAME,
    Sinks,
    describe=lambda model: "attention sinks",
    read_hf=_read_hf,
    places=lambda model: None if model.softmax_type in (None, "vanilla") else [True],
)
