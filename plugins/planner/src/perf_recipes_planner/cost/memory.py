"""The memory of one pipeline stage."""

from enum import IntEnum
from typing import Literal, NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value, larger, where
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.formats import Formats
from perf_recipes_planner.cost.parts import Load
from perf_recipes_preflight import release_of

Verdict = Literal["fits", "tight", "does not fit"]

# The CUDA context, NCCL and the dispatchers. NVIDIA reports 4.9 to 7.3 GiB, the most with experts.
_LEAST_OUTSIDE_BYTES = 4.9 * 2**30
_OUTSIDE_WITH_EXPERTS_BYTES = 7.3 * 2**30
# Reserved over allocated. Measured: 1.045 without a pipeline, and 1.175 in a pipeline with experts,
# whose tensors of many sizes live for different times. What the plain allocator adds is assumed.
_RESERVE = 1.05
_RESERVE_IN_EXPERT_PIPELINE = 1.17
_PLAIN_ALLOCATOR_ADDS = 0.05
_USUAL_ERROR = 0.03
"""An estimate that is over the capacity by less is no proof."""
_HOST_OPTIMIZER_BYTES = 16
"""The host keeps a weight, its gradient and both moments, all in FP32."""


class Sharded(IntEnum):
    """What is sharded over the data-parallel replicas. Each level includes those below it."""

    NOTHING = 0
    OPTIMIZER = 1
    GRADIENTS = 2
    WEIGHTS = 3


_FSDP_STRATEGIES = {
    "no_shard": Sharded.NOTHING,
    "optim": Sharded.OPTIMIZER,
    "optim_grads": Sharded.GRADIENTS,
    "optim_grads_params": Sharded.WEIGHTS,
}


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
        weights = self.dense_weight_bytes + self.expert_weight_bytes
        gradients = self.dense_gradient_bytes + self.expert_gradient_bytes
        return weights + gradients + self.dense_optimizer_bytes + self.expert_optimizer_bytes


class Replicas(NamedTuple):
    """How many GPUs would each hold the same weight, were it not sharded."""

    dense: Value
    expert: Value
    sharing_dense_weights: Value
    """The dense replicas over which `tensor_parallel_num_weight_shards` shards a weight."""


def outside_pytorch_bytes(config: ConfigContainer) -> float:
    """Return the GPU memory that is in use beside what PyTorch reserves."""
    usual = _OUTSIDE_WITH_EXPERTS_BYTES if config.model.has_experts else _LEAST_OUTSIDE_BYTES
    return usual + release_of(config).extra_gpu_bytes


def has_headroom(config: ConfigContainer, reserved_bytes: Value) -> Value:
    return reserved_bytes + outside_pytorch_bytes(config) <= config.cluster.hardware.memory_bytes


def verdict(config: ConfigContainer, stage: StageMemory) -> Verdict:
    """Too large only if the tensors alone are: the allocator gives up its slack before it fails."""
    least = stage.peak_allocated_bytes * (1 - _USUAL_ERROR) + _LEAST_OUTSIDE_BYTES
    if least > config.cluster.hardware.memory_bytes:
        return "does not fit"
    return "fits" if has_headroom(config, stage.peak_reserved_bytes) else "tight"


def offloaded_share(config: ConfigContainer) -> float:
    """Return the share of the optimizer's state that is on the host."""
    optimizer = config.optimizer
    return (optimizer.optimizer_offload_fraction or 0.0) if optimizer.optimizer_cpu_offload else 0.0


def sharded_states(config: ConfigContainer) -> Sharded:
    if config.ddp.use_megatron_fsdp:
        return _FSDP_STRATEGIES[config.ddp.sharding_strategy]
    is_layer_wise = (config.optimizer.optimizer or "").startswith("dist_")
    is_distributed = config.optimizer.use_distributed_optimizer or is_layer_wise
    return Sharded.OPTIMIZER if is_distributed else Sharded.NOTHING


class MemoryModel:
    def __init__(self, config: ConfigContainer, constants: Constants) -> None:
        model = config.model
        self._formats, self._constants = Formats.of(config), constants
        self._sharded, self._state_on_host = sharded_states(config), offloaded_share(config)
        offloaded_layers = model.cpu_offloading_num_layers * model.cpu_offloading
        self.share_on_gpu = 1 - offloaded_layers / model.num_layers
        allocator = str(config.env_vars.get("PYTORCH_CUDA_ALLOC_CONF"))
        added = 0 if "expandable_segments:True" in allocator else _PLAIN_ALLOCATOR_ADDS
        in_pipeline = _RESERVE_IN_EXPERT_PIPELINE if model.has_experts else _RESERVE
        self._reserve = _RESERVE + added
        self._pipeline_reserve = in_pipeline + added

    def stage(
        self,
        load: Load,
        replicas: Replicas,
        *,
        in_flight: Value,
        working_bytes: Value,
        mask_bytes: Value,
        mask_scratch_bytes: float,
        layer_weight_bytes: Value,
        is_pipelined: Value,
    ) -> tuple[StageMemory, Value]:
        """Return the memory of one of a stage's GPUs, and the bytes that it keeps on the host."""
        formats, constants = self._formats, self._constants
        # The parameters whose optimizer state, and whose gradients, this GPU holds.
        dense_state, expert_state = load.dense_trained, load.expert_trained
        dense_gradients = load.dense_trained / replicas.sharing_dense_weights
        expert_gradients = load.expert_trained
        dense_weights = load.dense_weight_bytes / replicas.sharing_dense_weights
        expert_weights = load.expert_weight_bytes
        buffers = constants.workspace_bytes
        if self._sharded >= Sharded.OPTIMIZER:
            dense_state = dense_state / replicas.dense
            expert_state = expert_state / replicas.expert
        if self._sharded >= Sharded.GRADIENTS:
            dense_gradients, expert_gradients = dense_state, expert_state
            buffers = buffers + 4 * layer_weight_bytes  # Two layers' weights and gradients, whole.
        if self._sharded == Sharded.WEIGHTS:
            dense_weights = dense_weights / replicas.dense
            expert_weights = expert_weights / replicas.expert
        waiting = load.activation_bytes * in_flight
        working_bytes = working_bytes + load.replayed_bytes
        activations = (waiting * self.share_on_gpu + working_bytes) * constants.activation_overhead
        logits = load.loss_bytes * constants.activation_overhead
        activations = activations + mask_bytes * in_flight
        if mask_scratch_bytes:  # Masks are built before a micro-batch has any other tensor.
            own = load.activation_bytes * self.share_on_gpu + working_bytes + load.loss_bytes
            activations += larger(mask_scratch_bytes - own * constants.activation_overhead, 0.0)
        state, kept = dense_state + expert_state, 1 - self._state_on_host
        # The peak is in the backward pass or, with few activations, in the optimizer step.
        gradient_copy = state * kept * formats.gradient_copy_bytes
        sizes = (
            dense_weights,
            expert_weights,
            dense_gradients * formats.gradient_bytes,
            expert_gradients * formats.gradient_bytes,
            dense_state * (kept * formats.optimizer_bytes),
            expert_state * (kept * formats.optimizer_bytes),
            activations,
            logits,
            buffers + larger(gradient_copy - activations - logits, 0.0),
        )
        allocated = sum(sizes)
        reserved = allocated * where(is_pipelined, self._pipeline_reserve, self._reserve)
        on_host = state * (self._state_on_host * _HOST_OPTIMIZER_BYTES)
        on_host = on_host + waiting * (1 - self.share_on_gpu) + load.offloaded_bytes * in_flight
        return StageMemory(*sizes, allocated, reserved), on_host
