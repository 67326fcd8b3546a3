"""DeepSeek V4 on GB300."""

from perf_recipes import recipe, tuning
from perf_recipes_deepseek.common import ConfigContainer
from perf_recipes_deepseek.gb200 import deepseek_v4 as gb200
from perf_recipes_deepseek.v4 import common, models


@recipe(
    note="NVIDIA measured 8,224 tokens/s a GPU (748 TFLOP/s) in container 26.08, with a "
    "micro-batch of 1, HybridEP and no megakernel. This layout has no published result."
)
def deepseek_v4_flash_pretrain_128gpu_gb300_fp8mx_config() -> ConfigContainer:
    """DeepSeek V4 Flash pretrain: 128× GB300, MXFP8, EP=64, the experts in a megakernel."""
    cfg = tuning.variant(gb200.deepseek_v4_flash_pretrain_128gpu_gb200_fp8mx_config(), "gb300")
    tuning.set_layout(cfg, ep=64, micro_batch=2, global_batch=2048)
    common.use_megakernel(cfg, sms=40, tokens=49152)
    tuning.recompute_modules(cfg)
    return cfg


def deepseek_v4_pro_pretrain_256gpu_gb300_bf16_config() -> ConfigContainer:
    """DeepSeek V4 Pro pretrain: 256× GB300, BF16, PP=4 EP=64."""
    cfg = common.pretrain(models.pro(), 256, "gb300", "bf16")
    tuning.set_layout(cfg, pp=4, vp=4, ep=64, global_batch=4096)
    cfg.model.pipeline_model_parallel_layout = "E(t*4|)*15,tmL"
    tuning.recompute_modules(cfg, "mla_up_proj", "mhc", "moe")
    common.use_deepseeks_adam(cfg)
    tuning.use_fused_expert_mlp(cfg)
    cfg.model.moe_mlp_glu_interleave_size = 32
    cfg.model.moe_expert_rank_capacity_factor = 1.5
    cfg.model.moe_router_fusion = False
    cfg.ddp.average_in_collective = True
    cfg.env_vars["TORCH_NCCL_AVOID_RECORD_STREAMS"] = 0
    # Left from the MXFP8 recipe that NVIDIA derives it from, and unused without the paged stash.
    cfg.model.moe_paged_stash_buffer_size_factor_cuda = 1.2
    cfg.model.moe_paged_stash_buffer_size_factor_cpu = 0.0
    return cfg


@recipe(note=common.OTHER_BUILDER)
def deepseek_v4_pro_pretrain_256gpu_gb300_fp8mx_config() -> ConfigContainer:
    """DeepSeek V4 Pro pretrain: 256× GB300, MXFP8, PP=4 CP=16 EP=64, 64K tokens, Muon."""
    cfg = common.pretrain(models.pro(), 256, "gb300", "fp8mx")
    tuning.set_layout(cfg, pp=4, vp=4, cp=16, ep=64, global_batch=256)
    cfg.model.pipeline_model_parallel_layout = "Ettt|(t*4|)*14,ttmL"
    common.tune_for_mxfp8(cfg)
    common.use_whole_sequence_packs(cfg, 65536)
    common.use_deepseeks_muon(cfg)
    common.use_megakernel(cfg, sms=28)
    tuning.graph_modules(cfg, "attn")
    tuning.recompute_modules(cfg, "mla_up_proj", "mhc")
    cfg.update(
        {
            "model.use_fused_mhc": True,
            "model.mhc_norm_eps_inside_sqrt": False,
            "model.mhc_recompute_layer_num": 2,
            "model.mhc_recompute_attn_cuda_graph_split": True,
            "+model.cuda_graph_warmup_steps": 1,
            "+model.moe_hybridep_routing_map_mode": "bool",
            "+model.is_hybrid_model": True,  # It sets the scale of the initial weights.
        }
    )
    cfg.model.bias_activation_fusion = True
    cfg.model.offload_modules = None
    cfg.comm_overlap.overlap_p2p_comm, cfg.comm_overlap.batch_p2p_comm = True, False
    cfg.train.manual_gc_interval, cfg.train.manual_gc_eval = 10, 100
    cfg.validation.eval_interval, cfg.checkpoint.save_interval = 200, 500
    cfg.env_vars.update(
        PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True,graph_capture_record_stream_reuse:True",
        TORCH_NCCL_AVOID_RECORD_STREAMS=0,
        NUM_OF_IN_FLIGHT_S2G_DISPATCH_API=8,
        NUM_OF_STAGES_DISPATCH_API=10,
        NVTE_ALLOW_NONDETERMINISTIC_ALGO=1,
        NVTE_CPU_OFFLOAD_V1=1,
        NVTE_FUSED_ATTN=1,
        TORCH_CPP_LOG_LEVEL="ERROR",
        TORCH_DIST_USE_NCCL2=0,
    )
    return cfg


@recipe(note=common.OTHER_BUILDER)
def deepseek_v4_pro_pretrain_64gpu_gb300_fp8mx_proxy_config() -> ConfigContainer:
    """DeepSeek V4 Pro pretrain: 64× GB300, MXFP8, CP=16 EP=64, a proxy of 16 layers."""
    return common.shorten(deepseek_v4_pro_pretrain_256gpu_gb300_fp8mx_config())
