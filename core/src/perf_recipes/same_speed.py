"""Whether two configs differ only in settings that are known not to change their speed."""

from perf_recipes.config.container import ConfigContainer

# A name that ends in a dot or an underscore stands for all that start with it.
_WHERE_IT_RUNS = (
    "cluster.fabric", "cluster.nic_", "cluster.engine", "checkpoint.pretrained_checkpoint",
    "tokenizer.", "env_vars.NCCL_SOCKET_IFNAME", "env_vars.GLOO_SOCKET_IFNAME",
    "env_vars.NCCL_IB_HCA", "env_vars.HF_",
)  # fmt: skip
_HOW_LONG_IT_RUNS = (
    "train.train_iters", "train.num_epochs", "train.exit_", "dist.distributed_timeout_minutes",
)  # fmt: skip
_WHAT_IT_LEARNS = (
    "rng.seed", "dataset.seed", "dataset.random_seed", "scheduler.", "optimizer.lr",
    "optimizer.min_lr", "optimizer.weight_decay", "optimizer.adam_beta1", "optimizer.adam_beta2",
)  # fmt: skip
# Not the engine's other logger settings: some add a barrier or a reduction to every step.
_WHAT_IT_LOGS = (
    "logger.", "+logger.logging_level", "+logger.log_progress", "+logger.mlflow_",
    "+logger.tensorboard_", "env_vars.NCCL_DEBUG", "env_vars.NCCL_DEBUG_FILE",
    "env_vars.PYTHONFAULTHANDLER", "env_vars.WANDB_",
)  # fmt: skip
# The engine stops the clock of its steps while it saves or evaluates.
_BETWEEN_STEPS = ("checkpoint.save", "checkpoint.load", "checkpoint.save_interval", "validation.")
_HARMLESS = (
    *_WHERE_IT_RUNS, *_HOW_LONG_IT_RUNS, *_WHAT_IT_LEARNS, *_WHAT_IT_LOGS, *_BETWEEN_STEPS,
)  # fmt: skip
_HARMLESS_PREFIXES = tuple(name for name in _HARMLESS if name.endswith((".", "_")))


def has_same_speed(original: ConfigContainer, config: ConfigContainer) -> bool:
    changed = original.diff(config)
    if original.cluster.gpus_per_node == config.cluster.gpus_per_node:
        changed.pop("cluster.gpus_per_node", None)
    return original.vocab_size == config.vocab_size and all(
        key in _HARMLESS or key.startswith(_HARMLESS_PREFIXES) for key in changed
    )
