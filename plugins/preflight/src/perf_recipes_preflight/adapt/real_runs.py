"""Turning a benchmark into a real training run."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from perf_recipes import ConfigContainer, Dataset, RecipeError, tuning
from perf_recipes_preflight.adapt.moving import settle
from perf_recipes_preflight.balancing import missing_balance
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.origin import recipe_of
from perf_recipes_preflight.passthroughs import RETAIN_INTERVAL
from perf_recipes_preflight.remedies import multiples_around
from perf_recipes_preflight.rules.data import frozen_parts
from perf_recipes_preflight.rules.tasks import CORPUS_SUFFIXES, names_rows
from perf_recipes_preflight.switches.judging import drop_doubtful, drop_unrecorded

DEFAULT_STEPS = 10_000
"""The length of a pretraining run that is given none."""
DEFAULT_CHECKPOINT_DIR = "checkpoints"
"""Where a real run saves checkpoints by default, relative to the job's folder."""
FINE_TUNING_BATCH = 128
"""Megatron Bridge's global batch for fine-tuning."""
_KEPT_CHECKPOINTS = 3

_PRETRAINING_EVAL_BATCHES = 32
_PRETRAINING_SAVE_INTERVAL = 500
_PRETRAINING_WARM_UP_PERCENT = 1
_MAX_WARM_UP_STEPS = 2000
_WSD_DECAY_PERCENT = 20
_FINE_TUNING_EVAL_BATCHES = 2
_FINE_TUNING_SAVE_INTERVAL = 100
_FINE_TUNING_WARM_UP_SHARE = 0.05  # Bridge warms up for 50 of 1,000 steps.
_MINUTES_TO_PREPARE_DATA = 60
# Training, validation and test. The test split is never read, and could hang the engine if it
# got no document.
_TRAINING_SPLIT = "999,1,0"
_BLEND_WEIGHT = re.compile(r"[0-9]*\.?[0-9]+([eE]-?[0-9]+)?")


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
    """Return a copy that trains on `data`, saves checkpoints and resumes from them.

    Give its length in `steps` or in `epochs`. By default, a fine-tuning config from `for_task` runs
    for one epoch, and any other for `DEFAULT_STEPS`. `overrides` are applied last, and switches
    that conflict with them are changed.
    """
    if steps and epochs:
        raise RecipeError("give the length in steps or in epochs, not both")
    overrides = overrides or {}
    cfg = config.copy()
    _use_data(cfg, [data] if isinstance(data, str) else list(data))
    if cfg.dataset.is_for_fine_tuning and not config.dataset.is_users_own:
        cfg.train.fit_batch_to_data = True if _has_default_batch(config, overrides) else None
    _use_real_tokenizer(cfg, tokenizer)
    use_training_numerics(cfg)
    if epochs or (cfg.dataset.loss_mode and not steps):
        set_epochs(cfg, epochs or cfg.train.num_epochs or 1)
    else:
        set_steps(cfg, steps or DEFAULT_STEPS)
    cfg.checkpoint.save = cfg.checkpoint.load = checkpoint_dir
    if not config.dataset.is_users_own:
        keep_last_checkpoints(cfg)
    cfg.train.exit_signal_handler = True
    cfg.validation.eval_iters = _eval_batches(cfg.dataset)
    if not cfg.checkpoint.pretrained_checkpoint:  # A frozen part would stay random.
        cfg.update(dict.fromkeys(frozen_parts(cfg.model), False))

    before_overrides = cfg.copy()
    cfg.update(overrides)
    keep = {
        "rerun_state_machine.check_for_nan_in_loss",
        "train.train_iters",
        "train.num_epochs",
        *before_overrides.diff(cfg),
        *cfg.keys_of(overrides),
    }
    if not config.dataset.is_users_own:
        drop_unrecorded(cfg, keep=keep)
        _balance_experts(cfg)
    drop_doubtful(cfg, config, keep=keep)
    settle(cfg, keep=keep, since=config)
    return cfg


def with_paths(
    config: ConfigContainer,
    data: Sequence[str] = (),
    *,
    tokenizer: str | None = None,
    checkpoint_dir: str | None = None,
) -> ConfigContainer:
    """Return a copy of a real run with these paths. Its length and its schedule stay."""
    cfg = config.copy()
    if data:
        _use_data(cfg, list(data))
    if tokenizer:
        _use_real_tokenizer(cfg, tokenizer)
    if checkpoint_dir:
        cfg.checkpoint.save = cfg.checkpoint.load = checkpoint_dir
    return cfg


def keep_last_checkpoints(cfg: ConfigContainer) -> None:
    """Make a new run keep only its last few checkpoints, unless it says what to keep."""
    if cfg.checkpoint.most_recent_k is None and not cfg.passthrough.get(RETAIN_INTERVAL):
        cfg.checkpoint.most_recent_k = _KEPT_CHECKPOINTS


def _balance_experts(cfg: ConfigContainer) -> None:
    """Bridge builds some architectures with no balancing. The user's own pass-throughs stay."""
    remedy = missing_balance(cfg)
    if not any(key.removeprefix("+") in cfg.passthrough for key in remedy):
        cfg.update(remedy)


def _eval_batches(dataset: Dataset) -> int:
    if dataset.loss_mode:
        return _FINE_TUNING_EVAL_BATCHES
    return 0 if dataset.kind == "vision" else _PRETRAINING_EVAL_BATCHES


def fine_tuning_batch(config: ConfigContainer) -> int:
    """Return the global batch nearest to `FINE_TUNING_BATCH` that the config's layout can run."""
    step = Layout.of(config).batch_step or 1
    return min(multiples_around(FINE_TUNING_BATCH, step), key=lambda n: abs(n - FINE_TUNING_BATCH))


def _has_default_batch(config: ConfigContainer, overrides: Mapping[str, Any]) -> bool:
    """Return whether the global batch is the task's or the recipe's, and not the user's choice."""
    if "train.global_batch_size" in config.keys_of(overrides):
        return False
    defaults = [fine_tuning_batch(config)]
    recipe = recipe_of(config)
    if recipe and recipe.task == config.task:
        scale = config.cluster.num_gpus / recipe.cluster.num_gpus
        defaults.append(round(recipe.train.global_batch_size * scale))
    return config.train.global_batch_size in defaults


def set_steps(cfg: ConfigContainer, steps: int, *, keep_intervals: bool = False) -> None:
    """Set a run's length in steps, in place, with the schedule and intervals that follow.

    With `keep_intervals`, intervals of saving and evaluation that the user has chosen stay.
    """
    usual = _usual_interval(cfg)
    saving, evaluating = cfg.checkpoint.save_interval, cfg.validation.eval_interval
    cfg.train.train_iters = cfg.scheduler.lr_decay_iters = steps
    cfg.train.num_epochs = None
    if cfg.dataset.loss_mode:
        _set_fine_tuning_schedule(cfg)
    else:
        _set_pretraining_schedule(cfg, steps)
    if keep_intervals and saving != usual:
        cfg.checkpoint.save_interval = saving
    if keep_intervals and evaluating != usual:
        cfg.validation.eval_interval = evaluating


def set_epochs(cfg: ConfigContainer, epochs: float) -> None:
    """Set a fine-tuning run's length in epochs, in place. The job works out the steps."""
    cfg.train.num_epochs = epochs
    cfg.train.train_iters = cfg.scheduler.lr_decay_iters = None
    _set_fine_tuning_schedule(cfg)


def _set_pretraining_schedule(cfg: ConfigContainer, steps: int) -> None:
    warm_up_steps = steps * _PRETRAINING_WARM_UP_PERCENT // 100
    cfg.scheduler.lr_warmup_iters = min(_MAX_WARM_UP_STEPS, warm_up_steps)
    cfg.scheduler.lr_warmup_fraction = None
    if cfg.scheduler.lr_decay_style == "WSD":
        cfg.scheduler.lr_wsd_decay_iters = max(1, steps * _WSD_DECAY_PERCENT // 100)
    cfg.checkpoint.save_interval = cfg.validation.eval_interval = _usual_interval(cfg)


def _set_fine_tuning_schedule(cfg: ConfigContainer) -> None:
    cfg.scheduler.lr_warmup_iters = 0
    cfg.scheduler.lr_warmup_fraction = _FINE_TUNING_WARM_UP_SHARE
    cfg.checkpoint.save_interval = cfg.validation.eval_interval = _usual_interval(cfg)


def _usual_interval(cfg: ConfigContainer) -> int:
    longest = _FINE_TUNING_SAVE_INTERVAL if cfg.dataset.loss_mode else _PRETRAINING_SAVE_INTERVAL
    return min(longest, cfg.train.train_iters or longest)


def use_training_numerics(cfg: ConfigContainer) -> None:
    """Turn on, in place, the safeguards that Bridge's benchmarks give up for speed.

    These are FP32 gradient reduction, BF16 end layers under FP8 current scaling, NaN checks, and a
    loss per token for fine-tuning and vision data.
    """
    precision = cfg.mixed_precision
    precision.grad_reduce_in_fp32 = True
    if precision.name == "fp8cs" and not precision.first_last_layers_bf16:
        precision.first_last_layers_bf16 = True
        precision.num_layers_at_start_in_bf16 = precision.num_layers_at_end_in_bf16 = 1
    cfg.rerun_state_machine.check_for_nan_in_loss = cfg.ddp.check_for_nan_in_grad = True
    if cfg.dataset.kind != "pretrain":
        # Otherwise each sample weighs the same, and a token of a short answer far more than others.
        cfg.model.calculate_per_token_loss = True
        cfg.ddp.average_in_collective = False


def _use_data(cfg: ConfigContainer, paths: list[str]) -> None:
    if not paths or not all(paths):
        raise RecipeError("a training run needs a data path")
    paths = [entry for path in paths for entry in _split_blend(path)]
    if cfg.dataset.kind == "pretrain":
        cfg.dataset.data_path = [
            _absolute_if_local(path) or path.removesuffix(".bin").removesuffix(".idx")
            for path in paths
        ]
        if cfg.dataset.split in (None, Dataset.mock().split):
            cfg.dataset.split = _TRAINING_SPLIT
    elif not cfg.dataset.is_for_fine_tuning:
        cfg.dataset.data_path = [_absolute_if_local(path) or path for path in paths]
    elif len(paths) > 1:
        raise RecipeError("fine-tuning takes one file of rows, or one folder of such files")
    else:
        cfg.dataset.dataset_root = _absolute_if_local(paths[0]) or paths[0]
        cfg.dataset.dataset_name = cfg.dataset.hf_validation_proportion = None
        if cfg.dataset.separator == tuning.squad_dataset().separator:
            # That separator came with SQuAD. The user's own text is taken as it is.
            cfg.dataset.separator = None
    cfg.passthrough.pop("dataset.return_padding_mask", None)  # Only mock images have it.
    if cfg.dataset.dataset_root or any(map(names_rows, cfg.dataset.data_path or ())):
        # The other ranks wait while one tokenizes the rows.
        timeout = max(cfg.dist.distributed_timeout_minutes, _MINUTES_TO_PREPARE_DATA)
        cfg.dist.distributed_timeout_minutes = timeout


def _split_blend(text: str) -> list[str]:
    """Split a blend that is written as one string, as for Megatron-LM: "0.6 /a 0.4 /b"."""
    words = text.split()
    weights = words[::2]
    is_blend = words and len(words) % 2 == 0 and all(map(_BLEND_WEIGHT.fullmatch, weights))
    return words if is_blend and not os.path.exists(text) else [text]


def _absolute_if_local(path: str) -> str | None:
    """Return the absolute path of rows on this machine, so that any job folder can find them."""
    if path.endswith(CORPUS_SUFFIXES) or _BLEND_WEIGHT.fullmatch(path):
        return None
    return os.path.abspath(path) if os.path.exists(path) else None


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
