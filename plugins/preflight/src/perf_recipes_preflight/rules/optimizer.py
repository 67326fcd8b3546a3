"""Rules on the optimizer, gradient reduction and FSDP."""

from perf_recipes import ConfigContainer
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.passthroughs import RETAIN_INTERVAL, retain_interval
from perf_recipes_preflight.rulebook import Finding, error, warning

_REMAINDERS = "optimizer.store_param_remainders"
_STATE_DTYPES = ("main_params_dtype", "main_grads_dtype", "exp_avg_dtype", "exp_avg_sq_dtype")


@error
def optimizer_dtypes(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Optimizer state in 16 bits needs the precision-aware optimizer."""
    if cfg.optimizer.use_precision_aware_optimizer:
        return None
    if not (narrow := [key for key in _STATE_DTYPES if getattr(cfg.optimizer, key) != "float32"]):
        return None
    return Finding(
        f"{' and '.join(narrow)} can be narrower than FP32 only in the precision-aware optimizer.",
        {"optimizer.use_precision_aware_optimizer": True},
    )


@error
def schedule_range(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The minimum learning rate cannot be above the peak, and weight decay cannot fall."""
    lr, min_lr = cfg.optimizer.lr, cfg.optimizer.min_lr
    start, end = cfg.scheduler.start_weight_decay, cfg.scheduler.end_weight_decay
    messages = []
    remedy = {}
    if min_lr > lr:
        messages.append(f"min_lr={min_lr} is above lr={lr}.")
        remedy["optimizer.min_lr"] = float(f"{lr / 10:.6g}")
    if start > end:
        messages.append(f"weight decay falls from {start} to {end}.")
        remedy["scheduler.end_weight_decay"] = start
    return Finding(" ".join(messages), remedy) if messages else None


def averages_gradients(cfg: ConfigContainer) -> bool:
    """Return whether the collective averages gradients. Under FSDP it never does."""
    return cfg.ddp.average_in_collective and not cfg.ddp.use_megatron_fsdp


@error
def per_token_loss(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A per-token loss needs summed gradients. Under CP, fine-tuning and vision need that loss."""
    is_needed = layout.cp > 1 and cfg.dataset.kind != "pretrain"
    is_on = cfg.model.calculate_per_token_loss or (is_needed and cfg.model.has_vision)
    is_missing = is_needed and not is_on
    if not (is_missing or (is_on and averages_gradients(cfg))):
        return None
    message = "a loss by token needs gradients that are summed, not averaged."
    if is_needed:
        message = f"CP={layout.cp} on {cfg.dataset.kind} data needs a loss by token, and {message}"
    return Finding(
        message, {"model.calculate_per_token_loss": True, "ddp.average_in_collective": False}
    )


@error
def fsdp_sharding(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """FSDP cannot start on the meta device with the `no_shard` strategy."""
    if not (cfg.ddp.use_megatron_fsdp and cfg.model.init_model_with_meta_device):
        return None
    if cfg.ddp.data_parallel_sharding_strategy != "no_shard":
        return None
    return Finding(
        "FSDP cannot start on the meta device with the no_shard strategy.",
        {"ddp.data_parallel_sharding_strategy": "optim_grads_params"},
    )


@error
def fsdp_with_fp4(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """FSDP's buffers cannot hold parameters in FP4."""
    if not (cfg.ddp.use_megatron_fsdp and cfg.mixed_precision.fp4_param_gather):
        return None
    message = "FSDP cannot hold parameters in FP4, and faults as it starts."
    return Finding(message, {"mixed_precision.fp4_param_gather": False})


@error
def checkpoint_format(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The checkpoint format must be `fsdp_dtensor` with FSDP, and `torch_dist` without it."""
    checkpoint = cfg.checkpoint
    needed = "fsdp_dtensor" if cfg.ddp.use_megatron_fsdp else "torch_dist"
    if checkpoint.ckpt_format == needed or not (checkpoint.save or checkpoint.load):
        return None
    return Finding(
        f"checkpoints {'with' if cfg.ddp.use_megatron_fsdp else 'without'} FSDP cannot have the "
        f"{checkpoint.ckpt_format} format.",
        {"checkpoint.ckpt_format": needed},
    )


def keeps_remainders(cfg: ConfigContainer) -> bool:
    """Return whether Transformer Engine keeps the main weights, as the 16 bits that BF16 lacks."""
    optimizer = cfg.optimizer
    keeps_the_weights = optimizer.use_precision_aware_optimizer and (
        optimizer.main_params_dtype != "float32" or cfg.mixed_precision.fp8_recipe == "delayed"
    )
    return keeps_the_weights and cfg.passthrough.get(_REMAINDERS) is not False


@error
def unloadable_checkpoints(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The format for any layout saves in FP32, which main weights in 16 bits cannot load."""
    if not (cfg.checkpoint.dist_ckpt_optim_fully_reshardable and keeps_remainders(cfg)):
        return None
    return Finding(
        "the precision-aware optimizer could not load these checkpoints again.",
        {"checkpoint.dist_ckpt_optim_fully_reshardable": False},
    )


@error
def checkpoint_retention(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A run must keep at least one checkpoint, and can have only one rule for which to keep."""
    kept = cfg.checkpoint.most_recent_k
    if kept in (None, -1) or not cfg.checkpoint.save:
        return None
    if kept is not None and kept < 1:
        message = f"checkpoint.most_recent_k={kept} is no number to keep; 0 would delete them all."
    elif cfg.passthrough.get(RETAIN_INTERVAL):
        message = f"checkpoint.most_recent_k cannot go with +{RETAIN_INTERVAL}."
    else:
        return None
    return Finding(message, {"checkpoint.most_recent_k": None})


@error
def retained_step_unsaved(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The steps whose checkpoints are kept for good must be among those that are saved."""
    saving = cfg.checkpoint.save_interval
    if (retained := retain_interval(cfg)) is None or retained % saving == 0:
        return None
    return Finding(
        f"+{RETAIN_INTERVAL}={retained} is no multiple of checkpoint.save_interval={saving}.",
        {f"+{RETAIN_INTERVAL}": (retained // saving + 1) * saving},
    )


@warning
def one_checkpoint(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The engine counts a save that was cut short as one to keep, so keeping one can lose all."""
    if cfg.checkpoint.most_recent_k != 1 or not cfg.checkpoint.save:
        return None
    return Finding(
        "after a save is cut short, the engine may keep that one and delete the last whole one.",
        {"checkpoint.most_recent_k": 2},
    )


@error
def weight_shards(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Weight shards must number TP x a divisor of DP, and need summed gradients and no FSDP."""
    shards = cfg.model.tensor_parallel_num_weight_shards
    if shards in (None, layout.tp):
        return None
    unshard = {"model.tensor_parallel_num_weight_shards": None}
    if not weight_shard_replicas(cfg, layout):
        message = f"{shards} weight shards are not TP={layout.tp} x a divisor of DP={layout.dp}."
        return Finding(message, unshard)
    if cfg.ddp.use_megatron_fsdp:
        return Finding("FSDP already shards the weights.", unshard)
    if cfg.ddp.average_in_collective:
        message = "sharded weights need gradients that are summed, not averaged."
        return Finding(message, {"ddp.average_in_collective": False}, unshard)
    precision = cfg.mixed_precision
    if precision.name == "fp8mx" and not precision.fp8_param_gather:
        return Finding("sharded MXFP8 weights need mixed_precision.fp8_param_gather.", unshard)
    return None


def weight_shard_replicas(cfg: ConfigContainer, layout: Layout) -> int:
    """Return how many replicas each dense weight is sharded over, or 0 if the layout forbids it."""
    shards = cfg.model.tensor_parallel_num_weight_shards or layout.tp
    replicas, remainder = divmod(shards, layout.tp)
    return 0 if remainder or layout.dp % replicas else replicas


@error
def layer_wise_optimizer(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Muon works with neither FSDP nor the precision-aware optimizer."""
    optimizer = cfg.optimizer
    if "muon" not in (optimizer.optimizer or ""):
        return None
    if cfg.ddp.use_megatron_fsdp:
        return Finding("Muon does not work with FSDP.", {"ddp.use_megatron_fsdp": False})
    if not optimizer.use_precision_aware_optimizer:
        return None
    in_fp32 = {f"optimizer.{key}": "float32" for key in _STATE_DTYPES}
    return Finding(
        "only Adam can be precision-aware.",
        {"optimizer.use_precision_aware_optimizer": False} | in_fp32,
    )


@error
def optimizer_offload(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """An optimizer on the CPU must be Adam, and needs `optimizer_offload_fraction`."""
    optimizer = cfg.optimizer
    if not optimizer.optimizer_cpu_offload:
        return None
    if "muon" in (optimizer.optimizer or ""):
        return Finding("only Adam can run on the host.", {"optimizer.optimizer_cpu_offload": None})
    if optimizer.optimizer_offload_fraction:
        return None
    message = "the optimizer is offloaded, but the engine's default share of it is none."
    return Finding(message, {"optimizer.optimizer_offload_fraction": 1.0})
