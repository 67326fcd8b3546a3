"""The memory of one pipeline stage."""

from typing import Literal, NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.calibration import Constants
from perf_recipes_planner.cost.formats import Formats
from perf_recipes_planner.cost.parts import Load, Parts

Verdict = Literal["fits", "tight", "does not fit"]

OUTSIDE_PYTORCH_BYTES = 2.5 * 2**30
"""The CUDA context, NCCL and the dispatchers. Assumed: logs show only PyTorch's memory."""
HEADROOM = 0.05
# Reserved over allocated. Measured: 1.045 without a pipeline, and 1.175 in a pipeline with experts,
# whose tensors of many sizes live for different times. What the plain allocator adds is assumed.
_RESERVE, _RESERVE_IN_EXPERT_PIPELINE, _PLAIN_ALLOCATOR_ADDS = 1.05, 1.17, 0.05
_FSDP_SHARDS = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}


class StageMemory(NamedTuple):
    """Bytes on each GPU of a stage, at its peak. The parts add up to what is allocated."""

    dense_weight_bytes: float
    expert_weight_bytes: float
    dense_gradient_bytes: float
    expert_gradient_bytes: float
    dense_optimizer_bytes: float
    expert_optimizer_bytes: float
    activation_bytes: float
    logit_bytes: float
    buffer_bytes: float
    peak_allocated_bytes: float
    peak_reserved_bytes: float

    @property
    def state_bytes(self) -> float:
        """Weights, gradients and optimizer state, which no recompute shrinks."""
        return sum(self[:6])


class Replicas(NamedTuple):
    """How many GPUs would each hold the same weight, were it not sharded."""

    dense: int
    expert: int
    sharing_dense_weights: int
    """Of the dense ones, those that `tensor_parallel_num_weight_shards` shards it over."""


def verdict(stage: StageMemory, capacity_bytes: float) -> Verdict:
    """Too large only if the tensors alone are: the allocator gives up its slack before it fails."""
    if stage.peak_allocated_bytes > capacity_bytes:
        return "does not fit"
    needed = stage.peak_reserved_bytes + OUTSIDE_PYTORCH_BYTES
    return "tight" if needed > (1 - HEADROOM) * capacity_bytes else "fits"


def sharded_states(config: ConfigContainer) -> int:
    """How many of optimizer state, gradients and weights are sharded over the replicas."""
    if config.ddp.use_megatron_fsdp:
        return _FSDP_SHARDS[config.ddp.sharding_strategy]
    is_layer_wise = (config.optimizer.optimizer or "").startswith("dist_")
    return int(config.optimizer.use_distributed_optimizer or is_layer_wise)


class MemoryModel:
    def __init__(self, config: ConfigContainer, constants: Constants) -> None:
        model = config.model
        self._formats, self._constants = Formats.of(config), constants
        self._sharded = sharded_states(config)
        offloaded_layers = model.cpu_offloading_num_layers * model.cpu_offloading
        self.share_on_gpu = 1 - offloaded_layers / model.num_layers
        is_expandable = "expandable_segments:True" in str(
            config.env_vars.get("PYTORCH_CUDA_ALLOC_CONF")
        )
        added = 0 if is_expandable else _PLAIN_ALLOCATOR_ADDS
        self._reserve = _RESERVE + added
        self._pipeline_reserve = (
            _RESERVE_IN_EXPERT_PIPELINE if model.has_experts else _RESERVE
        ) + added

    def stage(
        self,
        load: Load,
        parts: Parts,
        in_flight: float,
        pp: int,
        sharing: Replicas,
    ) -> StageMemory:
        replicas, expert_replicas, weight_shards = sharing
        formats, sharded, constants = self._formats, self._sharded, self._constants
        dense, expert = load.dense_trained, load.expert_trained
        dense_weights, expert_weights = load.dense_weight_bytes, load.expert_weight_bytes
        dense_state, expert_state = dense, expert
        buffers = constants.workspace_bytes
        if sharded >= 1:
            dense_state, expert_state = dense / replicas, expert / expert_replicas
        if weight_shards > 1:
            dense, dense_weights = dense / weight_shards, dense_weights / weight_shards
        if sharded >= 2:
            dense, expert = dense_state, expert_state
            buffers += 4 * parts.layer_weight_bytes  # Two layers' weights and gradients, whole.
        if sharded == 3:
            dense_weights, expert_weights = (
                dense_weights / replicas,
                expert_weights / expert_replicas,
            )
        activations = load.activation_bytes * in_flight * self.share_on_gpu + parts.working_bytes
        activations *= constants.activation_overhead
        logits = load.loss_bytes * constants.activation_overhead
        # The peak is in the backward pass or, with few activations, in the optimizer step.
        gradient_copy = (dense_state + expert_state) * formats.gradient_copy_bytes
        if gradient_copy > activations + logits:
            buffers += gradient_copy - activations - logits
        sizes = (
            dense_weights,
            expert_weights,
            dense * formats.gradient_bytes,
            expert * formats.gradient_bytes,
            dense_state * formats.optimizer_bytes,
            expert_state * formats.optimizer_bytes,
            activations,
            logits,
            buffers,
        )
        allocated = sum(sizes)
        reserved = allocated * (self._pipeline_reserve if pp > 1 else self._reserve)
        return StageMemory(*sizes, allocated, reserved)
