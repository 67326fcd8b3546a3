"""Whether a job's tokenizer and folders are there and usable. Needs no engine."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Settings = dict[str, Any]

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def is_on_hub(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not os.path.exists(name)


def tokenizer_problems(settings: Settings) -> Iterator[str]:
    tokenizer = settings["tokenizer"]
    kind, model = tokenizer["tokenizer_type"], tokenizer["tokenizer_model"]
    if kind == "HuggingFaceTokenizer":
        yield from _hf_folder_problems("tokenizer.tokenizer_model", model, TOKENIZER_FILES)
    elif kind != "NullTokenizer" and not os.path.isfile(model):
        yield f"tokenizer.tokenizer_model: {model} is no file"
    if processor := settings["dataset"]["hf_processor_path"]:
        yield from _hf_folder_problems("dataset.hf_processor_path", processor, PROCESSOR_FILES)


def _hf_folder_problems(key: str, name: str, files: tuple[str, ...]) -> Iterator[str]:
    if is_on_hub(name):
        return
    if not os.path.isdir(name):
        yield f"{key}: {name} is no folder here"
    elif not any(os.access(Path(name, file), os.R_OK) for file in files):
        yield f"{key}: {name} has no readable {' or '.join(files)}"


def folder_problems(key: str, path: str | None, *, may_write: bool = True) -> Iterator[str]:
    """Yield why the job could not create this folder and write to it."""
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
