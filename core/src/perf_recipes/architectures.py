"""What a family vouches for: a Hugging Face architecture that it has held against the engine."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from perf_recipes.plugins import hookspec

Choices = Mapping[str, tuple[Any, ...]]
"""Values by Hugging Face key. `rope.KEY` is an entry of rope_scaling or rope_parameters, and
`rope.TYPE.KEY` the same under one type of RoPE only."""
_NONE: Choices = {}


class Architecture(NamedTuple):
    name: str
    """As `architectures` has it."""
    model_type: str
    takes: Choices = _NONE
    """The engine refuses any other value."""
    assumes: Choices = _NONE
    """Given any other value, the engine still builds the model as if it had the first."""
    rope_needs: Choices = _NONE
    """The entries that the architecture's own types of RoPE must have."""
    harmless_keys: tuple[str, ...] = ()
    """These change nothing that the checks or the estimate depend on."""
    heads_divide_hidden_size: bool = False
    kinds: tuple[str, ...] = ()
    """The kinds of layer that it can have. Without them, no imported run is taken for it."""
    builds: Mapping[str, Any] = {}
    """The engine's settings for it, where they differ from the usual: see docs/plugins.md."""
    hf_keys: Mapping[str, str | None] = {}
    """Its key for an engine setting, where that is not the usual one. None: it has no key."""
    ropes: Mapping[str, Mapping[str, Any]] = {}
    """The engine's settings for each type of RoPE scaling. `${key}` is one of its entries."""
    converts: Choices = _NONE
    """With any other value, the engine can neither load nor export Hugging Face weights."""
    exports: Mapping[str, str] = {}
    """The model field for each key that an export's config needs, and `hf_config` does not hold."""
    quantized_weights: Mapping[str, tuple[str, ...]] = {}
    """For each `quant_method` of published weights, the releases that load it rightly."""
    merge_only_targets: Mapping[str, tuple[str, ...] | None] = {}
    """LoRA targets whose adapters PEFT cannot reproduce, each with its releases, or None for all.
    `experts` stands for the MLP's targets in a model that has experts."""


@hookspec
def perf_recipes_architectures() -> Iterable[Architecture] | None:
    """Return the architectures that you vouch for. Fires when a config is first checked."""
