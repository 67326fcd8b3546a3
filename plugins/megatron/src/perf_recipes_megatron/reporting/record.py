"""What `report` finds out about a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_cli import Speedup
from perf_recipes_megatron.reporting.attempts import Step
from perf_recipes_megatron.reporting.curve import Curves
from perf_recipes_megatron.reporting.measure import Measurement
from perf_recipes_megatron.reporting.progress import AttemptSummary, Progress
from perf_recipes_megatron.reporting.reference import Reference as Reference
from perf_recipes_preflight import Problem

Status = Literal["finished", "unfinished", "failed"]
STILL_GOING = "still-going"
NOT_STARTED = "not-started"


@attrs.frozen(kw_only=True, repr=False)
class Report:
    """How a run ended, how fast it was, and how that compares with its reference.

    The speeds and the reference are None if the run has no valid result: it logged no step, had
    NaNs, or ran another config.
    """

    status: Status
    """`failed` if any problem is an error, `finished` if it ran to its end, else `unfinished`."""
    ending: str | None = None
    """The code of what ended the run, such as `out-of-memory`, or `still-going`. None if it
    finished."""
    problems: tuple[Problem, ...] = ()
    """The diagnoses, each with a `severity`, a `code`, a `message` and a `fix`."""
    progress: Progress | None = None
    """The `iteration` and `tokens` reached, the `remaining_seconds` and `expected_end`, the
    `training_loss` and `validation_loss`, and the shares of `time_lost`."""
    attempts: tuple[AttemptSummary, ...] = ()
    """Each start of the job, with its iterations, its `ending`, and a failure's `quote`, `rank`
    and `host`."""
    hosts: tuple[str, ...] = ()
    """The hosts of the newest attempt, in the order of their ranks, if the job logged them."""
    versions: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """Their software, such as `{"NCCL": "2.28.3"}`. Where hosts differ, each version is listed."""
    measurement: Measurement | None = None
    """The measured steps, as `window`, with their median `step_seconds` and its spread."""
    model_tflops_per_gpu: float | None = None
    """By the published run's count of FLOPs or the planner's; failing both, as logged."""
    reference: Reference | None = None
    """Its `kind` is `published` or `estimated`, and it has a `tokens_per_second_per_gpu`. One that
    is published has its `recipe` and the `num_gpus` that it was measured on. An estimate has a
    `band` of its lowest and highest speed."""
    calibrated_tokens_per_second_per_gpu: float | None = None
    """The planner's estimate for this cluster, if a calibration was given that covers its GPU."""
    speedups: tuple[Speedup, ...] = attrs.field(default=(), hash=False)
    """The `changes` that would make it faster, each with its estimated `gain`, and the tuned
    `recipe` that it comes from."""
    peak_allocated_bytes: float | None = None
    """The most GPU memory that any rank logged as allocated."""
    peak_reserved_bytes: float | None = None
    """The most GPU memory that any rank logged as reserved."""
    min_ratio: float | None = None
    """The share of the reference that the run must reach to be `ok`."""
    config: ConfigContainer
    """The config that the run was judged by."""
    logs: tuple[Path, ...] = ()
    """The logs that were read, oldest first."""
    steps: tuple[Step, ...] = ()
    """The logged steps, each with its `iteration`, `seconds` and `loss`."""
    curves: Curves = attrs.field(factory=Curves, eq=False)
    """The whole run's `losses`, `validation_losses`, `step_seconds`, `gradient_norms` and
    `learning_rates`, each with `iterations` and `values`."""
    slowed_at: int | None = None
    """The first step of a lasting slowdown."""

    @property
    def tokens_per_second_per_gpu(self) -> float | None:
        """The measured speed: the window's tokens over its time."""
        return self.measurement.tokens_per_second_per_gpu if self.measurement else None

    @property
    def ratio(self) -> float | None:
        """The measured speed as a share of the reference's."""
        if self.measurement is None or self.reference is None:
            return None
        return self.measurement.tokens_per_second_per_gpu / self.reference.tokens_per_second_per_gpu

    @property
    def is_below_band(self) -> bool | None:
        """Whether the run is slower than an estimate's band allows. None if there is no band."""
        if self.measurement is None or self.reference is None or self.reference.band is None:
            return None
        return self.measurement.tokens_per_second_per_gpu < self.reference.band[0]

    @property
    def has_only_first_steps(self) -> bool:
        """Whether every measured step includes a start, whose compiling hides the run's speed."""
        measured = self.measurement
        return measured is not None and all(step.is_first for step in measured.window)

    @property
    def ok(self) -> bool:
        """Whether the run did not fail and, given `min_ratio`, finished at that ratio or above."""
        if self.min_ratio is None:
            return self.status != "failed"
        if self.has_only_first_steps:
            return False
        return self.status == "finished" and self.ratio is not None and self.ratio >= self.min_ratio

    def __repr__(self) -> str:
        speed = self.tokens_per_second_per_gpu
        facts = {
            "status": self.status,
            "ok": self.ok,
            "ending": self.ending,
            "tokens_per_second_per_gpu": speed and round(speed),
            "reference": self.reference and self.reference.kind,
            "ratio": self.ratio and round(self.ratio, 2),
            "problems": [problem.code for problem in self.problems],
        }
        shown = (f"{name}={value!r}" for name, value in facts.items() if value is not None)
        return f"Report({', '.join(shown)})"
