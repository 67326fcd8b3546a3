"""What the checks need to know of a kind of layer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from perf_recipes import Model
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Rule


class Matmul(NamedTuple):
    """One weight matrix of a kind of layer."""

    name: str
    """The engine's name for the module, which LoRA's targets use."""
    inputs: int
    outputs: int
    split: Literal["outputs", "inputs", "tokens"]
    """The dimension that TP divides."""
    copies: int = 1
    """How many of it the kind has. A tower has one for each of its own layers."""
    is_quantized: bool = True
    is_counted: bool = True
    """Whether Bridge's count of model FLOPs includes it."""
    is_routed: bool = False
    """Whether each expert has its own, which ETP divides in place of TP."""
    recomputed_by: str | None = None
    """The recompute module that runs it twice."""

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs * self.copies


class LayerRules(NamedTuple):
    """The weights and the rules of one kind of layer."""

    name: str
    """The name of the LayerKind."""
    matmuls: Callable[[Model], Sequence[Matmul]]
    """Its weights. The alignment rules, LoRA, rehearsals and the planner all read these."""
    rules: Sequence[Rule] = ()
    """Rules that apply to any model that has this kind."""
    module: str = "self_attention"
    """Its name inside a layer of the engine."""
    refused_recompute: Callable[[Model], Mapping[str, str]] | None = None
    """Returns why each of its recompute modules cannot be used. It is asked for every model."""
    with_few_layers: Callable[[Model], Remedy] | None = None
    """The changes that keep it in a model whose `num_layers` has been cut to a few."""
    lora_targets: Sequence[str] | None = None
    """The matmuls that LoRA adapts unless it is told otherwise. None means all."""
    takes_packs: bool = True
    """Whether it keeps packed samples apart, so that fine-tuning can pack them."""

    @property
    def _answer_types(self) -> Mapping[str, type]:
        return {"matmuls": Iterable, "refused_recompute": Mapping, "with_few_layers": Mapping}
