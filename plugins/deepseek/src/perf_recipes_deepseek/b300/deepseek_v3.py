"""DeepSeek V3 on B300."""

from perf_recipes import tuning
from perf_recipes_deepseek import common
from perf_recipes_deepseek.common import ConfigContainer


def deepseek_v3_pretrain_256gpu_b300_bf16_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B300, BF16, PP=8 EP=8."""
    cfg = common.deepseek_v3(256, "b300", "bf16")
    tuning.set_layout(cfg, pp=8, vp=2, ep=8, global_batch=4096)
    cfg.model.pipeline_model_parallel_layout = common.SIXTEEN_CHUNKS
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    tuning.unpin_nccl_threads(cfg)
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 0
    return cfg


def deepseek_v3_pretrain_256gpu_b300_fp8cs_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B300, FP8 current scaling, PP=8 EP=8."""
    return tuning.variant(deepseek_v3_pretrain_256gpu_b300_bf16_config(), precision="fp8cs")


def deepseek_v3_pretrain_256gpu_b300_fp8mx_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B300, MXFP8, PP=8 EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(deepseek_v3_pretrain_256gpu_b300_bf16_config(), precision="fp8mx")
    common.graph_whole_step(cfg)
    cfg.mixed_precision.fp8_dot_product_attention = cfg.mixed_precision.fp8_output_proj = True
    cfg.env_vars["TORCH_NCCL_AVOID_RECORD_STREAMS"] = 1
    return cfg


def deepseek_v3_pretrain_256gpu_b300_fp8mx_large_scale_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B300, MXFP8, large-scale proxy (GBS=256)."""
    cfg = deepseek_v3_pretrain_256gpu_b300_fp8mx_config()
    cfg.train.global_batch_size = 256
    tuning.keep_hybridep_variables(cfg)
    return cfg


def deepseek_v3_pretrain_256gpu_b300_nvfp4_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B300, NVFP4, PP=8 EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(deepseek_v3_pretrain_256gpu_b300_fp8mx_config(), precision="nvfp4")
    common.tune_nvfp4(cfg)
    common.graph_optimizer(cfg)
    tuning.use_hybridep(cfg, sms=32)
    cfg.model.moe_expert_rank_capacity_factor = 1.3
    cfg.model.recompute_modules = []
    return cfg
