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
from perf_recipes_planner.coverage import (
    ClusterSupport,
    remarks_on,
    speed_band,
    thin_traits,
    unaccounted_for,
)
from perf_recipes_planner.learning import Sketch, support_for
from perf_recipes_preflight import Layout, require_no_errors

SECONDS_A_DAY = 86_400


@attrs.frozen(kw_only=True, repr=False)
class Estimate:
    """A prediction from a physical model. Nothing here was measured."""

    num_gpus: int
    parameters: int
    active_parameters: int
    """The parameters that one token uses."""
    flops_per_token: float
    """Model FLOPs of both passes, as Bridge counts them."""
    language_flops_per_token: float
    """The same without any vision tower."""
    tokens_per_second_per_gpu: float
    step_seconds: float
    model_tflops_per_gpu: float
    mfu: float
    """Model FLOP/s over the GPU's peak in the config's precision."""
    time: StepTime
    """The seconds of a step, by what they are spent on."""
    bottleneck: str
    """The largest part of `time`."""
    stages: list[StageMemory]
    """The memory of each pipeline stage."""
    peak_allocated_bytes: float
    peak_reserved_bytes: float
    capacity_bytes: float
    verdict: Verdict
    """One of "fits", "tight" and "does not fit"."""
    speed_error: float
    """The error band, as a share of the speed. It held for nine in ten comparable runs."""
    memory_error: float
    """The same for the memory."""
    uncalibrated: list[str]
    """Its traits that at most one source and no run of yours has. Each widens the band."""
    unaccounted: list[str] = attrs.Factory(list)
    """What the config has that the model knows nothing about."""
    host_bytes: float = 0
    """What the fullest GPU offloads to its host's memory."""
    calibrated_on: int = 0
    """How many of the cluster's own runs have corrected the speed."""
    provisional: str = ""
    """A sentence that says so, if the GPU type's figures are provisional."""
    from_one_source: list[str] = attrs.Factory(list)
    """Those in `uncalibrated` that one source has. No measured run has the others."""
    remarks: list[str] = attrs.Factory(list)
    """Sentences on what may surprise in it."""
    speed_error_by_side: tuple[float, float] | None = None
    """The band below and above the speed, if they differ. `speed_error` is then the larger."""

    @property
    def speed_range(self) -> tuple[float, float]:
        """The lowest and the highest tokens/s a GPU within the band."""
        below, above = self.speed_error_by_side or (self.speed_error, self.speed_error)
        speed = self.tokens_per_second_per_gpu
        return speed * (1 - below), speed * (1 + above)

    @property
    def fits(self) -> bool:
        """Whether the verdict is "fits" or "tight"."""
        return self.verdict != "does not fit"

    @property
    def summary(self) -> str:
        """The speed and the memory, on one line."""
        speed = f"{self.tokens_per_second_per_gpu:,.0f} tokens/s/GPU ±{self.speed_error:.0%}"
        memory = f"{self.peak_allocated_bytes / 2**30:.1f} GiB ({self.verdict})"
        basis = ", on provisional GPU figures" if self.provisional else ""
        return f"an estimated {speed}, {memory}{basis}"

    def __repr__(self) -> str:
        return f"<Estimate: {self.summary}>"

    def days(self, tokens: float) -> float:
        """Return the days to train on this many tokens, not counting saves or restarts."""
        return tokens / (self.tokens_per_second_per_gpu * self.num_gpus) / SECONDS_A_DAY

    def cost(self, tokens: float, price_per_gpu_hour: float) -> float:
        """Return the price of training on this many tokens."""
        return self.days(tokens) * 24 * self.num_gpus * price_per_gpu_hour


def estimate(config: ConfigContainer, *, calibration: Calibration | None = None) -> Estimate:
    """Estimate a config's memory and speed. Raises ConfigError if the config has errors."""
    require_no_errors(config, "a config with errors is not estimated")
    layout, model, gpu = Layout.of(config), CostModel(config), config.cluster.hardware
    costs = model.costs(Layouts.of(layout), every_stage=True)
    own_runs = calibration.runs if calibration and calibration.applies_to(config) else 0
    plain_time, stages = costs.of_one_layout()
    time, support, remarks = plain_time, ClusterSupport(), []
    if calibration and calibration.applies_to(config):
        time = costs._replace(time=calibration.corrected(config, costs.time)).of_one_layout().time
        support = support_for(Sketch.of(config, plain_time), calibration.sketches)
        remarks = calibration.remarks(config.cluster.gpu)
        if calibration.sketches and support.doubt_left == 1:
            remarks.append(
                "Your runs had another network or far fewer GPUs, so they do not narrow the band."
            )
    speed = layout.tokens_per_gpu / sum(time)
    flops = model.stack.flops_per_token()
    peak = _peak_tflops(config)
    counted = flops
    if speed * flops > peak * 1e12:  # Bridge's count includes work that this run does not do.
        counted = model.stack.done_flops_per_token()
    fullest = max(stages, key=lambda stage: stage.peak_allocated_bytes)
    thin = {trait: n for trait, n in thin_traits(config).items() if trait not in support.traits}
    below, above = speed_band(config, plain_time, support)
    return Estimate(
        num_gpus=layout.num_gpus,
        parameters=model.stack.parameters(),
        active_parameters=model.stack.parameters(active=True),
        flops_per_token=flops,
        language_flops_per_token=model.stack.flops_per_token(with_vision=False),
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
        speed_error=max(below, above),
        speed_error_by_side=None if below == above else (below, above),
        memory_error=fitted()["left_out"]["memory"]["nine_in_ten"],
        uncalibrated=list(thin),
        host_bytes=float(np.max(costs.host_bytes)),
        calibrated_on=own_runs,
        unaccounted=unaccounted_for(config),
        provisional=gpu.caveat,
        from_one_source=[trait for trait, sources in thin.items() if sources],
        remarks=remarks + remarks_on(config, model.stack, time, support),
    )


def _peak_tflops(config: ConfigContainer) -> float:
    precision, gpu = config.mixed_precision, config.cluster.hardware
    if precision.fp4 and gpu.fp4_tflops:
        return gpu.fp4_tflops
    if precision.fp8 and gpu.fp8_tflops:
        return gpu.fp8_tflops
    return gpu.bf16_tflops
