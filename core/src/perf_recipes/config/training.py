"""The sections on batches, the optimizer, communication and bookkeeping.

Names are Megatron Bridge's. A setting that is None is left to the engine.
"""

from typing import Any, Literal

import attrs

from perf_recipes.config.section import Section
from perf_recipes.config.values import Count, Fraction, Natural, Positive, Ratio, Steps

Dtype = Literal["float32", "bfloat16", "float16"]


class Train(Section):
    KEY = "train"

    global_batch_size: Count = 8
    micro_batch_size: Count = 1
    train_iters: Steps | None = 50
    num_epochs: Positive | None = None
    """Passes over fine-tuning data, in place of `train_iters`."""
    fit_batch_to_data: bool | None = None
    """Lets `launch`, or else the job, lower the batch when the fine-tuning data is small."""
    manual_gc: bool = False
    manual_gc_interval: Natural = 0
    manual_gc_eval: Natural | None = None
    exit_duration_in_mins: Count | None = None
    """Save and stop after this long. None lets `launch` derive it from the time limit."""
    exit_signal_handler: bool | None = None
    """Save and stop on SIGTERM. None lets `launch` turn it on for a run that saves."""


class Validation(Section):
    KEY = "validation"

    eval_iters: Natural = 0
    eval_interval: Natural = 500


class Optimizer(Section):
    KEY = "optimizer"

    optimizer: str | None = None
    """The engine's own is adam. Muon is muon, or dist_muon with its state sharded by layer."""
    muon_nesterov: bool | None = None
    muon_tp_mode: str | None = None
    lr: Ratio = 3e-4
    min_lr: Ratio = 3e-5
    weight_decay: Ratio = 0.1
    """The engine takes the decay from the scheduler, so assigning this sets the scheduler's too."""
    adam_beta1: Fraction = 0.9
    adam_beta2: Fraction = 0.95
    clip_grad: Ratio = 1.0
    apply_wd_to_qk_layernorm: bool = False
    use_distributed_optimizer: bool = True
    use_precision_aware_optimizer: bool = False
    main_params_dtype: Literal["float32", "float16"] = "float32"
    main_grads_dtype: Literal["float32", "bfloat16"] = "float32"
    exp_avg_dtype: Dtype = "float32"
    exp_avg_sq_dtype: Dtype = "float32"
    optimizer_cpu_offload: bool | None = None
    optimizer_offload_fraction: Fraction | None = None
    """The share of its state that the host keeps and updates."""

    def _store(self, name: str, value: Any) -> None:
        super()._store(name, value)
        if name == "weight_decay" and (container := getattr(self, "_container", None)):
            container.scheduler.start_weight_decay = container.scheduler.end_weight_decay = value


class Scheduler(Section):
    KEY = "scheduler"

    lr_decay_style: Literal["constant", "linear", "cosine", "inverse-square-root", "WSD"] = "cosine"
    lr_decay_iters: Steps | None = None
    lr_warmup_iters: Natural = 0
    lr_warmup_fraction: Fraction | None = None
    lr_wsd_decay_style: Literal["exponential", "linear", "cosine", "minus_sqrt"] = "minus_sqrt"
    lr_wsd_decay_iters: Steps | None = None
    start_weight_decay: Ratio = 0.033
    end_weight_decay: Ratio = 0.033
    override_opt_param_scheduler: bool = True


class Ddp(Section):
    KEY = "ddp"

    average_in_collective: bool = False
    check_for_nan_in_grad: bool = False
    use_megatron_fsdp: bool = False
    data_parallel_sharding_strategy: (
        Literal["no_shard", "optim", "optim_grads", "optim_grads_params"] | None
    ) = None
    """None shards everything under FSDP. Bridge's own default would shard nothing."""
    fsdp_double_buffer: bool = False
    suggested_communication_unit_size: Steps | None = None

    @property
    def sharding_strategy(self) -> str:
        default = "optim_grads_params" if self.use_megatron_fsdp else "no_shard"
        return self.data_parallel_sharding_strategy or default


class CommOverlap(Section):
    """Which communication overlaps compute.

    If only the gradient, parameter or p2p settings are set, Bridge is given no CommOverlapConfig.
    """

    KEY = "comm_overlap"

    tp_comm_overlap: bool | None = False
    tp_comm_overlap_cfg: str | None = None
    """The name of a preset in `megatron.bridge.training.comm_overlap`."""
    overlap_grad_reduce: bool | None = None
    overlap_param_gather: bool | None = None
    overlap_param_gather_with_optimizer_step: bool | None = None
    align_param_gather: bool | None = None
    bucket_size: Steps | None = None
    overlap_p2p_comm: bool | None = None
    batch_p2p_comm: bool | None = None
    overlap_moe_expert_parallel_comm: bool | None = None
    delay_wgrad_compute: bool | None = None
    defer_embedding_wgrad_compute: bool | None = None
    wgrad_deferral_limit: Natural | None = None


class Lora(Section):
    """The LoRA adapters of a fine-tuning run, as `cfg.peft`."""

    KEY = "peft"

    dim: Count = 32
    alpha: Count = 32
    dropout: Fraction = 0.0
    target_modules: list[str] = attrs.Factory(
        lambda: ["linear_qkv", "linear_proj", "linear_fc1", "linear_fc2"]
    )

    @classmethod
    def coerce(cls, value: object) -> "Lora | None":
        return cls() if str(value).lower() == "lora" else super().coerce(value)


class Checkpoint(Section):
    KEY = "checkpoint"

    save: str | None = None
    load: str | None = None
    pretrained_checkpoint: str | None = None
    save_interval: Steps = 500
    most_recent_k: int | None = None
    """How many of the latest checkpoints to keep. None keeps all, as the engine's -1 does."""
    async_save: bool | None = None
    """Writes checkpoints while training goes on."""
    dist_ckpt_optim_fully_reshardable: bool | None = None
    """Lets another layout resume the checkpoints. None turns it on for a real run, if it can."""
    ckpt_format: Literal["torch_dist", "fsdp_dtensor"] = "torch_dist"
    ckpt_assume_constant_structure: bool = False
    dist_ckpt_strictness: Literal[
        "assume_ok_unexpected", "log_unexpected", "log_all", "raise_unexpected", "raise_all",
        "return_unexpected", "return_all", "ignore_all",
    ] = "assume_ok_unexpected"  # fmt: skip


class Logger(Section):
    KEY = "logger"

    log_interval: Steps = 1
    log_throughput: bool = False
    log_timers_to_tensorboard: bool = True
    tensorboard_dir: str | None = None
    wandb_project: str | None = None
    wandb_exp_name: str | None = None
    """None names the run after the model and the task."""
    wandb_entity: str | None = None
    wandb_save_dir: str | None = None


class Rng(Section):
    KEY = "rng"

    seed: Steps = 1234
    te_rng_tracker: bool = False


class RerunStateMachine(Section):
    KEY = "rerun_state_machine"

    check_for_nan_in_loss: bool = True


class Dist(Section):
    KEY = "dist"

    distributed_timeout_minutes: Count = 10
    enable_megatron_core_experimental: bool | None = None
