"""Importing the `run_config.yaml` in a checkpoint of Megatron Bridge."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perf_recipes import MAX_FILE_BYTES, RecipeError, convert, read_mapping
from perf_recipes_cli import Imported, Importer, ImportRequest
from perf_recipes_megatron.translate.engine import Engine
from perf_recipes_megatron.translate.importing.building import build
from perf_recipes_megatron.translate.importing.run import Run, engine_for
from perf_recipes_megatron.translate.values import ALL_FOR_TRAINING

_FILE = "run_config.yaml"
_OWN_CLASS = re.compile(rb"""_target_["']?: *["']?megatron\.(bridge|training)\.""")
_STOCK_CODE = ("megatron.", "torch.", "transformers.", "signal.")
_LAYOUT_LETTERS = {"embedding": "E", "decoder": "t", "mtp": "m", "loss": "L"}
# These are read last, in this order. A later section wins, as at the engine's start-up.
_LAST_SECTIONS = ("validation", "train", "model", "mixed_precision", "comm_overlap")
_NESTED_SECTIONS = ("offline_packing_specs", "dataset_kwargs", "hf_dataset", "preprocessing")


def _file_in(path: Path) -> Path:
    """Return the file that a path means. In a folder of checkpoints, that of the last step."""
    if not path.is_dir():
        return path
    if (path / _FILE).is_file():
        return path / _FILE
    return max(path.glob(f"iter_*/{_FILE}"), default=path)


def recognizes(path: Path) -> bool:
    with _file_in(path).open("rb") as file:
        head = file.read(MAX_FILE_BYTES)
    return bool(_OWN_CLASS.search(head) and re.search(rb"(?m)^(\xef\xbb\xbf)?model:\s", head))


def read(request: ImportRequest) -> Imported:
    path = _file_in(request.path)
    data = _typed(read_mapping(path))
    if not isinstance(model := data.get("model"), dict):
        raise RecipeError("its `model` is no mapping")
    if isinstance(model.get("transformer"), dict):
        data["model"] = model.pop("transformer") | model
    environment = data.pop("env_vars", None) or {}
    if not isinstance(environment, dict):
        raise RecipeError("its `env_vars` is no mapping")
    found = dict(_settings(data))
    engine = engine_for(request, found.keys(), lambda engine: engine.defaults.keys())
    defaults_by_owner = {engine.owner(key): value for key, value in engine.defaults.items()}
    replicas = found.get("comm_overlap.data_parallel_size")
    run = Run(
        engine=engine,
        values=_by_owner(found, engine, has_overlaps=bool(data.get("comm_overlap"))),
        defaults=defaults_by_owner | engine.defaults,
        environment=environment,
        replicas=convert("DP", int | None, replicas or _replicas_of_the_data(found)),
        notes=[f"read {path}"] if path != request.path else [],
    )
    _read_data(run, data.get("dataset"))
    _read_layout(run)
    _read_overlap_preset(run)
    _check_classes(run, data)
    return build(run, request)


def _replicas_of_the_data(found: dict[str, Any]) -> Any:
    """The dataset's count is 1 until something sets it, so only a larger one is a statement."""
    replicas = found.get("dataset.data_parallel_size")
    return None if replicas == 1 else replicas


def _typed(value: Any) -> Any:
    """Turn the file's texts into numbers, booleans and None. `none` is a choice, and stays."""
    if isinstance(value, dict):
        return {name: _typed(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    return "none" if value == "none" else convert("a value", Any, value)


def _settings(data: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each dotted key and its value. Names that start with _ describe the file itself."""
    first = [section for section in data if section not in _LAST_SECTIONS]
    last = [section for section in _LAST_SECTIONS if section in data]
    for section in (*first, *last):
        values = data[section]
        if not isinstance(values, dict):
            if values and not section.startswith("_"):
                yield section, values
            continue
        for name, value in values.items():
            if name in _NESTED_SECTIONS and isinstance(value, dict):
                yield from _settings({f"{section}.{name}": value})
            elif not name.startswith("_"):
                yield f"{section}.{name}", _by_name(value)


def _by_name(value: Any) -> Any:
    """Return a dtype, a choice or a function by its name. Bridge writes its whole import path."""
    if isinstance(value, list):
        return list(map(_by_name, value))
    if not isinstance(value, dict) or not str(value.get("_target_")).startswith(_STOCK_CODE):
        return value
    if value.get("_call_") is False or "_name_" in value or "_partial_" in value:
        return value.get("_name_") or value["_target_"].rpartition(".")[2]
    return value


def _by_owner(found: dict[str, Any], engine: Engine, *, has_overlaps: bool) -> dict[str, Any]:
    """Return each value under the one key that sets it. Bridge's file has it under several."""
    values: dict[str, Any] = {}
    is_sharded = found.get("optimizer.use_distributed_optimizer") or found.get(
        "ddp.use_megatron_fsdp"
    )
    for key, value in found.items():
        owner = engine.owner(key)
        is_overlap_copy = has_overlaps and owner.startswith("comm_overlap.") and owner != key
        if is_overlap_copy and (is_sharded or key.startswith("model.")):
            continue  # Bridge has derived it for this layout, and will derive it for another.
        if value is not None or owner not in values:
            values[owner] = value
    if not has_overlaps:  # Unset what is off, so that the hand-off adds no such section either.
        kept = ("overlap_grad_reduce", "overlap_param_gather", "bucket_size", "p2p_comm")
        for key, value in values.items():
            if key.startswith("comm_overlap.") and not key.endswith(kept):
                values[key] = value or None
    return values


def _read_data(run: Run, dataset: Any) -> None:
    values = run.values
    class_path = _class_of(dataset) or ""
    if values.get("model.vision_config"):
        values |= {"dataset.kind": "vision", "dataset.random_seed": None}  # Of mock images.
    elif re.search("SFT|Finetuning|HFDataset", class_path):
        values["dataset.kind"] = "sft"
    elif not class_path.endswith("GPTDatasetConfig"):
        run.unknown["dataset"] = class_path or "none"
    match values.get("dataset.blend_per_split"):
        case [list(training), validation, test]:  # A config has one blend.
            del values["dataset.blend_per_split"]
            values |= {"dataset.blend": training, "dataset.split": ALL_FOR_TRAINING}
            for part, blend in (("validation", validation), ("test", test)):
                if blend:
                    run.unknown[f"the {part} data of dataset.blend_per_split"] = True
    match values.get("dataset.blend"):
        case [list(paths), None | []]:
            values["dataset.data_path"] = [str(path) for path in paths]
            del values["dataset.blend"]
        case [list(paths), list(weights)]:
            pairs = zip(weights, paths, strict=False)
            values["dataset.data_path"] = [str(word) for pair in pairs for word in pair]
            del values["dataset.blend"]
    if values.get("dataset.loss_mode") == "completion":
        values["dataset.loss_mode"] = None


def _read_layout(run: Run) -> None:
    """Bridge can save a pipeline layout as lists of words. A config has it in letters."""
    key = "model.pipeline_model_parallel_layout"
    if isinstance(run.values.get(key), list):
        chunks = convert(key, list[list[str]], run.values[key])
        spelt = ["".join(_LAYOUT_LETTERS.get(part, "?") for part in chunk) for chunk in chunks]
        run.values[key] = "|".join(spelt)


def _read_overlap_preset(run: Run) -> None:
    """Bridge saves the values of a TP overlap preset, but not its name."""
    key = "comm_overlap.tp_comm_overlap_cfg"
    preset = run.values.get(key)
    if isinstance(preset, dict):
        names = [name for name, known in run.engine.presets.items() if known == digest_of(preset)]
        # Some presets have the same values, so prefer the one for this hidden size.
        width = f"_h{run.values.get('model.hidden_size')}_"
        run.values[key] = max(names, key=lambda name: width in name, default=preset)


def digest_of(preset: dict[str, Any]) -> str:
    """Return the digest by which engines/ knows a TP overlap preset."""
    values = {
        part: {name: value for name, value in settings.items() if name != "_target_"}
        for part, settings in preset.items()
        if isinstance(settings, dict)
    }
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def _check_classes(run: Run, data: dict[str, Any]) -> None:
    """Refuse a precision without values, and note a model or adapter class that a job lacks."""
    if isinstance(name := run.values.get("mixed_precision"), str):
        raise RecipeError(f"its precision is only named, as {name}; import a checkpoint's file")
    model, adapters = _class_of(data.get("model")), _class_of(data.get("peft"))
    if model and not model.startswith(_STOCK_CODE):
        run.unknown["model"] = model
    if adapters and not (adapters.startswith(_STOCK_CODE) and ".LoRA" in adapters):
        run.unknown["peft"] = adapters


def _class_of(section: Any) -> str | None:
    return str(section.get("_target_")) if isinstance(section, dict) else None


IMPORTER = Importer("Megatron Bridge's run_config.yaml", recognizes, read)
