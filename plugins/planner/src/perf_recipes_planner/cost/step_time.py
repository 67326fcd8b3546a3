"""The time of one step, from the loads of the stages."""

from typing import NamedTuple

import numpy as np

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value, exposed, larger, smaller, where
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.formats import Formats, uses_muon
from perf_recipes_planner.cost.kernels import has_dynamic_shapes
from perf_recipes_planner.cost.memory import Replicas, Sharded, offloaded_share, sharded_states
from perf_recipes_planner.cost.network import Network
from perf_recipes_planner.cost.parts import Load

# Assumed: PCIe 5 x16, and half of a Grace CPU's memory bandwidth for each of its two GPUs.
_PCIE_BYTES_PER_SECOND = 50e9
_GRACE_BYTES_PER_SECOND = 180e9
_HOST_UPDATES_PER_SECOND = 4e8
"""Assumed: parameters that one GPU's share of the CPUs takes through Adam."""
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

    @property
    def communication(self) -> float:
        """The sum of TP, CP, EP, DP and PP."""
        return self.tp + self.cp + self.ep + self.dp + self.pp


class Place(NamedTuple):
    """What a stage's time depends on beside its load."""

    num_gpus: Value
    tp: Value
    expert_ranks: Value
    pp: Value
    vp: Value
    micro_batches: Value
    nvlink_gpus: Value
    replicas: Replicas


class Pass(NamedTuple):
    """Seconds of one micro-batch through one stage."""

    total: Value
    host: Value
    ep: Value
    fsdp: Value


class StepTimeModel:
    def __init__(self, config: ConfigContainer, constants: Constants, share_on_gpu: float) -> None:
        gpu, overlap = config.cluster.hardware, config.comm_overlap
        self._constants, self._formats, self._config = constants, Formats.of(config), config
        self._streaming = constants.streaming_bytes_per_second(gpu)
        self._host_link = _GRACE_BYTES_PER_SECOND if gpu.has_nvlink_host else _PCIE_BYTES_PER_SECOND
        on_gpu = _OPTIMIZER_TRAFFIC_BYTES / self._streaming
        if uses_muon(config):
            model, rate = config.model, gpu.bf16_tflops * 1e12 * constants.matmul_efficiency(gpu)
            side = min(model.hidden_size, model.moe_ffn_hidden_size or model.hidden_size)
            on_gpu = on_gpu + _MUON_FLOPS_A_SIDE * side / rate
        # A gradient goes to the host and a weight comes back, both in FP32.
        on_host, share = 8 / self._host_link + 1 / _HOST_UPDATES_PER_SECOND, offloaded_share(config)
        self._update_seconds = on_gpu * (1 - share) + on_host * share
        self._share_offloaded = 1 - share_on_gpu
        self._sharded = sharded_states(config)
        self._overlaps_experts = bool(overlap.overlap_moe_expert_parallel_comm)
        self._waits_for_counts = has_dynamic_shapes(config.model)
        self._overlaps_reduce = overlap.overlap_grad_reduce is not False
        self._overlaps_gather = overlap.overlap_param_gather is not False

    def one_pass(self, load: Load, place: Place) -> Pass:
        constants, model = self._constants, self._config.model
        busy, exchange = load.compute_seconds + load.tp_seconds + load.cp_seconds, load.ep_seconds
        launch = load.launch_seconds
        if self._overlaps_experts:
            launch = launch * constants.launches_with_expert_overlap
            least = constants.expert_overlap_exposed
            if model.dispatcher == "alltoall":
                least = constants.all_to_all_overlap_exposed
            elif self._config.cluster.fabric == "efa":
                leaves = place.expert_ranks > place.nvlink_gpus
                least = where(leaves, constants.efa_proxy_overlap_exposed, least)
            # A forward pass needs a backward one beside it, which a step's first and last lack.
            paired = larger(1 - place.pp / place.micro_batches, 0.0)
            exchange = exchange - (1 - least) * paired * smaller(exchange, busy)
        on_gpu = busy + exchange
        # The host runs ahead where it can, so it costs little until it is as slow as the GPU.
        # Where it waits for each layer's token counts, it cannot run ahead of the exchange.
        cover = busy if self._waits_for_counts else on_gpu
        together = np.hypot(cover, launch)
        host = larger(together - cover, 0.0) + load.stall_seconds
        if self._share_offloaded or model.offloaded_modules:
            offloaded = load.offloaded_bytes + load.activation_bytes * self._share_offloaded
            host = host + larger(2 * offloaded / self._host_link - on_gpu, 0.0)
        fsdp = 0.0
        if self._sharded >= Sharded.GRADIENTS:
            # Gradients are reduced, and weights gathered, in every pass.
            reduce, gather = self._sync_seconds(load, place)
            moving = reduce + 2 * gather if self._sharded == Sharded.WEIGHTS else reduce
            gathered_bytes = load.dense_weight_bytes + load.expert_weight_bytes
            # A token exchange that needs the same NICs is no cover for it.
            cover = where(place.expert_ranks > place.nvlink_gpus, busy, on_gpu) + host
            fsdp = exposed(moving, cover, constants.dp_overlap_exposed)
            fsdp = fsdp + gathered_bytes * _FSDP_TRAFFIC_FACTOR / self._streaming
        elif model.tensor_parallel_num_weight_shards:
            moved = 2 * self._formats.gathered_weight_bytes + self._formats.gradient_bytes
            moving = self._network(place).gather_seconds(
                load.dense_trained * moved, place.replicas.sharing_dense_weights, place.tp
            )
            fsdp = exposed(moving, on_gpu + host, constants.dp_overlap_exposed)
        return Pass(on_gpu + host + fsdp, host, exchange, fsdp)

    def step(
        self,
        load: Load,
        place: Place,
        own: Pass,
        *,
        other_passes_seconds: Value,
        boundary_bytes: Value,
    ) -> StepTime:
        """Return the step's time if this stage is the slowest.

        `other_passes_seconds` is the time of one micro-batch through all the other stages.
        """
        constants, count, pp, vp = self._constants, place.micro_batches, place.pp, place.vp
        sends = 2 * vp * self._network(place).send_seconds(boundary_bytes, place.num_gpus)
        # Only the interleaved schedule overlaps its sends.
        hidden = exposed(sends, own.total, constants.pp_overlap_exposed)
        sends = where(vp > 1, hidden, where(pp > 1, sends, 0.0))
        state, replicas = load.dense_trained + load.expert_trained, place.replicas
        if self._sharded:
            state = load.dense_trained / replicas.dense + load.expert_trained / replicas.expert
        # Overlap has the last passes of a step to hide in: one, or PP of them when interleaved.
        sync = self._exposed_sync(load, place, own.total * where(vp > 1, pp, 1))
        straggling = own.total * (constants.straggling * np.log2(place.num_gpus))
        return StepTime(
            compute=count * load.compute_seconds,
            host=count * own.host + constants.step_overhead_seconds,
            tp=count * load.tp_seconds,
            cp=count * load.cp_seconds,
            ep=count * own.ep,
            dp=count * (own.fsdp + straggling) + sync,
            pp=count * (sends + own.host * (constants.pipeline_jitter * np.log2(pp))),
            bubble=(other_passes_seconds + (pp - 1) * sends) / vp,
            optimizer=state * self._update_seconds,
        )

    def _network(self, place: Place) -> Network:
        return Network(self._config.cluster, self._constants, place.nvlink_gpus)

    def _exposed_sync(self, load: Load, place: Place, cover: Value) -> Value:
        if self._sharded == Sharded.WEIGHTS:
            return 0.0
        reduce, gather = self._sync_seconds(load, place)
        least = self._constants.dp_overlap_exposed
        if self._overlaps_reduce:
            reduce = exposed(reduce, cover * 2 / 3, least)
        if self._overlaps_gather:
            gather = exposed(gather, cover / 3, least)
        return gather if self._sharded == Sharded.GRADIENTS else gather + reduce

    def _sync_seconds(self, load: Load, place: Place) -> tuple[Value, Value]:
        """Return the time to reduce a stage's gradients, and the time to gather its weights."""
        seconds = self._network(place).gather_seconds
        formats, replicas = self._formats, place.replicas
        shards = replicas.sharing_dense_weights
        dense_bytes = load.dense_trained / shards * formats.gradient_bytes
        # FSDP reduces each layer by itself.
        layers = self._config.model.num_layers if self._sharded >= Sharded.GRADIENTS else 1
        reduce = seconds(dense_bytes, replicas.dense // shards, place.tp * shards, layers)
        if self._config.model.has_experts:
            expert_bytes = load.expert_trained * formats.gradient_bytes
            reduce = reduce + seconds(expert_bytes, replicas.expert, place.expert_ranks, layers)
        if (
            self._sharded == Sharded.WEIGHTS and self._config.peft
        ):  # Frozen weights are gathered too.
            frozen = (load.dense_weight_bytes + load.expert_weight_bytes) / formats.weight_bytes
            return reduce, seconds(frozen * formats.gathered_weight_bytes, replicas.dense, place.tp)
        return reduce, reduce * (formats.gathered_weight_bytes / formats.gradient_bytes)
