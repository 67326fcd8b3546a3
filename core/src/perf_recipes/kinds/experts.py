"""Routed experts, and how tokens reach them."""

from collections.abc import Sequence
from typing import Any, Literal

from perf_recipes.config.declaring import Settings
from perf_recipes.config.values import Count, Layers, LayersOrZero, Ratio
from perf_recipes.kinds.record import LayerKind


class Experts(Settings):
    num_moe_experts: Count | None = None
    moe_router_topk: Count | None = None
    moe_ffn_hidden_size: Count | None = None
    moe_shared_expert_intermediate_size: Count | None = None
    moe_latent_size: Count | None = None
    num_leading_dense_layers: LayersOrZero | None = None
    moe_layer_freq: Layers | list[LayersOrZero] | None = None
    """Experts in every Nth layer, or a 1 or a 0 for each layer. It wins over the field above."""
    moe_router_num_groups: Count | None = None
    moe_router_group_topk: Count | None = None
    moe_router_score_function: str | None = None
    moe_router_pre_softmax: bool | None = None
    moe_token_dispatcher_type: Literal["alltoall", "allgather", "flex"] = "alltoall"
    moe_flex_dispatcher_backend: Literal["deepep", "hybridep", "ncclep"] | None = "deepep"
    moe_flex_dispatcher_num_sms: Count | None = None
    moe_hybridep_num_sms_preprocessing: Count | None = None
    moe_router_force_load_balancing: bool = False
    moe_router_fusion: bool = False
    moe_permute_fusion: bool | None = None
    moe_permute_fusion_into_hybridep: bool = False
    moe_shared_expert_overlap: bool | None = None
    moe_use_grouped_tensor: bool = False
    moe_megakernel_backend: str | None = None
    moe_mlp_glu_interleave_size: Count | None = None
    moe_expert_capacity_factor: Ratio | None = None
    moe_pad_expert_input_to_capacity: bool = False
    moe_expert_rank_capacity_factor: Ratio | None = None
    moe_pad_experts_for_cuda_graph_inference: bool = False
    moe_paged_stash: bool = False
    moe_paged_stash_buffer_size_factor_cuda: Ratio | None = None
    moe_paged_stash_buffer_size_factor_cpu: Ratio | None = None
    high_priority_a2a_comm_stream: bool = False
    overlap_dispatch_backward_with_experts_wgrad: bool = False


def _places(model: Any) -> Sequence[int] | None:
    every, dense = model.moe_layer_freq, model.num_leading_dense_layers
    if not model.num_moe_experts:
        return None
    if every:
        return every if isinstance(every, list) else [1] + [0] * (every - 1)
    return [0] * dense + [1] * model.num_layers if dense else [1]


KIND = LayerKind(
    "experts",
    Experts,
    describe=lambda model: f"{model.num_moe_experts} experts (top-{model.moe_router_topk})",
    hf_keys={
        **dict.fromkeys(
            ("num_experts", "num_local_experts", "n_routed_experts"), "num_moe_experts"
        ),
        "num_experts_per_tok": "moe_router_topk",
        "moe_intermediate_size": "moe_ffn_hidden_size",
        "shared_expert_intermediate_size": "moe_shared_expert_intermediate_size",
        "moe_shared_expert_intermediate_size": "moe_shared_expert_intermediate_size",
        "moe_latent_size": "moe_latent_size",
        "first_k_dense_replace": "num_leading_dense_layers",
        "n_group": "moe_router_num_groups",
        "topk_group": "moe_router_group_topk",
        "scoring_func": "moe_router_score_function",
    },
    places=_places,
    replaces="mlp",
    letter="E",
    recompute_modules=("moe", "moe_act", "shared_experts"),
)
