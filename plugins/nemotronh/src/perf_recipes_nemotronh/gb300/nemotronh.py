"""Nemotron-H 56B, Nemotron 3 Nano, Super and Ultra, and Nemotron 3.5 Lightning on GB300."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_nemotronh import common
from perf_recipes_nemotronh.b300 import nemotronh as b300
from perf_recipes_nemotronh.common import RESTORED, SUMMARY, ConfigContainer


@recipe(note=RESTORED)
def nemotronh_56b_pretrain_64gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Nemotron-H 56B pretrain: 64× GB300, FP8 current scaling, TP=2."""
    return tuning.variant(b300.nemotronh_56b_pretrain_64gpu_b300_fp8cs_config(), "gb300")


def nemotron_3_nano_pretrain_8gpu_gb300_bf16_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× GB300, BF16, EP=8."""
    cfg = tuning.variant(b300.nemotron_3_nano_pretrain_8gpu_b300_bf16_config(), "gb300")
    tuning.use_ncclep(cfg, sms=16)
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=39936,
        model_tflops_per_gpu=901,
        container="26.08",
        source=SUMMARY,
        switches={
            "model.moe_flex_dispatcher_backend": "hybridep",
            "mixed_precision.fp8_dot_product_attention": False,
        },
    )
)
def nemotron_3_nano_pretrain_8gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× GB300, MXFP8, EP=8."""
    cfg = tuning.variant(nemotron_3_nano_pretrain_8gpu_gb300_bf16_config(), precision="fp8mx")
    tuning.use_fused_expert_mlp(cfg)
    cfg.model.moe_mlp_glu_interleave_size = 32
    cfg.mixed_precision.fp8_dot_product_attention = True
    cfg.env_vars["CUDNNFE_CLUSTER_OVERLAP_MARGIN"] = 8
    return cfg


def nemotron_3_nano_pretrain_8gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× GB300, NVFP4, EP=8."""
    return tuning.variant(b300.nemotron_3_nano_pretrain_8gpu_b300_nvfp4_config(), "gb300")


def nemotron_3_5_lightning_pretrain_8gpu_gb300_bf16_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× GB300, BF16, EP=8."""
    return tuning.variant(b300.nemotron_3_5_lightning_pretrain_8gpu_b300_bf16_config(), "gb300")


def nemotron_3_5_lightning_pretrain_8gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× GB300, MXFP8, EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.nemotron_3_5_lightning_pretrain_8gpu_b300_fp8mx_config(), "gb300")
    tuning.graph_whole_iteration(cfg)
    cfg.model.moe_expert_rank_capacity_factor = 1.5
    cfg.model.offload_modules = []
    cfg.model.recompute_modules = []
    cfg.env_vars["CUDNNFE_CLUSTER_OVERLAP_MARGIN"] = 8
    return cfg


def nemotron_3_5_lightning_pretrain_8gpu_gb300_fp8mx_fsdp_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× GB300, MXFP8, EP=8, FSDP."""
    cfg = tuning.variant(
        nemotron_3_5_lightning_pretrain_8gpu_gb300_nvfp4_config(), precision="fp8mx"
    )
    tuning.set_layout(cfg, ep=8, micro_batch=3, global_batch=384)
    tuning.use_fsdp(cfg)
    cfg.checkpoint.ckpt_format = "fsdp_dtensor"
    cfg.mixed_precision.reuse_grad_buf_for_mxfp8_param_ag = False
    cfg.model.cuda_graph_impl, cfg.model.cuda_graph_modules = "none", []
    return cfg


def nemotron_3_5_lightning_pretrain_8gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× GB300, NVFP4, EP=8."""
    return tuning.variant(b300.nemotron_3_5_lightning_pretrain_8gpu_b300_nvfp4_config(), "gb300")


def nemotron_3_super_pretrain_64gpu_gb300_bf16_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× GB300, BF16, EP=64."""
    cfg = tuning.variant(b300.nemotron_3_super_pretrain_64gpu_b300_bf16_config(), "gb300")
    _without_b300_variables(cfg)
    cfg.model.expert_model_parallel_size = 64
    cfg.model.recompute_granularity = cfg.model.recompute_modules = None
    return cfg


def nemotron_3_super_pretrain_64gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× GB300, MXFP8, EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.nemotron_3_super_pretrain_64gpu_b300_fp8mx_config(), "gb300")
    _without_b300_variables(cfg)
    return cfg


def nemotron_3_super_pretrain_64gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× GB300, NVFP4, EP=16, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.nemotron_3_super_pretrain_64gpu_b300_nvfp4_config(), "gb300")
    _without_b300_variables(cfg)
    cfg.model.expert_model_parallel_size = 16
    return cfg


def _without_b300_variables(cfg: ConfigContainer) -> None:
    del cfg.env_vars["NVTE_TENSOR_HANDLE_POOL_SIZE_MB"]
    del cfg.env_vars["TORCHINDUCTOR_COMPILE_THREADS"]


def nemotron_3_ultra_pretrain_256gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Ultra pretrain: 256× GB300, MXFP8, EP=64."""
    cfg = _ultra("fp8mx")
    cfg.update({"+model.moe_dispatch_fwd_dtype": "mxfp8", "+model.moe_combine_bwd_dtype": "mxfp8"})
    tuning.use_cudnn_norms(cfg)
    return cfg


@recipe(
    note="NVIDIA measured 3,744 tokens/s a GPU in container 26.08.01 (Megatron Core's README). "
    "That container's recipe uses FSDP, and this one does not, so it is not this recipe's result."
)
def nemotron_3_ultra_pretrain_256gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Ultra pretrain: 256× GB300, NVFP4, EP=64."""
    return _ultra("nvfp4")


def _ultra(precision: str) -> ConfigContainer:
    """Each dense weight is sharded over a rack's 64 GPUs, and gathered just before its use."""
    cfg = common.nemotron_3_ultra("gb300", precision)
    tuning.set_layout(cfg, ep=64, global_batch=256)
    cfg.model.tensor_parallel_num_weight_shards = 64
    cfg.model.cuda_graph_impl = "local"
    cfg.model.cuda_graph_modules = ["attn", "mamba", "moe_preprocess", "moe_router"]
    cfg.rng.te_rng_tracker = True
    cfg.ddp.data_parallel_sharding_strategy = "no_shard"
    cfg.update(
        {
            "+model.expert_tensor_parallel_num_weight_shards": 1,
            "+model.mamba_kernel_backend": "cudnn",
            "+model.min_offloaded_tensor_size": 500_000_000,
            "+dist.gtp_remat_nccl_ub": True,
            "+dist.gtp_remat_nccl_ub_collectives": ["ag", "rs"],
        }
    )
    cfg.env_vars.update(NCCL_NVLS_ENABLE=1, TORCH_DIST_USE_NCCL2=0)
    return cfg
