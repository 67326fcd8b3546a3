"""A new stage of training, from the weights of a real run."""

import math
import os
import re
from collections.abc import Collection
from pathlib import Path

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_preflight.adapt.real_runs import (
    DEFAULT_STEPS,
    keep_last_checkpoints,
    set_steps,
)
from perf_recipes_preflight.adapt.tasks import has_tokenizer, with_weights

_DECAY_FACTOR = 10
"""A stage's rate falls by this factor, and starts no lower than the run's peak over it."""


def for_stage(
    config: ConfigContainer, weights: str, checkpoint_dir: str, *, keep: Collection[str] = ()
) -> ConfigContainer:
    """Return a copy that starts at step 1 from `weights`, and saves to `checkpoint_dir`.

    It keeps the run's data and tokenizer. Pretraining reads the data in a new order, warms up to
    the rate that the run had at those weights, and takes at most `DEFAULT_STEPS` steps. The rate
    and the steps stay if their settings are in `keep`.
    """
    if config.peft and holds_weights(config.checkpoint.save, weights):
        raise RecipeError(
            f"{weights} holds only adapters. Launch that run with --export DIR --merge, and start "
            "from --weights DIR"
        )
    if os.path.isabs(checkpoint_dir) and holds_weights(checkpoint_dir, weights):
        raise RecipeError("a new stage needs a folder of its own: give --checkpoint-dir NEW")
    cfg = with_weights(config, weights)
    if not has_tokenizer(weights):
        cfg.tokenizer = config.tokenizer
    cfg.checkpoint.save = cfg.checkpoint.load = checkpoint_dir
    keep_last_checkpoints(cfg)
    if cfg.task != "pretrain":
        return cfg
    if "optimizer.lr" not in keep:
        rate = max(_rate_at(config, saved_step(weights)), config.optimizer.lr / _DECAY_FACTOR)
        cfg.optimizer.lr = float(f"{rate:.2g}")
    cfg.optimizer.min_lr = float(f"{cfg.optimizer.lr / _DECAY_FACTOR:.2g}")
    if cfg.dataset.random_seed is not None:  # Or it would repeat the run's first samples.
        cfg.dataset.random_seed += 1
    if steps := config.train.train_iters:
        steps = steps if "train.train_iters" in keep else min(steps, DEFAULT_STEPS)
        set_steps(cfg, steps, keep_intervals=True)
    return cfg


def holds_weights(checkpoint_dir: str | None, weights: str) -> bool:
    """Return whether `weights` is a run's folder of checkpoints, or one step's folder in it."""
    return bool(checkpoint_dir) and Path(os.path.abspath(weights)).is_relative_to(
        os.path.abspath(checkpoint_dir or "")
    )


def saved_step(weights: str) -> int | None:
    """Return the step of one checkpoint, or the latest of a run's folder, if it can be seen."""
    if match := re.fullmatch(r"iter_(\d+)", Path(weights).name):
        return int(match[1])
    try:
        return int(Path(weights, "latest_checkpointed_iteration.txt").read_text())
    except (OSError, ValueError):
        return None


def _rate_at(config: ConfigContainer, step: int | None) -> float:
    """Return the run's rate at a step after its warm-up. With no step, at its end."""
    scheduler, peak, lowest = config.scheduler, config.optimizer.lr, config.optimizer.min_lr
    last = scheduler.lr_decay_iters or config.train.train_iters or 1
    step = min(step or last, last)
    start = scheduler.lr_warmup_iters or round((scheduler.lr_warmup_fraction or 0) * last)
    style: str = scheduler.lr_decay_style
    if style == "WSD":
        style, start = scheduler.lr_wsd_decay_style, last - (scheduler.lr_wsd_decay_iters or 0)
    if style == "constant" or step <= start:
        return peak
    if style == "inverse-square-root":
        return max(lowest, peak * math.sqrt(max(start, 1) / step))
    done = (step - start) / (last - start)
    share_left: dict[str, float] = {
        "linear": 1 - done,
        "cosine": (1 + math.cos(math.pi * done)) / 2,
        "minus_sqrt": 1 - math.sqrt(done),
        "exponential": 2 * 0.5**done - 1,
    }
    return lowest + (peak - lowest) * share_left[style]
