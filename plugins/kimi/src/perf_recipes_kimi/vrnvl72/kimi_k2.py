"""Kimi K2 on Vera Rubin."""

from perf_recipes import tuning
from perf_recipes_kimi.common import ConfigContainer
from perf_recipes_kimi.gb300 import kimi_k2 as gb300


def kimi_k2_pretrain_256gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× Vera Rubin, BF16, PP=4 EP=64."""
    return tuning.variant(gb300.kimi_k2_pretrain_256gpu_gb300_bf16_config(), "vrnvl72")


def kimi_k2_pretrain_256gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× Vera Rubin, MXFP8, PP=4 EP=64."""
    cfg = tuning.variant(gb300.kimi_k2_pretrain_256gpu_gb300_fp8mx_config(), "vrnvl72")
    tuning.use_hybridep(cfg, sms=32)
    return cfg
