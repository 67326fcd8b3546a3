"""Fine-tuning data: finding its JSON Lines files, checking each row, and writing clean copies."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]
Form = tuple[str, ...]
"""The columns that all rows have: one for chats, or a prompt's and a completion's."""

CHAT: Form = ("messages",)
LONGEST_ROW_BYTES = 2**24
_CHAT_COLUMNS = ("messages", "conversation", "conversations")
_PAIRS = (("prompt", "completion"), ("input", "output"))
_ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")
_OLD_ROLES = {"human": "user", "gpt": "assistant"}
_PASSED_TO_THE_TEMPLATE = ("tools", "system", "chat_template_kwargs")
_VALIDATION, _TEST = ("validation", "valid", "val", "dev", "eval"), ("test",)
_ONE_ROW_IN, _MOST_HELD_OUT = 20, 1000
_BLANK = b" \t\r\n\xef\xbb\xbf"


class DataError(Exception):
    """Names the file and the line."""


class Counts(NamedTuple):
    training: int
    validation: int
    is_held_out: bool
    """Whether the validation rows come out of the training files."""
    training_bytes: int


class Rows:
    """The data under `dataset_root`. It is read a line at a time."""

    def __init__(self, dataset: dict[str, Any]) -> None:
        self.root = Path(dataset["dataset_root"])
        self._takes_images = dataset["kind"] == "vision"
        self.training, self.validation = _find_files(self.root)
        own = (dataset["prompt_column"], dataset["completion_column"])
        number, line = next(_lines(self.training[0]))
        with _naming(self.training[0], number):
            self._columns = _form_of(_parse(line), (own, *_PAIRS) if all(own) else _PAIRS)
        self.form = CHAT if len(self._columns) == 1 or self._takes_images else self._columns

    def check(self) -> Counts:
        training, validation = (
            sum(1 for _ in self.read(files)) for files in (self.training, self.validation)
        )
        size = sum(path.stat().st_size for path in self.training)
        if validation:
            return Counts(training, validation, False, size)
        if training < 2:
            raise DataError(f"{self.root} has one row, and another is needed for validation")
        held = min(_MOST_HELD_OUT, max(1, training // _ONE_ROW_IN))
        return Counts(training - held, held, True, size)

    def write(self, folder: Path, counts: Counts) -> None:
        """As the engine reads them. Rows are held out at even steps, the same ones every time."""
        held = counts.validation if counts.is_held_out else 0
        step = (counts.training + held) // (held or 1)
        with (
            (folder / "training.jsonl").open("w", encoding="utf-8") as training,
            (folder / "validation.jsonl").open("w", encoding="utf-8") as validation,
        ):
            for number, row in enumerate(self.read(self.training), 1):
                is_held = not number % step and number // step <= held
                print(json.dumps(row), file=validation if is_held else training)
            for row in self.read(self.validation):
                print(json.dumps(row), file=validation)

    def read(self, files: list[Path]) -> Iterator[Row]:
        for path in files:
            for number, line in _lines(path):
                with _naming(path, number):
                    row = self._clean(_parse(line), path.parent)
                yield row

    def _clean(self, row: Row, folder: Path) -> Row:
        if missing := [column for column in self._columns if row.get(column) is None]:
            raise ValueError(f"it lacks {' and '.join(missing)}, which the first row has")
        if len(self._columns) == 1:
            turns = row[self._columns[0]]
        else:
            texts = _pair(row, self._columns)
            if self.form != CHAT:
                return texts
            roles = zip(("user", "assistant"), texts.values(), strict=True)
            turns = [{"role": role, "content": text} for role, text in roles]
        if not isinstance(turns, list):
            raise ValueError(f"{self._columns[0]} must be a list of turns")
        messages = [self._turn(turn, folder) for turn in turns]
        if not any(turn["role"] == "assistant" and _says_something(turn) for turn in messages):
            raise ValueError("it has no assistant's turn to learn from")
        return {"messages": messages} | {k: row[k] for k in _PASSED_TO_THE_TEMPLATE if row.get(k)}

    def _turn(self, turn: Any, folder: Path) -> Row:
        if isinstance(turn, dict) and {"from", "value"} <= turn.keys():
            turn = {"role": turn["from"], "content": turn["value"]}
        if not isinstance(turn, dict) or "role" not in turn:
            raise ValueError("a turn lacks role")
        role = str(turn["role"]).strip().lower()
        turn["role"] = _OLD_ROLES.get(role, role)
        if turn["role"] not in _ROLES:
            raise ValueError(f"a turn's role is {turn['role']!r}, not one of {', '.join(_ROLES)}")
        content = turn.get("content")
        if content is None and not turn.get("tool_calls"):
            raise ValueError("a turn lacks content")
        parts = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
        for part in parts:
            is_text = isinstance(part, dict) and part.get("type") == "text"
            if not isinstance(part, dict) or (is_text and not isinstance(part.get("text"), str)):
                raise ValueError("a turn's content must be text")
            if not is_text and not self._takes_images:
                raise ValueError(f"a turn holds {part.get('type')}, and this model reads only text")
            if isinstance(image := part.get("image"), str) and ":" not in image:
                part["image"] = str(folder.absolute() / image)
                if not os.path.isfile(part["image"]):
                    raise ValueError(f"its image {part['image']} is missing")
        return turn | {
            "content": parts if self._takes_images else "".join(p["text"] for p in parts)
        }


def _says_something(turn: Row) -> bool:
    content = turn["content"]
    texts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    return any(map(str.strip, texts)) or bool(turn.get("tool_calls"))


def _pair(row: Row, columns: Form) -> Row:
    if others := [column for column in columns if not isinstance(row[column], str)]:
        raise ValueError(f"{others[0]} must be text")
    if row.get("instruction") and "instruction" not in columns:
        raise ValueError(
            f"its instruction would be left out. Join it to {columns[0]}, or set "
            "dataset.prompt_column=instruction"
        )
    return {column: row[column] for column in columns}


def _form_of(row: Row, pairs: tuple[Form, ...]) -> Form:
    forms = [*((column,) for column in _CHAT_COLUMNS), *pairs]
    for form in forms:
        if all(row.get(column) is not None for column in form):
            return form
    for first, second in pairs:
        if (first in row) != (second in row):
            raise ValueError(f"it lacks {second if first in row else first}")
    raise ValueError(
        "it needs messages, or prompt and completion, or input and output, and has "
        f"{', '.join(list(row)[:8]) or 'nothing'}. dataset.prompt_column and "
        "dataset.completion_column name other columns"
    )


def _find_files(root: Path) -> tuple[list[Path], list[Path]]:
    if not root.is_dir():
        return [root], []
    files = sorted(path for path in root.glob("*.jsonl") if not path.name.startswith("."))

    def named(*names: str) -> list[Path]:
        return [
            path for path in files if path.stem.lower().replace("_", "-").split("-")[0] in names
        ]

    validation = named(*_VALIDATION)
    training = named("training", "train") or [
        path for path in files if path not in named(*_VALIDATION, *_TEST)
    ]
    if not training:
        raise DataError(f"{root} holds no training.jsonl, nor any other .jsonl file to train on")
    return training, validation


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    is_empty = True
    try:
        with path.open("rb") as file:
            for number, line in enumerate(
                iter(lambda: file.readline(LONGEST_ROW_BYTES + 1), b""), 1
            ):
                if len(line) > LONGEST_ROW_BYTES:
                    raise DataError(f"{path}, line {number}: rows above 16 MiB are refused")
                if line.strip(_BLANK):
                    is_empty = False
                    yield number, line
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from None
    if is_empty:
        raise DataError(f"{path}, line 1: the file is empty")


def _parse(line: bytes) -> Row:
    try:
        row = json.loads(line.decode("utf-8-sig"))
        if b"\\ud" in line or b"\\uD" in line:  # No tokenizer takes half of a surrogate pair.
            json.dumps(row, ensure_ascii=False).encode()
    except UnicodeError:
        raise ValueError("it is not valid UTF-8 text") from None
    except (json.JSONDecodeError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply")
        raise ValueError(f"it is not JSON ({cause}); each line must be one whole object") from None
    if not isinstance(row, dict):
        raise ValueError("each line must be one JSON object")
    return row


@contextlib.contextmanager
def _naming(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise DataError(f"{path}, line {number}: {error}") from None


def of(settings: dict[str, Any]) -> Rows | None:
    """None unless the job fine-tunes on local files."""
    root = settings["dataset"]["dataset_root"]
    return Rows(settings["dataset"]) if root and "://" not in root else None
