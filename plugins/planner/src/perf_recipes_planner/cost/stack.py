"""A whole model as blocks: its layers in order, its parameters and its FLOPs."""

import fnmatch
from collections import Counter
from typing import NamedTuple

from perf_recipes import ConfigContainer, Model
from perf_recipes_planner.cost.blocks import Block, LayerCost
from perf_recipes_planner.cost.kinds import block_of, connector_of, costs_of
from perf_recipes_planner.layers import ends
from perf_recipes_preflight import Matmul

PACKED_SAMPLE_TOKENS = 256
"""Attention stays inside a pack's samples, and the benchmarks' are taken to be this long."""


class PlacedBlock(NamedTuple):
    """A block, and how often the model has it."""

    block: Block
    runs: int = 1
    copies: int = 1
    """Sets of weights. Fewer than `runs` where they are shared."""


class Stack:
    """The blocks of one config's model: any towers, the layers, prediction, and the output."""

    def __init__(self, config: ConfigContainer) -> None:
        model = config.model
        self._config = config
        self.embedding_parameters = config.vocab_size * model.hidden_size
        layers, depth = model.layers, model.mtp_num_layers or 0
        self.layer_types = list(dict.fromkeys(layers))
        self.layers = tuple(map(self.layer_types.index, layers))
        """Each layer, as the number of its type."""
        predicting = _prediction_layer(model) if depth else ()
        costs = costs_of(model)
        kinds = {*(cost.name for cost in costs), *predicting}
        self.blocks = {kind: block_of(model, kind) for kind in kinds}
        blocks, pairs = self.blocks.values(), model.seq_length**2
        self.mask_bytes = pairs * sum(block.mask_bytes for block in blocks)
        """For each sample."""
        self.mask_scratch_bytes = pairs * sum(block.mask_scratch_bytes for block in blocks)

        is_quantized = bool(config.mixed_precision.fp8_output_proj)
        logits = ends.output_layer(model, config.vocab_size, is_quantized=is_quantized)
        self.output = PlacedBlock(logits, runs=1 + depth)
        copies = 1 if model.mtp_use_repeated_layer else depth
        in_mtp = [ends.mtp_projection(model), *(self.blocks[kind] for kind in predicting)]
        self.mtp = [PlacedBlock(block, runs=depth, copies=copies) for block in in_mtp if depth]
        self.towers = [PlacedBlock(block) for cost in costs for block in self._tower_blocks(cost)]
        """The blocks before the layers."""

    def _tower_blocks(self, cost: LayerCost) -> list[Block]:
        model = self._config.model
        kind = model.kind_records.get(cost.name)
        if not (kind and kind.precedes_layers):
            return []
        return [self.blocks[cost.name], *([connector_of(model, cost)] if cost.connector else [])]

    def placed_blocks(self) -> list[PlacedBlock]:
        counts = Counter(kind for number in self.layers for kind in self.layer_types[number])
        stack = [PlacedBlock(self.blocks[kind], runs=n, copies=n) for kind, n in counts.items()]
        return [*self.towers, *stack, *self.mtp, self.output]

    def parameters(self, *, active: bool = False) -> int:
        """Return the number of parameters. With `active`, only those that one token uses."""
        model = self._config.model
        total = 0 if model.share_embeddings_and_output_weights else self.embedding_parameters
        positions = model.hf_config.get("max_position_embeddings")
        if model.hf_config.get("position_embedding_type") == "learned_absolute":
            total += model.hidden_size * (positions if isinstance(positions, int) else 0)
        for block, _, copies in self.placed_blocks():
            experts = block.top_k if active else block.experts
            each = block.parameters_per_expert + block.other_parameters_per_expert
            total += copies * (block.dense_parameters + experts * each)
            total += copies * self.adapter_parameters(block)
        return total

    def is_frozen(self, block: Block) -> bool:
        model = self._config.model
        if self._config.peft:
            return True
        if block.kind == "projection":
            return False
        if block.kind == "vision":
            return bool(model.freeze_vision_model)
        return bool(model.freeze_language_model)

    def is_adapted(self, matmul: Matmul) -> bool:
        peft = self._config.peft
        return peft is not None and any(
            fnmatch.fnmatchcase(matmul.name, target.rpartition(".")[2])
            for target in peft.target_modules
        )

    def adapter_parameters(self, block: Block) -> int:
        """Return the parameters of a block's LoRA adapters. A layer's experts share one."""
        if (peft := self._config.peft) is None:
            return 0
        adapted = filter(self.is_adapted, (*block.matmuls, *block.expert_matmuls))
        return sum(peft.dim * (m.inputs + m.outputs) * m.copies for m in adapted)

    def attended_tokens(self) -> int:
        """Return how many tokens attention spans: a sequence, or one sample of a pack."""
        dataset, length = self._config.dataset, self._config.model.seq_length
        has_short_samples = dataset.enable_offline_packing and dataset.dataset_name
        return min(length, PACKED_SAMPLE_TOKENS) if has_short_samples else length

    def flops_per_token(self, *, with_vision: bool = True) -> float:
        """Return the model FLOPs of a token's forward and backward pass, as Bridge counts them."""
        length, is_lora = self._config.model.seq_length, self._config.peft is not None
        weight_passes = _passes(is_frozen=is_lora)
        total = 0.0
        for block, runs, _ in self.placed_blocks():
            tower_tokens = block.tokens_per_sample
            if tower_tokens and not with_vision:
                continue
            weights = sum(matmul.parameters for matmul in block.matmuls if matmul.is_counted)
            weights += block.top_k * block.parameters_per_expert
            span = tower_tokens or (self.attended_tokens() if is_lora else length)
            other_forward = 2 * block.attention_width * block.reach(span)
            other_forward += block.other_counted_flops + 2 * self.adapter_parameters(block)
            flops = _passes(is_frozen=False) * other_forward + weight_passes * 2 * weights
            total += runs * (tower_tokens or length) / length * flops
        return total

    def done_flops_per_token(self) -> float:
        """Return the FLOPs that really run: no frozen gradients, no attention across samples."""
        length, total = self._config.model.seq_length, 0.0
        for block, runs, _ in self.placed_blocks():
            tower_tokens = block.tokens_per_sample
            weights = sum(matmul.parameters for matmul in block.matmuls)
            weights += block.top_k * block.parameters_per_expert
            span = tower_tokens or self.attended_tokens()
            attention = _passes(is_frozen=False) * 2 * block.attention_width * block.reach(span)
            flops = self.passes(block) * 2 * weights + attention
            total += runs * (tower_tokens or length) / length * flops
        return total

    def passes(self, block: Block) -> int:
        """Return how often a step multiplies by each of a block's weights."""
        return _passes(is_frozen=self.is_frozen(block))


def _passes(*, is_frozen: bool) -> int:
    """The forward pass, the input's gradient and, unless it is frozen, the weight's gradient."""
    return 2 if is_frozen else 3


def _prediction_layer(model: Model) -> tuple[str, ...]:
    """The kinds in one depth of multi-token prediction."""
    if pattern := model.mtp_hybrid_override_pattern:
        kinds = tuple(kind for layer in model.layers_of(pattern) for kind in layer)
    else:
        kinds = model.layers[-1]
    if model.positions_per_layer == 2 and "delta_net" in kinds:
        kinds = ("attention", kinds[-1])
    stated = {name: kind.in_prediction_layers for name, kind in model.kind_records.items()}
    kept = [name for name in kinds if stated.get(name) is not False]
    added = [name for name, is_there in stated.items() if is_there and name in model.kinds]
    return (*kept, *(name for name in added if name not in kept))
