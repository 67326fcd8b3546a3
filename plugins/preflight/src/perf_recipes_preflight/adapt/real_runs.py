"""Turning a benchmark into a real training run."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from perf_recipes import ConfigContainer, Dataset, RecipeError, tuning
from perf_recipes_preflight.adapt.moving import settle
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.remedies import multiples_around
from perf_recipes_preflight.rules.tasks import names_rows
from perf_recipes_preflight.switches.judging import drop_doubtful, drop_unrecorded, recipe_of

DEFAULT_STEPS = 10_000
DEFAULT_CHECKPOINT_DIR = "checkpoints"
FINE_TUNING_BATCH = 128
_EVAL_BATCHES, _HELD_OUT_BATCHES = 32, 2
_WARM_UP_SHARE, _FINE_TUNING_INTERVAL = 0.05, 100
_MINUTES_TO_PREPARE_DATA = 60
# A part that gets no document hangs the engine, and nothing here reads a test part.
_TRAINING_SPLIT = "999,1,0"
_WEIGHT = re.compile(r"[0-9]*\.?[0-9]+([eE]-?[0-9]+)?")


def for_training(
    config: ConfigContainer,
    data: str | Sequence[str],
    *,
    tokenizer: str | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    checkpoint_dir: str = DEFAULT_CHECKPOINT_DIR,
    overrides: Mapping[str, Any] | None = None,
) -> ConfigContainer:
    """A new config that trains on `data`, saves checkpoints and resumes from them.

    It lasts for `steps` or `epochs`. Without either, what `for_task` has made fine-tunes for one
    epoch, and all else for `DEFAULT_STEPS`. `overrides` win over what this sets, and the other
    switches follow them too.
    """
    if steps and epochs:
        raise RecipeError("give the length in steps or in epochs, not both")
    cfg = config.copy()
    _use_data(cfg, [data] if isinstance(data, str) else list(data))
    if cfg.dataset.is_for_fine_tuning and not config.dataset.is_users_own:
        cfg.train.fit_batch_to_data = _has_usual_batch(config, overrides or {}) or None
    _use_real_tokenizer(cfg, tokenizer)
    use_training_numerics(cfg)
    if epochs or (cfg.dataset.loss_mode and not steps):
        set_epochs(cfg, epochs or cfg.train.num_epochs or 1)
    else:
        set_steps(cfg, steps or DEFAULT_STEPS)
    cfg.checkpoint.save = cfg.checkpoint.load = checkpoint_dir
    cfg.train.exit_signal_handler = True
    cfg.validation.eval_iters = 0 if cfg.dataset.kind == "vision" else _EVAL_BATCHES
    if cfg.dataset.loss_mode:
        cfg.validation.eval_iters = _HELD_OUT_BATCHES
    if cfg.dataset.dataset_root or any(map(names_rows, cfg.dataset.data_path or ())):
        # The other ranks wait while one tokenizes the rows.
        waiting = max(cfg.dist.distributed_timeout_minutes, _MINUTES_TO_PREPARE_DATA)
        cfg.dist.distributed_timeout_minutes = waiting
    if not cfg.checkpoint.pretrained_checkpoint:  # What is frozen would stay random.
        for name in ("freeze_language_model", "freeze_vision_model"):
            if getattr(cfg.model, name):
                setattr(cfg.model, name, False)
    defaults = cfg.copy()
    cfg.update(overrides or {})
    keep = {"rerun_state_machine.check_for_nan_in_loss", *defaults.diff(cfg)}
    keep |= {"train.train_iters", "train.num_epochs", *cfg.keys_of(overrides or {})}
    if not config.dataset.is_users_own:
        drop_unrecorded(cfg, keep=keep)
    drop_doubtful(cfg, config, keep=keep)
    settle(cfg, keep=keep, since=config)
    return cfg


def fine_tuning_batch(config: ConfigContainer) -> int:
    """The nearest to Bridge's that the layout can run."""
    step = Layout.of(config).batch_step or 1
    return min(multiples_around(FINE_TUNING_BATCH, step), key=lambda n: abs(n - FINE_TUNING_BATCH))


def _has_usual_batch(config: ConfigContainer, overrides: Mapping[str, Any]) -> bool:
    """Whether the batch is the task's or the recipe's, so that nobody chose it for this data."""
    if "train.global_batch_size" in config.keys_of(overrides):
        return False
    usual = [fine_tuning_batch(config)]
    if recipe := recipe_of(config):
        scale = config.cluster.num_gpus / recipe.cluster.num_gpus
        usual += [round(recipe.train.global_batch_size * scale)] * (recipe.task == config.task)
    return config.train.global_batch_size in usual


def set_steps(cfg: ConfigContainer, steps: int) -> None:
    """Set a training run's length, with the schedule and the intervals that follow from it."""
    cfg.train.train_iters = cfg.scheduler.lr_decay_iters = steps
    cfg.train.num_epochs = None
    if cfg.dataset.loss_mode:
        _set_fine_tuning_schedule(cfg)
        return
    cfg.scheduler.lr_warmup_iters = min(2000, steps // 100)
    cfg.scheduler.lr_warmup_fraction = None
    if cfg.scheduler.lr_decay_style == "WSD":
        cfg.scheduler.lr_wsd_decay_iters = max(1, steps // 5)
    cfg.checkpoint.save_interval = cfg.validation.eval_interval = min(500, steps)


def set_epochs(cfg: ConfigContainer, epochs: float) -> None:
    """The job works the steps out, once it has packed the data."""
    cfg.train.num_epochs = epochs
    cfg.train.train_iters = cfg.scheduler.lr_decay_iters = None
    _set_fine_tuning_schedule(cfg)


def _set_fine_tuning_schedule(cfg: ConfigContainer) -> None:
    """Bridge warms up for 50 of 1,000 steps."""
    cfg.scheduler.lr_warmup_iters, cfg.scheduler.lr_warmup_fraction = 0, _WARM_UP_SHARE
    interval = min(_FINE_TUNING_INTERVAL, cfg.train.train_iters or _FINE_TUNING_INTERVAL)
    cfg.checkpoint.save_interval = cfg.validation.eval_interval = interval


def use_training_numerics(cfg: ConfigContainer) -> None:
    """As Bridge's training recipes have them. Its benchmarks trade these for speed."""
    precision = cfg.mixed_precision
    precision.grad_reduce_in_fp32 = True
    if precision.name == "fp8cs" and not precision.first_last_layers_bf16:
        precision.first_last_layers_bf16 = True
        precision.num_layers_at_start_in_bf16 = precision.num_layers_at_end_in_bf16 = 1
    cfg.rerun_state_machine.check_for_nan_in_loss = cfg.ddp.check_for_nan_in_grad = True
    if cfg.dataset.kind != "pretrain":
        # Otherwise each sample weighs the same, and a token of a short answer far more than others.
        cfg.model.calculate_per_token_loss, cfg.ddp.average_in_collective = True, False


def _use_data(cfg: ConfigContainer, paths: list[str]) -> None:
    if not paths or not all(paths):
        raise RecipeError("a training run needs a data path")
    paths = [entry for path in paths for entry in _blend_in(path)]
    if cfg.dataset.kind == "pretrain":
        cfg.dataset.data_path = [
            _as_found(path) or path.removesuffix(".bin").removesuffix(".idx") for path in paths
        ]
        if cfg.dataset.split in (None, Dataset.mock().split):
            cfg.dataset.split = _TRAINING_SPLIT
    elif not cfg.dataset.is_for_fine_tuning:
        cfg.dataset.data_path = [_as_found(path) or path for path in paths]
    elif len(paths) > 1:
        raise RecipeError("fine-tuning takes one file of rows, or one folder of such files")
    else:
        cfg.dataset.dataset_root = _as_found(paths[0]) or paths[0]
        cfg.dataset.dataset_name = cfg.dataset.hf_validation_proportion = None
        if cfg.dataset.separator == " ":  # SQuAD's. The user's own text is taken as it is.
            cfg.dataset.separator = None
    cfg.passthrough.pop("dataset.return_padding_mask", None)  # Only mock images have it.


def _blend_in(text: str) -> list[str]:
    """Megatron-LM's users write a blend as one text: "0.6 /a 0.4 /b"."""
    words = text.split()
    is_blend = words and not len(words) % 2 and all(map(_WEIGHT.fullmatch, words[::2]))
    return words if is_blend and not os.path.exists(text) else [text]


def _as_found(path: str) -> str | None:
    """Rows that are here keep their place, wherever the job's folder will be."""
    is_corpus = path.endswith((".bin", ".idx")) or _WEIGHT.fullmatch(path)
    return os.path.abspath(path) if os.path.exists(path) and not is_corpus else None


def _use_real_tokenizer(cfg: ConfigContainer, tokenizer: str | None) -> None:
    if tokenizer is None and cfg.tokenizer.tokenizer_type != "NullTokenizer":
        return
    if not (model_id := tokenizer or cfg.model.hf_model_id):
        raise RecipeError(
            "this model names no tokenizer: give one with --tokenizer, or --weights that have one"
        )
    tuning.use_hf_tokenizer(cfg, model_id)
    if tokenizer and cfg.dataset.kind == "vision":  # There, the processor does the tokenizing.
        cfg.dataset.hf_processor_path = tokenizer
