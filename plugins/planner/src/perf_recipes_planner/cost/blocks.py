"""A part of a layer as the cost model sees it: weights, arithmetic, and what it keeps for later.

Everything here is for one token and before any sharding.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import attrs

from perf_recipes import Model, one_of
from perf_recipes_preflight import Matmul, is_size

BF16_BYTES = 2
_PLACES = ("residual", "split", "routed", "routed split")
_NORM_AND_RESIDUAL_PASSES = 11
"""Reads and writes of the hidden state by the norm, the residual's sum, and their gradients."""


class Saved(NamedTuple):
    """A tensor that waits for the backward pass."""

    width: float
    place: Literal["residual", "split", "routed", "routed split"]
    """residual: TP divides it only under sequence parallelism. routed: one for each expert."""
    feeds: str = ""
    """The matmul that alone needs it: kept in its format, and not at all if that is frozen."""
    recomputed_by: tuple[str, ...] = ()
    offloaded_as: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Block:
    """The weights, the arithmetic and the saved tensors of one part of a layer, for one token."""

    kind: str
    """Its name among Bridge's CUDA-graph modules, where it has one."""
    matmuls: Sequence[Matmul] = ()
    other_parameters: int = 0
    saved: tuple[Saved, ...] = ()
    streamed_width: float = 0
    """Values that norms, activations and the like read and write, in both passes."""
    kernels: int = 0
    """The kernels launched in both passes, apart from those of experts and of quantization."""
    recomputed_by: str | None = None
    """The recompute module that runs all of it twice."""
    attention_width: float = 0
    """The mean of the queries' and the values' widths, over all heads."""
    attention_window: int | None = None
    """How many tokens back attention sees, if not all."""
    attends_sparsely: bool = False
    """Whether each query gathers its own keys. That is slower, and no shorter in a pack."""
    has_rope: bool = False
    """Whether RoPE turns its queries and keys, which takes many kernels unless it is fused."""
    kv_width: int = 0
    """The width of the keys and values that CP passes round its ring."""
    head_exchange_width: int = 0
    """The width that CP exchanges if it splits the heads instead (a2a)."""
    gathered_width: float | None = None
    """The width that every CP rank gathers for the whole sequence, if there is no ring."""
    residual_streams: int = 1
    """How many hidden states a layer with this block hands to the next."""
    replays_whole_chunk: bool = False
    """Whether full recompute replays a pipeline chunk at once, in a hybrid model."""
    scan_width: int = 0
    scan_state: int = 0
    scan_solves: bool = False
    """Whether the scan also solves a triangular system in each chunk, as the delta rule does."""
    other_counted_flops: float = 0
    """Forward FLOPs in Bridge's count beyond the matmuls and attention. It can be negative."""
    expert_matmuls: tuple[Matmul, ...] = ()
    experts: int = 0
    top_k: int = 0
    other_parameters_per_expert: int = 0
    tokens_per_sample: int | None = None
    """For a tower: how many tokens it handles for each sample. None: the whole sequence."""
    mask_bytes: float = 0
    """For each pair of a sample's tokens: masks that all layers share, and every rank has whole."""
    mask_scratch_bytes: float = 0
    """For each pair of positions: what building those masks takes, before the first layer."""

    @property
    def fault(self) -> str | None:
        """The first value that no estimate can be made from, in words, or None."""
        for saved in self.saved:
            if not (isinstance(saved, Saved) and is_size(saved.width) and saved.place in _PLACES):
                return f"{saved!r}, which needs a width from 0 and a place of {one_of(_PLACES)}"
        for name in _SIZES:
            value = getattr(self, name)
            if not is_size(abs(value) if name == "other_counted_flops" else value):
                return f"{name}={value!r}, which must be a number from 0"
        names = {matmul.name for matmul in (*self.matmuls, *self.expert_matmuls)}
        if unfed := [saved for saved in self.saved if saved.feeds and saved.feeds not in names]:
            return f"a Saved that feeds {unfed[0].feeds}, which is none of its matmuls"
        return None

    @property
    def is_unsplit_tower(self) -> bool:
        """Whether it is a tower of which TP divides no matmul, so that each rank runs it whole."""
        return bool(self.tokens_per_sample) and all(m.split == "tokens" for m in self.matmuls)

    @property
    def dense_parameters(self) -> int:
        return self.other_parameters + sum(matmul.parameters for matmul in self.matmuls)

    @property
    def parameters_per_expert(self) -> int:
        return sum(matmul.parameters for matmul in self.expert_matmuls)

    def reach(self, length: int) -> float:
        """Twice the tokens that a query attends to on average, which is `length` with no window."""
        window = self.attention_window
        if not window or window >= length:
            return length
        return window * (2 - (window - 1) / length)


_SIZES = [field.name for field in attrs.fields(Block) if field.type in (int, float)]


class LayerCost(NamedTuple):
    """How the planner estimates one kind of layer."""

    name: str
    """The name of the LayerKind."""
    block: Callable[[Model, Sequence[Matmul]], Block]
    """Returns the kind's Block, given a model and the matmuls from the kind's LayerRules.

    A tower's Block runs once, so it holds all of the tower's layers.
    """
    trait: str | None = None
    """Its words in the note on what was calibrated.

    `{beside}` is experts or dense layers, and `{routing}` is real routing or forced balance.
    """
    cheap_recompute: tuple[str, ...] = ()
    """The recompute modules that `plan` tries first."""
    thorough_recompute: tuple[str, ...] = ()
    """The modules that `plan` tries next, before it recomputes everything."""
    connector: Callable[[Model], Block] | None = None
    """For a tower: returns the block that turns its output into the layers' tokens."""


def normed_input(model: Model, matmul: str, offloaded_as: str = "") -> tuple[Saved, Saved]:
    """Return the saved hidden states before and after the norm in front of `matmul`."""
    # A dropout mask has one byte for each value.
    width = (
        model.hidden_size * 3 // 2 if model.hf_config.get("hidden_dropout") else model.hidden_size
    )
    before = Saved(width, "residual", offloaded_as=(offloaded_as,))
    return before, Saved(model.hidden_size, "residual", feeds=matmul)


def norm_and_residual_width(model: Model) -> int:
    """Return the values that a block's norm and residual read and write, in both passes."""
    return _NORM_AND_RESIDUAL_PASSES * model.hidden_size


def gates(model: Model) -> int:
    """Return how many projections feed an MLP's activation function."""
    return 1 if model.gated_linear_unit is False else 2


def activation_width(model: Model, width: int) -> int:
    """Values that an MLP's activation function reads and writes, in both passes."""
    return (3 * gates(model) + 2) * width
