"""Reading the lines that the engine logs for each step: one by one, or many alike at once."""

import functools
import math
import re
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from perf_recipes_megatron.reporting.attempts import Step, StepColumns
from perf_recipes_megatron.reporting.run_log import RunLog

RECORD_BYTES = 2000
"""No record of a log is longer."""
NUMBER = rb"(\d{1,15}(?:\.\d{1,15})?(?:[eE][-+]?\d{1,2})?|-?nan|-?inf|-?NAN|-?INF)"

_STEP = re.compile(rb"iteration {1,20}(\d{1,12}) ?/ {0,20}(\d{1,12}) ?\|")
_STEP_TIME = re.compile(
    rb"Step Time : (\d{1,9}\.\d{1,9})s GPU utilization: (\d{1,9}\.?\d{0,9}) ?(?:MODEL_)?TFLOP/s/GPU"
)
_TIMESTAMP = re.compile(rb"\[(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)[.\d]{0,10}\] $")
_TIMESTAMP_BYTES = 32
# Some forks follow a value with a slash and its running mean.
_FIELD = re.compile(
    rb"\| ([a-z][A-Za-z ()/-]{1,45}): {0,20}" + NUMBER + rb"(?:/[\d.]{1,30})?(?= \|| ?$)"
)
_FIELD_NAME = re.compile(rb"\| ([^|:]{1,60}):")
_SAMPLES = b"consumed samples"
_MILLISECONDS = b"elapsed time per iteration (ms)"
_TFLOPS = b"throughput per GPU (TFLOP/s/GPU)"
_RATE = b"learning rate"
_BATCH = b"global batch size"
_LOSS = b"lm loss"
_NORM = b"grad norm"
_NANS = b"number of nan iterations"
_READ = (_SAMPLES, _MILLISECONDS, _TFLOPS, _RATE, _BATCH, _LOSS, _NORM, _NANS)
_MOST_FIELDS = 40
_STEP_TIMES_KEPT = 5


def step_positions(text: bytes) -> list[int]:
    """Return where the lines of steps start, in no set order."""
    return [match.start() for pattern in (_STEP, _STEP_TIME) for match in pattern.finditer(text)]


def read_steps(log: RunLog, text: bytes, start: int, stop: int) -> None:
    """Add the steps that start in `text[start:stop]`, which has no other record."""
    first = _STEP.search(text, start, stop)
    # The first step may open an attempt. Those after it are mostly more of the same.
    alike_from = text.find(b"\n", first.end(), stop) if first else -1
    if first and alike_from >= 0:
        _read_each(log, text, start, alike_from)
        alike_to = text.rfind(b"\n", alike_from, stop)
        columns = _columns(text, first, alike_from, alike_to)
        start = alike_to if columns and log.add_steps(columns) else alike_from
    _read_each(log, text, start, stop)


def finite(text: bytes | None) -> float | None:
    return float(text) if text and math.isfinite(float(text)) else None


def _starting_in(
    pattern: re.Pattern[bytes], text: bytes, start: int, stop: int
) -> Iterator[re.Match[bytes]]:
    for match in pattern.finditer(text, start, stop + RECORD_BYTES):
        if match.start() >= stop:
            return
        yield match


def _read_each(log: RunLog, text: bytes, start: int, stop: int) -> None:
    heads = _starting_in(_STEP, text, start, stop)
    step_times = _starting_in(_STEP_TIME, text, start, stop)
    for match in sorted([*heads, *step_times], key=re.Match.start):
        if match.re is _STEP:
            _read_one(log, match)
        else:
            log.add_step_time(float(match[1]), float(match[2]))


def _fields_after(head: re.Match[bytes]) -> bytes:
    """Return the rest of a step's line, from its first bar up to any other step on that line."""
    line = head.string[head.end() - 1 : head.end() + RECORD_BYTES].partition(b"\n")[0]
    return line[: other.start()] if (other := _STEP.search(line)) else line


def _timestamp(text: bytes, head_start: int) -> bytes | None:
    match = _TIMESTAMP.search(text, max(0, head_start - _TIMESTAMP_BYTES), head_start)
    return match[1] if match else None


def _read_one(log: RunLog, head: re.Match[bytes]) -> None:
    # Reversed, so that a field of another record on this line cannot replace this one's.
    fields = dict(_FIELD.findall(_fields_after(head))[::-1])
    iteration, seconds = int(head[1]), float(fields.get(_MILLISECONDS, 0)) / 1000
    if not 0 < seconds < math.inf or not iteration:
        log.unread_steps += 1
        return
    loss, norm = float(fields.get(_LOSS, 0)), float(fields.get(_NORM, 0))
    step = Step(
        iteration=iteration,
        seconds=seconds,
        tflops=finite(fields.get(_TFLOPS)),
        loss=finite(fields.get(_LOSS)),
        global_batch=int(finite(fields.get(_BATCH)) or 0) or None,
    )
    log.add_step(
        step,
        planned=int(head[2]),
        is_nan=not math.isfinite(loss + norm) or bool(float(fields.get(_NANS, 0))),
        samples=int(finite(fields.get(_SAMPLES)) or 0) or None,
        timestamp=_timestamp(head.string, head.start()),
        gradient_norm=finite(fields.get(_NORM)),
        learning_rate=finite(fields.get(_RATE)),
    )


@functools.lru_cache(maxsize=16)
def _line_with(names: tuple[bytes, ...]) -> re.Pattern[bytes]:
    """Return a pattern for every step's line. Its values are empty unless it has these fields."""
    fields = b"".join(
        b" "
        + re.escape(name)
        + (rb":([ 0-9.E+-]{1,30})\|" if name in _READ else rb":[^|\n]{1,40}\|")
        for name in names
    )
    return re.compile(_STEP.pattern + b"(?:" + fields + rb"(?! [a-z]))?")


def _columns(text: bytes, first: re.Match[bytes], start: int, stop: int) -> StepColumns | None:
    """Return the steps of whole lines, if all have the fields of `first`, and sound values."""
    line = _fields_after(first)
    names = tuple(_FIELD_NAME.findall(line))
    is_whole = len(names) == line.count(b"|") - 1 and line.rstrip().endswith(b"|")
    is_usual = is_whole and {_MILLISECONDS, _LOSS, _BATCH} <= set(names)
    if not is_usual or not len(set(names)) == len(names) <= _MOST_FIELDS:
        return None
    rows = _line_with(names).findall(text, start, stop)
    if rows and rows[0][0] == first[1]:  # More than one rank logs each step.
        rows = [next(same) for _, same in groupby(rows, key=itemgetter(0))][1:]
    if not rows:
        return None
    iterations, planned, *values = zip(*rows, strict=True)
    texts = dict(zip((name for name in names if name in _READ), values, strict=True))
    try:
        numbers = {
            name: list(map(float, texts.get(name, ())))
            for name in (_MILLISECONDS, _TFLOPS, _RATE, _LOSS, _NORM)
        }
        batches, has_nans = list(map(int, texts[_BATCH])), any(map(int, set(texts.get(_NANS, ()))))
        samples = int(texts[_SAMPLES][-1]) if _SAMPLES in texts else None
    except ValueError:
        return None
    is_sound = all(min(c, default=0) >= 0 and sum(c) < math.inf for c in numbers.values())
    if has_nans or not is_sound or min(numbers[_MILLISECONDS]) == 0 or min(batches) <= 0:
        return None
    last_field = text.rfind(_MILLISECONDS, start, stop)
    last_line = text.rfind(b"\n", start, last_field)
    if not (last_heads := list(_STEP.finditer(text, last_line, last_field))):
        return None
    step_times = _STEP_TIME.findall(text, start, stop)
    return StepColumns(
        iterations=list(map(int, iterations)),
        seconds=[milliseconds / 1000 for milliseconds in numbers[_MILLISECONDS]],
        tflops=numbers[_TFLOPS],
        losses=numbers[_LOSS],
        global_batches=batches,
        gradient_norms=numbers[_NORM],
        learning_rates=numbers[_RATE],
        step_time_count=len(step_times),
        last_step_times=[
            (float(seconds), float(tflops)) for seconds, tflops in step_times[-_STEP_TIMES_KEPT:]
        ],
        planned=int(planned[-1]),
        samples=samples or None,
        timestamp=_timestamp(text, last_heads[-1].start()),
    )
