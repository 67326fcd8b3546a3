"""DeepSeek V3 on Vera Rubin."""

from perf_recipes import tuning
from perf_recipes_deepseek import common
from perf_recipes_deepseek.common import ConfigContainer
from perf_recipes_deepseek.gb200 import deepseek_v3 as gb200
from perf_recipes_deepseek.gb300 import deepseek_v3 as gb300


def deepseek_v3_pretrain_4gpu_vrnvl72_fp8mx_proxy_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 4× Vera Rubin, MXFP8, EP=4, a proxy of 13 layers and 32 experts."""
    cfg = tuning.variant(gb300.deepseek_v3_pretrain_64gpu_gb300_fp8mx_proxy_config(), "vrnvl72")
    cfg.cluster.num_gpus = 4
    tuning.set_layout(cfg, ep=4, global_batch=128)
    cfg.model.num_moe_experts = 32
    cfg.update({"model.mla_down_proj_fusion": True})
    cfg.mixed_precision.fp8_output_proj = None
    return cfg


def deepseek_v3_pretrain_4gpu_vrnvl72_nvfp4_proxy_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 4× Vera Rubin, NVFP4, EP=4, a proxy of 13 layers and 32 experts."""
    cfg = tuning.variant(deepseek_v3_pretrain_4gpu_vrnvl72_fp8mx_proxy_config(), precision="nvfp4")
    common.tune_nvfp4(cfg)
    return cfg


def deepseek_v3_pretrain_64gpu_vrnvl72_fp8mx_proxy_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 64× Vera Rubin, MXFP8, EP=32, a proxy of 13 layers."""
    cfg = tuning.resized(deepseek_v3_pretrain_256gpu_vrnvl72_fp8mx_config(), 64, global_batch=4096)
    common.shorten(cfg)
    cfg.passthrough["model.moe_dispatch_fwd_dtype"] = "mxfp8"
    return cfg


def deepseek_v3_pretrain_64gpu_vrnvl72_nvfp4_proxy_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 64× Vera Rubin, NVFP4, EP=32, a proxy of 13 layers."""
    cfg = tuning.resized(deepseek_v3_pretrain_256gpu_vrnvl72_nvfp4_config(), 64, global_batch=4096)
    common.shorten(cfg)
    return cfg


def deepseek_v3_pretrain_128gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 128× Vera Rubin, BF16, PP=2 EP=64."""
    cfg = _on_two_stages(deepseek_v3_pretrain_256gpu_vrnvl72_bf16_config())
    tuning.recompute_modules(cfg, "mla_up_proj")
    return cfg


def deepseek_v3_pretrain_128gpu_vrnvl72_fp8cs_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 128× Vera Rubin, FP8 current scaling, PP=2 EP=64."""
    return _on_two_stages(gb200.deepseek_v3_pretrain_256gpu_gb200_fp8cs_config())


def deepseek_v3_pretrain_128gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 128× Vera Rubin, MXFP8, PP=2 EP=64, one CUDA graph."""
    cfg = _on_two_stages(gb200.deepseek_v3_pretrain_256gpu_gb200_fp8mx_config())
    cfg.mixed_precision.fp8_output_proj = None
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 1
    return cfg


def deepseek_v3_pretrain_128gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 128× Vera Rubin, NVFP4, PP=2 EP=64."""
    cfg = tuning.variant(deepseek_v3_pretrain_128gpu_vrnvl72_bf16_config(), precision="nvfp4")
    tuning.recompute_modules(cfg, "mlp")
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 1
    return cfg


def deepseek_v3_pretrain_256gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× Vera Rubin, BF16, PP=4 EP=64."""
    cfg = tuning.variant(gb300.deepseek_v3_pretrain_256gpu_gb300_bf16_config(), "vrnvl72")
    _without_cudnn_norms(cfg)
    del cfg.env_vars["TORCH_CPP_LOG_LEVEL"]
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 0
    return cfg


def deepseek_v3_pretrain_256gpu_vrnvl72_fp8cs_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× Vera Rubin, FP8 current scaling, PP=2 EP=32."""
    cfg = tuning.variant(gb300.deepseek_v3_pretrain_256gpu_gb300_fp8cs_config(), "vrnvl72")
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 0
    return cfg


def deepseek_v3_pretrain_256gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× Vera Rubin, MXFP8, PP=2 EP=32, one CUDA graph."""
    cfg = tuning.variant(gb300.deepseek_v3_pretrain_256gpu_gb300_fp8mx_config(), "vrnvl72")
    _fuse_mxfp8_kernels(cfg)
    _tune_token_exchange(cfg)
    _unburden_the_host(cfg)
    tuning.reserve_sms_beside_norms(cfg, 0)
    cfg.passthrough["model.moe_router_dtype"] = "bf16"
    cfg.env_vars.update(TORCH_NCCL_AVOID_RECORD_STREAMS=1, TORCH_DIST_USE_NCCL2=0)
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 1
    return cfg


def deepseek_v3_pretrain_256gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× Vera Rubin, NVFP4, PP=2 EP=32, one CUDA graph."""
    cfg = tuning.variant(gb300.deepseek_v3_pretrain_256gpu_gb300_nvfp4_config(), "vrnvl72")
    _without_cudnn_norms(cfg)
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 1
    return cfg


def _on_two_stages(parent: ConfigContainer) -> ConfigContainer:
    """Rubin's memory holds a recipe for 256 GPUs on half as many."""
    cfg = tuning.variant(parent, "vrnvl72")
    cfg.cluster.num_gpus = 128
    tuning.set_layout(cfg, pp=2, vp=8, ep=64, global_batch=2048)
    return cfg


def _without_cudnn_norms(cfg: ConfigContainer) -> None:
    del cfg.env_vars["NVTE_NORM_FWD_USE_CUDNN"], cfg.env_vars["NVTE_NORM_BWD_USE_CUDNN"]


def _fuse_mxfp8_kernels(cfg: ConfigContainer) -> None:
    """With matmuls this fast, the small kernels between them take much of a step."""
    tuning.fuse_shared_expert(cfg)
    cfg.mixed_precision.moe_router_padding_for_quantization = True
    cfg.update(
        {
            "model.mla_down_proj_fusion": True,
            "+model.use_fused_mla_kv_rope_quant": True,
            "+model.fused_residual_rmsnorm": True,
        }
    )
    cfg.env_vars.update(
        NVTE_CUDNN_MXFP8_NORM_OUTPUT_IN_INPUT_DTYPE=1, NVTE_MXFP8_PER_TILE_SWIZZLE=1
    )


def _tune_token_exchange(cfg: ConfigContainer) -> None:
    """Give each phase of NCCL EP its own number of SMs, and send gradients back in MXFP8."""
    cfg.model.moe_flex_dispatcher_num_sms = 64
    cfg.passthrough["model.moe_combine_bwd_dtype"] = "mxfp8"
    cfg.env_vars.update(
        NCCL_EP_PREPROCESS_NUM_SMS=80,
        NCCL_EP_DISPATCH_SMS=32,
        NCCL_EP_SHUFFLE_SMS=128,
        NCCL_EP_COMBINE_SMS=24,
        NCCL_EP_PROLOG_EPILOG_SMS=148,
        NCCL_EP_HT_UNFUSED_SYNC=1,
        NVTE_EP_FUSED_PREPARE_DISPATCH=1,
        NVTE_EXT_MARGIN_SM=16,
    )


def _unburden_the_host(cfg: ConfigContainer) -> None:
    """Leave the host nothing between two steps that the GPU would have to wait for."""
    cfg.train.manual_gc_interval, cfg.train.manual_gc_eval = 500, 0
    cfg.update(
        {
            "+optimizer.optimizer_cuda_graph": True,
            "+model.cuda_graph_warmup_steps": 2,
            "+train.check_optimizer_step_success": False,
            "+dist.use_gloo_process_groups": False,
            "+dataset.create_attention_mask": False,
            "+dataset.prefetch_factor": 32,
        }
    )
