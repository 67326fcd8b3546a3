"""Whether a job's images, tokenizer and folders are there and usable. Needs no engine."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Settings = dict[str, Any]

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_LONGEST_ROW_BYTES = 2**26


def is_on_hub(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not os.path.exists(name)


def data_problems(settings: Settings) -> Iterator[str]:
    """For pretraining on images. Corpora and fine-tuning rows have modules of their own."""
    dataset = settings["dataset"]
    for path in dataset["data_path"] or () if dataset["kind"] == "vision" else ():
        if not re.search(r"[*?\[]|://", path):
            yield from _first_row_problems("dataset.data_path", Path(path))


def _first_row_problems(key: str, path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            lines = iter(lambda: file.readline(_LONGEST_ROW_BYTES), b"")
            first = next(filter(bytes.strip, lines), None)
        row = json.loads(first) if first else None
    except OSError as error:
        yield f"{key}: {path} cannot be read: {error.strerror}"
    except ValueError as error:
        yield f"{key}: the first row of {path} is not JSON: {error}"
    else:
        if not isinstance(row, dict):
            yield f"{key}: {path} {'does not hold one JSON object a line' if first else 'is empty'}"


def tokenizer_problems(settings: Settings) -> Iterator[str]:
    tokenizer = settings["tokenizer"]
    kind, model = tokenizer["tokenizer_type"], tokenizer["tokenizer_model"]
    if kind == "HuggingFaceTokenizer":
        yield from _hf_folder_problems("tokenizer.tokenizer_model", model, _TOKENIZER_FILES)
    elif kind != "NullTokenizer" and not os.path.isfile(model):
        yield f"tokenizer.tokenizer_model: {model} is no file"
    if processor := settings["dataset"]["hf_processor_path"]:
        yield from _hf_folder_problems("dataset.hf_processor_path", processor, _PROCESSOR_FILES)


def _hf_folder_problems(key: str, name: str, files: tuple[str, ...]) -> Iterator[str]:
    if is_on_hub(name):
        return
    if not os.path.isdir(name):
        yield f"{key}: {name} is no folder here"
    elif not any(os.access(Path(name, file), os.R_OK) for file in files):
        yield f"{key}: {name} has no readable {' or '.join(files)}"


def folder_problems(key: str, path: str | None, *, may_write: bool = True) -> Iterator[str]:
    """For a folder that the job will create and write to."""
    if not path or "://" in path:
        return
    whole = Path(path).absolute()
    nearest = next(folder for folder in (whole, *whole.parents) if os.path.lexists(folder))
    try:
        if may_write:
            tempfile.TemporaryFile(dir=nearest).close()
        elif not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            yield f"{key}: {path} cannot be written: {nearest} is no writable folder"
    except OSError as error:
        yield f"{key}: {path} cannot be written: {nearest}: {error.strerror}"
