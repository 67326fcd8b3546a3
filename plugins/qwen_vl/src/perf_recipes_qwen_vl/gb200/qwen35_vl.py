"""Qwen3.5-VL 35B-A3B, 122B-A10B and 397B-A17B on GB200."""

from perf_recipes import recipe, tuning
from perf_recipes_qwen_vl import common
from perf_recipes_qwen_vl.b300 import qwen35_vl as b300
from perf_recipes_qwen_vl.common import ConfigContainer

_CORRECTED = (
    "Differs from NVIDIA's recipe, which fails at start-up: PP=8 does not divide 60 layers, so "
    f"each end stage takes 6. {common.UNMEASURED}"
)


def qwen35_vl_35b_a3b_pretrain_8gpu_gb200_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× GB200, BF16, EP=8."""
    cfg = tuning.variant(b300.qwen35_vl_35b_a3b_pretrain_8gpu_b300_bf16_config(), "gb200")
    tuning.set_layout(cfg, ep=8, micro_batch=2, global_batch=480)
    cfg.rng.te_rng_tracker = False
    tuning.use_cudnn_norms(cfg)
    return cfg


def qwen35_vl_35b_a3b_pretrain_8gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× GB200, FP8 current scaling, EP=8."""
    cfg = tuning.variant(qwen35_vl_35b_a3b_pretrain_8gpu_gb200_bf16_config(), precision="fp8cs")
    cfg.train.micro_batch_size = 3
    return cfg


def qwen35_vl_35b_a3b_pretrain_8gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× GB200, MXFP8, EP=8."""
    cfg = tuning.variant(qwen35_vl_35b_a3b_pretrain_8gpu_gb200_fp8cs_config(), precision="fp8mx")
    tuning.graph_modules(cfg, "moe_router", "moe_preprocess")
    return cfg


def qwen35_vl_122b_a10b_pretrain_32gpu_gb200_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× GB200, BF16, PP=4 EP=8."""
    cfg = tuning.variant(b300.qwen35_vl_122b_a10b_pretrain_32gpu_b300_bf16_config(), "gb200")
    tuning.set_layout(cfg, pp=4, ep=8, global_batch=1024)
    return cfg


def qwen35_vl_122b_a10b_pretrain_32gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× GB200, FP8 current scaling, PP=4 EP=8."""
    return tuning.variant(qwen35_vl_122b_a10b_pretrain_32gpu_gb200_bf16_config(), precision="fp8cs")


def qwen35_vl_122b_a10b_pretrain_32gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× GB200, MXFP8, PP=4 EP=8."""
    return tuning.variant(qwen35_vl_122b_a10b_pretrain_32gpu_gb200_bf16_config(), precision="fp8mx")


@recipe(note=_CORRECTED)
def qwen35_vl_397b_a17b_pretrain_64gpu_gb200_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× GB200, BF16, PP=8 EP=8."""
    cfg = tuning.variant(b300.qwen35_vl_397b_a17b_pretrain_64gpu_b300_bf16_config(), "gb200")
    tuning.set_layout(cfg, pp=8, ep=8, global_batch=1024)
    cfg.model.num_layers_in_first_pipeline_stage = cfg.model.num_layers_in_last_pipeline_stage = 6
    return cfg


@recipe(note=_CORRECTED)
def qwen35_vl_397b_a17b_pretrain_64gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× GB200, FP8 current scaling, PP=8 EP=8."""
    return tuning.variant(qwen35_vl_397b_a17b_pretrain_64gpu_gb200_bf16_config(), precision="fp8cs")


@recipe(note=_CORRECTED)
def qwen35_vl_397b_a17b_pretrain_64gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× GB200, MXFP8, PP=8 EP=8."""
    return tuning.variant(qwen35_vl_397b_a17b_pretrain_64gpu_gb200_bf16_config(), precision="fp8mx")
