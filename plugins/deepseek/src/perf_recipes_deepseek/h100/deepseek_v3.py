"""DeepSeek V3 on H100."""

from perf_recipes import tuning
from perf_recipes_deepseek import common
from perf_recipes_deepseek.common import ConfigContainer


def deepseek_v3_pretrain_64gpu_h100_bf16_proxy_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 64× H100, BF16, TP=2 EP=64, a proxy of 13 layers."""
    cfg = tuning.resized(deepseek_v3_pretrain_1024gpu_h100_bf16_config(), 64, global_batch=1024)
    common.shorten(cfg)
    return cfg


def deepseek_v3_pretrain_64gpu_h100_fp8cs_proxy_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 64× H100, FP8 current scaling, TP=2 EP=64, a proxy of 13 layers."""
    return tuning.variant(deepseek_v3_pretrain_64gpu_h100_bf16_proxy_config(), precision="fp8cs")


def deepseek_v3_pretrain_1024gpu_h100_bf16_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 1024× H100, BF16, TP=2 PP=8 EP=64."""
    cfg = common.deepseek_v3(1024, "h100", "bf16")
    tuning.set_layout(cfg, tp=2, pp=8, vp=4, ep=64, global_batch=16384)
    cfg.model.pipeline_model_parallel_layout = "Et|(tt|)*30mL"
    tuning.recompute_modules(cfg, "mla_up_proj", "mlp")
    cfg.comm_overlap.overlap_grad_reduce = False
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 0
    return cfg


def deepseek_v3_pretrain_1024gpu_h100_fp8cs_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 1024× H100, FP8 current scaling, TP=2 PP=8 EP=64."""
    return tuning.variant(deepseek_v3_pretrain_1024gpu_h100_bf16_config(), precision="fp8cs")


def deepseek_v3_pretrain_1024gpu_h100_fp8sc_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 1024× H100, blockwise FP8, TP=2 PP=8 EP=64."""
    cfg = tuning.variant(deepseek_v3_pretrain_1024gpu_h100_bf16_config(), precision="fp8sc")
    cfg.model.virtual_pipeline_model_parallel_size = 2
    cfg.model.pipeline_model_parallel_layout = common.SIXTEEN_CHUNKS
    return cfg


def deepseek_v3_pretrain_1024gpu_h100_fp8sc_large_scale_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 1024× H100, blockwise FP8, large-scale proxy (GBS=1024)."""
    cfg = deepseek_v3_pretrain_1024gpu_h100_fp8sc_config()
    cfg.train.global_batch_size = 1024
    return cfg
