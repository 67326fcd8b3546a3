"""Rules on the environment variables that a config pins."""

from perf_recipes import ConfigContainer
from perf_recipes_preflight.layers.attention import attention_backend
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.rulebook import Finding, error, warning
from perf_recipes_preflight.rules.overlap import overlaps_tp

_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"
_ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
_REUSE = "graph_capture_record_stream_reuse"
_ATTENTION_VARIABLES = {
    "flash": "NVTE_FLASH_ATTN",
    "fused": "NVTE_FUSED_ATTN",
    "unfused": "NVTE_UNFUSED_ATTN",
}
_HYBRIDEP_VARIABLES = (
    "NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN",
    "NVLINK_DOMAIN_SIZE",
    "USE_MNNVL",
)


def _unpin(*names: str) -> dict[str, None]:
    return {f"env_vars.{name}": None for name in names}


@error
def fsdp_connections(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """FSDP refuses CUDA_DEVICE_MAX_CONNECTIONS=1."""
    if not cfg.ddp.use_megatron_fsdp or cfg.env_vars.get(_CONNECTIONS) != 1:
        return None
    return Finding(f"FSDP refuses {_CONNECTIONS}=1.", _unpin(_CONNECTIONS))


@error
def offload_environment(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Fine-grained offload needs NVTE_CPU_OFFLOAD_V1=1."""
    name = "NVTE_CPU_OFFLOAD_V1"
    if not cfg.model.fine_grained_activation_offloading or cfg.env_vars.get(name, 1) == 1:
        return None
    return Finding(f"fine-grained offload needs {name}=1, not {cfg.env_vars[name]}.", _unpin(name))


@error
def attention_environment(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """NVTE_FLASH_ATTN, NVTE_FUSED_ATTN and NVTE_UNFUSED_ATTN must match the attention backend."""
    if cfg.env_vars.keys().isdisjoint(_ATTENTION_VARIABLES.values()):
        return None
    backend = attention_backend(cfg)
    needed = {
        name: int(backend in (kernel, "auto")) for kernel, name in _ATTENTION_VARIABLES.items()
    }
    wrong = [name for name, value in needed.items() if cfg.env_vars.get(name, value) != value]
    if not wrong:
        return None
    return Finding(
        f"{wrong[0]} is pinned to {cfg.env_vars[wrong[0]]}, but the {backend} attention backend "
        f"needs {needed[wrong[0]]}.",
        _unpin(*wrong),
        advice="choose the kernel with model.attention_backend",
    )


def _allocator_options(cfg: ConfigContainer) -> list[str]:
    return str(cfg.env_vars.get(_ALLOCATOR, "")).replace(" ", "").split(",")


@error
def graph_registration(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Transformer Engine's graphs refuse expandable segments unless NCCL_GRAPH_REGISTER=0."""
    if cfg.model.cuda_graph_impl != "transformer_engine":
        return None
    pinned = cfg.env_vars.get("NCCL_GRAPH_REGISTER")
    if pinned == 0 or "expandable_segments:True" not in _allocator_options(cfg):
        return None
    message = "CUDA graphs with expandable segments need NCCL_GRAPH_REGISTER=0."
    return Finding(message, {"env_vars.NCCL_GRAPH_REGISTER": 0})


@warning
def graph_allocator(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A whole-step graph can run out of memory at capture unless the allocator reuses blocks."""
    if not cfg.model.graphs_whole_iteration:
        return None
    if f"{_REUSE}:True" in (options := _allocator_options(cfg)):
        return None
    kept = [option for option in options if option and not option.startswith(_REUSE)]
    return Finding(
        f"without {_REUSE}:True, memory that is freed inside a whole-step graph is not reused, so "
        "its capture takes more than is estimated.",
        {
            f"env_vars.{_ALLOCATOR}": ",".join([*kept, f"{_REUSE}:True"]),
            "env_vars.TORCH_NCCL_AVOID_RECORD_STREAMS": 0,
        },
    )


@warning
def connections_defeat_overlap(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The pinned CUDA_DEVICE_MAX_CONNECTIONS prevents an overlap that the config turns on."""
    if (pinned := cfg.env_vars.get(_CONNECTIONS)) is None or cfg.ddp.use_megatron_fsdp:
        return None
    best, overlap = cfg.derived_environment()[_CONNECTIONS], cfg.comm_overlap
    both_are_off = overlap.overlap_grad_reduce is False and overlap.overlap_param_gather is False
    overlaps_dp = layout.dp > 1 and not both_are_off
    if pinned == 1 and layout.tp * layout.cp == 1 and overlaps_dp:
        effect = "with TP=CP=1 puts all work in one queue, so nothing will overlap"
    elif pinned == 1 and overlap.overlap_moe_expert_parallel_comm:
        effect = "puts all work in one queue, so the token exchange will not overlap"
    elif pinned != 1 and best == "1" and overlaps_tp(cfg, layout):
        effect = f"lets {cfg.cluster.gpu} reorder TP's collectives, which then overlap poorly"
    else:
        return None
    return Finding(
        f"{_CONNECTIONS}={pinned} {effect}; {best} suits this layout.", _unpin(_CONNECTIONS)
    )


@warning
def hybridep_environment(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A pinned HybridEP variable disagrees with the layout and the hardware."""
    if cfg.model.dispatcher != "hybridep" or cfg.env_vars.keys().isdisjoint(_HYBRIDEP_VARIABLES):
        return None
    derived, final = cfg.derived_environment(), cfg.environment()
    if not (stale := [name for name in _HYBRIDEP_VARIABLES if final[name] != derived[name]]):
        return None
    return Finding(
        " ".join(
            f"{name} is pinned to {final[name]}, but EP={layout.ep} on {cfg.cluster.gpu} needs "
            f"{derived[name]}."
            for name in stale
        ),
        _unpin(*stale),
    )
