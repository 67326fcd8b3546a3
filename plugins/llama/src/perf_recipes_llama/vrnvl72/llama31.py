"""Llama 3.1 405B on Vera Rubin."""

from perf_recipes import tuning
from perf_recipes_llama.common import ConfigContainer
from perf_recipes_llama.gb300 import llama31 as gb300


def llama31_405b_pretrain_256gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× Vera Rubin, BF16, TP=2, FSDP, 40 layers offloaded."""
    return tuning.variant(gb300.llama31_405b_pretrain_256gpu_gb300_bf16_config(), "vrnvl72")


def llama31_405b_pretrain_256gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× Vera Rubin, MXFP8, TP=2 PP=8 CP=2."""
    return tuning.variant(gb300.llama31_405b_pretrain_256gpu_gb300_fp8mx_config(), "vrnvl72")


def llama31_405b_pretrain_256gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× Vera Rubin, NVFP4, TP=4 PP=8."""
    return tuning.variant(gb300.llama31_405b_pretrain_256gpu_gb300_nvfp4_config(), "vrnvl72")
