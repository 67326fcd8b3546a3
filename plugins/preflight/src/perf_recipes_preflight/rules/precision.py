"""Rules on the training precision."""

from perf_recipes import ConfigContainer, Gpu, Precision, known_precisions
from perf_recipes_preflight.engine.releases import is_built_as_hybrid
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.rulebook import Finding, error

_NEVER_SUGGESTED = ("fp16", "fp8ds", "fp8sc")


def can_run(gpu: Gpu, precision: Precision) -> bool:
    """Return whether a GPU type has the tensor cores that a precision needs."""
    if gpu.compute_capability < precision.compute_capability:
        return False
    if "fp4" in precision.settings:
        return bool(gpu.fp4_tflops)
    if "fp8" in precision.settings:
        return bool(gpu.fp8_tflops)
    return True


@error
def precision_gpu(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The precision must be known, and the GPU must support it. MXFP8 and NVFP4 need Blackwell."""
    gpu, record = cfg.cluster.hardware, cfg.mixed_precision.record
    if record is None:
        message = f"no precision has the FP8 recipe {cfg.mixed_precision.fp8_recipe}."
    elif can_run(gpu, record):
        return None
    else:
        message = (
            f"{gpu.name} (compute capability {gpu.compute_capability}) cannot run {record.name}."
        )
    remedies = [
        {"mixed_precision": other.name}
        for other in reversed(known_precisions(cfg.plugins).values())
        if can_run(gpu, other) and other.name not in _NEVER_SUGGESTED
    ]
    return Finding(message, *remedies)


@error
def precision_settings(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The settings in `mixed_precision` must agree with each other."""
    precision = cfg.mixed_precision
    name = precision.name
    if not (precision.bf16 or precision.fp16):
        message = "neither BF16 nor FP16 is on. These tools cannot judge training in FP32."
    elif precision.bf16 and precision.fp16:
        message = "BF16 and FP16 are both on."
    elif precision.params_dtype != ("float16" if precision.fp16 else "bfloat16"):
        message = f"the weights are {precision.params_dtype}, which is not the precision's format."
    elif precision.fp8 and precision.fp4:
        message = "FP8 and FP4 are both on."
    elif precision.fp8_param_gather and not precision.fp8:
        message = "FP8 parameters need FP8 to be on."
    elif precision.fp4_param_gather and not precision.fp4:
        message = "FP4 parameters need FP4 to be on."
    elif precision.moe_router_padding_for_quantization and not (precision.fp8 or precision.fp4):
        message = "router padding for quantization needs FP8 or FP4."
    elif precision.moe_router_padding_for_quantization and cfg.model.dispatcher == "allgather":
        message = "router padding for quantization does not work with the allgather dispatcher."
    elif precision.fp8_output_proj and not (precision.fp4 or name == "fp8mx"):
        message = "a quantized output layer needs MXFP8 or FP4."
    elif precision.first_last_layers_bf16 and name == "fp8ds":
        message = "delayed scaling cannot keep the first and last layers in BF16."
    elif (
        name == "fp8mx"
        and precision.fp8_param_gather
        and not (precision.reuse_grad_buf_for_mxfp8_param_ag or cfg.ddp.use_megatron_fsdp)
    ):
        message = "MXFP8 parameters are gathered in the gradient buffer, whose reuse is off."
    else:
        return None
    return Finding(message, {"mixed_precision": name if precision.record else "bf16"})


@error
def bf16_end_layers(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Under FP8, the layers that stay in BF16 must fit in one stage."""
    precision = cfg.mixed_precision
    if not (precision.fp8 and precision.first_last_layers_bf16):
        return None
    positions = cfg.model.positions_per_layer if is_built_as_hybrid(cfg) else 1
    per_stage = cfg.model.num_layers * positions // layout.pp
    keys = ("num_layers_at_start_in_bf16", "num_layers_at_end_in_bf16")
    if not (excess := [key for key in keys if getattr(precision, key) > per_stage]):
        return None
    return Finding(
        f"{excess[0]} is {getattr(precision, excess[0])}, but a stage has {per_stage} layers.",
        {f"mixed_precision.{key}": per_stage for key in excess},
    )
