"""What the core needs to know of a kind of layer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


class LayerKind(NamedTuple):
    name: str
    settings: type
    """A class of annotated defaults. They become fields of `cfg.model`, under Bridge's names."""
    describe: Callable[[Any], str] | None = None
    """A few words on a model's layers of this kind, for `show`."""
    hf_keys: Mapping[str, str] = {}
    """The field that takes each Hugging Face key."""
    read_hf: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None
    """The settings that follow from those values in other ways. It removes the keys it uses up."""
    derived_by_engine: tuple[str, ...] = ()
    """Fields that reach the engine only through their Hugging Face keys."""
    places: Callable[[Any], Sequence[object] | None] | None = None
    """For a model, whether each layer has it. The answer repeats over the layers."""
    replaces: str | None = None
    """The kind whose place it takes there. With None, it is added to the layer."""
    letter: str | None = None
    """In a hybrid pattern."""
    recompute_modules: tuple[str, ...] = ()
