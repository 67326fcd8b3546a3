"""Reading the logs of Megatron Bridge and Megatron-LM, in bounded memory.

Records are searched for anywhere in the text, so prefixes, interleaving and shared lines need no
handling of their own. Every pattern is bounded, so that no line can stall the search.
"""

import math
import re
from collections import OrderedDict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import attrs

from perf_recipes import RecipeError

MAX_STEPS = 50_000
_BLOCK_BYTES = 2**20
_RECORD_BYTES = 2000
_STRAY_BYTES = bytes([*range(9), 11, 12, *range(14, 32), *range(127, 256)])
_NO_BREAK_SPACE = b"\xc2\xa0"
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,30}[A-Za-z]")

_NUMBER = rb"(\d{1,15}(?:\.\d{1,15})?(?:[eE][-+]?\d{1,2})?|-?nan|-?inf|-?NAN|-?INF)"
_STEP = re.compile(rb"iteration {1,20}(\d{1,12}) ?/ {0,20}(\d{1,12}) ?\|")
_FIELD = re.compile(rb"\| ([a-z][A-Za-z ()/-]{1,45}): {0,20}" + _NUMBER + rb"(?= \|| ?\n)")
_STEP_TIME = re.compile(
    rb"Step Time : (\d{1,9}\.\d{1,9})s GPU utilization: (\d{1,9}\.?\d{0,9}) ?(?:MODEL_)?TFLOP/s/GPU"
)
_MEMORY = re.compile(rb"\(after (\d{1,12}) iterations\) memory \(([GM]B)\)([^\n\[]{0,600})")
_UNIT_BYTES = {b"GB": 1e9, b"MB": 2**20}
_PEAKS = {
    b"mem-max-allocated-gigabytes": "allocated",
    b"max allocated": "allocated",
    b"mem-max-reserved-gigabytes": "reserved",
    b"max reserved": "reserved",
}
_SIGNS = {
    "cuda_oom": (b"CUDA out of memory", b"CUDA error: out of memory"),
    "host_kill": (
        b"oom-kill", b"oom_kill", b": Out Of Memory", b": Killed", b" Killed  ", b"\nKilled\n",
        b"exitcode: -9", b"exitcode  : -9", b"Signal 9 (SIGKILL)",
    ),
    "nccl_timeout": (b"collective operation timeout",),
    "time_limit": (b"DUE TO TIME LIMIT",),
    "nan": (b"found NaN in local", b"Unexpected result nan"),
    "nemo2": (b"train_step_timing in s",),
    "traceback": (b"Traceback (most recent call last)",),
}  # fmt: skip


class Step(NamedTuple):
    iteration: int
    seconds: float
    tflops: float | None = None
    loss: float | None = None
    global_batch: int | None = None
    is_first: bool = False
    """The first that was logged after a start or restart, which includes compiling and loading."""


@attrs.define
class RunLog:
    """What the logs of one run say. Of a long run it keeps the last MAX_STEPS steps."""

    wanted: range | None = None
    """If set, only these iterations are kept."""
    planned_iterations: int | None = None
    last_iteration: int = 0
    interval: int = 1
    first_nan: int | None = None
    peak_bytes: dict[str, float] = attrs.Factory(dict)
    memory_iteration: int = 0
    signs: dict[str, str] = attrs.Factory(dict)
    """The first sighting of each kind of trouble: the text from there to the end of its line."""
    step_times: deque[tuple[float, float]] = attrs.Factory(lambda: deque(maxlen=MAX_STEPS))
    """(seconds, TFLOP/s) of rank 0's lines, which have no iteration number."""
    step_time_count: int = 0
    _steps: OrderedDict[int, Step] = attrs.Factory(OrderedDict)

    def read(self, path: Path) -> None:
        try:
            for text, end in _blocks(path):
                self._read_steps(text, end)
                self._read_other_records(text, end)
        except OSError as error:
            raise RecipeError(f"{path}: cannot be read: {error.strerror}") from None

    def steps(self, log_interval: int) -> list[Step]:
        """The numbered steps. With only rank 0's file, its lines are counted in their place."""
        if self.last_iteration:
            return list(self._steps.values())
        first = self.step_time_count - len(self.step_times) + 1
        counted = (
            Step(count * log_interval, seconds, tflops, is_first=count == 1)
            for count, (seconds, tflops) in enumerate(self.step_times, first)
        )
        return [s for s in counted if s.seconds and (not self.wanted or s.iteration in self.wanted)]

    def _read_steps(self, text: bytes, end: int) -> None:
        heads = list(_STEP.finditer(text))
        for index, head in enumerate(heads):
            if head.start() >= end:
                break
            stop = heads[index + 1].start() if index + 1 < len(heads) else len(text)
            record = text[head.end() - 1 : min(stop, head.end() + _RECORD_BYTES)].partition(b"\n")[
                0
            ]
            # Reversed, so that a field of another record on this line cannot replace this one's.
            fields = dict(_FIELD.findall(record)[::-1])
            if b"elapsed time per iteration (ms)" in fields:
                self._add_step(int(head[1]), int(head[2]), fields)

    def _add_step(self, iteration: int, planned: int, fields: dict[bytes, bytes]) -> None:
        seconds = float(fields[b"elapsed time per iteration (ms)"]) / 1000
        if iteration == self.last_iteration or not 0 < seconds < math.inf:
            return
        is_first = not self.last_iteration or iteration < self.last_iteration
        if not is_first:
            self.interval = iteration - self.last_iteration
        elif self.last_iteration:
            self._restart_at(iteration)
        self.last_iteration, self.planned_iterations = iteration, planned
        loss, norm = (float(fields.get(name, 0)) for name in (b"lm loss", b"grad norm"))
        if not math.isfinite(loss + norm) or float(fields.get(b"number of nan iterations", 0)):
            self.first_nan = self.first_nan or iteration
        if self.wanted is None or iteration in self.wanted:
            tflops = _finite(fields.get(b"throughput per GPU (TFLOP/s/GPU)"))
            batch = _finite(fields.get(b"global batch size"))
            self._steps[iteration] = Step(
                iteration,
                seconds,
                tflops,
                _finite(fields.get(b"lm loss")),
                (batch and int(batch)) or None,
                is_first,
            )
            if len(self._steps) > MAX_STEPS:
                self._steps.popitem(last=False)

    def _restart_at(self, iteration: int) -> None:
        """The new attempt replaces what the old one did from here on."""
        while self._steps and next(reversed(self._steps)) >= iteration:
            self._steps.popitem()
        if self.first_nan and self.first_nan >= iteration:
            self.first_nan = None

    def _read_other_records(self, text: bytes, end: int) -> None:
        for match in _STEP_TIME.finditer(text):
            if match.start() < end:
                self.step_times.append((float(match[1]), float(match[2])))
                self.step_time_count += 1
        for match in _MEMORY.finditer(text):
            self.memory_iteration = max(self.memory_iteration, int(match[1]))
            for name, value in re.findall(rb"\| ([a-z -]{1,40}): (\d{1,12}\.?\d{0,12})", match[3]):
                if kind := _PEAKS.get(name):
                    size = float(value) * _UNIT_BYTES[match[2]]
                    self.peak_bytes[kind] = max(size, self.peak_bytes.get(kind, 0))
        for kind, signs in _SIGNS.items():
            for sign in signs if kind not in self.signs else ():
                if 0 <= (start := text.find(sign)) < end:
                    line = text[start : start + _RECORD_BYTES].lstrip().partition(b"\n")[0]
                    self.signs.setdefault(kind, line.decode())


def _finite(text: bytes | None) -> float | None:
    return float(text) if text and math.isfinite(float(text)) else None


def _blocks(path: Path) -> Iterator[tuple[bytes, int]]:
    """Yield (clean text, end). A record that starts before `end` is whole; the rest comes again."""
    carried = b"\n"
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES) + file.readline(_RECORD_BYTES):
            clean = _COLOUR.sub(b"", block).replace(_NO_BREAK_SPACE, b" ")
            clean = clean.translate(None, _STRAY_BYTES).replace(b"\r", b"\n")
            text = carried + clean
            end = max(0, len(text) - _RECORD_BYTES)
            yield text, end
            carried = text[end:]
    yield carried + b"\n", len(carried)
