"""Rules on token dispatchers. The engine checks their settings even in a model without experts."""

from perf_recipes import ConfigContainer
from perf_recipes_preflight.engine.releases import release_of
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Finding, error, warning
from perf_recipes_preflight.rules.graphs import graphs_without
from perf_recipes_preflight.rules.memory import INSIDE_EXPERTS
from perf_recipes_preflight.segments import holds_expert_groups, nvlink_gpus

USE_ALL_TO_ALL: Remedy = {
    "model.moe_token_dispatcher_type": "alltoall",
    "model.moe_flex_dispatcher_backend": None,
}
_PADDING = "model.moe_hybridep_pad_uneven_dispatch_inputs"
_USE_HYBRIDEP: Remedy = {"model.moe_flex_dispatcher_backend": "hybridep"}
_NO_RANK_CAPACITY: Remedy = {"model.moe_expert_rank_capacity_factor": None}
NO_EXPERT_CAPACITY: Remedy = {
    "model.moe_expert_capacity_factor": None,
    "model.moe_pad_expert_input_to_capacity": False,
}

# The major number of each generation's compute capability.
_AMPERE, _HOPPER, _BLACKWELL = 8, 9, 10
_GENERATIONS_OF_BACKEND = {
    "deepep": (_AMPERE, _HOPPER),
    "hybridep": (_AMPERE, _HOPPER, _BLACKWELL),
    "ncclep": (_HOPPER, _BLACKWELL),
}
_BLACKWELLS_WITH_DEEPEP = ("b200", "b300")


@error
def dispatcher(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The flex dispatcher needs a backend. DeepEP and NCCL EP also need ETP x EP above 1."""
    model = cfg.model
    is_flex, backend = model.moe_token_dispatcher_type == "flex", model.moe_flex_dispatcher_backend
    if is_flex and backend is None:
        return Finding("the flex dispatcher has no backend.", USE_ALL_TO_ALL, _USE_HYBRIDEP)
    if backend == "ncclep" and not is_flex:
        message = (
            f"the ncclep backend is set, but the dispatcher is {model.moe_token_dispatcher_type}."
        )
        return Finding(message, {"model.moe_flex_dispatcher_backend": None})
    if model.dispatcher in ("deepep", "ncclep") and layout.ep * layout.expert_tp == 1:
        return Finding(f"{backend} needs ETP x EP above 1.", USE_ALL_TO_ALL)
    return None


@error
def dispatcher_gpu(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The flex dispatcher's backend must support the GPU type."""
    model, gpu = cfg.model, cfg.cluster.hardware
    backend = model.dispatcher
    if backend is None or backend not in _GENERATIONS_OF_BACKEND:
        return None
    generation = int(gpu.compute_capability)
    has_hybridep = generation in _GENERATIONS_OF_BACKEND["hybridep"]
    fallback = _USE_HYBRIDEP if has_hybridep else USE_ALL_TO_ALL
    is_exception = backend == "deepep" and gpu.name in _BLACKWELLS_WITH_DEEPEP
    if generation not in _GENERATIONS_OF_BACKEND[backend] and not is_exception:
        return Finding(f"{backend} does not run on {gpu.name}.", fallback)
    has_fixed_buffers = backend == "ncclep" and model.moe_expert_rank_capacity_factor is not None
    is_quantized = cfg.mixed_precision.fp8 or cfg.mixed_precision.fp4
    if has_fixed_buffers and is_quantized and generation < _BLACKWELL:
        message = f"ncclep with fixed buffers takes FP8 only on Blackwell, not on {gpu.name}."
        return Finding(message, fallback, _NO_RANK_CAPACITY)
    return None


@error
def hybridep_domain(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """On GPUs whose NVLink spans nodes, a HybridEP group must stay inside one NVLink domain."""
    if cfg.model.dispatcher != "hybridep" or not cfg.cluster.hardware.has_multi_node_nvlink:
        return None
    if holds_expert_groups(cfg.cluster, layout):
        return None
    return Finding(
        f"HybridEP cannot span NVLink domains, and this job's, of "
        f"{nvlink_gpus(cfg.cluster, layout)} GPUs, cut its groups of ETP x EP = "
        f"{layout.expert_tp} x {layout.ep}.",
        {"model.expert_model_parallel_size": _largest_ep_within_nvlink(cfg, layout)},
        USE_ALL_TO_ALL,
    )


@warning
def hybridep_on_efa(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Beyond the NVLink domain, HybridEP and DeepEP need Mellanox NICs, which EFA clusters lack."""
    cluster, backend = cfg.cluster, cfg.model.dispatcher
    if cluster.fabric != "efa" or backend not in ("hybridep", "deepep"):
        return None
    if layout.ep <= cluster.nvlink_domain:
        return None
    return Finding(
        f"EP={layout.ep} leaves the NVLink domain of {cluster.nvlink_domain} GPUs, and {backend} "
        "then needs Mellanox NICs, not EFA.",
        USE_ALL_TO_ALL,
        {"model.expert_model_parallel_size": _largest_ep_within_nvlink(cfg, layout)},
    )


def _largest_ep_within_nvlink(cfg: ConfigContainer, layout: Layout) -> int:
    for ep in range(cfg.cluster.nvlink_domain, 1, -1):
        if layout.ep % ep == 0 and holds_expert_groups(cfg.cluster, layout._replace(ep=ep)):
            return ep
    return 1


@error
def expert_capacity(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Padded expert inputs need a capacity factor. NCCL EP allows neither, DeepEP no padding."""
    model = cfg.model
    has_capacity = model.moe_expert_capacity_factor is not None
    pads = model.moe_pad_expert_input_to_capacity
    if pads and not has_capacity:
        message = "expert inputs are padded to a capacity, but no capacity factor is set."
    elif (model.dispatcher == "ncclep" and has_capacity) or (model.dispatcher == "deepep" and pads):
        message = f"{model.dispatcher} does not work with a capacity for each expert."
    elif has_capacity and model.moe_expert_capacity_factor == 0:
        message = "a capacity factor of 0 drops every token."
    else:
        return None
    return Finding(message, NO_EXPERT_CAPACITY)


@error
def rank_capacity(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A capacity for each rank needs HybridEP or NCCL EP, and the op fuser or grouped tensors."""
    model = cfg.model
    if model.moe_expert_rank_capacity_factor is None:
        return None
    backend = model.moe_flex_dispatcher_backend
    if backend not in ("hybridep", "ncclep"):
        message = f"a capacity for each rank needs the hybridep or ncclep backend, not {backend}."
    elif not model.use_transformer_engine_op_fuser and (
        backend == "ncclep" or not model.moe_use_grouped_tensor
    ):
        message = f"a capacity for each rank under {backend} needs the op fuser."
    else:
        return None
    return Finding(message, _NO_RANK_CAPACITY)


@error
def paged_stash(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The paged stash needs a capacity for each rank, fused kernels, and no offload in experts."""
    model = cfg.model
    if not model.moe_paged_stash:
        return None
    has_own_fusion = (
        model.moe_use_grouped_tensor
        and model.bias_activation_fusion
        and model.moe_mlp_glu_interleave_size is None
    )
    if model.moe_expert_rank_capacity_factor is None:
        message = "the paged stash needs model.moe_expert_rank_capacity_factor."
    elif INSIDE_EXPERTS.intersection(model.offload_modules or ()):
        message = "the paged stash holds the experts' activations, so they cannot be offloaded too."
    elif not (model.use_transformer_engine_op_fuser or has_own_fusion):
        message = "the paged stash needs the op fuser, or grouped tensors with a fused activation."
    else:
        return None
    return Finding(message, {"model.moe_paged_stash": False})


@error
def shared_expert_overlap(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Shared-expert overlap does not work with the allgather dispatcher, or with latent experts."""
    model = cfg.model
    if not (model.moe_shared_expert_overlap and model.moe_shared_expert_intermediate_size):
        return None
    if model.dispatcher != "allgather" and not model.moe_latent_size:
        return None
    return Finding(
        "a shared expert cannot overlap the allgather dispatcher, nor latent experts.",
        {"model.moe_shared_expert_overlap": False},
    )


@error
def hybridep_with_scheduled_packs(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """With CUDA graphs, HybridEP must be told to pad the uneven tokens of scheduled packs."""
    is_scheduled = cfg.passthrough.get("model.sequence_packing_scheduler")
    if not (is_scheduled and _uses_hybridep(cfg) and release_of(cfg).needs_padded_scheduled_packs):
        return None
    # Without graphs, Bridge turns the padding on by itself.
    if cfg.passthrough.get(_PADDING) or cfg.model.cuda_graph_impl == "none":
        return None
    padded: list[Remedy] = [] if _graphs_the_dispatch(cfg) else [{f"+{_PADDING}": True}]
    return Finding(
        "+model.sequence_packing_scheduler gives ranks uneven tokens, which HybridEP must pad.",
        *padded,
        USE_ALL_TO_ALL,
    )


@error
def hybridep_padding_in_graph(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """HybridEP's padding of uneven tokens waits for the host, which a CUDA graph cannot hold."""
    if not (cfg.passthrough.get(_PADDING) and _uses_hybridep(cfg) and _graphs_the_dispatch(cfg)):
        return None
    return Finding(
        f"+{_PADDING} waits for the host inside a CUDA graph, so the run fails at capture.",
        graphs_without(cfg, "moe", "moe_preprocess", "full_iteration"),
    )


def _uses_hybridep(cfg: ConfigContainer) -> bool:
    model = cfg.model
    return model.has_experts and model.dispatcher == "hybridep" and not model.moe_megakernel_backend


def _graphs_the_dispatch(cfg: ConfigContainer) -> bool:
    """Return whether a CUDA graph holds the step that prepares the tokens' dispatch."""
    model = cfg.model
    graphed = model.graphed_modules or ["moe"]
    holds_it = "moe" in graphed or "moe_preprocess" in graphed
    return model.graphs_whole_iteration or (model.graphs_by_layer and holds_it)
