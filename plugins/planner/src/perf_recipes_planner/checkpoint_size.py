"""The bytes that a checkpoint takes on the disk."""

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.blocks import BF16_BYTES
from perf_recipes_planner.cost.formats import uses_muon
from perf_recipes_planner.cost.stack import Stack

_FP32_BYTES = 4
"""The engine writes the optimizer's state in FP32, however narrow it is in the GPU's memory."""


def checkpoint_bytes(config: ConfigContainer) -> float:
    """Return the size of the weights, and of the optimizer's state of those that are trained."""
    stack = Stack(config)
    saved, trained = _saved_and_trained_parameters(config, stack)
    has_fsdp = config.ddp.use_megatron_fsdp  # Its weights are the main weights, saved once.
    weight_bytes = saved * (_FP32_BYTES if has_fsdp else BF16_BYTES)
    if config.passthrough.get("checkpoint.save_optim") is False:
        return weight_bytes
    with_adam: float = trained
    if uses_muon(config):  # It keeps one moment, and leaves the embeddings to Adam.
        tables = 1 if config.model.share_embeddings_and_output_weights else 2
        trains_embeddings = not (config.peft or config.model.freeze_language_model)
        with_adam = tables * stack.embedding_parameters if trains_embeddings else 0
    main_weights = 0 if has_fsdp else trained
    moments = trained + with_adam
    return weight_bytes + _FP32_BYTES * (main_weights + moments)


def _saved_and_trained_parameters(config: ConfigContainer, stack: Stack) -> tuple[float, float]:
    placed = stack.placed_blocks()
    if config.peft:  # Only the adapters are saved.
        adapters = sum(copies * stack.adapter_parameters(block) for block, _, copies in placed)
        return adapters, adapters
    frozen = sum(
        copies * (block.dense_parameters + block.experts * block.parameters_per_expert)
        for block, _, copies in placed
        if stack.is_frozen(block)
    )
    return stack.parameters(), stack.parameters() - frozen
