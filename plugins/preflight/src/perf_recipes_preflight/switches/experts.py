"""The speed switches for routing tokens, exchanging them and running the experts."""

from perf_recipes import ConfigContainer
from perf_recipes_preflight.hf_values import architecture_of
from perf_recipes_preflight.rules.dispatch import NO_EXPERT_CAPACITY, USE_ALL_TO_ALL
from perf_recipes_preflight.rules.overlap import NO_EXPERT_OVERLAP
from perf_recipes_preflight.switches.record import (
    EVERY_TRAIT,
    TRAINED,
    Harm,
    Switch,
    all_but,
    always_right,
    unproven,
)

_DISPATCH = "core/transformer/moe/token_dispatcher.py"
_DISPATCHER_TUNING = (
    "model.moe_flex_dispatcher_num_sms",
    "model.moe_hybridep_num_sms_preprocessing",
    "model.moe_permute_fusion_into_hybridep",
)
_DISPATCH_FORMATS = ("+model.moe_dispatch_fwd_dtype", "+model.moe_combine_bwd_dtype")
_NO_OP_FUSER = {
    "model.use_transformer_engine_op_fuser": False,
    "env_vars.NVTE_CUTEDSL_FUSED_GROUPED_MLP": None,
}


def overlaps_shared_expert(cfg: ConfigContainer) -> bool:
    """Return whether a shared expert overlaps. If that is unset, the architecture decides."""
    model = cfg.model
    if not (model.has_experts and model.moe_shared_expert_intermediate_size):
        return False
    if model.moe_shared_expert_overlap is not None:
        return model.moe_shared_expert_overlap
    architecture = architecture_of(cfg)
    return bool(architecture and architecture.builds.get("moe_shared_expert_overlap"))


def _dispatcher(backend: str, manager: str, *, does: str) -> Switch:
    return Switch(
        name=f"the {backend} dispatcher",
        is_on=lambda cfg: cfg.model.dispatcher == backend,
        off=lambda cfg: USE_ALL_TO_ALL,
        right_with=EVERY_TRAIT,
        evidence=f"{_DISPATCH}: {manager}",
        does=does,
        needs_several_gpus=True,
        keys=(*USE_ALL_TO_ALL, *_DISPATCHER_TUNING),
    )


SWITCHES = [
    Switch(
        name="forced balance of the experts",
        is_on=lambda cfg: cfg.model.moe_router_force_load_balancing and cfg.model.has_experts,
        off=lambda cfg: {"model.moe_router_force_load_balancing": False},
        right_with=(),
        harms=(Harm(("data", "weights"), "tokens go to experts at random"),),
        evidence=TRAINED,
        keys=("model.moe_router_force_load_balancing",),
        does="Routes tokens at random, so that every expert has the same load; it suits only a "
        "benchmark.",
    ),
    # Real routing is uneven, so buffers that were sized for forced balance drop tokens.
    Switch.of_settings(
        "a capacity for each expert",
        NO_EXPERT_CAPACITY,
        right_with=(),
        evidence="core/transformer/moe/moe_utils.py: apply_router_token_dropping",
        does="Gives each expert a fixed number of tokens, and drops the rest.",
    ),
    Switch.of_settings(
        "a capacity for each rank",
        {"model.moe_expert_rank_capacity_factor": None},
        right_with=(),
        evidence=f"{_DISPATCH}: moe_expert_rank_capacity_factor",
        does="Gives each rank's experts a buffer of fixed size, so that the host need not wait for"
        " counts.",
    ),
    Switch.of_settings(
        "the paged stash",
        {"model.moe_paged_stash": False},
        right_with=(),
        evidence="core/transformer/moe/paged_stash.py: PagedStashManager",
        does="Stores only the used part of the experts' fixed buffers until the backward pass.",
    ),
    _dispatcher(
        "hybridep",
        "_HybridEPManager",
        does="Exchanges tokens with HybridEP, which sends a token to a node only once for all its "
        "experts.",
    ),
    _dispatcher(
        "ncclep",
        "_NCCLEPManager",
        does="Exchanges tokens with NCCL's expert-parallel kernels, and sorts them on the way.",
    ),
    _dispatcher(
        "deepep",
        "_DeepepManager",
        does="Exchanges tokens with DeepEP, which sends a token to a node only once for all its "
        "experts.",
    ),
    Switch(
        name="dispatch in MXFP8",
        is_on=lambda cfg: any(cfg.passthrough.get(key[1:]) for key in _DISPATCH_FORMATS),
        off=lambda cfg: dict.fromkeys(_DISPATCH_FORMATS),
        keys=_DISPATCH_FORMATS,
        right_with=all_but("packs", "images", "adapters"),
        evidence=f"{_DISPATCH}: moe_dispatch_fwd_dtype",
        needs_several_gpus=True,
        does="Exchanges tokens or their gradients in MXFP8, which halves that traffic.",
    ),
    Switch.of_settings(
        "a router in BF16",
        {"+model.moe_router_dtype": None},
        on=("bf16", "float32"),  # The engine's name for FP32 is "fp32"; any other means BF16.
        right_with=(),  # Rounding changes which experts a token gets.
        evidence="core/transformer/moe/router.py: moe_router_dtype",
        does="Computes the router's scores in BF16 and not in FP32.",
    ),
    always_right(
        "the fused router",
        "model.moe_router_fusion",
        does="Runs the router's scoring, top-k and auxiliary loss in fused kernels.",
    ),
    Switch(
        name="fused permutation",
        is_on=lambda cfg: cfg.model.has_experts and cfg.model.moe_permute_fusion is not False,
        off=lambda cfg: {"model.moe_permute_fusion": False},
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        keys=("model.moe_permute_fusion",),
        does="Sorts tokens by expert, and back, in one kernel each.",
    ),
    Switch(
        name="the op fuser",
        is_on=lambda cfg: cfg.model.use_transformer_engine_op_fuser and cfg.model.has_experts,
        off=lambda cfg: _NO_OP_FUSER,
        keys=tuple(_NO_OP_FUSER),
        right_with=all_but("adapters"),
        harms=(Harm(("adapters",), "it cannot run an expert that has an adapter"),),
        evidence=TRAINED,
        does="Runs the experts' matmuls, activation and quantization as fused kernels.",
    ),
    Switch(
        name="the op fuser in a dense model",
        is_on=lambda cfg: cfg.model.use_transformer_engine_op_fuser and not cfg.model.has_experts,
        off=lambda cfg: _NO_OP_FUSER,
        keys=tuple(_NO_OP_FUSER),
        right_with=all_but("adapters"),
        evidence="core/extensions/transformer_engine.py: TEFusedMLP",
        does="Lets Transformer Engine fuse the MLP's norm, matmuls and activation, and any "
        "adapters.",
    ),
    unproven(
        "the fused shared expert",
        "+model.use_grouped_gemm_for_shared_expert",
        "+model.moe_shared_expert_glu_interleave_size",
        evidence="core/transformer/moe/shared_experts.py: use_grouped_gemm_for_shared_expert",
        does="Runs the shared expert through the routed experts' fused kernel.",
    ),
    Switch.of_settings(
        "interleaved expert weights",
        {"model.moe_mlp_glu_interleave_size": None},
        right_with=all_but("adapters"),
        harms=(
            Harm(
                ("weights", "export"),
                "Hugging Face's experts would be scrambled",
                releases=("0.6",),
            ),
        ),
        evidence=TRAINED,
        does="Interleaves the gate's and the up projection's rows, as the fused kernel needs them.",
    ),
    always_right(
        "fused squared ReLU",
        "model.use_fused_weighted_squared_relu",
        does="Runs squared ReLU and the router's weighting in one kernel.",
    ),
    always_right(
        "grouped expert tensors",
        "model.moe_use_grouped_tensor",
        evidence="core/transformer/moe/experts.py: _use_grouped_tensor",
        does="Hands the experts one tensor whose token counts stay on the GPU.",
    ),
    Switch.of_settings(
        "the experts' megakernel",
        {
            "model.moe_megakernel_backend": None,
            "+model.moe_megakernel_backend_config": None,
            "+model.moe_single_grouped_weight": None,
            "env_vars.NVTE_GROUPED_LINEAR_SINGLE_PARAM": None,
        },
        right_with=(),  # Its schedule has a fixed capacity, which was sized for forced balance.
        evidence="core/transformer/moe/megakernel/mok/backend.py: moe_single_grouped_weight",
        does="Runs dispatch, the experts and combine as one kernel.",
    ),
    Switch.of_settings(
        "expert-parallel overlap",
        NO_EXPERT_OVERLAP,
        right_with=all_but("images"),
        harms=(
            Harm(("packs",), "the samples of a pack would attend to each other", releases=("0.6",)),
            Harm(
                ("packs",),
                "it cannot run multi-token prediction on them",
                when=lambda cfg: cfg.model.mtp_num_layers,
            ),
        ),
        evidence=TRAINED,
        needs_several_gpus=True,
        does="Hides one micro-batch's token exchange behind another's compute.",
    ),
    Switch.of_settings(
        "delayed weight gradients",
        {"comm_overlap.delay_wgrad_compute": False},
        right_with=all_but("adapters"),
        harms=(Harm(("adapters",), "an adapter has no delayed backward pass"),),
        evidence=TRAINED,
        needs_several_gpus=True,
        does="Puts off the weight gradients, to run them beside the token exchange.",
    ),
    Switch.of_settings(
        "weight gradients beside the token exchange",
        {"model.overlap_dispatch_backward_with_experts_wgrad": False},
        right_with=all_but("adapters"),
        harms=(Harm(("adapters",), "an adapter has no delayed backward pass"),),
        evidence=TRAINED,
        does="Computes the experts' weight gradients while the tokens' gradients are exchanged.",
    ),
    always_right(
        "priority for the token exchange",
        "model.high_priority_a2a_comm_stream",
        does="Schedules the token exchange ahead of compute.",
    ),
    Switch(
        name="shared-expert overlap",
        is_on=overlaps_shared_expert,
        off=lambda cfg: {"model.moe_shared_expert_overlap": False},
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        keys=("model.moe_shared_expert_overlap",),
        does="Runs the shared expert while the routed tokens are exchanged.",
    ),
]
