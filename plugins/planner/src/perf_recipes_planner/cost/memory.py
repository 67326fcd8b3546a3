"""The memory of one pipeline stage."""

from typing import Literal, NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value, larger, where
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.formats import Formats
from perf_recipes_planner.cost.parts import Load

Verdict = Literal["fits", "tight", "does not fit"]

# The CUDA context, NCCL and the dispatchers. NVIDIA reports 4.9 to 7.3 GiB, the most with experts,
# and 3 to 4 more in the image of Bridge 0.8.
_LEAST_OUTSIDE_BYTES, _OUTSIDE_WITH_EXPERTS_BYTES = 4.9 * 2**30, 7.3 * 2**30
_MORE_OUTSIDE_BYTES = {"0.6": 0.0}
_MORE_OUTSIDE_IN_NEWER_BYTES = 3.5 * 2**30
# Reserved over allocated. Measured: 1.045 without a pipeline, and 1.175 in a pipeline with experts,
# whose tensors of many sizes live for different times. What the plain allocator adds is assumed.
_RESERVE, _RESERVE_IN_EXPERT_PIPELINE, _PLAIN_ALLOCATOR_ADDS = 1.05, 1.17, 0.05
_USUAL_ERROR = 0.03
"""An estimate that is over the capacity by less is no proof."""
_HOST_OPTIMIZER_BYTES = 16
"""The host keeps a weight, its gradient and both moments, all in FP32."""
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

    dense: Value
    expert: Value
    sharing_dense_weights: Value
    """Of the dense ones, those that `tensor_parallel_num_weight_shards` shards it over."""


def outside_pytorch_bytes(config: ConfigContainer) -> float:
    """What to leave free beside what PyTorch reserves."""
    usual = _OUTSIDE_WITH_EXPERTS_BYTES if config.model.has_experts else _LEAST_OUTSIDE_BYTES
    return usual + _MORE_OUTSIDE_BYTES.get(config.cluster.engine, _MORE_OUTSIDE_IN_NEWER_BYTES)


def has_headroom(config: ConfigContainer, reserved_bytes: Value) -> Value:
    return reserved_bytes + outside_pytorch_bytes(config) <= config.cluster.hardware.memory_bytes


def verdict(config: ConfigContainer, stage: StageMemory) -> Verdict:
    """Too large only if the tensors alone are: the allocator gives up its slack before it fails."""
    least = stage.peak_allocated_bytes * (1 - _USUAL_ERROR) + _LEAST_OUTSIDE_BYTES
    if least > config.cluster.hardware.memory_bytes:
        return "does not fit"
    return "fits" if has_headroom(config, stage.peak_reserved_bytes) else "tight"


def offloaded_share(config: ConfigContainer) -> float:
    """Of the optimizer's state. The engine's own default is none of it."""
    optimizer = config.optimizer
    return (optimizer.optimizer_offload_fraction or 0.0) if optimizer.optimizer_cpu_offload else 0.0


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
        self._sharded, self._state_on_host = sharded_states(config), offloaded_share(config)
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
        replicas: Replicas,
        *,
        in_flight: Value,
        working_bytes: Value,
        layer_weight_bytes: Value,
        is_pipelined: Value,
    ) -> tuple[StageMemory, Value]:
        """A GPU's memory, and the bytes that it keeps on the host."""
        formats, sharded, constants = self._formats, self._sharded, self._constants
        dense, expert = dense_state, expert_state = load.dense_trained, load.expert_trained
        dense_weights, expert_weights = load.dense_weight_bytes, load.expert_weight_bytes
        buffers = constants.workspace_bytes
        if sharded >= 1:
            dense_state, expert_state = dense / replicas.dense, expert / replicas.expert
        dense = dense / replicas.sharing_dense_weights
        dense_weights = dense_weights / replicas.sharing_dense_weights
        if sharded >= 2:
            dense, expert = dense_state, expert_state
            buffers = buffers + 4 * layer_weight_bytes  # Two layers' weights and gradients, whole.
        if sharded == 3:
            dense_weights = dense_weights / replicas.dense
            expert_weights = expert_weights / replicas.expert
        waiting = load.activation_bytes * in_flight
        activations = (waiting * self.share_on_gpu + working_bytes) * constants.activation_overhead
        logits = load.loss_bytes * constants.activation_overhead
        state, kept = dense_state + expert_state, 1 - self._state_on_host
        # The peak is in the backward pass or, with few activations, in the optimizer step.
        gradient_copy = state * kept * formats.gradient_copy_bytes
        sizes = (
            dense_weights,
            expert_weights,
            dense * formats.gradient_bytes,
            expert * formats.gradient_bytes,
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
