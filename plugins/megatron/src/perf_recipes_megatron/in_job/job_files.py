"""Files of rows: JSON Lines or a JSON array, perhaps compressed, and Parquet."""

import contextlib
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]
Placed = tuple[str, Row]
"""A row's place, such as "a.jsonl, line 3", and the row."""

LONGEST_ROW_BYTES = 2**24
_SUFFIX = re.compile(r"\.((jsonl?|ndjson)(\.gz)?|parquet)$", re.IGNORECASE)
_DESCRIPTIONS = ("dataset_info", "dataset_infos", "dataset_dict", "state", "metadata", "config")
_TRAINING, _VALIDATION = ("training", "train"), ("validation", "valid", "val", "dev", "eval")
_OTHER_DATA = (".csv", ".tsv", ".txt", ".arrow", ".zst", ".zip", ".xz", ".bz2")
_BLANK = b" \t\r\n\xef\xbb\xbf"
_BETWEEN_ROWS = re.compile(r"[\s,]*")
_BLOCK = 2**20
_TOO_LONG = "rows above 16 MiB are refused"


class DataError(Exception):
    """A fault in the data. The message names the file and the line."""


class NoParquetError(DataError):
    """This Python has no pyarrow. The job's container has it."""


class Files(NamedTuple):
    training: list[Path]
    validation: list[Path]
    unused: list[Path]


def find(root: Path) -> Files:
    """Sort a folder's files by what their names say they are for. A single file is for training."""
    if not root.is_dir():
        return Files([root], [], [])
    entries = sorted(path for path in root.iterdir() if not path.name.startswith("."))
    purposes = {path: _purpose(path) for path in entries if _holds_rows(path)}
    validation = [path for path, purpose in purposes.items() if purpose == "validation"]
    training = [path for path, purpose in purposes.items() if purpose == "training"] or [
        path for path, purpose in purposes.items() if purpose is None
    ]
    folders = [p for p in entries if p.is_dir() and any(map(_holds_rows, p.iterdir()))]
    if not training:
        hint = f", but {folders[0]} does" if folders else ""
        raise DataError(f"{root} holds no .jsonl, .json, .gz or .parquet file to train on{hint}")
    others = [path for path in entries if path.suffix.lower() in _OTHER_DATA]
    unused = {*purposes, *folders, *others} - {*training, *validation}
    return Files(training, validation, sorted(unused))


def _holds_rows(path: Path) -> bool:
    return bool(_SUFFIX.search(path.name)) and path.name.removesuffix(".json") not in _DESCRIPTIONS


def _purpose(path: Path) -> str | None:
    """Return what a file is for, by its name's first word. The last word can also hold it out."""
    stem = re.sub(r"-\d+-of-\d+.*", "", _SUFFIX.sub("", path.name.lower()))
    words = [word.removesuffix("set") for word in re.findall(r"[a-z]+", stem)] or [""]
    if words[0] in _TRAINING:
        return "training"
    for word in (words[0], words[-1]):
        if word in _VALIDATION:
            return "validation"
        if word == "test":
            return "test"
    return None


def rows_in(path: Path) -> Iterator[Placed]:
    """Yield a file's rows one at a time, so that a file of any size takes little memory."""
    is_empty = True
    try:
        for placed in _parquet_rows(path) if path.suffix.lower() == ".parquet" else _rows(path):
            is_empty = False
            yield placed
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"{path} cannot be read: {cause}") from None
    if is_empty:
        raise DataError(f"{path}, line 1: the file is empty")


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Turns a ValueError into a DataError that says where the row is."""
    try:
        yield
    except UnicodeError:
        raise DataError(f"{place}: it is not valid UTF-8 text") from None
    except RecursionError:
        raise DataError(f"{place}: it is nested too deeply") from None
    except ValueError as error:
        raise DataError(f"{place}: {error}") from None


def _rows(path: Path) -> Iterator[Placed]:
    file: Any
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        is_array = file.read(_BLOCK).lstrip(_BLANK).startswith(b"[")
        file.seek(0)
        yield from _array_rows(path, file) if is_array else _line_rows(path, file)


def _line_rows(path: Path, file: io.BufferedReader) -> Iterator[Placed]:
    lines = iter(lambda: file.readline(LONGEST_ROW_BYTES + 1), b"")
    for number, line in enumerate(lines, 1):
        if not line.strip(_BLANK):
            continue
        with naming(place := f"{path}, line {number}"):
            if len(line) > LONGEST_ROW_BYTES:
                raise ValueError(_TOO_LONG)
            text = line.decode("utf-8-sig")
            try:
                row = _checked(json.loads(text), text)
            except json.JSONDecodeError as error:
                raise ValueError(
                    f"it is not JSON ({error.msg}); each line must be one whole object, or the "
                    "file one array of them"
                ) from None
        yield place, row


def _array_rows(path: Path, file: io.BufferedReader) -> Iterator[Placed]:
    stream, decoder = io.TextIOWrapper(file, "utf-8-sig"), json.JSONDecoder()
    with naming(str(path)):
        text = stream.read(_BLOCK)
    position = text.index("[") + 1
    for number in itertools.count(1):
        with naming(place := f"{path}, row {number}"):
            while True:
                position = _BETWEEN_ROWS.match(text, position).end()  # type: ignore[union-attr]
                if text.startswith("]", position):
                    if (text[position + 1 :] + stream.read(_BLOCK)).strip():
                        raise ValueError("more follows the array; each row must be one object")
                    return
                try:
                    row, end = decoder.raw_decode(text, position)
                    break
                except json.JSONDecodeError as error:  # Perhaps only the rest is not read yet.
                    if len(text) - position > LONGEST_ROW_BYTES:
                        raise ValueError(f"it is not JSON ({error.msg}), or {_TOO_LONG}") from None
                    if not (more := stream.read(_BLOCK)):
                        raise ValueError(f"it is not JSON ({error.msg})") from None
                    text, position = text[position:] + more, 0
            row, position = _checked(row, text[position:end]), end
        yield place, row


def _checked(row: Any, text: str) -> Row:
    if not isinstance(row, dict):
        raise ValueError("each row must be one JSON object")
    if "\\ud" in text or "\\uD" in text:  # No tokenizer takes half of a surrogate pair.
        json.dumps(row, ensure_ascii=False).encode()
    return row


def _parquet_rows(path: Path) -> Iterator[Placed]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise NoParquetError(f"reading {path} needs `pip install pyarrow`") from None
    with naming(str(path)), pyarrow.parquet.ParquetFile(path) as file:
        rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{path}, row {number}", {name: _without_nulls(v) for name, v in row.items()}


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object every key that any object in its column has."""
    if isinstance(value, dict):
        return {key: _without_nulls(entry) for key, entry in value.items() if entry is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
