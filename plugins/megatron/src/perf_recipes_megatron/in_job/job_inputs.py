"""Whether a job's data, tokenizer, weights and folders are there and usable. Needs no engine."""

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
_HF_WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors", "pytorch_model*.bin")
_LONGEST_ROW_BYTES = 2**26


def is_on_hub(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not os.path.exists(name)


def data_problems(settings: Settings) -> Iterator[str]:
    """For JSON Lines. Corpora have a module of their own."""
    dataset = settings["dataset"]
    if dataset["kind"] == "vision":
        for path in dataset["data_path"] or ():
            if not re.search(r"[*?\[]|://", path):
                yield from _rows_problems("dataset.data_path", Path(path), [])
    elif root := dataset["dataset_root"]:
        columns = [dataset[key] for key in ("prompt_column", "completion_column") if dataset[key]]
        names = ["training"]
        if settings["passthrough"].get("dataset.do_validation", True):
            names.append("validation")
        for name in names if "://" not in root else ():
            yield from _rows_problems("dataset.dataset_root", Path(root, f"{name}.jsonl"), columns)


def _rows_problems(key: str, path: Path, columns: list[str]) -> Iterator[str]:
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
        elif missing := [column for column in columns if column not in row]:
            yield f"{key}: the first row of {path} lacks {' and '.join(missing)}"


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


def weight_problems(settings: Settings) -> Iterator[str]:
    """The engine would start from scratch, in silence, where it finds no checkpoint."""
    checkpoint = settings["checkpoint"]
    for name in ("pretrained_checkpoint", "load"):
        if not (path := checkpoint[name]) or "://" in path:
            continue
        is_own = name == "load" and os.path.abspath(path) == os.path.abspath(
            checkpoint["save"] or ""
        )
        try:
            kind = weights_format(Path(path))
        except (OSError, ValueError) as error:
            yield f"checkpoint.{name}: {path} is not usable: {error}"
            continue
        if kind is None and not is_own:
            yield (
                f"checkpoint.{name}: {path} "
                + ("holds no" if os.path.exists(path) else "does not exist, and should hold a")
                + " Megatron checkpoint or Hugging Face model (config.json with its weights)"
            )
        elif fault := format_fault(kind, uses_fsdp=settings["ddp"]["use_megatron_fsdp"]):
            yield f"checkpoint.{name}: {path} {fault}"


def format_fault(kind: str | None, *, uses_fsdp: bool) -> str | None:
    if kind != ("torch_dist" if uses_fsdp else "fsdp_dtensor"):
        return None
    switch = "off" if uses_fsdp else "on"
    return (
        f"has the {kind} format, which the engine cannot load {'with' if uses_fsdp else 'without'} "
        f"FSDP. Give Hugging Face weights, or turn ddp.use_megatron_fsdp {switch}"
    )


def weights_format(folder: Path) -> str | None:
    """The format of the weights in a folder, or None. Raises ValueError for incomplete ones."""
    if not folder.is_dir():
        return None
    names = os.listdir(folder)
    if ".metadata" in names or "metadata.json" in names:
        if not any(folder.glob("*.distcp")):
            raise ValueError(f"{folder} has metadata, but no .distcp file")
        return "torch_dist" if "metadata.json" in names else "fsdp_dtensor"
    if "latest_checkpointed_iteration.txt" in names:
        latest = (folder / "latest_checkpointed_iteration.txt").read_text().strip()
        inner = folder / (latest if latest == "release" else f"iter_{int(latest):07d}")
    elif "latest_train_state.pt" in names:  # Only torch can read which step this names.
        inner = max(folder.glob("iter_*"), default=folder / "iter_*")
    else:
        return _hugging_face_format(folder) if "config.json" in names else None
    if not (kind := weights_format(inner)):
        raise ValueError(f"its latest step, {inner.name}, is missing or no distributed checkpoint")
    return kind


def _hugging_face_format(folder: Path) -> str | None:
    files = {path for pattern in _HF_WEIGHTS for path in folder.glob(pattern)}
    for index in folder.glob("*model*.index.json"):
        if files and index.name.split(".")[-3] == min(files).suffix[1:]:
            shards = json.loads(index.read_bytes()).get("weight_map", {}).values()
            files |= {folder / shard for shard in shards}
    for path in sorted(files):
        if not path.exists():
            raise ValueError(f"{path.name} is missing")
        if path.suffix == ".safetensors" and _is_cut_short(path):
            raise ValueError(f"{path.name} is cut short, or only a Git LFS pointer")
    return "Hugging Face" if files else None


def _is_cut_short(path: Path) -> bool:
    """A safetensors file is a length, a JSON header of that length, and the bytes that it lists."""
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if 8 + length > size:
            return True
        entries = json.loads(file.read(length)).values()
    return any(8 + length + entry.get("data_offsets", [0, 0])[1] > size for entry in entries)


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
