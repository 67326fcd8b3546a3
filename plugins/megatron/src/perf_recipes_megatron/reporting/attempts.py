"""What the logs of a run say, attempt by attempt, in bounded memory."""

from collections import OrderedDict, deque
from typing import NamedTuple

import attrs

from perf_recipes_megatron.reporting.signs import ENDINGS

MAX_STEPS = 50_000


def window_between(first: int, last: int) -> range | None:
    """Return the iterations from `first` to `last`, or None if they are none or too many."""
    return range(first, last + 1) if 0 <= first <= last < first + MAX_STEPS else None


class Step(NamedTuple):
    iteration: int
    seconds: float
    tflops: float | None = None
    loss: float | None = None
    global_batch: int | None = None
    is_first: bool = False
    """Whether it is the first after a start or restart, whose time includes compiling."""


class Stamp(NamedTuple):
    """The line with which a job opens an attempt."""

    config: str
    summary: str
    is_dry_run: bool


@attrs.define
class Attempt:
    """One start of a job."""

    stamp: Stamp | None = None
    started_ranks: set[int] = attrs.Factory(set)
    finished_ranks: set[int] = attrs.Factory(set)
    last_iteration: int = 0
    planned_iterations: int | None = None
    gaps: tuple[int, int] = (0, 0)
    """The iterations between its last three numbered steps."""
    resumed_at: int = 0
    step_times: deque[tuple[float, float]] = attrs.Factory(lambda: deque(maxlen=MAX_STEPS))
    """(seconds, TFLOP/s) of rank 0's lines, which have no iteration number."""
    step_time_count: int = 0
    signs: dict[str, str] = attrs.Factory(dict)
    """The first line of each kind of trouble since its last step, in their order."""
    outlived: dict[str, str] = attrs.Factory(dict)
    """Trouble after which more steps were logged. Ranks interleave, so it may yet be the end."""
    has_paused: bool = False
    """It saved and stopped in good order, on a signal or before a time limit."""

    @property
    def has_steps(self) -> bool:
        return bool(self.last_iteration or self.step_time_count)

    def interval(self, log_interval: int) -> int:
        """Return the iterations between logged steps: as seen, or else as the config says."""
        is_regular = self.gaps[0] == self.gaps[1] > 0
        return self.gaps[0] if is_regular else log_interval

    def reached(self, log_interval: int) -> int:
        """Return the last iteration that it logged. Rank 0's lines have to be counted for that."""
        if self.last_iteration or not self.step_time_count:
            return self.last_iteration
        return (self.resumed_at // log_interval + self.step_time_count) * log_interval


@attrs.define
class RunLog:
    """The newest run in some logs: its last attempt, and the steps of those that it resumes."""

    wanted: range | None = None
    """If set, only these iterations are kept. Otherwise the last MAX_STEPS are."""
    attempt: Attempt = attrs.Factory(Attempt)
    earlier_trouble: dict[str, str] = attrs.Factory(dict)
    """What ended earlier attempts."""
    first_iteration: int = 0
    first_nan: int | None = None
    peak_bytes: dict[str, float] = attrs.Factory(dict)
    memory_iteration: int = 0
    """The last iteration whose memory was logged."""
    unread_steps: int = 0
    is_nemo2: bool = False
    _runs: int = 0
    _steps: OrderedDict[int, Step] = attrs.Factory(OrderedDict)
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

    def steps(self, log_interval: int) -> list[Step]:
        """Return the steps. If only rank 0's lines are there, they are numbered by counting."""
        attempt = self.attempt
        if attempt.last_iteration:
            return list(self._steps.values())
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

    def add_stamp(self, stamp: Stamp, rank: int) -> None:
        attempt = self.attempt
        if rank in attempt.started_ranks or stamp != attempt.stamp:
            if attempt.stamp and attempt.stamp.config != stamp.config:
                self.first_iteration = 0
            if attempt.stamp or attempt.has_steps or self._is_new_file:
                self._next_attempt()
        self.attempt.stamp, self._is_new_file = stamp, False
        self.attempt.started_ranks.add(rank)

    def add_loop_start(self, iteration: int) -> None:
        if self.attempt.step_time_count:
            self._next_attempt()
        self.attempt.resumed_at = iteration

    def add_sign(self, kind: str, line: str) -> None:
        attempt = self.attempt
        is_done = attempt.last_iteration and attempt.last_iteration == attempt.planned_iterations
        if is_done and self._is_new_file and attempt.step_time_count:
            self._next_attempt()  # Both ranks' lines of a whole run are in, so this is another's.
        self.attempt.signs.setdefault(kind, line)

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

    def add_step(self, step: Step, planned: int, *, is_nan: bool) -> None:
        attempt, iteration = self.attempt, step.iteration
        if iteration == attempt.last_iteration and not (attempt.signs or self._is_new_file):
            return  # More than one rank logs it.
        if attempt.last_iteration and (iteration <= attempt.last_iteration or attempt.has_paused):
            self._next_attempt()
            attempt = self.attempt
        if attempt.last_iteration:
            attempt.gaps = (attempt.gaps[1], iteration - attempt.last_iteration)
        else:
            step = step._replace(is_first=True)
            self._start_at(iteration)
        attempt.last_iteration, attempt.planned_iterations = iteration, planned
        self._carry_on()
        if is_nan:
            self.first_nan = self.first_nan or iteration
        if self.wanted is None or iteration in self.wanted:
            self._steps[iteration] = step
            if len(self._steps) > MAX_STEPS:
                self._steps.popitem(last=False)

    def add_memory(self, iteration: int, kind: str, size_bytes: float) -> None:
        self.memory_iteration = max(self.memory_iteration, iteration)
        self.peak_bytes[kind] = max(size_bytes, self.peak_bytes.get(kind, 0))

    def _carry_on(self) -> None:
        """A step was logged, so the run has outlived the trouble before it."""
        attempt, self._is_new_file = self.attempt, False
        for kind in [kind for kind in attempt.signs if kind not in self._kept_signs]:
            attempt.outlived.setdefault(kind, attempt.signs.pop(kind))

    def _next_attempt(self) -> None:
        ended, self.attempt = self.attempt, Attempt()
        if ended.step_time_count and not (ended.last_iteration or ended.resumed_at):
            self._runs += 1
        if not ended.has_paused:
            self.earlier_trouble |= ended.outlived | ended.signs
        self.peak_bytes, self.memory_iteration, self._kept_signs = {}, 0, frozenset()

    def _start_at(self, iteration: int) -> None:
        """Drop the steps that a new attempt runs again, or all if it is a new run."""
        if not 0 < self.first_iteration < iteration:
            self._runs += 1
            self.first_iteration, self.first_nan = iteration, None
            self._steps.clear()
        while self._steps and next(reversed(self._steps)) >= iteration:
            self._steps.popitem()
        if self.first_nan and self.first_nan >= iteration:
            self.first_nan = None
