"""What the Qwen recipes share."""

from perf_recipes import ConfigContainer, Model, tuning
from perf_recipes_qwen import models

__all__ = [
    "ARCHIVE",
    "SUMMARY",
    "ConfigContainer",
    "overlap_experts",
    "pretrain",
    "qwen3_30b_a3b",
    "qwen3_235b_a22b",
    "qwen3_next_80b_a3b",
]

ARCHIVE = "NVIDIA-NeMo/Megatron-Bridge docs/performance-summary-archive.md"
SUMMARY = "NVIDIA-NeMo/Megatron-Bridge docs/performance-summary.md"
overlap_experts = tuning.overlap_experts
_QWEN3_30B_A3B_REVISION = "ad44e777bcd18fa416d9da3bd8f70d33ebb85d39"


def pretrain(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Pretraining on mock sequences of 4,096 tokens."""
    cfg = tuning.benchmark(model, num_gpus, gpu, precision)
    cfg.model.seq_length = 4096
    cfg.model.apply_rope_fusion = cfg.model.bias_activation_fusion = True
    cfg.model.moe_router_fusion = model.has_experts
    cfg.comm_overlap.tp_comm_overlap = not cfg.mixed_precision.fp4
    cfg.ddp.average_in_collective = True
    cfg.ddp.data_parallel_sharding_strategy = "optim_grads_params"
    tuning.overlap_data_parallel(cfg)
    return cfg


def qwen3_30b_a3b(num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = pretrain(models.qwen3_30b_a3b(), num_gpus, gpu, precision)
    tuning.use_hf_tokenizer(cfg, cfg.model.hf_model_id, _QWEN3_30B_A3B_REVISION)
    return cfg


def qwen3_235b_a22b(num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = pretrain(models.qwen3_235b_a22b(), num_gpus, gpu, precision)
    tuning.use_hf_tokenizer(cfg, cfg.model.hf_model_id)
    tuning.count_ends_as_layers(cfg)
    return cfg


def qwen3_next_80b_a3b(num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = pretrain(models.qwen3_next_80b_a3b(), num_gpus, gpu, precision)
    tuning.use_hf_tokenizer(cfg, cfg.model.hf_model_id)
    cfg.model.moe_flex_dispatcher_num_sms = 16
    # These take effect only once recompute_granularity is "selective".
    cfg.model.recompute_modules = ["layernorm", "moe", "moe_act"]
    cfg.optimizer.apply_wd_to_qk_layernorm = True
    cfg.dataset.mmap_bin_files = False
    return cfg
