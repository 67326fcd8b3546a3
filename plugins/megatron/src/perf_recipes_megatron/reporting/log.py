"""Finding the steps, the memory and the failures in the engine's logs, in bounded memory.

Records are searched for anywhere in the text, so prefixes, interleaving and shared lines need no
handling of their own. Every pattern is bounded, so that no line can stall the search.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from perf_recipes_megatron.logs import open_log, without_formatting
from perf_recipes_megatron.reporting.attempts import Stamp
from perf_recipes_megatron.reporting.quotes import quote
from perf_recipes_megatron.reporting.run_log import RunLog
from perf_recipes_megatron.reporting.signs import (
    ENDINGS,
    HANDICAPS,
    TRACEBACK,
    UNEXPLAINED,
    Handicap,
)
from perf_recipes_megatron.reporting.step_lines import (
    NUMBER,
    RECORD_BYTES,
    finite,
    read_steps,
    step_positions,
)
from perf_recipes_megatron.reporting.tracebacks import (
    LONGEST_TRACEBACK_BYTES,
    exception_line,
    kind_of,
)

_BLOCK_BYTES = 2**19
_PREFIX_BYTES = 300
_DIGITS = b"0123456789"
_STRAY_BYTES = bytes([*range(9), 11, 12, *range(14, 32), *range(127, 256)])

_MEMORY = re.compile(rb"\(after (\d{1,12}) iterations\) memory \(([GM]B)\)([^\n\[]{0,600})")
_STAMP = re.compile(
    rb"perf-recipes: (attempt|dry run|export) of config (\w{16}) \(([^\n]{1,200}?)\) "
    rb"on rank (\d{1,9})"
)
_HOST = re.compile(
    rb"perf-recipes: host ([\w.-]{1,253}) has ranks ([\d,-]{1,600})((?:; [^\n;]{1,100}){0,12})"
)
_FLIGHT_FOLDER = re.compile(rb"perf-recipes: flight recorder dumps go to ([^\n]{1,1500})")
_TRACING = re.compile(rb"perf-recipes: tracing steps (\d{1,12})-(\d{1,12})")
_FINISHED = re.compile(rb"perf-recipes: attempt finished on rank (\d{1,9})")
_LOOP_START = re.compile(rb"Starting training loop at iteration (\d{1,12})")
_PAUSED = re.compile(rb"exiting program (?:after|at iteration) ")
_VALIDATION = re.compile(
    rb"validation loss at iteration (\d{1,12})(?: on validation set)? \| lm loss value: " + NUMBER
)
_SAVED = re.compile(rb"successfully saved checkpoint(?: from iteration {1,12}(\d{1,12}))?")
_QUEUED = re.compile(rb"perf-recipes: [^\n]{1,200} goes back into the queue")
_GIVEN_UP = re.compile(rb"perf-recipes: resubmit: [^\n]{1,400} is not queued again")
_SAVE_TIMER = re.compile(rb"save-checkpoint \.{1,60}: \([\d.]{1,20}, (\d{1,12}\.?\d{0,9})\)")
_SLURM_TASKS = re.compile(rb"srun: error: ([\w.-]{1,63}): tasks? ([\d,-]{1,200}): ")
_TORCHRUN_HOST = re.compile(rb"host {6}: ([\w.-]{1,63})\n[^\n]{0,80}rank {6}: (\d{1,9})")
_UNIT_BYTES = {b"GB": 1e9, b"MB": 2**20}
_PEAKS = {
    b"mem-max-allocated-gigabytes": "allocated",
    b"max allocated": "allocated",
    b"mem-max-reserved-gigabytes": "reserved",
    b"max reserved": "reserved",
}
# Python prints these as it shuts down, with a traceback, and they change nothing.
_IGNORED = re.compile(rb"Exception ignored (?s:.{0,1900}?)(?:Error|Exception|Warning): [^\n]{0,90}")

Handler = Callable[[RunLog, Any], None]
Event = tuple[int, Handler, Any]
"""A record's position in the text, the function that handles it, and the record."""


def read_logs(groups: Sequence[Sequence[Path]], wanted: range | None = None) -> RunLog:
    """Read groups of logs, oldest first. A group is one start, with a file for each node."""
    log = RunLog(wanted=wanted)
    for group in groups:
        for index, path in enumerate(group):
            log.open_file(is_parallel=index > 0)
            for text, end in _blocks(path):
                position = 0
                for start, handle, record in sorted(_events(text, end), key=itemgetter(0)):
                    read_steps(log, text, position, start)
                    handle(log, record)
                    position = start
                read_steps(log, text, position, end)
    log.close()
    return log


def _events(text: bytes, end: int) -> list[Event]:
    """Return the records other than steps that start before `end`, in no set order."""
    # Without their digits, most lines are the same. What is not in these need not be searched for.
    distinct_lines = b"\n".join(set(text.translate(None, _DIGITS).split(b"\n")))
    events: list[Event] = []
    for words, pattern, handle in _RECORDS:
        if words in distinct_lines:
            events += [(m.start(), handle, m) for m in pattern.finditer(text) if m.start() < end]
    signs = [sign for sign in _SIGNS if sign[0] in distinct_lines]
    marks = [start for start, handle, _ in events if handle in (_on_stamp, _on_loop_start)]
    marks = sorted(marks + step_positions(text)) if signs else []
    for _, pattern, handle, meaning in signs:
        for start in _first_after_each_mark(pattern, text, end, marks):
            events.append((start, handle, (meaning, text, start)))
    return events


def _first_after_each_mark(
    pattern: re.Pattern[bytes], text: bytes, end: int, marks: list[int]
) -> Iterator[int]:
    """Yield where a sign is. Thousands of ranks may repeat it, and only the first counts."""
    position = 0
    while (match := pattern.search(text, position)) and match.start() < end:
        yield match.start()
        if (following := bisect_right(marks, match.start())) == len(marks):
            return
        position = marks[following]


def _from_line_start(text: bytes, position: int, size: int) -> str:
    """Return the text from the start of this position's line, or from there if that is far."""
    line_start = text.rfind(b"\n", max(0, position - _PREFIX_BYTES), position + 1)
    return text[line_start + 1 if line_start >= 0 else position : position + size].decode()


def _line_at(text: bytes, position: int) -> str:
    return _from_line_start(text, position, RECORD_BYTES).partition("\n")[0]


def _on_sign(log: RunLog, record: tuple[str, bytes, int]) -> None:
    kind, text, start = record
    log.add_sign(kind, quote(_line_at(text, start)))


def _on_traceback(log: RunLog, record: tuple[str, bytes, int]) -> None:
    kind, text, start = record
    if line := exception_line(_from_line_start(text, start, LONGEST_TRACEBACK_BYTES)):
        log.add_sign(kind_of(line[:RECORD_BYTES]), quote(line[:RECORD_BYTES]))
    else:
        log.add_sign(kind, quote(_line_at(text, start)))


def _on_handicap(log: RunLog, record: tuple[Handicap, bytes, int]) -> None:
    handicap, text, start = record
    log.add_handicap(handicap, quote(_line_at(text, start)))


def _on_host(log: RunLog, match: re.Match[bytes]) -> None:
    if log.attempt.hosts.add_node(match[1].decode(), match[2].decode()):
        log.attempt.versions.add(match[1].decode(), match[3].decode())


def _on_flight_folder(log: RunLog, match: re.Match[bytes]) -> None:
    log.attempt.flight_folder = match[1].decode().strip()


def _on_tracing(log: RunLog, match: re.Match[bytes]) -> None:
    log.attempt.traced = range(int(match[1]), int(match[2]) + 1)


def _on_nemo2_step(log: RunLog, match: re.Match[bytes]) -> None:
    log.is_nemo2 = True


def _on_loop_start(log: RunLog, match: re.Match[bytes]) -> None:
    log.add_loop_start(int(match[1]))


def _on_finish(log: RunLog, match: re.Match[bytes]) -> None:
    log.attempt.finished_ranks.add(int(match[1]))


def _on_validation(log: RunLog, match: re.Match[bytes]) -> None:
    if loss := finite(match[2]):  # The engine logs 0 for an empty validation set.
        log.add_validation(int(match[1]), loss)


def _on_saved(log: RunLog, match: re.Match[bytes]) -> None:
    log.attempt.has_saved = True
    if match[1]:
        log.saved_steps.add(int(match[1]))


def _on_queued(log: RunLog, match: re.Match[bytes]) -> None:
    log.attempt.resubmission = "queued"


def _on_given_up(log: RunLog, match: re.Match[bytes]) -> None:
    log.attempt.resubmission = "given-up"


def _on_save_timer(log: RunLog, match: re.Match[bytes]) -> None:
    log.add_save(float(match[1]) / 1000)


def _on_slurm_tasks(log: RunLog, match: re.Match[bytes]) -> None:
    log.attempt.hosts.add_tasks(match[2].decode(), match[1].decode())


def _on_torchrun_host(log: RunLog, match: re.Match[bytes]) -> None:
    log.attempt.hosts.add_rank(int(match[2]), match[1].decode())


def _on_memory(log: RunLog, match: re.Match[bytes]) -> None:
    for name, value in re.findall(rb"\| ([a-z -]{1,40}): (\d{1,12}\.?\d{0,12})", match[3]):
        if kind := _PEAKS.get(name):
            log.add_memory(int(match[1]), kind, float(value) * _UNIT_BYTES[match[2]])


def _on_stamp(log: RunLog, match: re.Match[bytes]) -> None:
    stamp = Stamp(match[2].decode(), match[3].decode(), is_dry_run=match[1] != b"attempt")
    log.add_stamp(stamp, int(match[4]))


def _on_pause(log: RunLog, match: re.Match[bytes]) -> None:
    log.attempt.has_paused = True


def _sign(
    text: str, handle: Handler, meaning: object, rest_of_line: str = ""
) -> tuple[bytes, re.Pattern[bytes], Handler, object]:
    pattern = re.compile((re.escape(text) + rest_of_line).encode())
    return text.strip("\n").encode().translate(None, _DIGITS), pattern, handle, meaning


_RECORDS: tuple[tuple[bytes, re.Pattern[bytes], Handler], ...] = (
    (b"train_step_timing in s", re.compile(b"train_step_timing in s"), _on_nemo2_step),
    (b"tracing steps", _TRACING, _on_tracing),
    (b" has ranks ", _HOST, _on_host),
    (b"flight recorder dumps", _FLIGHT_FOLDER, _on_flight_folder),
    (b") memory (", _MEMORY, _on_memory),
    (b"of config", _STAMP, _on_stamp),
    (b"attempt finished", _FINISHED, _on_finish),
    (b"Starting training loop", _LOOP_START, _on_loop_start),
    (b"exiting program", _PAUSED, _on_pause),
    (b"validation loss", _VALIDATION, _on_validation),
    (b"successfully saved", _SAVED, _on_saved),
    (b"goes back into the queue", _QUEUED, _on_queued),
    (b"is not queued again", _GIVEN_UP, _on_given_up),
    (b"save-checkpoint", _SAVE_TIMER, _on_save_timer),
    (b"srun: error", _SLURM_TASKS, _on_slurm_tasks),
    (b"host      :", _TORCHRUN_HOST, _on_torchrun_host),
)
"""Words that a record always has, its pattern, and its handler."""
_SIGNS = (
    *(
        _sign(text, _on_sign, ending.code, ending.rest_of_line)
        for ending in ENDINGS.values()
        for text in ending.signs
    ),
    _sign(TRACEBACK, _on_traceback, "traceback"),
    *(_sign(text, _on_sign, "unexplained") for text in UNEXPLAINED),
    *(_sign(text, _on_handicap, handicap) for handicap in HANDICAPS for text in handicap.signs),
)


def _blocks(path: Path) -> Iterator[tuple[bytes, int]]:
    """Yield (clean text, end). A record that starts before `end` is whole; the rest comes again."""
    carried = b"\n"
    with open_log(path) as file:
        while block := file.read(_BLOCK_BYTES) + file.readline(RECORD_BYTES):
            clean = without_formatting(block).translate(None, _STRAY_BYTES).replace(b"\r", b"\n")
            text = carried + clean
            if b"Exception ignored " in text:
                text = _IGNORED.sub(_without_harmless_error, text)
            end = _end_of_whole_records(text)
            yield text, end
            carried = text[end:]
    yield carried + b"\n", len(carried)


def _end_of_whole_records(text: bytes) -> int:
    """Return where to cut: before any record that may go on, at a line's start if one is near."""
    end = max(0, len(text) - RECORD_BYTES)
    traceback = text.find(TRACEBACK.encode(), max(0, len(text) - LONGEST_TRACEBACK_BYTES))
    if traceback >= 0:
        end = min(end, traceback)
    line_start = text.rfind(b"\n", max(0, end - RECORD_BYTES), end + 1)
    return line_start if line_start >= 0 else end


def _without_harmless_error(match: re.Match[bytes]) -> bytes:
    """Remove only the words that signal trouble: other ranks' lines may lie inside the match."""
    head, _, last = match[0].replace(TRACEBACK.encode(), b"", 1).rpartition(b"Error: ")
    return (head + last).replace(b"Exception ignored ", b"", 1)
