"""What the Nemotron recipes share."""

from perf_recipes import ConfigContainer, Model, tuning
from perf_recipes_nemotronh import models

__all__ = [
    "ARCHIVE",
    "CARDS",
    "RESTORED",
    "SUMMARY",
    "ConfigContainer",
    "nemotron_3",
    "nemotron_3_5_lightning",
    "nemotron_3_nano",
    "nemotron_3_super",
    "nemotron_3_ultra",
    "nemotronh_56b",
    "offload_more",
    "pretrain",
]

ARCHIVE = "NVIDIA-NeMo/Megatron-Bridge docs/performance-summary-archive.md"
SUMMARY = "NVIDIA-NeMo/Megatron-Bridge docs/performance-summary.md"
CARDS = "NVIDIA-NeMo/Megatron-Bridge examples/model_verification_cards"
RESTORED = "From Megatron Bridge 0.6.2; release 0.8.0 no longer ships it."


def pretrain(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Pretraining on mock sequences of 8,192 tokens."""
    cfg = tuning.benchmark(model, num_gpus, gpu, precision)
    cfg.model.seq_length = 8192
    cfg.checkpoint.dist_ckpt_strictness = "log_all"
    return cfg


def nemotronh_56b(gpu: str) -> ConfigContainer:
    cfg = pretrain(models.nemotronh_56b(), 64, gpu, "fp8cs")
    cfg.model.vocab_size = None
    cfg.tokenizer.vocab_size = 32000
    cfg.comm_overlap.tp_comm_overlap = cfg.comm_overlap.overlap_grad_reduce = True
    cfg.train.manual_gc_eval = None
    cfg.logger.log_timers_to_tensorboard = False
    cfg.validation.eval_interval = cfg.checkpoint.save_interval = 10
    return cfg


def nemotron_3(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """The kernels and bookkeeping of every model with experts."""
    cfg = pretrain(model, num_gpus, gpu, precision)
    cfg.model.attention_backend = "fused"
    cfg.model.use_fused_weighted_squared_relu = True
    cfg.dataset.mmap_bin_files = False
    cfg.ddp.data_parallel_sharding_strategy = "optim_grads_params"
    cfg.checkpoint.ckpt_assume_constant_structure = True
    cfg.checkpoint.save_interval = 200
    return cfg


def nemotron_3_nano(num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = _30b(models.nemotron_3_nano(), num_gpus, gpu, precision)
    tuning.use_hf_tokenizer(cfg, models.NANO_MODEL_ID)
    tuning.use_hybridep(cfg, sms=16)
    return cfg


def nemotron_3_5_lightning(num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = _30b(models.nemotron_3_5_lightning(), num_gpus, gpu, precision)
    tuning.use_hf_tokenizer(cfg, models.LIGHTNING_MODEL_ID, models.LIGHTNING_MODEL_REVISION)
    return cfg


def nemotron_3_super(gpu: str, precision: str) -> ConfigContainer:
    cfg = _with_latent_experts(models.nemotron_3_super(), 64, gpu, precision)
    tuning.use_hf_tokenizer(cfg, models.NANO_MODEL_ID)
    cfg.model.init_method_std = 0.014
    cfg.optimizer.lr, cfg.optimizer.min_lr = 4.5e-4, 4.5e-6
    return cfg


def nemotron_3_ultra(gpu: str, precision: str) -> ConfigContainer:
    """On 256 GPUs, with fused experts whose inputs are offloaded."""
    cfg = _with_latent_experts(models.nemotron_3_ultra(), 256, gpu, precision)
    tuning.use_hf_tokenizer(cfg, cfg.model.hf_model_id)
    cfg.model.init_method_std = 0.0099
    cfg.optimizer.lr, cfg.optimizer.min_lr = 8e-4, 8e-6
    cfg.model.cross_entropy_fusion_impl = "native"
    cfg.model.moe_router_fusion = cfg.mixed_precision.moe_router_padding_for_quantization = True
    tuning.use_ncclep(cfg, sms=32)
    tuning.use_fused_expert_mlp(cfg)
    tuning.recompute_modules(cfg, "moe_act")
    tuning.overlap_data_parallel(cfg)
    cfg.model.fine_grained_activation_offloading = True
    cfg.model.offload_modules = ["fused_group_mlp"]
    cfg.dist.distributed_timeout_minutes = 30
    cfg.update({"+ddp.num_buckets": 48, "+dist.high_priority_stream_groups": ["ep"]})
    cfg.update({"+checkpoint.async_write_results_mp_mode": "spawn"})
    if cfg.mixed_precision.fp4:
        cfg.mixed_precision.first_last_layers_bf16 = True
        cfg.mixed_precision.num_layers_at_end_in_bf16 = 16
    return cfg


def offload_more(cfg: ConfigContainer) -> None:
    """For Ultra on GPUs with less memory: one tensor in flight, and smaller ones too."""
    cfg.model.fine_grained_offloading_max_inflight_offloads = 1
    cfg.update({"+model.min_offloaded_tensor_size": 350_000_000})
    cfg.env_vars["PYTORCH_CUDA_ALLOC_CONF"] = (
        "expandable_segments:True,graph_capture_record_stream_reuse:True"
    )


def _with_latent_experts(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = nemotron_3(model, num_gpus, gpu, precision)
    cfg.model.calculate_per_token_loss = True
    cfg.comm_overlap.tp_comm_overlap = None
    cfg.scheduler.lr_decay_style = "WSD"
    cfg.scheduler.start_weight_decay = cfg.scheduler.end_weight_decay = 0.1
    cfg.dataset.num_workers = 1
    cfg.validation.eval_interval = 1000
    return cfg


def _30b(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = nemotron_3(model, num_gpus, gpu, precision)
    cfg.model.vocab_size = None
    cfg.model.init_method_std = 0.0173
    cfg.model.offload_modules = None
    cfg.optimizer.lr, cfg.optimizer.min_lr = 1.6e-3, 1.6e-5
    cfg.comm_overlap.tp_comm_overlap = True
    cfg.comm_overlap.overlap_moe_expert_parallel_comm = cfg.comm_overlap.delay_wgrad_compute = False
    cfg.ddp.average_in_collective = True
    tuning.overlap_data_parallel(cfg)
    tuning.use_cudnn_norms(cfg)
    return cfg
