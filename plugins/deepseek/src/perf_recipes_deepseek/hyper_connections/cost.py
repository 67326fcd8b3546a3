"""What hyper-connections read and write, and what they keep for the backward pass."""

from collections.abc import Sequence

from perf_recipes import Model
from perf_recipes_deepseek.hyper_connections import NAME, settings_of
from perf_recipes_planner import Block, LayerCost, Saved
from perf_recipes_preflight import Matmul

_PARTS = 2
"""Attention and the MLP."""
_FUSED_PASSES, _UNFUSED_PASSES = 9, 18
"""Reads and writes of all streams by the norm, the read, the mix and their gradients."""
_KERNELS, _KERNELS_AN_ITERATION = 30, 2
_MHC = ("mhc",)


def block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    own = settings_of(model)
    streams = own.mhc_num_residual_streams
    width = streams * model.hidden_size
    passes = _FUSED_PASSES if own.use_fused_mhc else _UNFUSED_PASSES
    iterations = 0 if own.use_fused_mhc else own.mhc_sinkhorn_iterations
    return Block(
        kind="mhc",
        matmuls=matmuls,
        other_parameters=_PARTS * (streams * (streams + 2) + 3),
        saved=(
            Saved(_PARTS * width, "residual", recomputed_by=_MHC),
            Saved(_PARTS * model.hidden_size, "residual"),  # Each part's output.
        ),
        streamed_width=_PARTS * passes * width,
        kernels=_PARTS * (_KERNELS + _KERNELS_AN_ITERATION * iterations),
        residual_streams=streams,
    )


COST = LayerCost(NAME, block, "hyper-connections", thorough_recompute=_MHC)
