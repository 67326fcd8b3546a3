"""One config's memory and speed."""

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.calibration import fitted
from perf_recipes_planner.cost.memory import StageMemory, Verdict, verdict
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.cost.step_time import StepTime
from perf_recipes_planner.coverage import unaccounted_for, uncalibrated_traits
from perf_recipes_preflight import Layout, require_no_errors

_SECONDS_A_DAY = 86_400


@attrs.frozen(kw_only=True)
class Estimate:
    """A prediction from a physical model. Nothing here was measured."""

    num_gpus: int
    parameters: int
    active_parameters: int
    flops_per_token: float
    language_flops_per_token: float
    tokens_per_second_per_gpu: float
    step_seconds: float
    model_tflops_per_gpu: float
    mfu: float
    """Model FLOP/s over the GPU's peak in the config's precision."""
    time: StepTime
    bottleneck: str
    """The largest part of `time`."""
    stages: list[StageMemory]
    peak_allocated_bytes: float
    peak_reserved_bytes: float
    capacity_bytes: float
    verdict: Verdict
    speed_error: float
    """Nine in ten measured runs came within this share, when left out of the fit."""
    memory_error: float
    uncalibrated: list[str]
    """What no measured run shares with this config. The error band does not cover it."""
    unaccounted: list[str] = attrs.Factory(list)
    """What the config has that the model knows nothing about."""

    @property
    def fits(self) -> bool:
        return self.verdict != "does not fit"

    def days(self, tokens: float) -> float:
        """To train on this many tokens, with no time lost to checkpoints or restarts."""
        return tokens / (self.tokens_per_second_per_gpu * self.num_gpus) / _SECONDS_A_DAY

    def cost(self, tokens: float, price_per_gpu_hour: float) -> float:
        return self.days(tokens) * 24 * self.num_gpus * price_per_gpu_hour


def estimate(config: ConfigContainer) -> Estimate:
    """Raises ConfigError for a config that has errors."""
    require_no_errors(config, "a config with errors is not estimated")
    layout, model, gpu = Layout.of(config), CostModel(config), config.cluster.hardware
    time, stages = model.cost(layout, every_stage=True)
    speed = layout.tokens_per_gpu / sum(time)
    flops = model.architecture.flops_per_token()
    precision = config.mixed_precision
    peak = (
        (precision.fp4 and gpu.fp4_tflops) or (precision.fp8 and gpu.fp8_tflops) or gpu.bf16_tflops
    )
    counted = flops
    if speed * flops > peak * 1e12:  # Bridge's count includes work that this run does not do.
        counted = model.architecture.done_flops_per_token()
    fullest = max(stages, key=lambda stage: stage.peak_allocated_bytes)
    errors = fitted()["left_out"]
    return Estimate(
        num_gpus=layout.num_gpus,
        parameters=model.architecture.parameters(),
        active_parameters=model.architecture.parameters(active=True),
        flops_per_token=flops,
        language_flops_per_token=model.architecture.flops_per_token(with_vision=False),
        tokens_per_second_per_gpu=speed,
        step_seconds=sum(time),
        model_tflops_per_gpu=speed * counted / 1e12,
        mfu=speed * counted / 1e12 / peak,
        time=time,
        bottleneck=time._fields[time.index(max(time))],
        stages=stages,
        peak_allocated_bytes=fullest.peak_allocated_bytes,
        peak_reserved_bytes=fullest.peak_reserved_bytes,
        capacity_bytes=gpu.memory_bytes,
        verdict=verdict(fullest, gpu.memory_bytes),
        speed_error=errors["all"]["nine_in_ten"],
        memory_error=errors["memory"]["worst"],
        uncalibrated=uncalibrated_traits(config),
        unaccounted=unaccounted_for(config),
    )
