"""The `run_config.yaml` in a checkpoint of Megatron Bridge."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perf_recipes import MAX_FILE_BYTES, RecipeError, convert, read_mapping
from perf_recipes_cli import Imported, Importer, ImportRequest
from perf_recipes_megatron.translate.importing.building import build
from perf_recipes_megatron.translate.importing.run import Run, digest_of, engine_for
from perf_recipes_megatron.translate.names import Engine

_FILE = "run_config.yaml"
_OWN_CLASS = re.compile(rb"""_target_["']?: *["']?megatron\.(bridge|training)\.""")
_STOCK_CODE = ("megatron.", "torch.", "transformers.", "signal.")
_LAYOUT_LETTERS = {"embedding": "E", "decoder": "t", "mtp": "m", "loss": "L"}
# A later section wins, as at the engine's start-up.
_LAST = ("validation", "train", "model", "mixed_precision", "comm_overlap")
_NESTED = ("offline_packing_specs", "dataset_kwargs", "hf_dataset", "preprocessing")


def _file_in(path: Path) -> Path:
    if not path.is_dir():
        return path
    return (
        path / _FILE
        if (path / _FILE).is_file()
        else max(path.glob(f"iter_*/{_FILE}"), default=path)
    )


def recognizes(path: Path) -> bool:
    with _file_in(path).open("rb") as file:
        head = file.read(MAX_FILE_BYTES)
    return bool(_OWN_CLASS.search(head) and re.search(rb"(?m)^(\xef\xbb\xbf)?model:\s", head))


def read(request: ImportRequest) -> Imported:
    data = _typed(read_mapping(path := _file_in(request.path)))
    if not isinstance(model := data.get("model"), dict):
        raise RecipeError("its `model` is no mapping")
    if isinstance(model.get("transformer"), dict):
        data["model"] = model.pop("transformer") | model
    environment = data.pop("env_vars", None) or {}
    found = dict(_settings(data))
    engine = engine_for(request, found.keys(), lambda engine: engine.defaults.keys())
    run = Run(
        engine=engine,
        values=_by_owner(found, engine, has_overlaps=bool(data.get("comm_overlap"))),
        defaults={engine.owner(key): value for key, value in engine.defaults.items()}
        | engine.defaults,
        environment=convert("env_vars", dict[str, Any], environment),
        replicas=convert("DP", int | None, found.get("comm_overlap.data_parallel_size")),
        notes=[f"read {path}"] if path != request.path else [],
    )
    _read_data(run, data.get("dataset"))
    _read_objects(run, data)
    return build(run, request)


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _typed(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    return "none" if value == "none" else convert("a value", Any, value)


def _settings(data: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for section in sorted(data, key=lambda name: _LAST.index(name) if name in _LAST else -1):
        if not isinstance(values := data[section], dict):
            yield from [(section, values)] if section[:1] != "_" and values else []
            continue
        for name, value in values.items():
            if name in _NESTED and isinstance(value, dict):
                yield from _settings({f"{section}.{name}": value})
            elif name[:1] != "_":
                yield f"{section}.{name}", _by_name(value)


def _by_name(value: Any) -> Any:
    """Bridge writes a dtype, a choice or a function as its path. Only the name is read."""
    if isinstance(value, list):
        return list(map(_by_name, value))
    if not isinstance(value, dict) or not str(value.get("_target_")).startswith(_STOCK_CODE):
        return value
    if value.get("_call_") is False or "_name_" in value or "_partial_" in value:
        return value.get("_name_") or value["_target_"].rpartition(".")[2]
    return value


def _by_owner(found: dict[str, Any], engine: Engine, *, has_overlaps: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    # What Bridge has derived for this layout is left for it to derive again for another.
    sharding = ("optimizer.use_distributed_optimizer", "ddp.use_megatron_fsdp")
    derives = has_overlaps and any(map(found.get, sharding))
    for key, value in found.items():
        owner = engine.owner(key)
        is_copy = owner.startswith("comm_overlap.") and owner != key
        if is_copy and (derives or (has_overlaps and key.startswith("model."))):
            continue
        if value is not None or owner not in values:
            values[owner] = value
    if not has_overlaps:  # Only then does the hand-off give Bridge no such section.
        kept = ("overlap_grad_reduce", "overlap_param_gather", "bucket_size", "p2p_comm")
        for key in [key for key in values if key.startswith("comm_overlap.")]:
            values[key] = values[key] if key.endswith(kept) else values[key] or None
    return values


def _read_data(run: Run, dataset: Any) -> None:
    values = run.values
    kind = str(dataset.get("_target_")) if isinstance(dataset, dict) else ""
    if values.get("model.vision_config"):
        values |= {"dataset.kind": "vision", "dataset.random_seed": None}  # Of mock images.
    elif re.search("SFT|Finetuning|HFDataset", kind):
        values["dataset.kind"] = "sft"
    elif not kind.endswith("GPTDatasetConfig"):
        run.unknown["dataset"] = kind or "none"
    match values.get("dataset.blend"):
        case [list(paths), None | [] as weights] | [list(paths), list(weights)]:
            pairs = zip(weights, paths, strict=False) if weights else zip(paths, strict=True)
            values["dataset.data_path"] = [str(word) for pair in pairs for word in pair]
            del values["dataset.blend"]
    if values.get("dataset.loss_mode") == "completion":
        values["dataset.loss_mode"] = None


def _read_objects(run: Run, data: dict[str, Any]) -> None:
    values = run.values
    if isinstance(chunks := values.get(key := "model.pipeline_model_parallel_layout"), list):
        layers = convert(key, list[list[str]], chunks)
        values[key] = "|".join("".join(_LAYOUT_LETTERS.get(n, "?") for n in c) for c in layers)
    if isinstance(preset := values.get(key := "comm_overlap.tp_comm_overlap_cfg"), dict):
        names = [name for name, known in run.engine.presets.items() if known == digest_of(preset)]
        width = f"_h{values.get('model.hidden_size')}_"
        values[key] = max(names, key=lambda name: width in name, default=preset)
    if isinstance(name := values.get("mixed_precision"), str):
        raise RecipeError(f"its precision is only named, as {name}; import a checkpoint's file")
    for section, stock in (("model", "."), ("peft", ".LoRA")):
        kind = str(data[section].get("_target_")) if isinstance(data.get(section), dict) else None
        if kind and not (kind.startswith(_STOCK_CODE) and stock in kind):
            run.unknown[section] = kind


IMPORTER = Importer("Megatron Bridge's run_config.yaml", recognizes, read)
