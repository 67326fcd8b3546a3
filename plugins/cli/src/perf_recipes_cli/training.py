"""Applying the options of a real run: its data, tokenizer, length and checkpoints."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_preflight import (
    drop_doubtful,
    for_training,
    names_rows,
    set_epochs,
    set_steps,
    settle,
    use_training_numerics,
)

_LENGTH_SETTINGS = {"steps": "train_iters", "epochs": "num_epochs"}
"""The setting of `train` behind each option for the length of a run."""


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
    dataset = config.dataset
    has_rows = dataset.kind == "pretrain" and any(map(names_rows, dataset.data_path or ()))
    if has_rows and task == "pretrain":
        dataset.text_column = dataset.text_column or "text"
    return config


def set_length(
    config: ConfigContainer,
    task: str | None,
    options: Mapping[str, Any],
    overrides: Mapping[str, Any],
    typed_keys: Collection[str],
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
        set_steps(config, lengths["steps"])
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
