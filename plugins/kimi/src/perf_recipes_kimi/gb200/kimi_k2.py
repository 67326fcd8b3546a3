"""Kimi K2 on GB200."""

from perf_recipes import tuning
from perf_recipes_kimi import common
from perf_recipes_kimi.common import ConfigContainer


def kimi_k2_pretrain_256gpu_gb200_bf16_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× GB200, BF16, PP=4 EP=64."""
    return _k2("bf16")


def kimi_k2_pretrain_256gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× GB200, FP8 current scaling, PP=4 EP=64."""
    return _k2("fp8cs")


def kimi_k2_pretrain_256gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× GB200, MXFP8, PP=4 EP=64."""
    cfg = _k2("fp8mx")
    tuning.use_cudnn_norms(cfg)
    return cfg


def _k2(precision: str) -> ConfigContainer:
    cfg = common.kimi_k2(256, "gb200", precision)
    tuning.set_layout(cfg, pp=4, vp=4, ep=64, global_batch=2048)
    tuning.use_hybridep(cfg, sms=32)
    tuning.graph_modules(cfg, "moe_router", "moe_preprocess")
    return cfg
