"""Llama 3.1 405B on GB300."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_llama.b300 import llama31 as b300
from perf_recipes_llama.common import ARCHIVE, ConfigContainer


def llama31_405b_pretrain_128gpu_gb300_bf16_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× GB300, BF16, TP=2, FSDP, 40 layers offloaded."""
    cfg = tuning.variant(b300.llama31_405b_pretrain_128gpu_b300_bf16_config(), "gb300")
    cfg.ddp.fsdp_double_buffer = True
    cfg.model.gradient_accumulation_fusion = False
    return cfg


def llama31_405b_pretrain_128gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× GB300, FP8 current scaling, TP=4 PP=8."""
    return tuning.resized(llama31_405b_pretrain_256gpu_gb300_fp8cs_config(), 128, global_batch=768)


def llama31_405b_pretrain_128gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× GB300, MXFP8, TP=2 PP=8 CP=2."""
    return tuning.variant(b300.llama31_405b_pretrain_128gpu_b300_fp8mx_config(), "gb300")


def llama31_405b_pretrain_128gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× GB300, NVFP4, TP=4 PP=8."""
    return tuning.variant(b300.llama31_405b_pretrain_128gpu_b300_nvfp4_config(), "gb300")


def llama31_405b_pretrain_256gpu_gb300_bf16_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× GB300, BF16, TP=2, FSDP, 40 layers offloaded."""
    return tuning.resized(llama31_405b_pretrain_128gpu_gb300_bf16_config(), 256, global_batch=1536)


@recipe(
    published=Published(
        tokens_per_second_per_gpu=1048, model_tflops_per_gpu=2646, container="26.06", source=ARCHIVE
    )
)
def llama31_405b_pretrain_256gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× GB300, FP8 current scaling, TP=4 PP=8."""
    return tuning.variant(b300.llama31_405b_pretrain_256gpu_b300_fp8cs_config(), "gb300")


@recipe(
    published=Published(
        tokens_per_second_per_gpu=952, model_tflops_per_gpu=2403, container="26.06", source=ARCHIVE
    )
)
def llama31_405b_pretrain_256gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× GB300, MXFP8, TP=2 PP=8 CP=2."""
    return tuning.variant(b300.llama31_405b_pretrain_256gpu_b300_fp8mx_config(), "gb300")


@recipe(
    published=Published(
        tokens_per_second_per_gpu=1413, model_tflops_per_gpu=3575, container="26.06", source=ARCHIVE
    )
)
def llama31_405b_pretrain_256gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× GB300, NVFP4, TP=4 PP=8."""
    return tuning.variant(b300.llama31_405b_pretrain_256gpu_b300_nvfp4_config(), "gb300")
