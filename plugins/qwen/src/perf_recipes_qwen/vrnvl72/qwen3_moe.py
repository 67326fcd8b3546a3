"""Qwen3 30B-A3B and Qwen3 235B-A22B on Vera Rubin."""

from perf_recipes import tuning
from perf_recipes_qwen.common import ConfigContainer
from perf_recipes_qwen.gb300 import qwen3_moe as gb300


def qwen3_30b_a3b_pretrain_8gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× Vera Rubin, BF16, EP=8."""
    cfg = tuning.variant(gb300.qwen3_30b_a3b_pretrain_8gpu_gb300_bf16_config(), "vrnvl72")
    cfg.passthrough["model.fused_single_qkv_rope"] = True
    return cfg


def qwen3_30b_a3b_pretrain_8gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× Vera Rubin, MXFP8, EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx_config(), "vrnvl72")
    cfg.passthrough["model.fused_single_qkv_rope"] = True
    cfg.model.moe_paged_stash = False
    cfg.model.moe_expert_rank_capacity_factor = 1.25
    cfg.model.attention_backend = "auto"
    return cfg


def qwen3_30b_a3b_pretrain_8gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× Vera Rubin, NVFP4, EP=8."""
    cfg = tuning.variant(gb300.qwen3_30b_a3b_pretrain_8gpu_gb300_bf16_config(), "vrnvl72", "nvfp4")
    cfg.model.recompute_modules = None
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× Vera Rubin, BF16, PP=4 EP=32."""
    cfg = tuning.variant(gb300.qwen3_235b_a22b_pretrain_256gpu_gb300_bf16_config(), "vrnvl72")
    tuning.reuse_memory_in_graphs(cfg)
    del cfg.env_vars["TORCH_CPP_LOG_LEVEL"]
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× Vera Rubin, MXFP8, PP=4 EP=32, one CUDA graph."""
    return tuning.variant(gb300.qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx_config(), "vrnvl72")


def qwen3_235b_a22b_pretrain_256gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× Vera Rubin, NVFP4, PP=4 EP=32, one CUDA graph."""
    return tuning.variant(gb300.qwen3_235b_a22b_pretrain_256gpu_gb300_nvfp4_config(), "vrnvl72")
