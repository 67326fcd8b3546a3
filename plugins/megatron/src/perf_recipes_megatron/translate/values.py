"""Values that Megatron-LM spells or computes in its own way."""

from typing import NamedTuple

DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
"""Our name for each of Megatron-LM's."""
HYBRID_SPEC = ["megatron.core.models.hybrid.hybrid_layer_specs", "hybrid_stack_spec"]
ALL_FOR_TRAINING = "100,0,0"
"""The split of a blend that is only trained on."""
_VOCABULARY_MULTIPLE = 128  # For each TP rank.


class Activation(NamedTuple):
    function: str
    is_gated: bool
    switch: str | None
    """The argument that selects it. None for the one that Megatron-LM has by default."""


GELU = Activation("gelu", is_gated=False, switch=None)
ACTIVATIONS = (
    Activation("silu", is_gated=True, switch="swiglu"),
    Activation("quick_gelu", is_gated=True, switch="quick_geglu"),
    Activation("squared_relu", is_gated=False, switch="squared_relu"),
    GELU,
)


def round_up(number: int, multiple: int) -> int:
    remainder = number % multiple
    return number + multiple - remainder if remainder else number


def vocabulary_for_tp(size: int, tp: int) -> int:
    """Return the vocabulary's size, padded as Megatron pads it if TP does not divide it."""
    return round_up(size, _VOCABULARY_MULTIPLE * tp) if size % tp else size
