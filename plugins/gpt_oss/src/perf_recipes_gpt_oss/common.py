"""What the GPT-OSS recipes share."""

from perf_recipes import ConfigContainer, Model, tuning
from perf_recipes_gpt_oss import models

__all__ = ["ARCHIVE", "SUMMARY", "ConfigContainer", "gpt_oss_120b", "pretrain"]

ARCHIVE = "NVIDIA-NeMo/Megatron-Bridge docs/performance-summary-archive.md"
SUMMARY = "NVIDIA-NeMo/Megatron-Bridge docs/performance-summary.md"


def pretrain(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Pretraining on mock sequences of 4,096 tokens."""
    cfg = tuning.benchmark(model, num_gpus, gpu, precision)
    cfg.model.seq_length = 4096
    cfg.model.apply_rope_fusion = cfg.model.moe_router_fusion = True
    cfg.model.calculate_per_token_loss = True
    cfg.comm_overlap.tp_comm_overlap = None
    tuning.overlap_data_parallel(cfg)
    cfg.validation.eval_interval = 2000
    return cfg


def gpt_oss_120b(gpu: str, precision: str) -> ConfigContainer:
    cfg = pretrain(models.gpt_oss_120b(), 64, gpu, precision)
    cfg.tokenizer.vocab_size = 32000
    tuning.use_alltoall(cfg, sms=16)
    tuning.recompute_modules(cfg, "layernorm", "moe_act")
    return cfg
