"""What the recipes that follow MLPerf Training's benchmarks share: Llama 2 70B and Llama 3.1 8B.

They have MLPerf's schedules, so they run for longer than the other recipes' 50 steps.
"""

from perf_recipes import ConfigContainer, tuning
from perf_recipes_llama import common, models

_UNMEASURED = "The speed of this corrected recipe has not been measured."
_UNSAVED = "Unlike NVIDIA's, it saves no checkpoints or TensorBoard logs in the working folder."
FP8_ON_PACKS = (
    "It has FP8 attention on packs, which not every Transformer Engine has a kernel for. If the "
    "job finds no attention backend, set mixed_precision.fp8_dot_product_attention=false. "
    f"{_UNSAVED}"
)
_LORA_FIXES = (
    f"{FP8_ON_PACKS} "
    "Differs from NVIDIA's, which fails at start-up: a whole-step graph needs the packs' "
    "boundaries padded, and the check for a NaN loss off."
)
LORA_NOTE = f"{_LORA_FIXES} {_UNMEASURED}"
LORA_WITH_CP_NOTE = (
    f"{_LORA_FIXES} CP needs samples padded to 16 tokens, and the loss per token, with "
    f"gradients summed and not averaged. {_UNMEASURED}"
)
_PRETRAINING_FIXES = (
    "It has MLPerf's limit of over a million steps, so give a benchmark train.train_iters=50. "
    f"{_UNSAVED} "
    "Differs from NVIDIA's, which fails at start-up: a whole-step graph needs the check for a "
    "NaN loss off, and its fast loading of data, which is off here, needs a cache folder."
)
PRETRAINING_NOTE = f"{_PRETRAINING_FIXES} {_UNMEASURED}"
PRETRAINING_ON_512_NOTE = (
    f"{_PRETRAINING_FIXES} Its batch of 64 also needs MLPerf's TP=2 and CP=4. {_UNMEASURED}"
)
_SCHEDULE_STEPS = 1_200_000


def llama2_70b_lora(num_gpus: int, gpu: str) -> ConfigContainer:
    """Adapters on both attention projections, in FP8, on SQuAD packed to 8,192 tokens."""
    cfg = common.lora(models.llama2_70b(), num_gpus, gpu, "fp8ds")
    _tune(cfg)
    cfg.update({"peft.target_modules": ["linear_qkv", "linear_proj"]})
    cfg.model.cp_comm_type = "a2a"
    cfg.model.expert_tensor_parallel_size = 1
    cfg.model.cross_entropy_loss_fusion = True
    cfg.mixed_precision.fp8_amax_history_len = 4
    cfg.mixed_precision.fp8_dot_product_attention = True
    cfg.comm_overlap.bucket_size = 45_000_000
    cfg.tokenizer.vocab_size = None
    cfg.dataset.num_workers, cfg.dataset.persistent_workers = 4, True
    cfg.train.train_iters, cfg.train.manual_gc_interval = 1000, 10_000
    cfg.optimizer.lr, cfg.optimizer.clip_grad = 5e-4, 0.3
    cfg.optimizer.weight_decay = 1e-4
    cfg.scheduler.start_weight_decay = cfg.scheduler.end_weight_decay = 1e-4
    cfg.scheduler.lr_decay_iters = 800
    cfg.scheduler.lr_warmup_iters, cfg.scheduler.lr_warmup_fraction = 0, 0.0
    cfg.update({"+checkpoint.finetune": True, "+model.embedding_init_method_std": 0.02})
    cfg.env_vars["NCCL_NVLS_ENABLE"] = 1
    return cfg


def graph_packed_step(cfg: ConfigContainer) -> None:
    """A graph of the whole step needs each pack's list of boundaries to have one length."""
    _graph_whole_step(cfg)
    cfg.dataset.pad_cu_seqlens = True


def split_sequences(cfg: ConfigContainer, *, global_batch: int) -> None:
    """Eight GPUs share each pack. Their shares of its answers differ, so the loss is per token."""
    tuning.set_layout(cfg, cp=8, global_batch=global_batch)
    cfg.model.calculate_per_token_loss = True
    cfg.dataset.num_workers = 2


def sample(cfg: ConfigContainer, *, count: int, seed: int) -> None:
    """Choose how many packs to train on, and their order."""
    cfg.passthrough["dataset.max_train_samples"] = count
    cfg.dataset.seed = cfg.rng.seed = seed


def llama31_8b(num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Pretraining on mock sequences of 8,192 tokens, with the whole step in one CUDA graph."""
    cfg = common.pretrain(models.llama31_8b(), num_gpus, gpu, precision)
    _tune(cfg)
    _graph_whole_step(cfg)
    cfg.mixed_precision.fp4_param_gather = False
    cfg.mixed_precision.num_layers_at_start_in_bf16 = 0
    cfg.mixed_precision.num_layers_at_end_in_bf16 = 0
    cfg.comm_overlap.bucket_size = 768_000_000
    cfg.comm_overlap.overlap_p2p_comm, cfg.comm_overlap.batch_p2p_comm = True, False
    cfg.ddp.average_in_collective = False
    cfg.ddp.data_parallel_sharding_strategy = "optim_grads_params"
    cfg.tokenizer.vocab_size = 32000
    cfg.tokenizer.hf_tokenizer_kwargs = {"use_fast": True}
    cfg.train.train_iters, cfg.train.manual_gc_interval = 1_168_251, 500
    cfg.scheduler.start_weight_decay = cfg.scheduler.end_weight_decay = 0.1
    cfg.checkpoint.dist_ckpt_strictness = "log_all"
    cfg.logger.log_timers_to_tensorboard = False
    cfg.update(
        {
            "+model.tp_only_amax_red": True,
            "+optimizer.adam_eps": 1e-5,
            "+checkpoint.fully_parallel_load": True,
            "+checkpoint.async_strategy": "mcore",
            "+dataset.create_attention_mask": False,
            "+logger.logging_level": 20,
        }
    )
    tuning.reserve_sms_beside_norms(cfg, 16)
    cfg.env_vars["NVTE_USE_FAST_MATH"] = 0
    return cfg


def set_schedule(cfg: ConfigContainer, *, lr: float, min_lr: float, warmup: int) -> None:
    cfg.optimizer.lr, cfg.optimizer.min_lr = lr, min_lr
    cfg.scheduler.lr_warmup_iters = warmup
    cfg.scheduler.lr_decay_iters = _SCHEDULE_STEPS - warmup


def evaluate(cfg: ConfigContainer, *, every: int, batches: int, global_batch: int = 0) -> None:
    """Evaluate with the training's batch, unless `global_batch` gives another."""
    cfg.validation.eval_interval, cfg.validation.eval_iters = every, batches
    cfg.passthrough.pop("validation.eval_global_batch_size", None)
    if global_batch:
        cfg.passthrough["validation.eval_global_batch_size"] = global_batch


def _graph_whole_step(cfg: ConfigContainer) -> None:
    """The check for a NaN loss makes the host wait for the GPU, which a graph cannot hold."""
    cfg.model.cuda_graph_impl, cfg.model.cuda_graph_modules = "full_iteration", []
    cfg.rerun_state_machine.check_for_nan_in_loss = False


def _tune(cfg: ConfigContainer) -> None:
    cfg.model.seq_length = 8192
    cfg.model.should_pad_vocab = False
    cfg.model.attention_backend = "auto"
    cfg.model.use_transformer_engine_op_fuser = True
    cfg.rng.te_rng_tracker = True
    cfg.comm_overlap.tp_comm_overlap = None
    tuning.overlap_data_parallel(cfg)
    cfg.train.manual_gc_eval = 0
    cfg.scheduler.lr_wsd_decay_style = "exponential"
    cfg.scheduler.override_opt_param_scheduler = False
    cfg.update(
        {
            "+model.fused_single_qkv_rope": True,
            "+model.cuda_graph_warmup_steps": 1,
            "+train.skip_sync_grad_norm_across_mp": True,
            "+train.check_optimizer_step_success": False,
            "+checkpoint.load_optim": False,
            "+checkpoint.load_rng": False,
        }
    )
    cfg.env_vars["CUDA_DEVICE_MAX_CONNECTIONS"] = 1
