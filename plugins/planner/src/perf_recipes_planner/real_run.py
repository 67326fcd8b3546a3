"""The real run that a benchmark stands for. Days and cost are always a real run's."""

from collections.abc import Collection
from typing import Any

from perf_recipes import ConfigContainer
from perf_recipes_preflight import for_training, is_real_run, recipe_of

STAND_IN = "PATH"
"""Takes the place of the data, and of a tokenizer that the model does not name."""
SAVE_INTERVAL = "checkpoint.save_interval"
_INTERVALS = (
    SAVE_INTERVAL,
    "checkpoint.most_recent_k",
    "validation.eval_interval",
    "validation.eval_iters",
)
# Prefixes of the settings that say what a run reads and writes, and for how long.
_OF_THE_DATA = (
    "dataset.", "+dataset.", "tokenizer.", "scheduler.", "train.train_iters", "train.num_epochs",
    "train.fit_batch_to_data", "train.exit_signal_handler", "dist.distributed_timeout_minutes",
    "checkpoint.save", "checkpoint.load", *_INTERVALS,
)  # fmt: skip


def is_benchmark(config: ConfigContainer) -> bool:
    return not (config.dataset.is_users_own or is_real_run(config))


def as_real_run(config: ConfigContainer, fixed: Collection[str] = ()) -> ConfigContainer:
    """Return what `--data` would make of a benchmark. Any other config is returned as it is.

    The settings in `fixed` stay, and so do the user's own intervals of saving and evaluation.
    """
    if not is_benchmark(config):
        return config
    settings = config.settings()
    kept = _chosen_keys(config, fixed)
    overrides = {key: value for key, value in settings.items() if key in kept}
    lacks_tokenizer = config.tokenizer.tokenizer_type == "NullTokenizer"
    tokenizer = STAND_IN if lacks_tokenizer and not config.model.hf_model_id else None
    return for_training(config, f"/{STAND_IN}", tokenizer=tokenizer, overrides=overrides)


def has_own_save_interval(config: ConfigContainer, fixed: Collection[str]) -> bool:
    """Return whether the user has said how often to save, or has a real run that does."""
    return not is_benchmark(config) or SAVE_INTERVAL in _chosen_keys(config, fixed)


def edited_intervals(config: ConfigContainer) -> dict[str, Any]:
    """Return the settings of saving and evaluation that differ from the recipe's.

    Another task brings its own, which are not the user's.
    """
    start = recipe_of(config) or ConfigContainer()
    if config.task != start.task:
        return {}
    return {key: own for key, (_, own) in start.diff(config).items() if key in _INTERVALS}


def _chosen_keys(config: ConfigContainer, fixed: Collection[str]) -> set[str]:
    return {*config.keys_of(dict.fromkeys(fixed)), *edited_intervals(config)}


def on_data_of(benchmark: ConfigContainer, real: ConfigContainer) -> ConfigContainer:
    """Return a copy of a benchmark's real run that has the benchmark's data and length again."""
    restored = real.copy()
    differences = real.diff(benchmark).items()
    restored.update(
        {
            key: own
            for key, (_, own) in differences
            # Padding follows the switches.
            if key.startswith(_OF_THE_DATA) and not key.startswith("dataset.pad_")
        }
    )
    return restored
