"""Llama 3 8B on R100, the name that Megatron Bridge also has for a Rubin GPU."""

from perf_recipes import tuning
from perf_recipes_llama import common
from perf_recipes_llama.common import ConfigContainer
from perf_recipes_llama.models import llama3_8b


def llama3_8b_pretrain_8gpu_r100_bf16_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× R100, BF16."""
    cfg = common.pretrain(llama3_8b(), 8, "r100", "bf16")
    tuning.set_layout(cfg, global_batch=128)
    return cfg


def llama3_8b_pretrain_8gpu_r100_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× R100, FP8 current scaling."""
    return tuning.variant(llama3_8b_pretrain_8gpu_r100_bf16_config(), precision="fp8cs")


def llama3_8b_pretrain_8gpu_r100_fp8mx_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× R100, MXFP8."""
    return tuning.variant(llama3_8b_pretrain_8gpu_r100_bf16_config(), precision="fp8mx")


def llama3_8b_pretrain_8gpu_r100_nvfp4_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× R100, NVFP4."""
    return tuning.variant(llama3_8b_pretrain_8gpu_r100_bf16_config(), precision="nvfp4")
