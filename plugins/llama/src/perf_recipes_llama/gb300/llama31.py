"""Llama 3.1 8B and 405B on GB300."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_llama import mlperf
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


@recipe(note=mlperf.PRETRAINING_NOTE)
def llama31_8b_pretrain_8gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 8B pretrain: 8× GB300, NVFP4, the whole step in one CUDA graph."""
    cfg = mlperf.llama31_8b(8, "gb300", "nvfp4")
    tuning.set_layout(cfg, micro_batch=2, global_batch=16)
    cfg.mixed_precision.fp8_dot_product_attention = True
    mlperf.set_schedule(cfg, lr=4e-4, min_lr=4e-5, warmup=16)
    mlperf.evaluate(cfg, every=768, batches=64)
    return cfg


@recipe(note=mlperf.PRETRAINING_NOTE)
def llama31_8b_pretrain_72gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 8B pretrain: 72× GB300, NVFP4, the whole step in one CUDA graph."""
    cfg = tuning.resized(llama31_8b_pretrain_8gpu_gb300_nvfp4_config(), 72, global_batch=72)
    cfg.train.micro_batch_size = 1
    mlperf.set_schedule(cfg, lr=8e-4, min_lr=8e-5, warmup=64)
    mlperf.evaluate(cfg, every=171, batches=15)
    return cfg


@recipe(note=mlperf.PRETRAINING_ON_512_NOTE)
def llama31_8b_pretrain_512gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 8B pretrain: 512× GB300, FP8 current scaling, TP=2 CP=4, one CUDA graph."""
    cfg = mlperf.llama31_8b(512, "gb300", "fp8cs")
    tuning.set_layout(cfg, tp=2, cp=4, global_batch=64)
    cfg.comm_overlap.tp_comm_overlap = True
    cfg.passthrough["comm_overlap.tp_comm_bootstrap_backend"] = "gloo"
    cfg.model.use_transformer_engine_op_fuser = False
    mlperf.set_schedule(cfg, lr=8e-4, min_lr=8e-5, warmup=64)
    mlperf.evaluate(cfg, every=192, batches=16)
    return cfg
