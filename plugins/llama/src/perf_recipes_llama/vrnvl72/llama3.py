"""Llama 3 8B and 70B on Vera Rubin."""

from perf_recipes import tuning
from perf_recipes_llama.common import ConfigContainer
from perf_recipes_llama.gb300 import llama3 as gb300

_70B_CHUNKS = "Et*4|t*5|t*5|t*4|(t*4|)*15,ttL"
"""The last chunk has two layers fewer, to make room for the loss."""


def llama3_8b_pretrain_8gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× Vera Rubin, BF16, the whole step in one CUDA graph."""
    return tuning.variant(gb300.llama3_8b_pretrain_8gpu_gb300_bf16_config(), "vrnvl72")


def llama3_8b_pretrain_8gpu_vrnvl72_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× Vera Rubin, FP8 current scaling, the whole step in one CUDA graph."""
    return tuning.variant(gb300.llama3_8b_pretrain_8gpu_gb300_fp8cs_config(), "vrnvl72")


def llama3_8b_pretrain_8gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× Vera Rubin, MXFP8, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.llama3_8b_pretrain_8gpu_gb300_fp8mx_config(), "vrnvl72")
    _quicken_attention_and_mlp(cfg)
    return cfg


def llama3_8b_pretrain_8gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× Vera Rubin, NVFP4, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.llama3_8b_pretrain_8gpu_gb300_nvfp4_config(), "vrnvl72")
    _quicken_attention_and_mlp(cfg)
    cfg.env_vars["NVTE_DPA_FP8_RECIPE"] = "MXFP8BlockScaling"
    return cfg


def llama3_70b_pretrain_64gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× Vera Rubin, BF16, FSDP, 30 layers offloaded."""
    return tuning.variant(gb300.llama3_70b_pretrain_64gpu_gb300_bf16_config(), "vrnvl72")


def llama3_70b_pretrain_64gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× Vera Rubin, MXFP8, PP=4."""
    cfg = tuning.variant(gb300.llama3_70b_pretrain_64gpu_gb300_fp8mx_config(), "vrnvl72")
    _quicken_attention_and_mlp(cfg)
    cfg.model.pipeline_model_parallel_layout = _70B_CHUNKS
    return cfg


def llama3_70b_pretrain_64gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× Vera Rubin, NVFP4, PP=4."""
    cfg = tuning.variant(gb300.llama3_70b_pretrain_64gpu_gb300_nvfp4_config(), "vrnvl72")
    _quicken_attention_and_mlp(cfg)
    cfg.model.pipeline_model_parallel_layout = _70B_CHUNKS
    cfg.mixed_precision.fp4_param_gather = False
    cfg.env_vars["NVTE_DPA_FP8_RECIPE"] = "MXFP8BlockScaling"
    return cfg


def _quicken_attention_and_mlp(cfg: ConfigContainer) -> None:
    """Attention in FP8, RoPE on the unsplit QKV tensor, and Transformer Engine's SwiGLU."""
    cfg.mixed_precision.fp8_dot_product_attention = True
    cfg.model.bias_activation_fusion = False
    cfg.update(
        {
            "+model.use_te_activation_func": True,
            "+model.fused_single_qkv_rope": True,
            "+dataset.create_attention_mask": False,
        }
    )
