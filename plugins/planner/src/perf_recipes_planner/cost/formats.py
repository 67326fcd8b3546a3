"""How many bytes a value or a parameter takes, under a config's precision and optimizer."""

from typing import NamedTuple

from perf_recipes import ConfigContainer, known_precisions

_DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}


def uses_muon(config: ConfigContainer) -> bool:
    return "muon" in (config.optimizer.optimizer or "")


class Formats(NamedTuple):
    operand_bytes: float
    """A quantized matmul's input, as it is kept for the backward pass."""
    cast_bytes: float
    """The memory traffic of quantizing one value. 0 in BF16."""
    has_blocks: bool
    weight_bytes: float
    """A quantized matmul's weight, with every copy that stays resident."""
    gathered_weight_bytes: float
    gradient_bytes: int
    optimizer_bytes: int
    gradient_copy_bytes: int
    """The FP32 gradients that exist during the optimizer step."""

    @classmethod
    def of(cls, config: ConfigContainer) -> "Formats":
        precision, optimizer = config.mixed_precision, config.optimizer
        record = precision.record or known_precisions()["bf16"]
        operand = record.value_bytes
        # Only per-tensor FP8 on Blackwell multiplies by a transpose without a second copy.
        one_copy = not record.has_blocks and (
            config.cluster.hardware.is_blackwell_or_later
            or config.model.disable_parameter_transpose_cache
        )
        copies = 1 if one_copy else 2
        quantized = operand * copies if record.cast_bytes else 0
        keeps_bf16 = not (precision.fp8_param_gather or precision.fp4_param_gather)
        states: list[str] = [optimizer.main_params_dtype, optimizer.exp_avg_dtype]
        if not uses_muon(config):  # Muon keeps no second moment.
            states.append(optimizer.exp_avg_sq_dtype)
        has_fp32_already = precision.grad_reduce_in_fp32
        return cls(
            operand_bytes=operand,
            cast_bytes=record.cast_bytes,
            has_blocks=record.has_blocks,
            weight_bytes=quantized + 2 if keeps_bf16 else quantized,
            gathered_weight_bytes=2 if keeps_bf16 or record.name == "fp8mx" else operand,
            gradient_bytes=4 if has_fp32_already else 2,
            optimizer_bytes=sum(_DTYPE_BYTES[dtype] for dtype in states),
            gradient_copy_bytes=0 if has_fp32_already or states[0] == "float16" else 4,
        )
