"""What a log says of one start of a job, and of its steps."""

import contextlib
import re
from collections import deque
from datetime import datetime
from typing import Literal, NamedTuple

import attrs

from perf_recipes_megatron.reporting.quotes import Hosts, Quote
from perf_recipes_megatron.reporting.signs import Handicap
from perf_recipes_megatron.reporting.versions import Versions

MAX_STEPS = 50_000
SETTLING_ITERATIONS = 25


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


class StepColumns(NamedTuple):
    """Many steps without NaNs. A figure that the log lacks is an empty list."""

    iterations: list[int]
    seconds: list[float]
    tflops: list[float]
    losses: list[float]
    global_batches: list[int]
    gradient_norms: list[float]
    learning_rates: list[float]
    step_time_count: int
    last_step_times: list[tuple[float, float]]
    """Beside numbered steps, rank 0's lines give only the work of a step, and a few do for that."""
    planned: int
    samples: int | None
    timestamp: bytes | None
    """The last three are those of the last step."""


class Stamp(NamedTuple):
    """The line with which a job opens an attempt."""

    config: str
    summary: str
    is_dry_run: bool


def training_of(summary: str) -> str:
    """Return the part of a stamp's summary that stays when a run moves to other GPUs."""
    return re.sub(r" on \d+ x [^,]*, [^,]*", "", summary)


def _as_time(timestamp: bytes | None) -> datetime | None:
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat((timestamp or b"").decode())
    return None


@attrs.define
class Attempt:
    """One start of a job."""

    stamp: Stamp | None = None
    started_ranks: set[int] = attrs.Factory(set)
    finished_ranks: set[int] = attrs.Factory(set)
    first_iteration: int = 0
    last_iteration: int = 0
    planned_iterations: int | None = None
    gaps: tuple[int, int] = (0, 0)
    """The iterations between its last three numbered steps."""
    resumed_at: int = 0
    step_times: deque[tuple[float, float]] = attrs.Factory(lambda: deque(maxlen=MAX_STEPS))
    """(seconds, TFLOP/s) of rank 0's lines, which have no iteration number."""
    step_time_count: int = 0
    signs: dict[str, Quote] = attrs.Factory(dict)
    """The first line of each kind of trouble since its last step, in their order."""
    outlived: dict[str, Quote] = attrs.Factory(dict)
    """Trouble after which more steps were logged. Ranks interleave, so it may yet be the end."""
    has_paused: bool = False
    """It saved and stopped in good order, on a signal or before a time limit."""
    resubmission: Literal["queued", "given-up"] | None = None
    """What `--resubmit` said last, after this attempt's last step."""
    hosts: Hosts = attrs.Factory(Hosts)
    versions: Versions = attrs.Factory(Versions)
    flight_folder: str | None = None
    """Where the job said that the flight recorder's dumps go."""
    traced: range = range(0)
    """The iterations that the job said a profiler would record."""
    handicaps: dict[Handicap, Quote] = attrs.Factory(dict)
    global_batch: int | None = None
    consumed_samples: int | None = None
    first_timestamp: bytes | None = None
    last_timestamp: bytes | None = None
    training_seconds: float = 0
    """The time of its steps after the first logged one. The engine leaves saves out of that."""
    has_saved: bool = False
    save_seconds: float = 0
    last_save_seconds: float = 0
    """The part of `save_seconds` that came after its last step."""

    @property
    def first_time(self) -> datetime | None:
        return _as_time(self.first_timestamp)

    @property
    def last_time(self) -> datetime | None:
        return _as_time(self.last_timestamp)

    @property
    def timed_steps(self) -> int:
        return self.last_iteration - self.first_iteration

    @property
    def mean_step_seconds(self) -> float:
        return self.training_seconds / max(1, self.timed_steps)

    def located(self, signs: dict[str, Quote]) -> dict[str, Quote]:
        """Return the lines with their hosts, where this attempt's log gives them."""
        return {kind: self.hosts.located(line) for kind, line in signs.items()}

    def close(self) -> None:
        """Keep only what a summary needs, since a run may have many attempts."""
        self.signs, self.outlived = self.located(self.signs), self.located(self.outlived)
        self.started_ranks = set(sorted(self.started_ranks - self.finished_ranks)[:1])
        self.versions, self.finished_ranks, self.handicaps = Versions(), set(), {}
        self.step_times.clear()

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
