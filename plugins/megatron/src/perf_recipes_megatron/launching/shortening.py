"""Cutting a run down to a few steps that leave no trace on the real one."""

from perf_recipes import ConfigContainer
from perf_recipes_preflight import set_steps

# Pass-throughs that could name the real run's folders or its tracked experiment.
_OF_THE_REAL_RUN = ("checkpoint.", "logger.", "dataset.path_to_cache")


def shorten(cfg: ConfigContainer, steps: int) -> None:
    """Leaves `checkpoint.save` as it is: the caller must point it elsewhere or clear it."""
    set_steps(cfg, steps)
    cfg.scheduler.lr_warmup_iters = 1
    cfg.scheduler.lr_warmup_fraction = None
    cfg.train.fit_batch_to_data = None
    cfg.train.exit_duration_in_mins = None
    cfg.checkpoint.load = None
    cfg.logger.log_interval = 1
    cfg.logger.tensorboard_dir = None
    cfg.logger.wandb_project = cfg.logger.wandb_exp_name = cfg.logger.wandb_entity = None
    cfg.passthrough = {
        key: value for key, value in cfg.passthrough.items() if not key.startswith(_OF_THE_REAL_RUN)
    }
