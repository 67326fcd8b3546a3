"""DeepSeek V3 on B200."""

from perf_recipes import tuning
from perf_recipes_deepseek import common
from perf_recipes_deepseek.b300 import deepseek_v3 as b300
from perf_recipes_deepseek.common import ConfigContainer


def deepseek_v3_pretrain_256gpu_b200_bf16_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B200, BF16, PP=8 EP=8."""
    cfg = common.deepseek_v3(256, "b200", "bf16")
    tuning.set_layout(cfg, pp=8, ep=8, global_batch=4096)
    cfg.model.pipeline_model_parallel_layout = "E(t*8|)*7,t*5mL"
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 0
    return cfg


def deepseek_v3_pretrain_256gpu_b200_fp8cs_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B200, FP8 current scaling, PP=8 EP=8."""
    return tuning.variant(deepseek_v3_pretrain_256gpu_b200_bf16_config(), precision="fp8cs")


def deepseek_v3_pretrain_256gpu_b200_fp8mx_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B200, MXFP8, PP=8 EP=8."""
    return tuning.variant(b300.deepseek_v3_pretrain_256gpu_b300_bf16_config(), "b200", "fp8mx")


def deepseek_v3_pretrain_256gpu_b200_fp8mx_ep8_ncclep_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B200, MXFP8, PP=8 EP=8, NCCL EP."""
    cfg = deepseek_v3_pretrain_256gpu_b200_fp8mx_config()
    _use_ncclep(cfg)
    cfg.env_vars["NVTE_CUTEDSL_FUSED_GROUPED_MLP"] = 1
    return cfg


def deepseek_v3_pretrain_256gpu_b200_fp8mx_ep16_ncclep_fullcg_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B200, MXFP8, PP=8 EP=16, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.deepseek_v3_pretrain_256gpu_b300_fp8mx_config(), "b200")
    cfg.model.expert_model_parallel_size = 16
    _use_ncclep(cfg)
    cfg.model.moe_expert_rank_capacity_factor = 1.2
    cfg.env_vars["NCCL_EP_HT_EM_PULL_PUSH"] = 0
    cfg.mixed_precision.fp8_dot_product_attention = False
    cfg.mixed_precision.fp8_output_proj = None
    del cfg.env_vars["CUDNNFE_CLUSTER_OVERLAP_MARGIN"]
    del cfg.env_vars["NVTE_NORM_FWD_USE_CUDNN"], cfg.env_vars["NVTE_NORM_BWD_USE_CUDNN"]
    return cfg


def deepseek_v3_pretrain_256gpu_b200_fp8mx_large_scale_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B200, MXFP8, large-scale proxy (GBS=256)."""
    cfg = tuning.variant(deepseek_v3_pretrain_256gpu_b200_bf16_config(), precision="fp8mx")
    tuning.set_layout(cfg, pp=16, ep=8, global_batch=256)
    cfg.model.pipeline_model_parallel_layout = common.SIXTEEN_CHUNKS
    return cfg


def deepseek_v3_pretrain_256gpu_b200_nvfp4_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× B200, NVFP4, PP=8 EP=8."""
    cfg = tuning.variant(deepseek_v3_pretrain_256gpu_b200_bf16_config(), precision="nvfp4")
    cfg.model.virtual_pipeline_model_parallel_size = 2
    cfg.model.pipeline_model_parallel_layout = common.SIXTEEN_CHUNKS
    cfg.mixed_precision.fp4_param_gather = False
    tuning.recompute_modules(cfg, "mla_up_proj", "layernorm", "moe_act")
    return cfg


def _use_ncclep(cfg: ConfigContainer) -> None:
    tuning.use_ncclep(cfg, sms=32)
    cfg.model.moe_use_grouped_tensor = False
    tuning.recompute_modules(cfg, "mla_up_proj", "mlp", "core_attn")
    cfg.dist.distributed_timeout_minutes = 30
