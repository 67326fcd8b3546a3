"""Hyper-connections: several residual streams, mixed around attention and around the MLP."""

from typing import cast

from perf_recipes import Count, LayerKind, Model

NAME = "hyper_connections"


class HyperConnections:
    enable_mhc_connections: bool | None = None
    mhc_num_residual_streams: Count = 4
    mhc_sinkhorn_iterations: Count = 20
    mhc_norm_eps_inside_sqrt: bool | None = None
    """The published models have it, and the fused kernels do not."""
    use_fused_mhc: bool = False
    mhc_recompute_layer_num: Count | None = None
    """How many of the engine's positions are recomputed together. None: a whole chunk."""
    mhc_recompute_attn_cuda_graph_split: bool = False
    """Keeps the mixing outside attention's CUDA graph, so that it can be recomputed."""


def settings_of(model: Model) -> HyperConnections:
    return cast(HyperConnections, model)


KIND = LayerKind(
    NAME,
    HyperConnections,
    describe=lambda model: f"{model.mhc_num_residual_streams} residual streams",
    hf_keys={"hc_mult": "mhc_num_residual_streams", "hc_sinkhorn_iters": "mhc_sinkhorn_iterations"},
    read_hf=lambda values: {"enable_mhc_connections": True},
    places=lambda model: [model.enable_mhc_connections],
    recompute_modules=("mhc",),
)
