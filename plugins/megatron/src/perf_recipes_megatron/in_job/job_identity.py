"""Whether a job trains the same as the run whose checkpoints it would resume.

A job leaves a record of its training beside its checkpoints. The engine's own config, in each
checkpoint, tells less, and is there even where no record is.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import job_checkpoints, job_corpus, job_files
else:
    import job_checkpoints
    import job_corpus
    import job_files

Locate = Callable[[str], Path | None]
"""Returns the file or folder that a job sees at a path, or None if it cannot be seen from here."""

RECORD = "perf-recipes.json"
WEIGHTS = "checkpoint.pretrained_checkpoint"
TOKENIZER = "tokenizer.tokenizer_model"
INPUTS = ("dataset.data_path", "dataset.dataset_root", TOKENIZER, WEIGHTS)
"""Settings that name files. On another cluster, the same files can have other paths."""
_FORMAT_VERSION = 1
# The engine saves these as it was given them.
_SAVED_BY_THE_ENGINE = (
    "train.global_batch_size", "train.train_iters", "train.num_epochs", "model.seq_length",
    "model.hidden_size", "model.num_attention_heads", "model.num_query_groups",
    "model.num_moe_experts", "model.moe_router_topk", "optimizer.lr", "optimizer.min_lr",
    "optimizer.adam_beta1", "optimizer.adam_beta2", "optimizer.clip_grad",
    "scheduler.lr_decay_style", "scheduler.lr_decay_iters", "scheduler.lr_warmup_iters",
    "scheduler.lr_warmup_fraction", "scheduler.lr_wsd_decay_iters", "scheduler.end_weight_decay",
    "dataset.random_seed", "rng.seed", "peft.dim", "peft.alpha",
)  # fmt: skip
_OPTIONAL = ("+", "peft.", "model.hf_config.")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_SAMPLED_FILES = 8
_SAMPLE_BYTES = 2**16


class Difference(NamedTuple):
    key: str
    saved: Any
    wanted: Any


def record_of(training: dict[str, Any], locate: Locate) -> dict[str, Any]:
    """Return the record of a job's `training`: the settings that decide what it learns."""
    samples = {key: _sample(key, training.get(key), locate) for key in INPUTS}
    return {"format_version": _FORMAT_VERSION, "training": training, "samples": samples}


def write(record: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{RECORD}.draft"
    draft.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    os.replace(draft, folder / RECORD)


def read(folder: Path) -> dict[str, Any] | None:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        parts = {name: dict(record[name]) for name in ("training", "samples")}
        return parts | {"origin": record.get("origin")}
    except (OSError, ValueError, TypeError, KeyError):
        return None


def differences(
    wanted: dict[str, Any], saved: job_checkpoints.Saved, *, has_corpora: bool
) -> list[Difference]:
    """Compare a job's record with a checkpoint. Only corpora reach the engine by their own path."""
    training = wanted["training"]
    found = [
        Difference(key, saved.settings[key], training[key])
        for key in _SAVED_BY_THE_ENGINE
        if None not in (saved.settings.get(key), training.get(key))
        and saved.settings[key] != training[key]
    ]
    if record := read(saved.folder):
        found += between_records(record, wanted)
    elif saved.settings:
        found += _of_inputs(_inputs_of(saved, training, has_corpora=has_corpora), wanted)
    return list({difference.key: difference for difference in found}.values())


def between_records(saved: dict[str, Any], wanted: dict[str, Any]) -> Iterator[Difference]:
    """A setting that only one record has is of another release, unless it is an optional one."""
    theirs, ours = saved["training"], wanted["training"]
    for key in theirs | ours:
        is_comparable = (key in theirs and key in ours) or key.startswith(_OPTIONAL)
        if key not in INPUTS and is_comparable and theirs.get(key) != ours.get(key):
            yield Difference(key, theirs.get(key), ours.get(key))
    yield from _of_inputs(saved, wanted)


def _inputs_of(
    saved: job_checkpoints.Saved, training: dict[str, Any], *, has_corpora: bool
) -> dict[str, Any]:
    """Return a record of the inputs that the engine's config tells of, and ours for the others."""
    known = [WEIGHTS]
    if training.get(TOKENIZER) != training.get(WEIGHTS):  # Or the job looks for it among them.
        known.append(TOKENIZER)
    if has_corpora:
        known.append("dataset.data_path")
    inputs = {key: saved.settings[key] for key in known if key in saved.settings}
    return {"training": training | inputs, "samples": {}}


def _of_inputs(saved: dict[str, Any], wanted: dict[str, Any]) -> Iterator[Difference]:
    for key in INPUTS:
        theirs, ours = saved["training"].get(key), wanted["training"].get(key)
        samples = (saved["samples"].get(key), wanted["samples"].get(key))
        if key == WEIGHTS and ours in (None, theirs):
            continue  # A run needs them no longer, and the run that they are of may have gone on.
        is_same = samples[0] == samples[1] if all(samples) else _names(theirs) == _names(ours)
        if not is_same:
            yield Difference(key, theirs, ours)


def _entries(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(map(str, value or ()))


def _names(value: Any) -> list[str]:
    return [Path(entry).name for entry in _entries(value)]


def _sample(key: str, value: Any, locate: Locate) -> str | None:
    """Return a digest of the files' sizes, a part of some, and a blend's weights; or None."""
    entries = _entries(value)
    paths = job_corpus.prefixes(entries) if key == "dataset.data_path" else entries
    try:
        groups = [_files(key, path, locate) for path in paths]
        if not groups or not all(groups):
            return None
        files = [file for group in groups for file in group]
        weights = entries[::2] if paths != entries else []
        sizes = [file.stat().st_size for file in files]
        digest = hashlib.sha256(repr(([float(weight) for weight in weights], sizes)).encode())
        for file, size in list(zip(files, sizes, strict=True))[:_SAMPLED_FILES]:
            with file.open("rb") as content:
                content.seek(max(0, (size - _SAMPLE_BYTES) // 2))
                digest.update(content.read(_SAMPLE_BYTES))
    except (OSError, job_files.DataError):
        return None
    return digest.hexdigest()


def _files(key: str, path: str, locate: Locate) -> list[Path]:
    if corpus := locate(f"{path}.bin"):
        return [corpus]
    if not (here := locate(path)):
        return []
    if here.is_file():
        return [here]
    if key == TOKENIZER:
        return [here / name for name in _TOKENIZER_FILES if (here / name).exists()][:1]
    if key == WEIGHTS:
        step = max(here.glob("iter_*"), default=here)
        return sorted([*step.glob("*.safetensors"), *step.glob("*.distcp")])
    return job_files.find(here).training
