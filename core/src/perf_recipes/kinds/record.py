"""What the core needs to know of a kind of layer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from perf_recipes.config.declaring import fields_of


class LayerKind(NamedTuple):
    """A part that models are made of: its settings, and where a model has it."""

    name: str
    settings: type
    """A class of annotated defaults. They become fields of `cfg.model`, under Bridge's names."""
    describe: Callable[[Any], str] | None = None
    """Given a model, returns a few words on this part of it, for `show`."""
    hf_keys: Mapping[str, str] = {}
    """The field that takes each Hugging Face key, in an architecture that lists this kind."""
    read_hf: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None
    """Returns the fields that Hugging Face values imply in other ways, and pops the keys used."""
    derived_by_engine: tuple[str, ...] = ()
    """Fields that reach the engine only through their Hugging Face keys."""
    places: Callable[[Any], Sequence[object] | None] | None = None
    """Given a model, returns whether each layer has it. The answer repeats over the layers."""
    replaces: str | None = None
    """The kind whose place it takes in those layers. With None, it is added to them."""
    letter: str | None = None
    """Its letter in a hybrid pattern."""
    recompute_modules: tuple[str, ...] = ()
    """The values that it adds to `model.recompute_modules`."""
    write_hf: Callable[[Any], Mapping[str, Any]] | None = None
    """Given a model with its fields, returns the values that `read_hf` popped, for an export."""
    hf_section: str | None = None
    """The nested config that it reads, such as `vision_config`. None: the language model's."""
    precedes_layers: Callable[[Any], bool] | None = None
    """For a tower, in place of `places`: returns whether a model has it before its layers."""
    in_prediction_layers: bool | None = None
    """Whether a multi-token prediction layer has it. None: if the model's last layer does."""
    needs_previous_layer: Callable[[Any], Sequence[object]] | None = None
    """Given a model, returns whether each layer must share a pipeline chunk with the one before."""

    @property
    def _answer_types(self) -> Mapping[str, type]:
        return {
            "describe": str,
            "read_hf": Mapping,
            "write_hf": Mapping,
            "needs_previous_layer": Sequence,
        }

    @property
    def field_names(self) -> tuple[str, ...]:
        """The names of its settings, with those that their class inherits."""
        return tuple(fields_of(self.settings))

    @property
    def fault(self) -> str | None:
        """What is wrong with the record, if anything is."""
        try:
            fields = fields_of(self.settings)
        except (NameError, TypeError) as error:
            return f"the settings of {self.name} are no class of annotated defaults: {error}"
        if bare := [name for name, field in fields.items() if field.default is attrs.NOTHING]:
            return f"{self.name} has no default for {', '.join(bare)}"
        return None
