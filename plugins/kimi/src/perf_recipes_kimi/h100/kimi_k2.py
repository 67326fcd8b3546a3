"""Kimi K2 on H100."""

from perf_recipes import tuning
from perf_recipes_kimi import common
from perf_recipes_kimi.common import ConfigContainer


def kimi_k2_pretrain_1024gpu_h100_bf16_config() -> ConfigContainer:
    """Kimi K2 pretrain: 1024× H100, BF16, TP=8 PP=16 EP=64."""
    return _k2("bf16")


def kimi_k2_pretrain_1024gpu_h100_fp8cs_config() -> ConfigContainer:
    """Kimi K2 pretrain: 1024× H100, FP8 current scaling, TP=8 PP=16 EP=64."""
    return _k2("fp8cs")


def kimi_k2_pretrain_1024gpu_h100_fp8sc_config() -> ConfigContainer:
    """Kimi K2 pretrain: 1024× H100, blockwise FP8, TP=8 PP=16 EP=64."""
    return _k2("fp8sc")


def _k2(precision: str) -> ConfigContainer:
    cfg = common.kimi_k2(1024, "h100", precision)
    tuning.set_layout(cfg, tp=8, pp=16, vp=2, ep=64, global_batch=8192)
    cfg.model.pipeline_model_parallel_layout = "Et|(tt|)*30L"
    tuning.recompute_modules(cfg, "mla_up_proj", "mlp")
    return cfg
