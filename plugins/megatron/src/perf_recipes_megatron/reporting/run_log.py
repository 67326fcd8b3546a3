"""What the logs of a run say, attempt by attempt, in bounded memory."""

import itertools
import operator
from collections import deque

import attrs

from perf_recipes_megatron.reporting.attempts import (
    MAX_STEPS,
    SETTLING_ITERATIONS,
    Attempt,
    Stamp,
    Step,
    StepColumns,
    training_of,
)
from perf_recipes_megatron.reporting.curve import Curves, Series
from perf_recipes_megatron.reporting.quotes import Hosts, Quote
from perf_recipes_megatron.reporting.signs import ENDINGS, Handicap

ATTEMPTS_WITH_HOSTS = 5
"""How many earlier attempts keep the list of their hosts."""
_MOST_ATTEMPTS = 1000


@attrs.define
class RunLog:
    """The newest run in some logs: its last attempt, and the steps of those that it resumes."""

    wanted: range | None = None
    """If set, only these iterations are kept. Otherwise the last MAX_STEPS are."""
    attempt: Attempt = attrs.Factory(Attempt)
    earlier_trouble: dict[str, Quote] = attrs.Factory(dict)
    """What ended earlier attempts."""
    first_iteration: int = 0
    first_nan: int | None = None
    peak_bytes: dict[str, float] = attrs.Factory(dict)
    memory_iteration: int = 0
    """The last iteration whose memory was logged."""
    unread_steps: int = 0
    is_nemo2: bool = False
    curves: Curves = attrs.Factory(Curves)
    sample_seconds: Series = attrs.Factory(Series)
    """Each settled step's time divided by its batch, which some runs ramp up. Like the steps, it
    starts again when the config changes."""
    saved_steps: set[int] = attrs.Factory(set)
    _runs: int = 0
    _may_have_moved: bool = False
    """The config has changed, and no step has yet shown whether the same run goes on."""
    _steps: deque[Step] = attrs.Factory(lambda: deque(maxlen=MAX_STEPS))
    _earlier_attempts: deque[Attempt] = attrs.Factory(lambda: deque(maxlen=_MOST_ATTEMPTS))
    _new_peaks: dict[str, tuple[int, float]] = attrs.Factory(dict)
    """(iteration, bytes) logged since the last step. They may be the next attempt's."""
    _new_handicaps: dict[Handicap, Quote] = attrs.Factory(dict)
    """Those logged since the last step. They belong to the attempt that logs the next."""
    _file_index: int = 0
    _is_new_file: bool = False
    _file_has_step_times: bool = False
    _kept_signs: frozenset[str] = frozenset()
    """Trouble in another node's file, which the steps of this file do not outlive."""

    @property
    def runs(self) -> int:
        """How many separate runs have logged steps."""
        attempt = self.attempt
        is_uncounted = attempt.has_steps and not (attempt.last_iteration or attempt.resumed_at)
        return self._runs + int(is_uncounted)

    def attempts(self) -> list[Attempt]:
        """Return the run's attempts, oldest first."""
        attempts: list[Attempt] = []
        for attempt in self._earlier_attempts:
            if not (attempt.stamp and attempt.stamp.is_dry_run):
                attempts.append(attempt)
        attempts.append(self.attempt)
        # Where only rank 0's lines are there, an attempt that does not resume starts a run.
        starts = [
            index
            for index, attempt in enumerate(attempts)
            if attempt.has_steps and not (attempt.last_iteration or attempt.resumed_at)
        ]
        return attempts[max(starts, default=0) :]

    def handicaps(self) -> dict[Handicap, Quote]:
        """Return what the last attempt's log shows to have slowed it."""
        return self._new_handicaps | self.attempt.handicaps

    def steps(self, log_interval: int) -> list[Step]:
        """Return the steps. If only rank 0's lines are there, they are numbered by counting."""
        attempt = self.attempt
        if attempt.last_iteration:
            return list(self._steps)
        last = attempt.reached(log_interval)
        first = last - (attempt.step_time_count - 1) * log_interval
        numbers = range(last - (len(attempt.step_times) - 1) * log_interval, last + 1, log_interval)
        counted = (
            Step(number, seconds, tflops, is_first=number == first)
            for number, (seconds, tflops) in zip(numbers, attempt.step_times, strict=True)
        )
        return [s for s in counted if s.seconds and (not self.wanted or s.iteration in self.wanted)]

    def open_file(self, *, is_parallel: bool) -> None:
        """Start on the next file. A parallel file is another node's, of the same attempt."""
        self._is_new_file, self._file_has_step_times = not is_parallel, is_parallel
        self._kept_signs = frozenset(self.attempt.signs if is_parallel else ())
        self._file_index += 1

    def add_stamp(self, stamp: Stamp, rank: int) -> None:
        attempt = self.attempt
        if rank in attempt.started_ranks or stamp != attempt.stamp:
            if attempt.stamp or attempt.has_steps or self._is_new_file:
                self._next_attempt()
            if attempt.stamp and attempt.stamp.config != stamp.config:
                self._change_config(attempt.stamp, stamp)
        self.attempt.stamp, self._is_new_file = stamp, False
        self.attempt.started_ranks.add(rank)

    def add_loop_start(self, iteration: int) -> None:
        if self.attempt.step_time_count:
            self._next_attempt()
        self.attempt.resumed_at = iteration
        if "exception" not in self._kept_signs and not self.attempt.has_steps:
            self.attempt.signs.pop("exception", None)  # Training starts, so it was caught.

    def add_sign(self, kind: str, line: Quote) -> None:
        attempt = self.attempt
        is_done = attempt.last_iteration and attempt.last_iteration == attempt.planned_iterations
        if is_done and self._is_new_file and attempt.step_time_count:
            self._next_attempt()  # Both ranks' lines of a whole run are in, so this is another's.
        known = self.attempt.signs.get(kind)
        # Slurm first says what happened, and then on which node.
        names_node = kind in ("node-failure", "host-kill") and line.host
        if known is None or (names_node and not known.host):
            self.attempt.signs[kind] = line._replace(file_index=self._file_index)

    def add_handicap(self, handicap: Handicap, line: Quote) -> None:
        self._new_handicaps.setdefault(handicap, line)

    def add_save(self, seconds: float) -> None:
        self.attempt.save_seconds += seconds
        self.attempt.last_save_seconds += seconds

    def add_validation(self, iteration: int, loss: float) -> None:
        self.curves.validation_losses.drop_from(iteration)
        self.curves.validation_losses.add(iteration, loss)

    def add_step_time(self, seconds: float, tflops: float) -> None:
        attempt = self.attempt
        has_died = not (attempt.last_iteration or attempt.stamp) and bool(
            attempt.has_paused or attempt.signs.keys() & {*ENDINGS, "traceback"}
        )
        if attempt.step_time_count and (has_died or not self._file_has_step_times):
            self._next_attempt()
        self._file_has_step_times = True
        self.attempt.step_times.append((seconds, tflops))
        self.attempt.step_time_count += 1
        if not self.attempt.last_iteration:
            self._carry_on()

    def add_step(
        self,
        step: Step,
        planned: int,
        *,
        is_nan: bool,
        samples: int | None,
        timestamp: bytes | None,
        gradient_norm: float | None,
        learning_rate: float | None,
    ) -> None:
        attempt, iteration = self.attempt, step.iteration
        if iteration == attempt.last_iteration and not (attempt.signs or self._is_new_file):
            return  # More than one rank logs it.
        if attempt.last_iteration and (iteration <= attempt.last_iteration or attempt.has_paused):
            self._restart_at(iteration)
            attempt = self.attempt
        if attempt.last_iteration:
            gap = iteration - attempt.last_iteration
            attempt.gaps = (attempt.gaps[1], gap)
            attempt.training_seconds += gap * step.seconds
            self.curves.step_seconds.add(iteration, step.seconds)
            if iteration > SETTLING_ITERATIONS:
                self.sample_seconds.add(iteration, step.seconds / (step.global_batch or 1))
        else:
            step = step._replace(is_first=True)
            attempt.first_iteration, attempt.first_timestamp = iteration, timestamp
            if self._may_have_moved and not self._resumes_the_run(step):
                self._forget_run()
            self._may_have_moved = False
            self._start_at(iteration)
        attempt.last_iteration, attempt.planned_iterations = iteration, planned
        attempt.global_batch, attempt.consumed_samples = step.global_batch, samples
        attempt.last_timestamp, attempt.last_save_seconds = timestamp, 0
        self._carry_on()
        if self._new_peaks:
            self._new_peaks = {}
        if is_nan:
            self.first_nan = self.first_nan or iteration
        for series, value in (
            (self.curves.losses, step.loss),
            (self.curves.gradient_norms, gradient_norm),
            (self.curves.learning_rates, learning_rate),
        ):
            if value is not None:
                series.add(iteration, value)
        if self.wanted is None or iteration in self.wanted:
            self._steps.append(step)

    def add_steps(self, steps: StepColumns) -> bool:
        """Add steps at once, which is far faster, if they only carry on from the last one.

        Otherwise return False: they must be added one by one.
        """
        attempt, iterations = self.attempt, steps.iterations
        gaps = list(map(operator.sub, iterations, [attempt.last_iteration, *iterations]))
        may_be_new_attempt = (
            attempt.has_paused
            or not attempt.last_iteration
            or (steps.step_time_count and attempt.step_time_count and not self._file_has_step_times)
        )
        if may_be_new_attempt or min(gaps) <= 0:
            return False
        attempt.gaps = (gaps[-2] if len(gaps) > 1 else attempt.gaps[1], gaps[-1])
        attempt.training_seconds += sum(map(operator.mul, gaps, steps.seconds))
        attempt.last_iteration, attempt.planned_iterations = iterations[-1], steps.planned
        attempt.global_batch, attempt.consumed_samples = steps.global_batches[-1], steps.samples
        attempt.last_timestamp, attempt.last_save_seconds = steps.timestamp, 0
        attempt.step_times.extend(steps.last_step_times)
        attempt.step_time_count += steps.step_time_count
        self._file_has_step_times |= bool(steps.step_time_count)
        self._carry_on()
        self._new_peaks = {}
        self._extend_series(steps)
        tflops = steps.tflops or itertools.repeat(None)
        added = map(Step, iterations, steps.seconds, tflops, steps.losses, steps.global_batches)
        wanted = self.wanted
        self._steps.extend(added if wanted is None else (s for s in added if s.iteration in wanted))
        return True

    def close(self) -> None:
        """The logs have ended."""
        if self._may_have_moved and not self.attempt.resumed_at:
            self._forget_run()

    def add_memory(self, iteration: int, kind: str, size_bytes: float) -> None:
        self.memory_iteration = max(self.memory_iteration, iteration)
        self.peak_bytes[kind] = max(size_bytes, self.peak_bytes.get(kind, 0))
        if iteration != self.attempt.last_iteration:
            known = self._new_peaks.get(kind, (0, 0))
            self._new_peaks[kind] = max(known, (iteration, size_bytes), key=lambda peak: peak[1])

    def _extend_series(self, steps: StepColumns) -> None:
        for series, values in (
            (self.curves.losses, steps.losses),
            (self.curves.step_seconds, steps.seconds),
            (self.curves.gradient_norms, steps.gradient_norms),
            (self.curves.learning_rates, steps.learning_rates),
            (self.sample_seconds, list(map(operator.truediv, steps.seconds, steps.global_batches))),
        ):
            if values:
                series.extend(steps.iterations, values)
        self.sample_seconds.drop(range(SETTLING_ITERATIONS + 1))

    def _change_config(self, old: Stamp, new: Stamp) -> None:
        """The same run may go on in another layout, but its earlier speed says nothing of that."""
        self._steps.clear()
        self.sample_seconds = Series()
        self._may_have_moved = True
        if training_of(old.summary) != training_of(new.summary):
            self._forget_run()

    def _resumes_the_run(self, first: Step) -> bool:
        """Whether an attempt with this first step goes on from where the one before has been."""
        before = next((a for a in reversed(self._earlier_attempts) if a.last_iteration), None)
        if before is None or before.global_batch != first.global_batch:
            return False
        interval = before.gaps[1] or 1
        resumed_at = self.attempt.resumed_at or first.iteration - interval
        return 0 < resumed_at <= before.last_iteration + interval

    def _carry_on(self) -> None:
        """A step was logged, so the run has outlived the trouble before it."""
        attempt, self._is_new_file = self.attempt, False
        attempt.resubmission = None
        if attempt.signs:
            for kind in [kind for kind in attempt.signs if kind not in self._kept_signs]:
                attempt.outlived.setdefault(kind, attempt.signs.pop(kind))
        if self._new_handicaps:
            attempt.handicaps, self._new_handicaps = self.handicaps(), {}

    def _restart_at(self, iteration: int) -> None:
        """Only its first step shows this attempt, and other ranks' memory may come before that."""
        peaks = self._new_peaks
        self._next_attempt()
        for kind, (logged_at, size_bytes) in peaks.items():
            if logged_at >= iteration:
                self.add_memory(logged_at, kind, size_bytes)

    def _next_attempt(self) -> None:
        ended, self.attempt = self.attempt, Attempt()
        ended.close()
        if ended.has_steps or ended.stamp or ended.signs:
            self._earlier_attempts.append(ended)
        if len(self._earlier_attempts) > ATTEMPTS_WITH_HOSTS:
            self._earlier_attempts[-ATTEMPTS_WITH_HOSTS - 1].hosts = Hosts()
        if ended.step_time_count and not (ended.last_iteration or ended.resumed_at):
            self._runs += 1
        if not ended.has_paused:
            self.earlier_trouble |= ended.outlived | ended.signs
        if ended.stamp and not ended.has_steps:
            self._new_handicaps = {}
        self.peak_bytes, self.memory_iteration, self._kept_signs = {}, 0, frozenset()
        self._new_peaks = {}

    def _forget_run(self) -> None:
        self.first_iteration = 0
        self._earlier_attempts.clear()
        self.saved_steps.clear()
        self.curves, self.sample_seconds = Curves(), Series()

    def _start_at(self, iteration: int) -> None:
        """Drop the steps that a new attempt runs again, or all if it is a new run."""
        if not 0 < self.first_iteration < iteration:
            if self.first_iteration:
                self._forget_run()
            self._runs += 1
            self.first_iteration, self.first_nan = iteration, None
            self._steps.clear()
        while self._steps and self._steps[-1].iteration >= iteration:
            self._steps.pop()
        self.curves.drop_from(iteration)
        self.sample_seconds.drop_from(iteration)
        if self.first_nan and self.first_nan >= iteration:
            self.first_nan = None
