"""Applying the options of a real run: its data, tokenizer, length and checkpoints."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_preflight import (
    DEFAULT_CHECKPOINT_DIR,
    drop_doubtful,
    for_training,
    holds_weights,
    names_rows,
    set_epochs,
    set_steps,
    settle,
    use_training_numerics,
    with_paths,
)

_LENGTH_SETTINGS = {"steps": "train_iters", "epochs": "num_epochs"}
"""The setting of `train` behind each option for the length of a run."""
_OF_EVERY_RUN = re.compile(rf"iter_\d+|{DEFAULT_CHECKPOINT_DIR}")


def with_data(
    config: ConfigContainer,
    data: Sequence[str],
    task: str | None,
    options: Mapping[str, Any],
    overrides: Mapping[str, Any],
    typed_keys: Collection[str],
) -> ConfigContainer:
    """Return a copy that trains on `--data`."""
    options = {**_lengths_in_overrides(config, typed_keys), **options}
    if task in ("sft", "lora") and "steps" not in options:
        options.setdefault("epochs", config.train.num_epochs or 1)
    config = for_training(config, data, overrides=overrides, **options)
    _read_rows_as_text(config, task)
    return config


def with_options_of_a_run(
    config: ConfigContainer,
    data: Sequence[str],
    task: str | None,
    options: Mapping[str, Any],
    overrides: Mapping[str, Any],
    typed_keys: Collection[str],
) -> ConfigContainer:
    """Return a copy of a saved real run, in which each option changes only what it names."""
    paths = {name: value for name, value in options.items() if name not in _LENGTH_SETTINGS}
    lengths = {name: value for name, value in options.items() if name in _LENGTH_SETTINGS}
    config = with_paths(config, data, **paths)
    if lengths != {"steps": config.train.train_iters}:
        set_length(config, task, lengths, overrides, typed_keys, keep_intervals=True)
    config.update(overrides)
    if data:
        _read_rows_as_text(config, task)
    return config


def _read_rows_as_text(config: ConfigContainer, task: str | None) -> None:
    dataset = config.dataset
    has_rows = dataset.kind == "pretrain" and any(map(names_rows, dataset.data_path or ()))
    if has_rows and task == "pretrain":
        dataset.text_column = dataset.text_column or "text"


def in_job_folder(path: str | None, job_folder: Path | None) -> str | None:
    """Return a run's path as its job reads it. Without a job folder, a relative one stays so."""
    if not (path and job_folder) or "://" in path or os.path.isabs(path):
        return path
    return os.path.normpath(job_folder / path)


def are_weights_of(run: ConfigContainer, job_folder: Path | None, weights: str) -> bool:
    return holds_weights(in_job_folder(run.checkpoint.save, job_folder), weights)


def started_from(run: ConfigContainer, weights: str) -> bool:
    """Return whether these are the weights that a run started from, perhaps in another place."""
    first = run.checkpoint.pretrained_checkpoint
    return bool(first) and _own_name(first or "") == _own_name(weights)


def _own_name(weights: str) -> tuple[str, ...]:
    """Return the end of a path, back to the first folder whose name not every run has."""
    parts = Path(weights).parts
    start = len(parts) - 1
    while start > 0 and _OF_EVERY_RUN.fullmatch(parts[start]):
        start -= 1
    return parts[start:]


def set_length(
    config: ConfigContainer,
    task: str | None,
    options: Mapping[str, Any],
    overrides: Mapping[str, Any],
    typed_keys: Collection[str],
    *,
    keep_intervals: bool = False,
) -> None:
    """Apply `--steps` or `--epochs` without `--data`, in place. Other options are refused."""
    # Wider than a real run: a fine-tuning benchmark reads SQuAD, and can be given a length too.
    has_mock_data = not (config.dataset.is_users_own or config.dataset.is_for_fine_tuning)
    if options.keys() - _LENGTH_SETTINGS.keys() or (options and has_mock_data):
        raise RecipeError("--tokenizer, --steps, --epochs and --checkpoint-dir go with --data")
    lengths = {**_lengths_in_overrides(config, typed_keys), **options}
    if "steps" in lengths and "epochs" in lengths:
        raise RecipeError("give the length in steps or in epochs, not both")
    if not lengths or not (options or task):
        return  # An override alone changes only its own setting.
    if "steps" in lengths:
        set_steps(config, lengths["steps"], keep_intervals=keep_intervals)
    else:
        set_epochs(config, lengths["epochs"])
    config.update(overrides)


def _lengths_in_overrides(config: ConfigContainer, typed_keys: Collection[str]) -> dict[str, Any]:
    return {
        option: length
        for option, name in _LENGTH_SETTINGS.items()
        if f"train.{name}" in typed_keys and (length := getattr(config.train, name))
    }


def keep_training_numerics(
    config: ConfigContainer, before: ConfigContainer, overrides: Mapping[str, Any]
) -> None:
    """Undo, in place, the shortcuts that `mixed_precision=NAME` would bring to a real run."""
    trained = config.copy()
    use_training_numerics(trained)
    config.mixed_precision = trained.mixed_precision
    config.update(overrides)
    keep = config.keys_of(overrides)
    drop_doubtful(config, before, keep=keep)
    settle(config, keep=keep, since=before)
