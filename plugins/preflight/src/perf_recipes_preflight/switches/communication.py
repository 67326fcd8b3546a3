"""The speed switches for sharding, and for overlapping communication with compute."""

from typing import Any

from perf_recipes import ConfigContainer
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.switches.record import (
    EVERY_TRAIT,
    TRAINED,
    Harm,
    Switch,
    all_but,
    always_right,
    unproven,
)

_FSDP = "core/distributed/fsdp/mcore_fsdp_adapter.py"
_FSDP_PASSTHROUGHS = (
    "expert_data_parallel_sharding_strategy", "fsdp_all_gather_in_start_param_sync",
    "megatron_fsdp_cuda_graph_mode", "megatron_fsdp_use_decoupled_grad", "megatron_fsdp_version",
)  # fmt: skip
_NO_FSDP: dict[str, Any] = {
    "ddp.use_megatron_fsdp": False,
    "ddp.fsdp_double_buffer": False,
    "ddp.suggested_communication_unit_size": None,
    "model.init_model_with_meta_device": False,
    "checkpoint.ckpt_format": "torch_dist",
    **dict.fromkeys(f"+ddp.{name}" for name in _FSDP_PASSTHROUGHS),
    # Hybrid FSDP, which shards within groups of replicas.
    "+ddp.num_distributed_optimizer_instances": None,
    "+ddp.outer_dp_sharding_strategy": None,
    "+ddp.nccl_ub": None,
    "+ddp.fsdp_manual_registration": None,
}


def _without_fsdp(cfg: ConfigContainer) -> Remedy:
    """Without FSDP, MXFP8 parameters must be gathered in the gradient buffer."""
    precision = cfg.mixed_precision
    reuses = precision.name == "fp8mx" and precision.fp8_param_gather
    return _NO_FSDP | {"mixed_precision.reuse_grad_buf_for_mxfp8_param_ag": reuses}


SWITCHES = [
    always_right(
        "overlapped gradient reduction",
        "comm_overlap.overlap_grad_reduce",
        does="Reduces each bucket of gradients while the backward pass goes on.",
    ),
    always_right(
        "overlapped parameter gathering",
        "comm_overlap.overlap_param_gather",
        does="Gathers the updated weights while the next forward pass runs.",
    ),
    always_right(
        "aligned parameter gathering",
        "comm_overlap.align_param_gather",
        does="Starts the gathering of weights on all pipeline stages at the same time.",
    ),
    Switch.of_settings(
        "gathering during the optimizer step",
        {"comm_overlap.overlap_param_gather_with_optimizer_step": False},
        right_with=(),
        evidence="core/optimizer/optimizer.py: overlap_param_gather_with_optimizer_step",
        does="Gathers the first chunk's weights while the optimizer updates the others.",
    ),
    always_right(
        "averaging in the collective",
        "ddp.average_in_collective",
        does="Lets NCCL average the gradients, which saves a pass to scale them.",
    ),
    Switch.of_settings(
        "a count of gradient buckets",
        {"+ddp.num_buckets": None},
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        does="Cuts the gradients into this many buckets, to trade overlap against message size.",
    ),
    Switch.of_settings(
        "sequence parallelism",
        {"model.sequence_parallel": False},
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        needs_several_gpus=True,
        does="Splits the norms' and residuals' activations over the TP ranks, along the sequence.",
    ),
    Switch(
        name="TP overlap",
        is_on=lambda cfg: cfg.comm_overlap.tp_comm_overlap and cfg.model.sequence_parallel,
        off=lambda cfg: {"comm_overlap.tp_comm_overlap": False},
        right_with=EVERY_TRAIT,
        evidence="bridge/training/initialize.py: _initialize_tp_communicators",
        needs_several_gpus=True,
        keys=(
            "comm_overlap.tp_comm_overlap",
            "comm_overlap.tp_comm_overlap_cfg",
            "+comm_overlap.tp_comm_bootstrap_backend",
        ),
        does="Runs TP's collectives in pieces, beside the matmuls that they feed.",
    ),
    Switch.of_settings(
        "overlapped pipeline sends",
        {"comm_overlap.overlap_p2p_comm": None, "comm_overlap.batch_p2p_comm": None},
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        needs_several_gpus=True,
        does="Sends activations between pipeline stages while the next chunk computes.",
    ),
    Switch.of_settings(
        "a deferred embedding gradient",
        {
            "comm_overlap.defer_embedding_wgrad_compute": False,
            "comm_overlap.wgrad_deferral_limit": None,
        },
        right_with=all_but("adapters"),
        evidence=TRAINED,
        needs_several_gpus=True,
        does="Computes the output layer's weight gradient while the pipeline drains.",
    ),
    Switch(
        name="FSDP",
        is_on=lambda cfg: cfg.ddp.use_megatron_fsdp,
        off=_without_fsdp,
        keys=tuple(_NO_FSDP),
        # FSDP loads only checkpoints of its own, and `launch` refuses any other weights.
        right_with=all_but("adapters", "weights"),
        harms=(Harm(("adapters",), "under FSDP the base weights are lost as they are loaded"),),
        evidence=f"{_FSDP}: FullyShardedDataParallel",
        does="Shards weights, gradients and optimizer state over the data-parallel ranks.",
    ),
    Switch.of_settings(
        "sharding within groups of replicas",
        {
            "+ddp.num_distributed_optimizer_instances": None,
            "+ddp.outer_dp_sharding_strategy": None,
        },
        right_with=EVERY_TRAIT,
        evidence="core/distributed/fsdp/mcore_adapter_v1.py: num_distributed_optimizer_instances",
        needs_several_gpus=True,
        does="Shards within groups of replicas, so that most traffic stays on fast links.",
    ),
    Switch.of_settings(
        "buffers that are registered with NCCL",
        {"+ddp.nccl_ub": None, "+ddp.fsdp_manual_registration": None},
        right_with=EVERY_TRAIT,
        evidence="core/distributed/param_and_grad_buffer.py: nccl_ub",
        needs_several_gpus=True,
        does="Lets NCCL work on the buffers in place, with fewer SMs.",
    ),
    Switch.of_settings(
        "weights that are sharded beyond TP",
        {
            "model.tensor_parallel_num_weight_shards": None,
            "+model.expert_tensor_parallel_num_weight_shards": None,
            "+model.gtp_remat_opt_in_modules": None,
            "+dist.gtp_remat_nccl_ub": None,
            "+dist.gtp_remat_nccl_ub_collectives": None,
        },
        right_with=all_but("adapters"),
        evidence="bridge/models/conversion/model_bridge.py: _slice_gtp_weight",
        needs_several_gpus=True,
        does="Shards each dense weight over more GPUs, and gathers it just before its use.",
    ),
    Switch.of_settings(
        "a spawned writer of checkpoints",
        {"+checkpoint.async_write_results_mp_mode": None},
        right_with=EVERY_TRAIT,
        evidence="bridge/training/state.py: async_write_results_mp_mode",
        does="Writes checkpoints from a fresh process, which does not copy the rank's memory.",
    ),
    unproven(
        "no Gloo groups",
        "+dist.use_gloo_process_groups",
        evidence="bridge/training/optim.py: use_gloo_process_groups",
        on_when_false=True,
        does="Skips the creation of Gloo's process groups, which shortens the start.",
    ),
    Switch.of_settings(
        "streams of high priority",
        {"+dist.high_priority_stream_groups": None},
        right_with=EVERY_TRAIT,
        evidence="core/parallel_state.py: high_priority_stream_groups",
        does="Schedules the collectives of the named groups ahead of compute.",
    ),
]
