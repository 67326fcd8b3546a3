"""Qwen3-VL 30B-A3B and 235B-A22B on GB200."""

from perf_recipes import tuning
from perf_recipes_qwen_vl.common import ConfigContainer
from perf_recipes_qwen_vl.gb300 import qwen3_vl as gb300


def qwen3_vl_30b_a3b_pretrain_8gpu_gb200_bf16_config() -> ConfigContainer:
    """Qwen3-VL 30B-A3B pretrain: 8× GB200, BF16, EP=8."""
    cfg = tuning.variant(gb300.qwen3_vl_30b_a3b_pretrain_8gpu_gb300_bf16_config(), "gb200")
    cfg.train.micro_batch_size = 4
    return cfg


def qwen3_vl_30b_a3b_pretrain_8gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Qwen3-VL 30B-A3B pretrain: 8× GB200, FP8 current scaling, EP=8."""
    return tuning.variant(qwen3_vl_30b_a3b_pretrain_8gpu_gb200_bf16_config(), precision="fp8cs")


def qwen3_vl_30b_a3b_pretrain_8gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Qwen3-VL 30B-A3B pretrain: 8× GB200, MXFP8, EP=8."""
    return tuning.variant(qwen3_vl_30b_a3b_pretrain_8gpu_gb200_bf16_config(), precision="fp8mx")


def qwen3_vl_235b_a22b_pretrain_64gpu_gb200_bf16_config() -> ConfigContainer:
    """Qwen3-VL 235B-A22B pretrain: 64× GB200, BF16, PP=8 EP=8."""
    cfg = tuning.variant(gb300.qwen3_vl_235b_a22b_pretrain_64gpu_gb300_bf16_config(), "gb200")
    tuning.set_layout(cfg, pp=8, ep=8, micro_batch=2, global_batch=1024)
    cfg.model.num_layers_in_first_pipeline_stage = 10
    cfg.model.num_layers_in_last_pipeline_stage = 12
    return cfg


def qwen3_vl_235b_a22b_pretrain_64gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Qwen3-VL 235B-A22B pretrain: 64× GB200, FP8 current scaling, PP=8 EP=8."""
    return tuning.variant(qwen3_vl_235b_a22b_pretrain_64gpu_gb200_bf16_config(), precision="fp8cs")


def qwen3_vl_235b_a22b_pretrain_64gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Qwen3-VL 235B-A22B pretrain: 64× GB200, MXFP8, PP=8 EP=8."""
    return tuning.variant(qwen3_vl_235b_a22b_pretrain_64gpu_gb200_bf16_config(), precision="fp8mx")
