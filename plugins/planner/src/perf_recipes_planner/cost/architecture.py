"""A whole model as blocks: its layers in order, its parameters and its FLOPs."""

from collections import Counter
from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost import blocks
from perf_recipes_planner.cost.blocks import Block, Matmul
from perf_recipes_preflight import main_pattern

PACKED_SAMPLE_TOKENS = 256
"""Attention stays inside a pack's samples, and the benchmarks' are taken to be this long."""
_BLOCKS = {
    "*": blocks.attention,
    "-": blocks.mlp,
    "E": blocks.experts,
    "M": blocks.mamba,
    "G": blocks.gated_delta_net,
}


class Use(NamedTuple):
    """A block outside the stack of layers."""

    block: Block
    runs: int = 1
    copies: int = 1
    """Sets of weights. Fewer than `runs` where they are shared."""
    tokens_per_sample: int | None = None
    """None means the whole sequence."""


class Architecture:
    def __init__(self, config: ConfigContainer) -> None:
        model = config.model
        self._config = config
        self.embedding_parameters = config.vocab_size * model.hidden_size
        self.layers = _layers(config)
        """Each layer as the letters of its blocks, as in a hybrid pattern."""
        mtp_letters = model.mtp_hybrid_override_pattern or self.layers[-1]
        mtp_letters = "*" + mtp_letters[-1] if model.positions_per_layer == 2 else mtp_letters
        used = {*"".join(self.layers), *mtp_letters}
        self.blocks = {letter: make(model) for letter, make in _BLOCKS.items() if letter in used}

        depth = model.mtp_num_layers or 0
        copies = 1 if model.mtp_use_repeated_layer else depth
        self.output = Use(blocks.output_layer(model, config.vocab_size), 1 + depth)
        in_mtp = [blocks.mtp_projection(model), *filter(None, map(self.blocks.get, mtp_letters))]
        self.mtp = [Use(block, depth, copies) for block in in_mtp if depth]
        self.vision = []
        if model.has_vision:
            merged_tokens = blocks.IMAGE_PATCHES // blocks.patches_per_token(model)
            self.vision = [
                Use(blocks.vision_tower(model), tokens_per_sample=blocks.IMAGE_PATCHES),
                Use(blocks.vision_projection(model), tokens_per_sample=merged_tokens),
            ]

    def uses(self) -> list[Use]:
        counts = Counter("".join(self.layers))
        stack = [Use(self.blocks[letter], count, count) for letter, count in counts.items()]
        return [*self.vision, *stack, *self.mtp, self.output]

    def parameters(self, *, active: bool = False) -> int:
        """All of them, or those that one token passes through."""
        total = (
            0
            if self._config.model.share_embeddings_and_output_weights
            else self.embedding_parameters
        )
        for block, _, copies, _ in self.uses():
            experts = block.top_k if active else block.experts
            total += copies * (block.dense_parameters + experts * block.parameters_per_expert)
            total += copies * self.adapter_parameters(block)
        return total

    def is_frozen(self, block: Block) -> bool:
        model = self._config.model
        if self._config.peft or block.kind == "projection":
            return self._config.peft is not None
        return bool(
            model.freeze_vision_model if block.kind == "vision" else model.freeze_language_model
        )

    def is_adapted(self, matmul: Matmul) -> bool:
        peft = self._config.peft
        return peft is not None and any(t.endswith(matmul.name) for t in peft.target_modules)

    def adapter_parameters(self, block: Block) -> int:
        """LoRA's. A layer's experts share one adapter."""
        if (peft := self._config.peft) is None:
            return 0
        adapted = filter(self.is_adapted, (*block.matmuls, *block.expert_matmuls))
        return sum(peft.dim * (m.inputs + m.outputs) * m.copies for m in adapted)

    def attended_tokens(self) -> int:
        """How far attention really reaches."""
        dataset, length = self._config.dataset, self._config.model.seq_length
        has_short_samples = dataset.enable_offline_packing and dataset.dataset_name
        return min(length, PACKED_SAMPLE_TOKENS) if has_short_samples else length

    def flops_per_token(self, *, with_vision: bool = True) -> float:
        """Model FLOPs of both passes as Bridge counts them. LoRA has no weight gradients."""
        length, is_lora = self._config.model.seq_length, self._config.peft is not None
        total = 0.0
        for block, runs, _, tokens in self.uses():
            if tokens and not with_vision:
                continue
            weights = sum(matmul.parameters for matmul in block.matmuls if matmul.is_counted)
            weights += block.top_k * block.parameters_per_expert
            reach = tokens or (self.attended_tokens() if is_lora else length)
            forward = 2 * block.attention_width * reach + block.other_counted_flops
            forward += 2 * self.adapter_parameters(block)
            total += (
                runs * (tokens or length) / length * (3 * forward + (4 if is_lora else 6) * weights)
            )
        return total

    def done_flops_per_token(self) -> float:
        """Those that really run: no gradients of frozen weights, nor attention across samples."""
        length, total = self._config.model.seq_length, 0.0
        for block, runs, _, tokens in self.uses():
            weights = sum(matmul.parameters for matmul in block.matmuls)
            weights += block.top_k * block.parameters_per_expert
            attention = 6 * block.attention_width * (tokens or self.attended_tokens())
            passes = 2 if self.is_frozen(block) else 3
            total += runs * (tokens or length) / length * (2 * passes * weights + attention)
        return total


def _layers(config: ConfigContainer) -> tuple[str, ...]:
    model = config.model
    if model.hybrid_layer_pattern:
        return tuple(main_pattern(model.hybrid_layer_pattern).replace("|", ""))
    every, feed_forward = model.linear_attention_freq or 1, "E" if model.has_experts else "-"
    return tuple(("G" if (i + 1) % every else "*") + feed_forward for i in range(model.num_layers))
