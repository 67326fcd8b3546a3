"""Qwen3-VL 30B-A3B and 235B-A22B on B200."""

from perf_recipes import tuning
from perf_recipes_qwen_vl.common import ConfigContainer
from perf_recipes_qwen_vl.gb200 import qwen3_vl as gb200
from perf_recipes_qwen_vl.gb300 import qwen3_vl as gb300


def qwen3_vl_30b_a3b_pretrain_8gpu_b200_bf16_config() -> ConfigContainer:
    """Qwen3-VL 30B-A3B pretrain: 8× B200, BF16, EP=8."""
    cfg = tuning.variant(gb300.qwen3_vl_30b_a3b_pretrain_8gpu_gb300_bf16_config(), "b200")
    cfg.train.micro_batch_size = 1
    tuning.use_alltoall(cfg)
    return cfg


def qwen3_vl_30b_a3b_pretrain_8gpu_b200_fp8cs_config() -> ConfigContainer:
    """Qwen3-VL 30B-A3B pretrain: 8× B200, FP8 current scaling, EP=8."""
    return tuning.variant(qwen3_vl_30b_a3b_pretrain_8gpu_b200_bf16_config(), precision="fp8cs")


def qwen3_vl_30b_a3b_pretrain_8gpu_b200_fp8mx_config() -> ConfigContainer:
    """Qwen3-VL 30B-A3B pretrain: 8× B200, MXFP8, EP=8."""
    return tuning.variant(qwen3_vl_30b_a3b_pretrain_8gpu_b200_bf16_config(), precision="fp8mx")


def qwen3_vl_235b_a22b_pretrain_64gpu_b200_bf16_config() -> ConfigContainer:
    """Qwen3-VL 235B-A22B pretrain: 64× B200, BF16, PP=8 EP=8."""
    cfg = tuning.variant(gb200.qwen3_vl_235b_a22b_pretrain_64gpu_gb200_bf16_config(), "b200")
    cfg.train.micro_batch_size = 1
    tuning.use_alltoall(cfg)
    cfg.rng.te_rng_tracker = False
    return cfg


def qwen3_vl_235b_a22b_pretrain_64gpu_b200_fp8cs_config() -> ConfigContainer:
    """Qwen3-VL 235B-A22B pretrain: 64× B200, FP8 current scaling, PP=8 EP=8."""
    return tuning.variant(qwen3_vl_235b_a22b_pretrain_64gpu_b200_bf16_config(), precision="fp8cs")


def qwen3_vl_235b_a22b_pretrain_64gpu_b200_fp8mx_config() -> ConfigContainer:
    """Qwen3-VL 235B-A22B pretrain: 64× B200, MXFP8, PP=8 EP=8."""
    return tuning.variant(qwen3_vl_235b_a22b_pretrain_64gpu_b200_bf16_config(), precision="fp8mx")
