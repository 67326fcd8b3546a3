"""Kimi K2 on B200."""

from perf_recipes import tuning
from perf_recipes_kimi import common
from perf_recipes_kimi.common import ConfigContainer


def kimi_k2_pretrain_256gpu_b200_bf16_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× B200, BF16, PP=16 EP=16."""
    return _k2("bf16")


def kimi_k2_pretrain_256gpu_b200_fp8cs_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× B200, FP8 current scaling, PP=16 EP=16."""
    return _k2("fp8cs")


def kimi_k2_pretrain_256gpu_b200_fp8mx_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× B200, MXFP8, PP=16 EP=16."""
    return _k2("fp8mx")


def _k2(precision: str) -> ConfigContainer:
    cfg = common.kimi_k2(256, "b200", precision)
    tuning.set_layout(cfg, pp=16, ep=16, global_batch=2048)
    return cfg
