"""Bytes a value and a parameter, as the precision and the optimizer set them."""

from typing import NamedTuple

from perf_recipes import ConfigContainer

_DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
# With the block scales.
_OPERAND_BYTES = {
    "bf16": 2.0,
    "fp8cs": 1.0,
    "fp8ds": 1.0,
    "fp8mx": 1 + 1 / 32,
    "nvfp4": 0.5 + 1 / 16,
}
# Quantizing reads BF16, perhaps twice for its maximum, and writes rows and columns.
_CAST_BYTES = {"bf16": 0.0, "fp8cs": 6.0, "fp8ds": 4.0, "fp8mx": 4.0, "nvfp4": 7.0}


class Formats(NamedTuple):
    operand_bytes: float
    """A quantized matmul's input, as it is kept for the backward pass."""
    cast_bytes: float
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
        name = precision.name
        operand = _OPERAND_BYTES[name]
        # Only per-tensor FP8 on Blackwell multiplies by a transpose without a second copy.
        one_copy = name in ("fp8cs", "fp8ds") and (
            config.cluster.hardware.is_blackwell_or_later
            or config.model.disable_parameter_transpose_cache
        )
        quantized = 0 if name == "bf16" else operand * (1 if one_copy else 2)
        keeps_bf16 = not (precision.fp8_param_gather or precision.fp4_param_gather)
        states = (optimizer.main_params_dtype, optimizer.exp_avg_dtype, optimizer.exp_avg_sq_dtype)
        has_fp32_already = precision.grad_reduce_in_fp32
        return cls(
            operand_bytes=operand,
            cast_bytes=_CAST_BYTES[name],
            weight_bytes=quantized + 2 * keeps_bf16,
            gathered_weight_bytes=2 if keeps_bf16 or name == "fp8mx" else operand,
            gradient_bytes=4 if has_fp32_already else 2,
            optimizer_bytes=sum(_DTYPE_BYTES[dtype] for dtype in states),
            gradient_copy_bytes=0 if has_fp32_already or states[0] == "float16" else 4,
        )
