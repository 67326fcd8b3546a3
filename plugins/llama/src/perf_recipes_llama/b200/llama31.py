"""Llama 3.1 405B on B200."""

from perf_recipes import tuning
from perf_recipes_llama.common import ConfigContainer
from perf_recipes_llama.gb200 import llama31 as gb200


def llama31_405b_pretrain_128gpu_b200_bf16_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× B200, BF16, TP=4 PP=16."""
    return tuning.variant(gb200.llama31_405b_pretrain_128gpu_gb200_bf16_config(), "b200")


def llama31_405b_pretrain_128gpu_b200_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× B200, FP8 current scaling, TP=4 PP=16."""
    cfg = tuning.variant(llama31_405b_pretrain_128gpu_b200_fp8mx_config(), precision="fp8cs")
    cfg.model.virtual_pipeline_model_parallel_size = 4
    return cfg


def llama31_405b_pretrain_128gpu_b200_fp8mx_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× B200, MXFP8, TP=4 PP=16."""
    return tuning.variant(gb200.llama31_405b_pretrain_128gpu_gb200_fp8mx_config(), "b200")


def llama31_405b_pretrain_128gpu_b200_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× B200, NVFP4, TP=4 PP=16."""
    return tuning.variant(llama31_405b_pretrain_128gpu_b200_fp8mx_config(), precision="nvfp4")


def llama31_405b_pretrain_256gpu_b200_bf16_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× B200, BF16, TP=4 PP=16."""
    return tuning.variant(gb200.llama31_405b_pretrain_256gpu_gb200_bf16_config(), "b200")


def llama31_405b_pretrain_256gpu_b200_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× B200, FP8 current scaling, TP=4 PP=16."""
    return tuning.variant(gb200.llama31_405b_pretrain_256gpu_gb200_fp8cs_config(), "b200")


def llama31_405b_pretrain_256gpu_b200_fp8mx_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× B200, MXFP8, TP=4 PP=16."""
    return tuning.variant(gb200.llama31_405b_pretrain_256gpu_gb200_fp8mx_config(), "b200")


def llama31_405b_pretrain_256gpu_b200_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× B200, NVFP4, TP=4 PP=16."""
    return tuning.resized(llama31_405b_pretrain_128gpu_b200_nvfp4_config(), 256, global_batch=1536)
