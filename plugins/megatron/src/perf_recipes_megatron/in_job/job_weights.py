"""Whether the weights that a job starts from are there, whole, and of the model's shape."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import job_hf_weights, job_inputs
else:
    import job_hf_weights
    import job_inputs

Settings = dict[str, Any]

_HF_WEIGHTS = ("model.safetensors", "model*-of-*.safetensors", "pytorch_model*.bin")
_MEGATRON_SHAPE = (
    "num_layers", "hidden_size", "ffn_hidden_size", "num_attention_heads", "num_query_groups",
    "kv_channels", "num_moe_experts", "moe_ffn_hidden_size", "moe_shared_expert_intermediate_size",
    "share_embeddings_and_output_weights", "add_qkv_bias", "qk_layernorm",
)  # fmt: skip


def weight_problems(settings: Settings) -> Iterator[str]:
    """Yield why weights cannot be loaded. Finding none, the engine would start from scratch."""
    checkpoint = settings["checkpoint"]
    for name in ("pretrained_checkpoint", "load"):
        if not (path := checkpoint[name]) or "://" in path:
            continue
        saves_there = os.path.abspath(path) == os.path.abspath(checkpoint["save"] or "")
        is_own = name == "load" and saves_there  # That folder is empty at the first start.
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
    """FSDP loads only checkpoints of its own, and nothing else loads those."""
    if kind is None or uses_fsdp == (kind == "fsdp_dtensor"):
        return None
    return (
        f"has the {kind} format, which the engine cannot load {'with' if uses_fsdp else 'without'} "
        f"FSDP. Turn ddp.use_megatron_fsdp {'off' if uses_fsdp else 'on'}, and `plan` again"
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
    entries = job_hf_weights.header_of(path).values()
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
    size = path.stat().st_size
    return any(start + entry.get("data_offsets", [0, 0])[1] > size for entry in entries)


def shape_problems(path: str | None, shape: Settings) -> Iterator[str]:
    """Compare a Hugging Face folder's config with `shape`: the model's values, by the same keys."""
    if not path or not (file := Path(path, "config.json")).is_file():
        return
    try:
        values = dict(json.loads(file.read_bytes()))
        vision = {f"vision_config.{k}": v for k, v in (values.get("vision_config") or {}).items()}
        theirs = values | (values.get("text_config") or {}) | vision
        theirs["architectures"] = values.get("architectures")
        theirs["tie_word_embeddings"] = values.get("tie_word_embeddings")
    except (OSError, ValueError, TypeError, AttributeError) as error:
        yield f"checkpoint.pretrained_checkpoint: {file} is not usable: {error}"
        return
    yield from _differences(path, shape, theirs)


def megatron_shape_problems(path: str | None, model: Any) -> Iterator[str]:
    """Compare the model that a Megatron checkpoint records with the one that is to be built."""
    import yaml

    if not path or not (file := _latest(Path(path)) / "run_config.yaml").is_file():
        return
    try:
        saved = yaml.safe_load(file.read_bytes())["model"]
        theirs = (saved.get("transformer") or {}) | saved
    except (OSError, yaml.YAMLError, TypeError, KeyError, AttributeError) as error:
        yield f"checkpoint.pretrained_checkpoint: {file} is not usable: {error}"
        return
    ours = {name: getattr(model, name, None) for name in _MEGATRON_SHAPE}
    yield from _differences(path, ours, theirs)


def _differences(path: str, ours: Settings, theirs: Settings) -> Iterator[str]:
    found = [
        f"{key} is {theirs[key]} there and {value} here"
        for key, value in ours.items()
        if None not in (value, theirs.get(key)) and theirs[key] != value
    ]
    if found:
        yield (
            f"the weights in {path} are of another shape than the model: {'; '.join(found)}.\n"
            "  fix: take the model from the weights' own config, with --hf-config"
        )


def tokenizer_in(folder: str) -> str | None:
    """Return the folder of the weights' tokenizer. A Megatron checkpoint has one in each step."""
    names = job_inputs.TOKENIZER_FILES
    places = (Path(folder), _latest(Path(folder)) / "tokenizer")
    return next((str(p) for p in places if any((p / name).exists() for name in names)), None)


def _latest(folder: Path) -> Path:
    return max(folder.glob("iter_*"), default=folder)
