"""DeepSeek V3 on GB300."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_deepseek import common
from perf_recipes_deepseek.b300 import deepseek_v3 as b300
from perf_recipes_deepseek.common import SUMMARY, ConfigContainer

FOUR_VIRTUAL_STAGES = (
    "Differs from NVIDIA's, which fails at start-up: it has VP=2, and 16 chunks over PP=4 need "
    "VP=4. The speed of this corrected recipe has not been measured."
)


def deepseek_v3_pretrain_64gpu_gb300_bf16_fsdp_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 64× GB300, BF16, EP=64, FSDP."""
    cfg = common.deepseek_v3(64, "gb300", "bf16")
    tuning.set_layout(cfg, ep=64, micro_batch=2, global_batch=256)
    tuning.use_fsdp(cfg)
    cfg.passthrough["ddp.megatron_fsdp_use_decoupled_grad"] = True
    tuning.recompute_modules(cfg, "layernorm", "mla_up_proj")
    cfg.model.fine_grained_activation_offloading = True
    cfg.model.offload_modules = ["core_attn", "attn_proj"]
    return cfg


def deepseek_v3_pretrain_64gpu_gb300_fp8mx_fsdp_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 64× GB300, MXFP8, EP=64, FSDP."""
    cfg = tuning.variant(deepseek_v3_pretrain_64gpu_gb300_bf16_fsdp_config(), precision="fp8mx")
    tuning.use_ncclep(cfg, sms=32)
    tuning.use_cudnn_norms(cfg)
    cfg.mixed_precision.fp8_output_proj = True
    cfg.passthrough["model.moe_router_dtype"] = "bf16"
    return cfg


def deepseek_v3_pretrain_64gpu_gb300_fp8mx_mfsdpv2_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 64× GB300, MXFP8, EP=64, FSDP version 2."""
    cfg = _sharded_in_one_graph()
    tuning.set_layout(cfg, ep=64, global_batch=64)
    cfg.optimizer.use_distributed_optimizer = False
    tuning.overlap_data_parallel(cfg, False)
    del cfg.passthrough["ddp.megatron_fsdp_use_decoupled_grad"]
    cfg.passthrough["ddp.megatron_fsdp_version"] = 2
    cfg.model.gradient_accumulation_fusion = False  # Bridge turns it off under this version.
    cfg.comm_overlap.bucket_size = 128 * 2**20
    cfg.env_vars["TORCH_NCCL_AVOID_RECORD_STREAMS"] = 1
    return cfg


def deepseek_v3_pretrain_64gpu_gb300_fp8mx_proxy_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 64× GB300, MXFP8, EP=32, a proxy of 13 layers."""
    cfg = tuning.resized(deepseek_v3_pretrain_256gpu_gb300_fp8mx_config(), 64, global_batch=4096)
    common.shorten(cfg)
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 1
    return cfg


def deepseek_v3_pretrain_256gpu_gb300_bf16_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB300, BF16, PP=4 EP=64."""
    cfg = tuning.variant(b300.deepseek_v3_pretrain_256gpu_b300_bf16_config(), "gb300")
    tuning.set_layout(cfg, pp=4, vp=4, ep=64, global_batch=4096)
    tuning.use_ncclep(cfg, sms=32)
    tuning.recompute_modules(cfg, "moe_act")
    tuning.use_cudnn_norms(cfg)
    del cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"]
    cfg.env_vars["TORCH_CPP_LOG_LEVEL"] = "ERROR"
    return cfg


def deepseek_v3_pretrain_256gpu_gb300_fp8cs_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB300, FP8 current scaling, PP=2 EP=32."""
    cfg = common.deepseek_v3(256, "gb300", "fp8cs")
    tuning.set_layout(cfg, pp=2, vp=8, ep=32, micro_batch=2, global_batch=4096)
    cfg.model.pipeline_model_parallel_layout = common.SIXTEEN_CHUNKS
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=6288,
        model_tflops_per_gpu=1635,
        container="26.08",
        source=SUMMARY,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def deepseek_v3_pretrain_256gpu_gb300_fp8mx_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB300, MXFP8, PP=2 EP=32, the whole step in one CUDA graph."""
    cfg = tuning.variant(deepseek_v3_pretrain_256gpu_gb300_fp8cs_config(), precision="fp8mx")
    cfg.train.micro_batch_size = 1
    common.graph_whole_step(cfg)
    cfg.mixed_precision.fp8_dot_product_attention = cfg.mixed_precision.fp8_output_proj = True
    cfg.model.recompute_modules = []
    return cfg


def deepseek_v3_pretrain_256gpu_gb300_fp8mx_deterministic_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB300, MXFP8, PP=2 EP=32, deterministic."""
    cfg = deepseek_v3_pretrain_256gpu_gb300_fp8mx_config()
    tuning.make_deterministic(cfg)
    return cfg


def deepseek_v3_pretrain_256gpu_gb300_fp8mx_hsdp_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB300, MXFP8, EP=64, FSDP inside each rack."""
    cfg = tuning.resized(_sharded_in_one_graph(), 256, global_batch=15360)
    cfg.train.micro_batch_size = 1
    tuning.use_hybridep(cfg, sms=32)
    cfg.model.moe_use_grouped_tensor = True
    cfg.model.moe_expert_rank_capacity_factor = 5
    tuning.overlap_experts(cfg, delay_wgrad=True)
    cfg.model.recompute_granularity, cfg.model.recompute_modules = None, []
    cfg.model.gradient_accumulation_fusion = False
    # FSDP works inside each rack, and only the optimizer's state is sharded across the four.
    cfg.ddp.data_parallel_sharding_strategy = "optim_grads"
    cfg.update(
        {
            "comm_overlap.align_param_gather": True,
            "model.mla_down_proj_fusion": True,
            "+model.fused_residual_rmsnorm": True,
            "+ddp.num_distributed_optimizer_instances": 4,
            "+ddp.outer_dp_sharding_strategy": "optim",
            "+ddp.expert_data_parallel_sharding_strategy": "optim_grads_params",
            "+ddp.megatron_fsdp_cuda_graph_mode": True,
        }
    )
    cfg.env_vars["NVTE_CUDNN_MXFP8_NORM_OUTPUT_IN_INPUT_DTYPE"] = 0
    return cfg


def deepseek_v3_pretrain_256gpu_gb300_fp8mx_large_scale_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB300, MXFP8, large-scale proxy (GBS=256)."""
    cfg = deepseek_v3_pretrain_256gpu_gb300_fp8mx_config()
    tuning.set_layout(cfg, pp=4, vp=4, ep=64, global_batch=256)
    return cfg


def deepseek_v3_pretrain_256gpu_gb300_nvfp4_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB300, NVFP4, PP=2 EP=32, the whole step in one CUDA graph."""
    cfg = tuning.variant(deepseek_v3_pretrain_256gpu_gb300_fp8mx_config(), precision="nvfp4")
    common.tune_nvfp4(cfg)
    cfg.model.pipeline_model_parallel_layout = "Et*5|(t*4|)*14mL"
    cfg.env_vars["TORCH_NCCL_AVOID_RECORD_STREAMS"] = 1
    del cfg.env_vars["CUDNNFE_CLUSTER_OVERLAP_MARGIN"]
    return cfg


@recipe(note=FOUR_VIRTUAL_STAGES)
def deepseek_v3_pretrain_256gpu_gb300_fp8mx_partial_cg_dev_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB300, MXFP8, PP=4 EP=64, graphs by layer, in development."""
    cfg = common.deepseek_v3(256, "gb300", "fp8mx")
    tuning.set_layout(cfg, pp=4, vp=4, ep=64, global_batch=8192)
    cfg.model.pipeline_model_parallel_layout = common.SIXTEEN_CHUNKS
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    tuning.overlap_experts(cfg, delay_wgrad=True)
    cfg.model.recompute_granularity = cfg.model.recompute_modules = None
    cfg.mixed_precision.moe_router_padding_for_quantization = True
    cfg.model.kv_channels = 128
    cfg.optimizer.main_grads_dtype = "float32"
    cfg.dist.enable_megatron_core_experimental = False
    cfg.train.manual_gc_interval = 10
    cfg.train.exit_duration_in_mins = 220
    cfg.passthrough["model.cuda_graph_warmup_steps"] = 1
    return cfg


def _sharded_in_one_graph() -> ConfigContainer:
    cfg = deepseek_v3_pretrain_64gpu_gb300_fp8mx_fsdp_config()
    tuning.use_static_expert_buffers(cfg)
    tuning.graph_whole_iteration(cfg)
    cfg.model.offload_modules = ["core_attn", "attn_proj"]
    cfg.model.fine_grained_offloading_max_inflight_offloads = 1
    cfg.model.high_priority_a2a_comm_stream = True
    cfg.passthrough["ddp.fsdp_all_gather_in_start_param_sync"] = False
    del cfg.env_vars["CUDNNFE_CLUSTER_OVERLAP_MARGIN"]
    return cfg
