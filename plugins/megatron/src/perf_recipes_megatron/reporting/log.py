"""Finding the steps, the memory and the failures in the engine's logs, in bounded memory.

Records are searched for anywhere in the text, so prefixes, interleaving and shared lines need no
handling of their own. Every pattern is bounded, so that no line can stall the search.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from perf_recipes_megatron.logs import open_log, without_formatting
from perf_recipes_megatron.reporting.attempts import RunLog, Stamp, Step
from perf_recipes_megatron.reporting.signs import ENDINGS, TRACEBACK, UNEXPLAINED

_BLOCK_BYTES = 2**20
_RECORD_BYTES = 2000
_STRAY_BYTES = bytes([*range(9), 11, 12, *range(14, 32), *range(127, 256)])

_NUMBER = rb"(\d{1,15}(?:\.\d{1,15})?(?:[eE][-+]?\d{1,2})?|-?nan|-?inf|-?NAN|-?INF)"
_STEP = re.compile(rb"iteration {1,20}(\d{1,12}) ?/ {0,20}(\d{1,12}) ?\|")
# Some forks follow a value with a slash and its running mean.
_FIELD = re.compile(
    rb"\| ([a-z][A-Za-z ()/-]{1,45}): {0,20}" + _NUMBER + rb"(?:/[\d.]{1,30})?(?= \|| ?$)"
)
_STEP_TIME = re.compile(
    rb"Step Time : (\d{1,9}\.\d{1,9})s GPU utilization: (\d{1,9}\.?\d{0,9}) ?(?:MODEL_)?TFLOP/s/GPU"
)
_MEMORY = re.compile(rb"\(after (\d{1,12}) iterations\) memory \(([GM]B)\)([^\n\[]{0,600})")
_STAMP = re.compile(
    rb"perf-recipes: (attempt|dry run|export) of config (\w{16}) \(([^\n]{1,200}?)\) "
    rb"on rank (\d{1,9})"
)
_FINISHED = re.compile(rb"perf-recipes: attempt finished on rank (\d{1,9})")
_LOOP_START = re.compile(rb"Starting training loop at iteration (\d{1,12})")
_PAUSED = re.compile(rb"exiting program (?:after|at iteration) ")
_UNIT_BYTES = {b"GB": 1e9, b"MB": 2**20}
_PEAKS = {
    b"mem-max-allocated-gigabytes": "allocated",
    b"max allocated": "allocated",
    b"mem-max-reserved-gigabytes": "reserved",
    b"max reserved": "reserved",
}
_SIGNS = {sign.encode(): ending.code for ending in ENDINGS.values() for sign in ending.signs}
_SIGNS |= {TRACEBACK.encode(): "traceback"} | {sign.encode(): "unexplained" for sign in UNEXPLAINED}
# Python prints these as it shuts down, with a traceback, and they change nothing.
_IGNORED = re.compile(rb"Exception ignored (?s:.{0,1900}?)(?:Error|Exception|Warning): [^\n]{0,90}")

Event = tuple[int, Callable[..., None], Any]
"""A record's position in the text, the function that handles it, and the record."""


def read_logs(groups: Sequence[Sequence[Path]], wanted: range | None = None) -> RunLog:
    """Read groups of logs, oldest first. A group is one start, with a file for each node."""
    log = RunLog(wanted=wanted)
    for group in groups:
        for index, path in enumerate(group):
            log.open_file(is_parallel=index > 0)
            for text, end in _blocks(path):
                for _, handle, record in sorted(_events(text, end), key=itemgetter(0)):
                    handle(log, record)
                log.is_nemo2 |= b"train_step_timing in s" in text
    return log


def _events(text: bytes, end: int) -> Iterator[Event]:
    """Yield the records that start before `end`, in no set order."""
    heads = list(_STEP.finditer(text))
    for index, head in enumerate(heads):
        if head.start() < end:
            stop = heads[index + 1].start() if index + 1 < len(heads) else len(text)
            record = text[head.end() - 1 : min(stop, head.end() + _RECORD_BYTES)]
            yield head.start(), _on_step, (head, record.partition(b"\n")[0])
    for pattern, handle in _HANDLERS.items():
        for match in pattern.finditer(text):
            if match.start() < end:
                yield match.start(), handle, match
    for sign, kind in _SIGNS.items():
        # The first may have ended an earlier attempt in this block, and the last the newest.
        limit = end + len(sign) - 1
        if (first := text.find(sign, 0, limit)) >= 0:
            for start in {first, text.rfind(sign, 0, limit)}:
                line = text[start : start + _RECORD_BYTES].lstrip().partition(b"\n")[0]
                yield start, _on_sign, (kind, line.decode())


def _on_step(log: RunLog, record: tuple[re.Match[bytes], bytes]) -> None:
    head, text = record
    # Reversed, so that a field of another record on this line cannot replace this one's.
    fields = dict(_FIELD.findall(text)[::-1])
    seconds = float(fields.get(b"elapsed time per iteration (ms)", 0)) / 1000
    if not 0 < seconds < math.inf or not int(head[1]):
        log.unread_steps += 1
        return
    loss, norm = (float(fields.get(name, 0)) for name in (b"lm loss", b"grad norm"))
    is_nan = not math.isfinite(loss + norm) or float(fields.get(b"number of nan iterations", 0))
    step = Step(
        iteration=int(head[1]),
        seconds=seconds,
        tflops=_finite(fields.get(b"throughput per GPU (TFLOP/s/GPU)")),
        loss=_finite(fields.get(b"lm loss")),
        global_batch=int(_finite(fields.get(b"global batch size")) or 0) or None,
    )
    log.add_step(step, int(head[2]), is_nan=bool(is_nan))


def _on_sign(log: RunLog, record: tuple[str, str]) -> None:
    log.add_sign(*record)


def _on_memory(log: RunLog, match: re.Match[bytes]) -> None:
    for name, value in re.findall(rb"\| ([a-z -]{1,40}): (\d{1,12}\.?\d{0,12})", match[3]):
        if kind := _PEAKS.get(name):
            log.add_memory(int(match[1]), kind, float(value) * _UNIT_BYTES[match[2]])


def _on_stamp(log: RunLog, match: re.Match[bytes]) -> None:
    stamp = Stamp(match[2].decode(), match[3].decode(), is_dry_run=match[1] != b"attempt")
    log.add_stamp(stamp, int(match[4]))


def _on_pause(log: RunLog, match: re.Match[bytes]) -> None:
    log.attempt.has_paused = True


_HANDLERS: dict[re.Pattern[bytes], Callable[[RunLog, re.Match[bytes]], None]] = {
    _STEP_TIME: lambda log, match: log.add_step_time(float(match[1]), float(match[2])),
    _MEMORY: _on_memory,
    _STAMP: _on_stamp,
    _FINISHED: lambda log, match: log.attempt.finished_ranks.add(int(match[1])),
    _LOOP_START: lambda log, match: log.add_loop_start(int(match[1])),
    _PAUSED: _on_pause,
}


def _finite(text: bytes | None) -> float | None:
    return float(text) if text and math.isfinite(float(text)) else None


def _blocks(path: Path) -> Iterator[tuple[bytes, int]]:
    """Yield (clean text, end). A record that starts before `end` is whole; the rest comes again."""
    carried = b"\n"
    with open_log(path) as file:
        while block := file.read(_BLOCK_BYTES) + file.readline(_RECORD_BYTES):
            clean = without_formatting(block).translate(None, _STRAY_BYTES).replace(b"\r", b"\n")
            text = _IGNORED.sub(_without_harmless_error, carried + clean)
            end = max(0, len(text) - _RECORD_BYTES)
            yield text, end
            carried = text[end:]
    yield carried + b"\n", len(carried)


def _without_harmless_error(match: re.Match[bytes]) -> bytes:
    """Remove only the words that signal trouble: other ranks' lines may lie inside the match."""
    head, _, last = match[0].replace(TRACEBACK.encode(), b"", 1).rpartition(b"Error: ")
    return (head + last).replace(b"Exception ignored ", b"", 1)
