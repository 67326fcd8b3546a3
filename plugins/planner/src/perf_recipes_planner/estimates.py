"""One config's memory and speed."""

import attrs
import numpy as np

from perf_recipes import ConfigContainer
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.cost.constants import fitted
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.cost.memory import StageMemory, Verdict, verdict
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.cost.step_time import StepTime
from perf_recipes_planner.coverage import speed_band, unaccounted_for, uncalibrated_traits
from perf_recipes_preflight import Layout, require_no_errors

SECONDS_A_DAY = 86_400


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
    """Nine in ten measured runs that were as far from the others came within this share."""
    memory_error: float
    uncalibrated: list[str]
    """What no measured run shares with this config. Each widens the error band."""
    unaccounted: list[str] = attrs.Factory(list)
    """What the config has that the model knows nothing about."""
    host_bytes: float = 0
    """What the fullest GPU offloads to its host's memory."""
    calibrated_on: int = 0
    """How many of the cluster's own runs have corrected the speed."""

    @property
    def fits(self) -> bool:
        return self.verdict != "does not fit"

    def days(self, tokens: float) -> float:
        """To train on this many tokens, with no time lost to checkpoints or restarts."""
        return tokens / (self.tokens_per_second_per_gpu * self.num_gpus) / SECONDS_A_DAY

    def cost(self, tokens: float, price_per_gpu_hour: float) -> float:
        return self.days(tokens) * 24 * self.num_gpus * price_per_gpu_hour


def estimate(config: ConfigContainer, *, calibration: Calibration | None = None) -> Estimate:
    """Raises ConfigError for a config that has errors."""
    require_no_errors(config, "a config with errors is not estimated")
    layout, model, gpu = Layout.of(config), CostModel(config), config.cluster.hardware
    costs = model.costs(Layouts.of(layout), every_stage=True)
    own_runs = calibration.runs if calibration and calibration.applies_to(config) else 0
    if calibration:
        costs = costs._replace(time=calibration.corrected(config, costs.time))
    time, stages = costs.of_one_layout()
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
    unmeasured = uncalibrated_traits(config)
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
        verdict=verdict(config, fullest),
        speed_error=speed_band(config, time, len(unmeasured), own_runs),
        memory_error=fitted()["left_out"]["memory"]["nine_in_ten"],
        uncalibrated=unmeasured,
        host_bytes=float(np.max(costs.host_bytes)),
        calibrated_on=own_runs,
        unaccounted=unaccounted_for(config),
    )
