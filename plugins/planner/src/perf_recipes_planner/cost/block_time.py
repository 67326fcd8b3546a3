"""How long a block takes on one GPU, for one micro-batch and both passes."""

from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value, where
from perf_recipes_planner.cost.block_traffic import BlockTraffic
from perf_recipes_planner.cost.blocks import BF16_BYTES, Block, activation_width
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.formats import Formats
from perf_recipes_planner.cost.kernels import KernelCounter, has_dynamic_shapes
from perf_recipes_planner.cost.shard import Shard
from perf_recipes_planner.cost.stack import Stack
from perf_recipes_preflight import Matmul

_UNFUSED_PERMUTE_FACTOR = 3
_TUNED_HEAD_WIDTH = 128
_PASSES_TO_REMAKE = 3
"""Reads and writes of a tensor when selective recompute makes it again."""
_PASSES_A_RING_STEP = 12
"""Reads and writes of the output in each step of CP's ring, to merge it and sum its gradients."""


class BlockTime(NamedTuple):
    compute_seconds: Value
    launch_seconds: Value
    """On the host, beside the GPU's work."""
    stall_seconds: Value
    tp_seconds: Value
    cp_seconds: Value
    ep_seconds: Value


class BlockTimer:
    def __init__(self, config: ConfigContainer, stack: Stack, constants: Constants) -> None:
        gpu, precision = config.cluster.hardware, config.mixed_precision
        self._config, self._model = config, config.model
        self._stack, self._constants = stack, constants
        self._formats, self._hbm = Formats.of(config), gpu.hbm_gb_per_second * 1e9
        self._kernels = KernelCounter(config, stack, constants)
        self._launch_seconds = constants.host_launch_seconds(gpu)
        if config.task != "pretrain":
            self._launch_seconds = self._launch_seconds * constants.launches_in_fine_tuning
        if config.model.has_experts and not config.model.moe_router_force_load_balancing:
            self._launch_seconds = self._launch_seconds * constants.launches_with_real_routing
        self._streaming = constants.streaming_bytes_per_second(gpu)
        sustained = gpu.bf16_tflops * 1e12 * constants.matmul_efficiency(gpu)
        power_limit = constants.bf16_matmul_blackwell if gpu.is_blackwell_or_later else 1
        self._bf16_rate = sustained * power_limit
        # The first and last layers can stay in BF16.
        bf16_layers = precision.num_layers_at_start_in_bf16 + precision.num_layers_at_end_in_bf16
        in_bf16 = min(1, precision.first_last_layers_bf16 * bf16_layers / config.model.num_layers)
        self._quantized_rate = 1 / (in_bf16 / self._bf16_rate + (1 - in_bf16) / self._matmul_rate())
        self._attention_rate = sustained * constants.attention_efficiency(gpu)
        if precision.fp8_dot_product_attention and self._formats.cast_bytes:
            self._attention_rate = self._attention_rate * constants.fp8_attention

    def _matmul_rate(self) -> Value:
        """Return the FLOP/s that large matmuls sustain in the config's precision."""
        gpu, precision = self._config.cluster.hardware, self._config.mixed_precision
        constants = self._constants
        sustained = constants.matmul_efficiency(gpu) * 1e12
        if precision.fp4:
            return (gpu.fp4_tflops or 0) * sustained * constants.fp4_matmul
        if not precision.fp8:
            return self._bf16_rate
        if not self._formats.has_blocks:
            efficiency = constants.fp8_matmul
        elif gpu.is_blackwell_or_later:
            efficiency = constants.mxfp8_matmul
        else:
            efficiency = constants.blockwise_matmul
        return (gpu.fp8_tflops or 0) * sustained * efficiency

    def recomputed(self, time: BlockTime, block: Block) -> BlockTime:
        """Return a block's time with its forward pass run twice.

        The forward pass is about a third of the compute, and half of the launches and traffic.
        """
        is_frozen = self._stack.is_frozen(block)
        arithmetic = 1 + self._constants.forward_share * (1.5 if is_frozen else 1)
        return BlockTime(
            compute_seconds=time.compute_seconds * arithmetic,
            launch_seconds=time.launch_seconds * 1.5,
            stall_seconds=time.stall_seconds * (2 if block.experts else 1),
            tp_seconds=time.tp_seconds * 1.5,
            cp_seconds=time.cp_seconds * arithmetic,
            ep_seconds=time.ep_seconds * 1.5,
        )

    def time(self, block: Block, shard: Shard) -> BlockTime:
        model, constants = self._model, self._constants
        tokens, own_tokens = shard.tokens(model.seq_length, block.tokens_per_sample)
        passes = self._stack.passes(block)
        traffic = BlockTraffic(self._config, constants, self._formats, shard)
        kernels = self._kernels.kernels(block, shard)
        attention = self._attention_seconds(block, shard, tokens)
        compute = attention + self._scan_seconds(block, shard, tokens)
        compute = compute + kernels.on_gpu * constants.kernel_seconds
        streamed = own_tokens * block.streamed_width
        if block.kv_width and not block.head_exchange_width:
            merged = _PASSES_A_RING_STEP * block.attention_width / shard.tp
            streamed = streamed + tokens * merged * (shard.cp - 1)
        compute = compute + streamed * BF16_BYTES / self._streaming
        for matmul in block.matmuls:
            rows = own_tokens if matmul.split == "tokens" else tokens
            seconds = self._matmul_seconds(matmul, rows, shard.tp, passes)
            if matmul.recomputed_by in model.recomputed_modules:
                seconds = seconds * (passes + 1) / passes
            seconds = seconds + self._cast_seconds(matmul, rows, shard.tp)
            compute = compute + seconds + self._adapter_seconds(matmul, rows / shard.tp)
        launch = kernels.launched * self._launch_seconds
        stall = exchange = 0.0
        if block.experts:
            busiest = own_tokens * shard.busiest_share(model, constants)
            compute = compute + self._expert_seconds(block, shard, busiest, passes)
            exchange = traffic.exchange_seconds(block, busiest)
            if has_dynamic_shapes(model):
                waited_for = launch * constants.launches_exposed_after_stall
                stall = constants.routing_stall_seconds + waited_for
        elif block.kind == "vision":
            stall = constants.sample_seconds_with_images * shard.micro_batch
        is_tower = bool(block.tokens_per_sample)  # CP does not split a tower's tokens.
        time = BlockTime(
            compute_seconds=compute,
            launch_seconds=launch,
            stall_seconds=stall,
            tp_seconds=traffic.tp_seconds(block, tokens, compute - attention),
            cp_seconds=0.0 if is_tower else traffic.cp_seconds(block, tokens, attention),
            ep_seconds=exchange,
        )
        return self._with_selective_recompute(time, block, own_tokens, attention)

    def _with_selective_recompute(
        self, time: BlockTime, block: Block, tokens: Value, attention_seconds: Value
    ) -> BlockTime:
        modules = self._model.recomputed_modules
        if not modules:
            return time
        if block.recomputed_by in modules:
            return self.recomputed(time, block)
        remade = [saved for saved in block.saved if set(modules).intersection(saved.recomputed_by)]
        width = sum(
            saved.width * (block.top_k if saved.place.startswith("routed") else 1)
            for saved in remade
        )
        extra = _PASSES_TO_REMAKE * width * tokens * BF16_BYTES / self._streaming
        checkpoints = len(remade)
        if "core_attn" in modules and block.attention_width:
            extra = extra + attention_seconds / 3  # Its forward pass.
            checkpoints += 1
        # Each checkpoint adds kernels and hooks, about a tenth of what the block launches.
        return time._replace(
            compute_seconds=time.compute_seconds + extra,
            launch_seconds=time.launch_seconds * (1 + checkpoints / 10),
        )

    def _matmul_seconds(
        self, matmul: Matmul, rows: Value, shards: Value, passes: int, groups: Value = 1
    ) -> Value:
        inputs = matmul.inputs / (shards if matmul.split == "inputs" else 1)
        outputs = matmul.outputs / (shards if matmul.split == "outputs" else 1)
        rate = self._quantized_rate if matmul.is_quantized else self._bf16_rate
        operand = self._formats.operand_bytes if matmul.is_quantized else BF16_BYTES
        # Each pass reads two tensors and writes a third; the weight gradient is read and written.
        gradient = 2 * self._formats.gradient_bytes
        if self._model.gradient_accumulation_fusion is False:
            gradient += 2 * BF16_BYTES
        traffic = rows * (inputs + outputs) * ((passes - 1) * operand + BF16_BYTES)
        weights = groups * inputs * outputs * (2 * operand + gradient * (passes - 2))
        waiting = traffic * (self._constants.matmul_traffic_exposed / self._hbm)
        waiting = waiting + weights * (self._constants.weight_traffic_exposed / self._hbm)
        return matmul.copies * (2 * passes * rows * inputs * outputs / rate + waiting)

    def _adapter_seconds(self, matmul: Matmul, rows: Value) -> Value:
        """An adapter does little arithmetic, but passes over its input and its output."""
        if not self._stack.is_adapted(matmul):
            return 0.0
        traffic = rows * (3 * matmul.inputs + 6 * matmul.outputs) * BF16_BYTES
        return matmul.copies * traffic / self._streaming

    def _cast_seconds(self, matmul: Matmul, rows: Value, shards: Value) -> Value:
        if not (matmul.is_quantized and self._formats.cast_bytes):
            return 0.0
        # The unsplit side is quantized before it is gathered, so TP divides both sides.
        values = (
            rows * (matmul.inputs + matmul.outputs) / (1 if matmul.split == "tokens" else shards)
        )
        return values * self._formats.cast_bytes / self._streaming

    def _attention_seconds(self, block: Block, shard: Shard, tokens: Value) -> Value:
        if not block.attention_width:
            return 0.0
        span = self._model.seq_length if block.attends_sparsely else self._stack.attended_tokens()
        reach = block.reach(block.tokens_per_sample or span)
        forward_flops = 2 * block.attention_width / shard.tp * reach * tokens
        flops = 3 * forward_flops  # The backward pass does twice as much.
        rate = self._attention_rate
        if block.attends_sparsely:
            rate = rate * self._constants.attention_gathering_keys
        elif block.attention_width != _TUNED_HEAD_WIDTH * self._model.num_attention_heads:
            rate = rate * self._constants.attention_other_heads
        # A ring cuts a sequence into 2 x CP pieces, and works on two at a time.
        has_ring = not block.head_exchange_width and block.gathered_width is None
        piece = where(shard.cp > 1, reach / shard.cp, reach) if has_ring else reach
        return flops / rate * (1 + self._constants.attention_half_speed_tokens / piece)

    def _scan_seconds(self, block: Block, shard: Shard, tokens: Value) -> Value:
        if not block.scan_width:
            return 0.0
        # Some of the work is on the chunks' states, which grow with the state size.
        growth = self._constants.scan_state_share * (block.scan_state / 128 - 1)
        width = block.scan_width / shard.tp * (1 + growth) + self._constants.scan_half_speed_width
        values = tokens * width
        seconds = values * self._constants.scan_seconds(self._config.cluster.hardware)
        return seconds * self._constants.delta_rule_scan if block.scan_solves else seconds

    def _expert_seconds(self, block: Block, shard: Shard, tokens: Value, passes: int) -> Value:
        model, constants, routed = self._model, self._constants, tokens * block.top_k
        rows, local_experts = routed * shard.etp, block.experts / shard.ep
        up, down = matmuls = block.expert_matmuls
        is_fused = model.use_transformer_engine_op_fuser or model.moe_megakernel_backend
        seconds = sum(
            self._matmul_seconds(m, rows, shard.etp, passes, local_experts) for m in matmuls
        )
        seconds = seconds / (constants.fused_expert_matmul if is_fused else constants.expert_matmul)
        seconds = seconds + sum(self._adapter_seconds(matmul, routed) for matmul in matmuls)
        # Sorting tokens by expert and back, in both passes. Alltoall sorts again on arrival.
        sorts = 2 if model.dispatcher in ("alltoall", "allgather") else 1
        sorts *= _UNFUSED_PERMUTE_FACTOR if model.moe_permute_fusion is False else 1
        if model.moe_permute_fusion_into_hybridep and sorts == 1:
            sorts = 0
        streamed = 8 * sorts * rows * up.inputs
        if model.add_bias_linear:
            outputs = routed * up.outputs + rows * down.outputs
            streamed = streamed + outputs * constants.expert_bias_passes
        if is_fused:  # Only its input and output are still cast.
            seconds = seconds + 2 * rows * up.inputs * self._formats.cast_bytes / self._streaming
        else:
            streamed = streamed + routed * activation_width(model, down.inputs)
            seconds = seconds + sum(self._cast_seconds(m, rows, shard.etp) for m in matmuls)
        return seconds + streamed * BF16_BYTES / self._streaming
