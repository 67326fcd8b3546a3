"""The time of one step, from the loads of the stages."""

from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.calibration import Constants
from perf_recipes_planner.cost.formats import Formats, uses_muon
from perf_recipes_planner.cost.memory import Replicas, sharded_states
from perf_recipes_planner.cost.network import Network, networks
from perf_recipes_planner.cost.parts import Load
from perf_recipes_preflight import Layout, nvlink_gpus

# Assumed: PCIe 5 x16, and half of a Grace CPU's memory bandwidth for each of its two GPUs.
_PCIE_BYTES_PER_SECOND, _GRACE_BYTES_PER_SECOND = 50e9, 180e9
_FSDP_TRAFFIC_FACTOR = 4
"""Memory traffic over the weights' size: unpacking them, and clearing and packing gradients."""
_OPTIMIZER_TRAFFIC_BYTES = 44
"""For each parameter: Adam's state both ways, and the copies, norm and casts around it."""
_MUON_FLOPS_A_SIDE = 30
"""For each parameter and unit of its matrix's shorter side: five rounds of three matmuls."""


class StepTime(NamedTuple):
    """Seconds of a step on the slowest stage. Communication counts only where it is exposed."""

    compute: float
    host: float
    """Waiting for kernel launches, token counts and offloaded activations."""
    tp: float
    cp: float
    ep: float
    dp: float
    pp: float
    bubble: float
    optimizer: float


class Pass(NamedTuple):
    """Seconds of one micro-batch through one stage."""

    total: float
    host: float
    ep: float
    fsdp: float


class StepTimeModel:
    def __init__(self, config: ConfigContainer, constants: Constants, share_on_gpu: float) -> None:
        gpu, overlap = config.cluster.hardware, config.comm_overlap
        self._constants, self._formats = constants, Formats.of(config)
        self._cluster, self._networks = config.cluster, networks(config.cluster, constants)
        self._streaming = constants.streaming_bytes_per_second(gpu)
        self._host_link = (
            _GRACE_BYTES_PER_SECOND if gpu.has_multi_node_nvlink else _PCIE_BYTES_PER_SECOND
        )
        self._update_seconds = _OPTIMIZER_TRAFFIC_BYTES / self._streaming
        if uses_muon(config):
            model, rate = config.model, gpu.bf16_tflops * 1e12 * constants.matmul_efficiency(gpu)
            side = min(model.hidden_size, model.moe_ffn_hidden_size or model.hidden_size)
            self._update_seconds += _MUON_FLOPS_A_SIDE * side / rate
        self._share_offloaded = 1 - share_on_gpu
        self._sharded = sharded_states(config)
        self._overlaps_experts = bool(overlap.overlap_moe_expert_parallel_comm)
        self._overlaps_reduce = overlap.overlap_grad_reduce is not False
        self._overlaps_gather = overlap.overlap_param_gather is not False

    def one_pass(self, load: Load, layout: Layout, replicas: Replicas) -> Pass:
        constants = self._constants
        busy, exchange = load.compute_seconds + load.tp_seconds + load.cp_seconds, load.ep_seconds
        if self._overlaps_experts:
            exchange -= (1 - constants.expert_overlap_exposed) * min(exchange, busy)
        on_gpu = busy + exchange
        # The host runs ahead where it can, so it costs little until it is as slow as the GPU.
        host = (on_gpu**3 + load.launch_seconds**3) ** (1 / 3) - on_gpu + load.stall_seconds
        if offloaded := load.offloaded_bytes + load.activation_bytes * self._share_offloaded:
            host += max(0.0, 2 * offloaded / self._host_link - on_gpu)
        fsdp = 0.0
        if self._sharded >= 2:  # Gradients are reduced, and weights gathered, in every pass.
            reduce, gather = self._sync_seconds(load, layout, replicas)
            fsdp = reduce + 2 * gather * (self._sharded == 3)
            # Assumed: beside experts nothing hides it, as no measured run shows that anything does.
            if not load.expert_weight_bytes:
                fsdp = max(fsdp * constants.dp_overlap_exposed, fsdp - on_gpu)
            gathered_bytes = load.dense_weight_bytes + load.expert_weight_bytes
            fsdp += gathered_bytes * _FSDP_TRAFFIC_FACTOR / self._streaming
        elif (shards := replicas.sharing_dense_weights) > 1:
            moved = 2 * self._formats.gathered_weight_bytes + self._formats.gradient_bytes
            fsdp = self._network(layout).gather_seconds(
                load.dense_trained * moved, shards, layout.tp
            )
            fsdp = max(fsdp * constants.dp_overlap_exposed, fsdp - on_gpu)
        return Pass(on_gpu + host + fsdp, host, exchange, fsdp)

    def step(
        self,
        layout: Layout,
        load: Load,
        slowest: Pass,
        *,
        mean_pass_seconds: float,
        boundary_bytes: float,
        replicas: Replicas,
    ) -> StepTime:
        count, pp, vp = layout.micro_batches, layout.pp, layout.virtual_stages or 1
        sends = 0.0
        if pp > 1:
            # Only the interleaved schedule overlaps its sends.
            sends = 2 * vp * self._network(layout).send_seconds(boundary_bytes, layout.num_gpus)
            if vp > 1:
                sends = max(sends * self._constants.tp_overlap_exposed, sends - slowest.total)
        state = load.dense_trained + load.expert_trained
        if self._sharded:
            state = load.dense_trained / replicas.dense + load.expert_trained / replicas.expert
        # Overlap has the last passes of a step to hide in: one, or PP of them when interleaved.
        cover = slowest.total * (pp if vp > 1 else 1)
        return StepTime(
            count * load.compute_seconds,
            count * slowest.host,
            count * load.tp_seconds,
            count * load.cp_seconds,
            count * slowest.ep,
            count * slowest.fsdp + self._exposed_sync(load, layout, replicas, cover),
            count * sends,
            (pp - 1) * (mean_pass_seconds + sends) / vp,
            state * self._update_seconds,
        )

    def _network(self, layout: Layout) -> Network:
        return self._networks(nvlink_gpus(self._cluster, layout))

    def _exposed_sync(self, load: Load, layout: Layout, replicas: Replicas, cover: float) -> float:
        if self._sharded == 3:
            return 0.0
        reduce, gather = self._sync_seconds(load, layout, replicas)
        least = self._constants.dp_overlap_exposed
        if self._overlaps_reduce:
            reduce = max(reduce * least, reduce - cover * 2 / 3)
        if self._overlaps_gather:
            gather = max(gather * least, gather - cover / 3)
        return gather if self._sharded == 2 else gather + reduce

    def _sync_seconds(self, load: Load, layout: Layout, replicas: Replicas) -> tuple[float, float]:
        """Reducing the gradients, and gathering the weights."""
        seconds, formats = self._network(layout).gather_seconds, self._formats
        shards = replicas.sharing_dense_weights
        dense_bytes = load.dense_trained / shards * formats.gradient_bytes
        reduce = seconds(dense_bytes, replicas.dense // shards, layout.tp * shards)
        if load.expert_trained:
            stride = layout.ep * layout.expert_tp
            reduce += seconds(load.expert_trained * formats.gradient_bytes, replicas.expert, stride)
        gather = reduce * formats.gathered_weight_bytes / formats.gradient_bytes
        if self._sharded == 3 and not load.expert_trained:  # Frozen weights are gathered too.
            frozen = (load.dense_weight_bytes + load.expert_weight_bytes) / formats.weight_bytes
            gather = seconds(frozen * formats.gathered_weight_bytes, replicas.dense, layout.tp)
        return reduce, gather
