"""Llama 3.1 8B and 405B on GB200."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_llama import common, mlperf
from perf_recipes_llama.common import ARCHIVE, ConfigContainer
from perf_recipes_llama.gb300 import llama31 as gb300
from perf_recipes_llama.h100 import llama31 as h100


def llama31_405b_pretrain_128gpu_gb200_bf16_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× GB200, BF16, TP=4 PP=16."""
    cfg = tuning.variant(h100.llama31_405b_pretrain_512gpu_h100_bf16_config(), "gb200")
    cfg.cluster.num_gpus = 128
    tuning.set_layout(cfg, tp=4, pp=16, vp=8, global_batch=768)
    common.overlap_tp(cfg, "bf16_b200_h16384_tp4_cp2_mbs1_seqlen8192")
    return cfg


def llama31_405b_pretrain_128gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× GB200, FP8 current scaling, TP=4 PP=16."""
    cfg = tuning.variant(gb300.llama31_405b_pretrain_128gpu_gb300_fp8cs_config(), "gb200")
    cfg.model.pipeline_model_parallel_size = 16
    return cfg


def llama31_405b_pretrain_128gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× GB200, MXFP8, TP=4 PP=16."""
    cfg = tuning.variant(llama31_405b_pretrain_128gpu_gb200_bf16_config(), precision="fp8mx")
    common.overlap_tp(cfg, "fp8_b200_h16384_tp4_cp2_mbs1_seqlen8192")
    return cfg


def llama31_405b_pretrain_128gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× GB200, NVFP4, TP=4 PP=16."""
    cfg = tuning.variant(llama31_405b_pretrain_128gpu_gb200_fp8mx_config(), precision="nvfp4")
    cfg.comm_overlap.overlap_param_gather = cfg.comm_overlap.align_param_gather = False
    return cfg


def llama31_405b_pretrain_256gpu_gb200_bf16_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× GB200, BF16, TP=4 PP=16."""
    return tuning.resized(llama31_405b_pretrain_128gpu_gb200_bf16_config(), 256, global_batch=1536)


@recipe(
    published=Published(
        tokens_per_second_per_gpu=843, model_tflops_per_gpu=2129, container="26.06", source=ARCHIVE
    )
)
def llama31_405b_pretrain_256gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× GB200, FP8 current scaling, TP=4 PP=16."""
    return tuning.resized(llama31_405b_pretrain_128gpu_gb200_fp8cs_config(), 256, global_batch=1536)


@recipe(
    published=Published(
        tokens_per_second_per_gpu=783, model_tflops_per_gpu=1976, container="26.06", source=ARCHIVE
    )
)
def llama31_405b_pretrain_256gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× GB200, MXFP8, TP=4 PP=16."""
    return tuning.resized(llama31_405b_pretrain_128gpu_gb200_fp8mx_config(), 256, global_batch=1536)


@recipe(
    published=Published(
        tokens_per_second_per_gpu=1166, model_tflops_per_gpu=2944, container="26.06", source=ARCHIVE
    )
)
def llama31_405b_pretrain_256gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× GB200, NVFP4, TP=4 PP=16."""
    return tuning.resized(llama31_405b_pretrain_128gpu_gb200_nvfp4_config(), 256, global_batch=1536)


@recipe(note=mlperf.PRETRAINING_NOTE)
def llama31_8b_pretrain_8gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 8B pretrain: 8× GB200, NVFP4, the whole step in one CUDA graph."""
    return tuning.variant(gb300.llama31_8b_pretrain_8gpu_gb300_nvfp4_config(), "gb200")


@recipe(note=mlperf.PRETRAINING_NOTE)
def llama31_8b_pretrain_72gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 8B pretrain: 72× GB200, NVFP4, the whole step in one CUDA graph."""
    return tuning.variant(gb300.llama31_8b_pretrain_72gpu_gb300_nvfp4_config(), "gb200")


@recipe(note=mlperf.PRETRAINING_ON_512_NOTE)
def llama31_8b_pretrain_512gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 8B pretrain: 512× GB200, FP8 current scaling, TP=2 CP=4, one CUDA graph."""
    return tuning.variant(gb300.llama31_8b_pretrain_512gpu_gb300_fp8cs_config(), "gb200")
