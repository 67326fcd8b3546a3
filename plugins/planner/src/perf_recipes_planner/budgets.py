"""The days, the cost and the storage of a real run."""

import math
import numbers
from collections.abc import Collection
from typing import NamedTuple

import attrs
import numpy as np

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.checkpoint_size import checkpoint_bytes
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.estimates import SECONDS_A_DAY, Estimate, estimate
from perf_recipes_planner.evidence import Evidence, speed_range
from perf_recipes_planner.measurements import Measurement
from perf_recipes_planner.real_run import as_real_run, has_own_save_interval
from perf_recipes_planner.search.choices import choice_of
from perf_recipes_preflight import own_evaluation_batch, require_no_errors, retain_interval


class Conditions(NamedTuple):
    """The values of the Assumptions in one case."""

    failures_per_gpu_day: float
    restart_minutes: float
    checkpoint_gb_per_second: float


# Failures: Meta had 419 in 54 days on 16,384 H100s (arXiv 2407.21783), and the ends are the two
# clusters of arXiv 2410.21680. Saving: BLOOM wrote 2.3 TB in 40 s to a fast file system. The rest
# is assumed.
_EXPECTED = Conditions(0.00047, 20, 58)
_FAST = Conditions(0.00029, 10, 116)
_SLOW = Conditions(0.00081, 60, 14.5)
SAVED_GB_PER_GPU_SECOND = 1
"""Assumed: the most that one GPU's process writes."""
_PAUSE_OF_A_SAVE_SECONDS = 5
"""Assumed: planning a save and copying to the host, which an asynchronous save waits for too."""
_MOST_FAILURES_BETWEEN_SAVES = 20
"""Beyond this a run gets nowhere, and the formula would overflow."""
_SAVE_INTERVALS = (10, 20, 50, 100, 200, 500, 1000, 2000, 5000)
_WORTHWHILE_SHARE = 0.01
"""Another interval between saves must take this much off the days."""


@attrs.frozen(kw_only=True)
class Assumptions:
    """What you know of your cluster. Each value replaces a default and its range."""

    failures_per_gpu_day: float | None = None
    """Failures that stop the job, for each GPU and day."""
    restart_minutes: float | None = None
    """From a failure until the job runs again and starts to load its checkpoint."""
    checkpoint_gb_per_second: float | None = None
    """How fast the file system takes a checkpoint, and gives it back."""
    may_change_save_interval: bool | None = None
    """Whether to save more or less often than the config says, if that saves days.

    By default, only a benchmark may, and only if you have not set its interval.
    """

    def __attrs_post_init__(self) -> None:
        limits = {
            "failures_per_gpu_day": (0, 1),
            "restart_minutes": (0, 10_000),
            "checkpoint_gb_per_second": (0.001, 1_000_000),
        }
        for name, value in self.given.items():
            low, high = limits[name]
            if not (isinstance(value, int | float) and low <= value <= high):
                raise RecipeError(f"{name} must be from {low} to {high:,}, not {value!r}")

    @property
    def given(self) -> dict[str, float]:
        """The values that are not left to their defaults."""
        values = {name: getattr(self, name) for name in Conditions._fields}
        return {name: value for name, value in values.items() if value is not None}

    def for_config(self, config: ConfigContainer, fixed: Collection[str]) -> "Assumptions":
        """Return a copy in which `may_change_save_interval` is decided."""
        if self.may_change_save_interval is not None:
            return self
        is_chosen = has_own_save_interval(config, fixed)
        return attrs.evolve(self, may_change_save_interval=not is_chosen)

    def cases(self) -> tuple[Conditions, Conditions, Conditions]:
        """Return the values at the fast end, the expected ones, and those at the slow end."""
        given = self.given
        return _FAST._replace(**given), _EXPECTED._replace(**given), _SLOW._replace(**given)


class Days(NamedTuple):
    """A run's days, by what they are spent on."""

    training: Value
    evaluating: Value
    saving: Value
    failing: Value
    """Restarting after failures, and repeating the work since the last save."""


@attrs.frozen(kw_only=True)
class Budget:
    """An estimate of what a real run takes. Each range is from the fast end to the slow end."""

    tokens: float
    steps: int
    days: float
    """The expected days."""
    days_range: tuple[float, float]
    days_by_part: Days
    gpu_hours: float
    cost: float | None
    """None without a price."""
    cost_range: tuple[float, float] | None
    save_interval: int
    """The steps between saves."""
    saves: int
    seconds_per_save: float
    """How long training waits for one."""
    failures: float
    """The expected number."""
    checkpoint_bytes: float
    kept_checkpoints: int
    storage_bytes: float
    """That of all kept checkpoints. One more is on the disk while it is being written."""
    other_save_interval: tuple[int, float] | None
    """Another interval and its days: the config's if it was changed, or else a better one."""
    assumptions: Assumptions
    config: ConfigContainer = attrs.field(repr=False)
    """The real run. If it is made from a benchmark, its data's path is a stand-in."""
    estimate: Estimate
    """That of the real run."""
    measurement: Measurement | None = None
    """A run of this layout. If it contradicts the estimate, the ranges hold its speed."""
    days_at_measured_speed: float | None = None
    """The expected days at that run's speed, whatever its switches and its routing were."""


def budget(
    config: ConfigContainer,
    tokens: float,
    price_per_gpu_hour: float | None = None,
    *,
    assumptions: Assumptions | None = None,
    calibration: Calibration | None = None,
    fixed: Collection[str] = (),
) -> Budget:
    """Estimate the days, the cost and the storage of a real run of `tokens`.

    A benchmark is first made a real run, as by `for_training`, but keeps the settings in `fixed`.
    """
    if price_per_gpu_hour is not None:
        require_number("price_per_gpu_hour", price_per_gpu_hour, may_be_zero=True)
    real = as_real_run(config, fixed)
    require_no_errors(
        real,
        "as a real run, whose days these would be, this config has errors. A fix may not fit in "
        "memory; `plan` with --tokens looks for a layout that does.",
    )
    result = estimate(real, calibration=calibration)
    course = Course(real, tokens, (assumptions or Assumptions()).for_config(config, fixed))
    measurement = Evidence(real, fixed, calibration).support(choice_of(real)).measurement
    return course.budget(real, result, price_per_gpu_hour, measurement)


def require_number(name: str, value: float, *, may_be_zero: bool = False) -> None:
    is_finite = isinstance(value, numbers.Real) and math.isfinite(value)
    if not (is_finite and (value >= 0 if may_be_zero else value > 0)):
        least = "from 0" if may_be_zero else "above 0"
        raise RecipeError(f"{name} must be a number {least}, not {value!r}")


class Course:
    """A real run's tokens, saves, evaluations and failures, under any layout."""

    def __init__(self, config: ConfigContainer, tokens: float, assumptions: Assumptions) -> None:
        require_number("tokens", tokens)
        self._config, self._tokens, self._assumptions = config, tokens, assumptions
        self._fast, self._expected, self._slow = assumptions.cases()
        self._checkpoint_bytes = checkpoint_bytes(config)
        self._own_interval = own = config.checkpoint.save_interval
        # The engine retains only checkpoints that it has saved.
        retained = retain_interval(config) or 0
        self._intervals = [own, *(size for size in _SAVE_INTERVALS if retained % size == 0)]
        self._allowed_intervals = self._intervals if assumptions.may_change_save_interval else [own]

    def budget(
        self,
        config: ConfigContainer,
        result: Estimate,
        price: float | None = None,
        measurement: Measurement | None = None,
    ) -> Budget:
        """Return the budget of one layout of the run, from its estimate."""
        gpus, batch = result.num_gpus, config.train.global_batch_size
        speed = result.tokens_per_second_per_gpu
        slowest, fastest = speed_range(measurement, config, result)
        interval, other = self._save_intervals(gpus, batch, speed)
        parts = Days._make(map(float, self._days(gpus, batch, speed, interval, self._expected)))
        fewest = float(sum(self._days(gpus, batch, fastest, interval, self._fast)))
        most = float(sum(self._days(gpus, batch, slowest, interval, self._slow)))
        days, daily = sum(parts), 24 * gpus * (price or 0)
        steps, saves = math.ceil(self._steps(batch)), int(self._saves(batch, interval))
        kept = _kept_checkpoints(config, steps, saves)
        as_measured = None
        if measurement:
            measured = measurement.tokens_per_second_per_gpu
            as_measured = float(sum(self._days(gpus, batch, measured, interval, self._expected)))
        return Budget(
            tokens=self._tokens,
            steps=steps,
            days=days,
            days_range=(fewest, most),
            days_by_part=parts,
            gpu_hours=days * 24 * gpus,
            cost=None if price is None else days * daily,
            cost_range=None if price is None else (fewest * daily, most * daily),
            save_interval=interval,
            saves=saves,
            seconds_per_save=parts.saving * SECONDS_A_DAY / saves,
            failures=self._failures(gpus, days),
            checkpoint_bytes=self._checkpoint_bytes,
            kept_checkpoints=kept,
            storage_bytes=kept * self._checkpoint_bytes,
            other_save_interval=other,
            assumptions=self._assumptions,
            config=config,
            estimate=result,
            measurement=measurement,
            days_at_measured_speed=as_measured,
        )

    def least_speed(self, gpus: Value, batch: Value, days: float) -> Value:
        """Return the tokens/s a GPU below which the expected days are more than these."""
        intervals = np.array(self._allowed_intervals)[:, None]
        late = self._tokens / (days * SECONDS_A_DAY * gpus)  # Training alone takes all the days.
        early = late * 2.0**40
        for _ in range(24):
            middle = np.sqrt(late * early)
            with_each = sum(self._days(gpus, batch, middle, intervals, self._expected))
            is_early = np.min(with_each, axis=0) <= days
            late, early = np.where(is_early, late, middle), np.where(is_early, middle, early)
        return late

    def _days(
        self, gpus: Value, batch: Value, speed: Value, interval: Value, conditions: Conditions
    ) -> Days:
        """`speed` is in tokens/s a GPU, and `interval` in steps between saves."""
        tokens = np.maximum(self._tokens, batch * self._config.model.seq_length)  # A whole step.
        training = tokens / (speed * gpus)
        evaluating = training * _evaluation_share(self._config, batch)
        saves = self._saves(batch, interval)
        waiting = self._writing_seconds(gpus, conditions)
        if self._config.checkpoint.async_save:  # Only the next save has to wait for it.
            waiting = np.maximum(0, waiting - (training + evaluating) / saves)
        saving = saves * (_PAUSE_OF_A_SAVE_SECONDS + waiting)
        busy = training + evaluating + saving
        # Failures come at random, and each loses the work since the last save (Daly, 2006).
        rate = conditions.failures_per_gpu_day * gpus / SECONDS_A_DAY
        between_saves = np.clip(rate * busy / saves, 1e-300, _MOST_FAILURES_BETWEEN_SAVES)
        repeating = np.expm1(between_saves) / between_saves
        restarting = 1 + rate * self._restart_seconds(gpus, conditions)
        parts = (training, evaluating, saving, busy * (repeating * restarting - 1))
        return Days._make(seconds / SECONDS_A_DAY for seconds in parts)

    def _save_intervals(
        self, gpus: int, batch: int, speed: float
    ) -> tuple[int, tuple[int, float] | None]:
        """Return the interval to count on, and another that is worth knowing of, with its days."""

        def days_with(interval: int) -> float:
            return float(sum(self._days(gpus, batch, speed, interval, self._expected)))

        own = self._own_interval
        worthwhile = days_with(own) * (1 - _WORTHWHILE_SHARE)
        allowed = min(self._allowed_intervals, key=days_with)
        if days_with(allowed) <= worthwhile:
            return allowed, (own, days_with(own))
        best = min(self._intervals, key=days_with)
        return own, (best, days_with(best)) if days_with(best) <= worthwhile else None

    def _steps(self, batch: Value) -> Value:
        return self._tokens / (batch * self._config.model.seq_length)

    def _saves(self, batch: Value, interval: Value) -> Value:
        return np.ceil(self._steps(batch) / interval)  # The last step is saved too.

    def _writing_seconds(self, gpus: Value, conditions: Conditions) -> Value:
        rate = conditions.checkpoint_gb_per_second
        if self._assumptions.checkpoint_gb_per_second is None:
            rate = np.minimum(rate, gpus * SAVED_GB_PER_GPU_SECOND)
        return self._checkpoint_bytes / (rate * 1e9)

    def _restart_seconds(self, gpus: Value, conditions: Conditions) -> Value:
        return conditions.restart_minutes * 60 + self._writing_seconds(gpus, conditions)

    def _failures(self, gpus: int, days: float) -> float:
        """None comes while the job is down."""
        per_day = self._expected.failures_per_gpu_day * gpus
        restart_days = self._restart_seconds(gpus, self._expected) / SECONDS_A_DAY
        return float(per_day * days / (1 + per_day * restart_days))


def _evaluation_share(config: ConfigContainer, batch: Value) -> Value:
    """Return the time of evaluations over that of training. They run only the forward pass."""
    batches, interval = config.validation.eval_iters, config.validation.eval_interval
    if not interval:
        return 0.0
    sequences = batches * (own_evaluation_batch(config) or batch)
    passes_of_a_step = 2 if config.peft else 3
    return sequences / (interval * batch * passes_of_a_step)


def _kept_checkpoints(config: ConfigContainer, steps: int, saves: int) -> int:
    if retained := retain_interval(config):
        return min(saves, math.ceil(steps / retained))
    latest = config.checkpoint.most_recent_k
    return min(saves, latest) if latest and latest > 0 else saves
