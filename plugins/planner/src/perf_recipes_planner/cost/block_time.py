"""How long a block takes on one GPU, for one micro-batch and both passes."""

from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.architecture import Architecture
from perf_recipes_planner.cost.blocks import BF16_BYTES, Block, activation_width
from perf_recipes_planner.cost.calibration import Constants
from perf_recipes_planner.cost.formats import Formats
from perf_recipes_planner.cost.network import networks
from perf_recipes_preflight import Matmul

# Assumed, since no measured run isolates them.
_FP8_ATTENTION_SPEEDUP = 1.2
_ATTENTION_HALF_SPEED_TOKENS = 512
_UNFUSED_PERMUTE_FACTOR = 3
_ROUTER_KERNELS, _FUSED_ROUTER_KERNELS, _DISPATCH_KERNELS = 70, 30, 50
_CASTS_PER_MATMUL, _TP_KERNELS, _KERNELS_A_RING_STEP = 5, 10, 30


class Shard(NamedTuple):
    """The part of a layout that decides what one block costs."""

    micro_batch: int
    tp: int
    cp: int
    ep: int
    etp: int
    splits_sequence: bool
    overlaps_tp: bool
    nvlink_gpus: int

    def tokens(self, seq_length: int, tokens_per_sample: int | None) -> tuple[float, float]:
        """A micro-batch's tokens in a TP group, and those on one GPU between its matmuls."""
        tokens = self.micro_batch * (tokens_per_sample or seq_length / self.cp)
        is_split = self.splits_sequence and not tokens_per_sample
        return tokens, tokens / self.tp if is_split else tokens


class BlockTime(NamedTuple):
    compute_seconds: float
    launch_seconds: float
    """On the host, beside the GPU's work."""
    stall_seconds: float
    tp_seconds: float
    cp_seconds: float
    ep_seconds: float


class BlockTimer:
    def __init__(
        self, config: ConfigContainer, architecture: Architecture, constants: Constants
    ) -> None:
        gpu, precision = config.cluster.hardware, config.mixed_precision
        self._model, self._architecture, self._constants = config.model, architecture, constants
        self._formats, self._networks = Formats.of(config), networks(config.cluster, constants)
        self._hbm = gpu.hbm_gb_per_second * 1e9
        self._streaming = constants.streaming_bytes_per_second(gpu)
        self._scan_seconds_per_value = constants.scan_seconds(gpu)
        sustained = constants.matmul_efficiency(gpu) * 1e12
        self._bf16_rate = gpu.bf16_tflops * sustained
        rate = self._bf16_rate
        if precision.fp4:
            rate = (gpu.fp4_tflops or 0) * sustained * constants.fp4_matmul
        elif precision.fp8:
            relative = constants.mxfp8_matmul if self._formats.has_blocks else constants.fp8_matmul
            rate = (gpu.fp8_tflops or 0) * sustained * relative
        wide_layers = precision.num_layers_at_start_in_bf16 + precision.num_layers_at_end_in_bf16
        wide = min(1, precision.first_last_layers_bf16 * wide_layers / config.model.num_layers)
        self._quantized_rate = 1 / (wide / self._bf16_rate + (1 - wide) / rate)
        self._attention_rate = gpu.bf16_tflops * 1e12 * constants.attention_efficiency(gpu)
        if precision.fp8 and precision.fp8_dot_product_attention:
            self._attention_rate *= _FP8_ATTENTION_SPEEDUP

    def recomputed(self, time: BlockTime, block: Block) -> BlockTime:
        """With its forward pass run twice: a third of the arithmetic, but half of all else."""
        arithmetic = 1 + (1 / 2 if self._architecture.is_frozen(block) else 1 / 3)
        return BlockTime(
            time.compute_seconds * arithmetic,
            time.launch_seconds * 1.5,
            time.stall_seconds * 2,  # Only the forward pass routes.
            time.tp_seconds * 1.5,
            time.cp_seconds * arithmetic,
            time.ep_seconds * 1.5,
        )

    def time(self, block: Block, shard: Shard, tokens_per_sample: int | None) -> BlockTime:
        model = self._model
        tokens, own_tokens = shard.tokens(model.seq_length, tokens_per_sample)
        passes = 2 if self._architecture.is_frozen(block) else 3
        attention = self._attention_seconds(block, shard, tokens, tokens_per_sample)
        compute = attention + self._scan_seconds(block, tokens / shard.tp)
        compute += own_tokens * block.streamed_width * BF16_BYTES / self._streaming
        for matmul in block.matmuls:
            rows = own_tokens if matmul.split == "tokens" else tokens
            seconds = self._matmul_seconds(matmul, rows, shard.tp, passes)
            is_redone = matmul.recomputed_by in model.recomputed_modules
            compute += seconds * (passes + 1) / passes if is_redone else seconds
            compute += self._cast_seconds(matmul, rows, shard.tp)
            compute += self._adapter_seconds(matmul, rows / shard.tp)
        stall = exchange = 0.0
        if block.experts:
            compute += self._expert_seconds(block, shard, own_tokens, passes)
            exchange = self._exchange_seconds(block, shard, own_tokens)
            has_fixed_shapes = (
                model.moe_expert_rank_capacity_factor or model.moe_pad_expert_input_to_capacity
            )
            stall = 0 if has_fixed_shapes else self._constants.routing_stall_seconds
        time = BlockTime(
            compute,
            self._kernels(block, shard) * self._constants.launch_seconds,
            stall,
            self._tp_seconds(block, shard, tokens),
            0.0 if tokens_per_sample else self._cp_seconds(block, shard, tokens, attention),
            exchange,
        )
        return self._with_selective_recompute(time, block, own_tokens, attention)

    def _with_selective_recompute(
        self, time: BlockTime, block: Block, tokens: float, attention_seconds: float
    ) -> BlockTime:
        modules = self._model.recomputed_modules
        if not modules:
            return time
        if block.recomputed_by in modules:
            return self.recomputed(time, block)
        redone = sum(
            saved.width * (block.top_k if saved.place.startswith("routed") else 1)
            for saved in block.saved
            if not set(modules).isdisjoint(saved.recomputed_by)
        )
        extra = 3 * redone * tokens * BF16_BYTES / self._streaming
        if "core_attn" in modules:
            extra += attention_seconds / 3
        return time._replace(compute_seconds=time.compute_seconds + extra)

    def _matmul_seconds(
        self, matmul: Matmul, rows: float, shards: int, passes: int, groups: float = 1
    ) -> float:
        inputs, outputs = _local_shape(matmul, shards)
        rate = self._quantized_rate if matmul.is_quantized else self._bf16_rate
        operand = self._formats.operand_bytes if matmul.is_quantized else BF16_BYTES
        # Each pass reads two tensors and writes a third; the weight gradient is read and written.
        traffic = rows * (inputs + outputs) * ((passes - 1) * operand + BF16_BYTES)
        traffic += (
            groups
            * inputs
            * outputs
            * (2 * operand + 2 * self._formats.gradient_bytes * (passes - 2))
        )
        exposed = traffic / self._hbm * self._constants.matmul_traffic_exposed
        return matmul.copies * (2 * passes * rows * inputs * outputs / rate + exposed)

    def _adapter_seconds(self, matmul: Matmul, rows: float) -> float:
        """An adapter does little arithmetic, but passes over its input and its output."""
        if not self._architecture.is_adapted(matmul):
            return 0.0
        traffic = rows * (3 * matmul.inputs + 6 * matmul.outputs) * BF16_BYTES
        return matmul.copies * traffic / self._streaming

    def _cast_seconds(self, matmul: Matmul, rows: float, shards: int) -> float:
        if not matmul.is_quantized:
            return 0.0
        # The unsplit side is quantized before it is gathered, so TP divides both sides.
        values = (
            rows * (matmul.inputs + matmul.outputs) / (1 if matmul.split == "tokens" else shards)
        )
        return values * self._formats.cast_bytes / self._streaming

    def _attention_seconds(
        self, block: Block, shard: Shard, tokens: float, tokens_per_sample: int | None
    ) -> float:
        reach = block.reach(tokens_per_sample or self._architecture.attended_tokens())
        flops = 3 * 2 * block.attention_width / shard.tp * reach * tokens
        # Short pieces fill the kernel's tiles poorly, and CP cuts a sequence into 2 x CP of them.
        piece = reach / (2 * shard.cp) if shard.cp > 1 else reach
        return flops / self._attention_rate * (1 + _ATTENTION_HALF_SPEED_TOKENS / piece)

    def _scan_seconds(self, block: Block, tokens: float) -> float:
        # Half of the work is on the chunks' states, which grow with the state size.
        values = tokens * block.scan_width * (1 + block.scan_state / 128) / 2
        return values * self._scan_seconds_per_value

    def _expert_seconds(self, block: Block, shard: Shard, tokens: float, passes: int) -> float:
        model = self._model
        padding = model.moe_expert_capacity_factor if model.moe_pad_expert_input_to_capacity else 1
        routed = tokens * block.top_k * (padding or 1)
        rows, local_experts = routed * shard.etp, block.experts / shard.ep
        up, down = block.expert_matmuls
        seconds = (
            sum(
                self._matmul_seconds(matmul, rows, shard.etp, passes, local_experts)
                for matmul in (up, down)
            )
            / self._constants.expert_matmul
        )
        seconds += sum(self._adapter_seconds(matmul, routed) for matmul in (up, down))
        # Sorting tokens by expert and back, in both passes. Alltoall sorts again on arrival.
        sorts = 2 if model.dispatcher in ("alltoall", "allgather") else 1
        sorts *= _UNFUSED_PERMUTE_FACTOR if model.moe_permute_fusion is False else 1
        streamed = (
            0
            if model.moe_permute_fusion_into_hybridep and sorts == 1
            else 8 * sorts * rows * up.inputs
        )
        if model.use_transformer_engine_op_fuser:  # Only its input and output are still cast.
            seconds += 2 * rows * up.inputs * self._formats.cast_bytes / self._streaming
        else:
            streamed += routed * activation_width(model, down.inputs)
            seconds += sum(self._cast_seconds(matmul, rows, shard.etp) for matmul in (up, down))
        return seconds + streamed * BF16_BYTES / self._streaming

    def _exchange_seconds(self, block: Block, shard: Shard, tokens: float) -> float:
        """Dispatch and combine, in both passes."""
        network = self._networks(shard.nvlink_gpus)
        token_bytes = tokens * block.expert_matmuls[0].inputs * BF16_BYTES
        if self._model.dispatcher == "allgather":
            ranks = shard.ep * shard.etp
            return 4 * network.gather_seconds(token_bytes * ranks, ranks)
        is_fused = self._model.dispatcher != "alltoall"
        across_ep = network.exchange_seconds(
            token_bytes, block.top_k, shard.ep, shard.etp, is_fused=is_fused
        )
        across_etp = network.gather_seconds(token_bytes * block.top_k * shard.etp, shard.etp)
        return 4 * (across_ep + across_etp)

    def _tp_seconds(self, block: Block, shard: Shard, tokens: float) -> float:
        """A gather before each widening matmul and a scatter after a narrowing one, both ways."""
        seconds, network = 0.0, self._networks(shard.nvlink_gpus)
        for matmul in block.matmuls if shard.tp > 1 else ():
            if matmul.split != "tokens":
                is_narrow = matmul.is_quantized and shard.splits_sequence
                gathered = self._formats.operand_bytes if is_narrow else BF16_BYTES
                # A widening matmul gathers its input again for the weight gradient.
                widens = matmul.split == "outputs"
                sizes = [gathered] * (2 if widens and shard.splits_sequence else 1) + [BF16_BYTES]
                values = tokens * (matmul.inputs if widens else matmul.outputs)
                seconds += matmul.copies * sum(
                    network.gather_seconds(values * size, shard.tp) for size in sizes
                )
        can_overlap = shard.overlaps_tp and block.kind in ("attn", "mlp", "mamba")
        is_hidden = can_overlap and shard.tp <= shard.nvlink_gpus
        return seconds * (self._constants.tp_overlap_exposed if is_hidden else 1)

    def _cp_seconds(self, block: Block, shard: Shard, tokens: float, attention: float) -> float:
        if shard.cp == 1:
            return 0.0
        network = self._networks(shard.nvlink_gpus)
        if block.head_exchange_width:  # Trades the sequence for heads, and back.
            size = tokens * block.head_exchange_width / shard.tp * BF16_BYTES
            return 2 * network.exchange_seconds(size, 1, shard.cp, shard.tp, is_fused=False)
        if not block.kv_width:
            return 0.0
        # Keys and values go round a ring, and in the backward pass their gradients do too.
        size = tokens * block.kv_width / shard.tp * BF16_BYTES
        ring = 3 * (shard.cp - 1) * network.send_seconds(size, shard.tp * shard.cp)
        return max(ring - attention, ring * self._constants.tp_overlap_exposed)

    def _kernels(self, block: Block, shard: Shard) -> float:
        """Those that the host launches one by one, outside any graph."""
        model, graphed = self._model, self._model.graphed_modules
        is_layer = block.kind in ("attn", "mlp", "mamba", "moe")
        graphs_layers = model.cuda_graph_impl != "none" and not model.cuda_graph_modules
        if (
            model.graphs_whole_iteration
            or block.kind in graphed
            or (graphs_layers and is_layer and not block.experts)
        ):
            return 0
        casts = _CASTS_PER_MATMUL if self._formats.cast_bytes else 0
        dense = block.kernels + casts * sum(m.is_quantized for m in block.matmuls)
        if shard.tp > 1:
            dense += _TP_KERNELS
        if block.kv_width:
            dense += _KERNELS_A_RING_STEP * (shard.cp - 1)
        if not block.experts:
            return dense
        router = _FUSED_ROUTER_KERNELS if model.moe_router_fusion else _ROUTER_KERNELS
        is_grouped = model.moe_use_grouped_tensor or model.use_transformer_engine_op_fuser
        # Otherwise each expert has kernels of its own, which C++ launches four times as fast.
        launches = 1 if is_grouped else 1 + block.experts / shard.ep / 4
        experts = _DISPATCH_KERNELS + 2 * (3 + casts) * launches
        return experts if "moe_router" in graphed else experts + router + dense


def _local_shape(matmul: Matmul, shards: int) -> tuple[float, float]:
    return (
        matmul.inputs / (shards if matmul.split == "inputs" else 1),
        matmul.outputs / (shards if matmul.split == "outputs" else 1),
    )
