"""Nemotron 3 Nano, Super and Ultra, and Nemotron 3.5 Lightning on Vera Rubin."""

from perf_recipes import tuning
from perf_recipes_nemotronh.common import ConfigContainer
from perf_recipes_nemotronh.gb300 import nemotronh as gb300


def nemotron_3_nano_pretrain_8gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× Vera Rubin, BF16, EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.nemotron_3_nano_pretrain_8gpu_gb300_bf16_config(), "vrnvl72")
    tuning.use_fused_expert_mlp(cfg)
    cfg.model.moe_mlp_glu_interleave_size = 32
    _graph_nano(cfg)
    return cfg


def nemotron_3_nano_pretrain_8gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× Vera Rubin, MXFP8, EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.nemotron_3_nano_pretrain_8gpu_gb300_fp8mx_config(), "vrnvl72")
    _graph_nano(cfg)
    cfg.env_vars["NCCL_EP_COMBINE_SMS"] = 128
    return cfg


def nemotron_3_nano_pretrain_8gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× Vera Rubin, NVFP4, EP=8."""
    return tuning.variant(gb300.nemotron_3_nano_pretrain_8gpu_gb300_nvfp4_config(), "vrnvl72")


def _graph_nano(cfg: ConfigContainer) -> None:
    """The whole step in one graph, whose fixed shapes need a capacity for each rank."""
    tuning.graph_whole_iteration(cfg)
    tuning.use_ncclep(cfg, sms=64)
    cfg.model.moe_expert_rank_capacity_factor = 1.2
    cfg.model.moe_router_fusion = True
    cfg.model.offload_modules = []
    cfg.passthrough["dataset.create_attention_mask"] = False


def nemotron_3_5_lightning_pretrain_8gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× Vera Rubin, BF16, EP=8."""
    cfg = tuning.variant(gb300.nemotron_3_5_lightning_pretrain_8gpu_gb300_bf16_config(), "vrnvl72")
    tuning.use_ncclep(cfg, sms=32)
    cfg.model.moe_router_fusion = cfg.model.fine_grained_activation_offloading = True
    cfg.model.offload_modules = ["expert_fc1", "moe_act"]
    tuning.reuse_memory_in_graphs(cfg)
    return cfg


def nemotron_3_5_lightning_pretrain_8gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× Vera Rubin, MXFP8, EP=8, one CUDA graph."""
    cfg = tuning.variant(gb300.nemotron_3_5_lightning_pretrain_8gpu_gb300_fp8mx_config(), "vrnvl72")
    tuning.use_ncclep(cfg, sms=32)
    cfg.model.moe_router_fusion = True
    return cfg


def nemotron_3_super_pretrain_64gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× Vera Rubin, BF16, EP=64."""
    return tuning.variant(gb300.nemotron_3_super_pretrain_64gpu_gb300_bf16_config(), "vrnvl72")


def nemotron_3_super_pretrain_64gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× Vera Rubin, MXFP8, EP=8, the whole step in one CUDA graph."""
    return tuning.variant(gb300.nemotron_3_super_pretrain_64gpu_gb300_fp8mx_config(), "vrnvl72")


def nemotron_3_super_pretrain_64gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× Vera Rubin, NVFP4, EP=16, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.nemotron_3_super_pretrain_64gpu_gb300_nvfp4_config(), "vrnvl72")
    cfg.env_vars["NVTE_GROUPED_LINEAR_USE_FUSED_GROUPED_GEMM"] = 1
    return cfg


def nemotron_3_ultra_pretrain_256gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Ultra pretrain: 256× Vera Rubin, MXFP8, EP=64."""
    cfg = tuning.variant(gb300.nemotron_3_ultra_pretrain_256gpu_gb300_fp8mx_config(), "vrnvl72")
    _tune_weight_gathering(cfg)
    return cfg


def nemotron_3_ultra_pretrain_256gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Ultra pretrain: 256× Vera Rubin, NVFP4, EP=64."""
    cfg = tuning.variant(gb300.nemotron_3_ultra_pretrain_256gpu_gb300_nvfp4_config(), "vrnvl72")
    _tune_weight_gathering(cfg)
    tuning.use_cudnn_norms(cfg)
    return cfg


def _tune_weight_gathering(cfg: ConfigContainer) -> None:
    """Keep Blackwell's 24 NVLS channels, half of Rubin's, and gather without the copy engines."""
    cfg.env_vars.update(NCCL_NVLS_NCHANNELS=24, NCCL_NVLS_CHUNKSIZE=128 * 2**10)
    cfg.env_vars["NCCL_SYM_CE_THRESHOLD"] = 2**40
