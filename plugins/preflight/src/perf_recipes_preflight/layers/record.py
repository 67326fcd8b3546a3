"""What the checks need to know of a kind of layer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from perf_recipes import Model
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Rule


class Matmul(NamedTuple):
    name: str
    """The engine's, which LoRA's targets use."""
    inputs: int
    outputs: int
    split: Literal["outputs", "inputs", "tokens"]
    """What TP divides."""
    copies: int = 1
    is_quantized: bool = True
    is_counted: bool = True
    """Whether Bridge's count of model FLOPs includes it."""
    is_routed: bool = False
    """Each expert has one, which ETP divides."""
    recomputed_by: str | None = None
    """The recompute module that runs it twice."""

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs * self.copies


class LayerRules(NamedTuple):
    name: str
    """That of the LayerKind."""
    matmuls: Callable[[Model], Sequence[Matmul]]
    """Its weights. The alignment rules, LoRA, rehearsals and the planner all read these."""
    rules: Sequence[Rule] = ()
    """They apply to a model that has this kind."""
    module: str = "self_attention"
    """Its name inside a layer of the engine."""
    refused_recompute: Callable[[Model], Mapping[str, str]] | None = None
    """Why each of its recompute modules cannot be used, on any model."""
    with_few_layers: Callable[[Model], Remedy] | None = None
    """The changes that keep it in a model whose `num_layers` has been cut to a few."""
    lora_targets: Sequence[str] | None = None
    """The matmuls that LoRA adapts unless it is told otherwise. None means all."""
    takes_packs: bool = True
    """Whether fine-tuning packs samples end to end, which needs it to keep them apart."""
