"""What a family vouches for: a Hugging Face architecture that it has held against the engine."""

from collections.abc import Mapping
from typing import Any

import attrs

Choices = Mapping[str, tuple[Any, ...]]
"""Values by Hugging Face key. `rope.KEY` is an entry of rope_scaling or rope_parameters, and
`rope.TYPE.KEY` the same under one type of RoPE only."""


@attrs.frozen
class Architecture:
    name: str
    """As `architectures` has it."""
    model_type: str
    takes: Choices = attrs.field(factory=dict, kw_only=True, hash=False)
    """The engine refuses any other value."""
    assumes: Choices = attrs.field(factory=dict, kw_only=True, hash=False)
    """Given any other value, the engine still builds the model as if it had the first."""
    harmless_keys: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    """These change nothing that the checks or the estimate depend on."""
    heads_divide_hidden_size: bool = attrs.field(default=False, kw_only=True)
