"""DeepSeek V4 on Vera Rubin."""

from perf_recipes import recipe, tuning
from perf_recipes_deepseek.common import ConfigContainer
from perf_recipes_deepseek.gb300 import deepseek_v4 as gb300
from perf_recipes_deepseek.v4 import common


def deepseek_v4_flash_pretrain_128gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """DeepSeek V4 Flash pretrain: 128× Vera Rubin, MXFP8, EP=64, without SwiGLU's clamp."""
    cfg = tuning.variant(gb300.deepseek_v4_flash_pretrain_128gpu_gb300_fp8mx_config(), "vrnvl72")
    cfg.passthrough["model.activation_func_clamp_value"] = None
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 1
    return cfg


def deepseek_v4_pro_pretrain_256gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """DeepSeek V4 Pro pretrain: 256× Vera Rubin, BF16, PP=4 EP=64."""
    return tuning.variant(gb300.deepseek_v4_pro_pretrain_256gpu_gb300_bf16_config(), "vrnvl72")


@recipe(note=common.OTHER_BUILDER)
def deepseek_v4_pro_pretrain_256gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """DeepSeek V4 Pro pretrain: 256× Vera Rubin, MXFP8, PP=4 CP=16 EP=64, 64K tokens, Muon."""
    cfg = tuning.variant(gb300.deepseek_v4_pro_pretrain_256gpu_gb300_fp8mx_config(), "vrnvl72")
    common.use_megakernel(cfg, sms=40)
    return cfg


@recipe(note=common.OTHER_BUILDER)
def deepseek_v4_pro_pretrain_64gpu_vrnvl72_fp8mx_proxy_config() -> ConfigContainer:
    """DeepSeek V4 Pro pretrain: 64× Vera Rubin, MXFP8, CP=16 EP=64, a proxy of 16 layers."""
    return common.shorten(deepseek_v4_pro_pretrain_256gpu_vrnvl72_fp8mx_config())
