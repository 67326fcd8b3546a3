"""Qwen3 30B-A3B, Qwen3 235B-A22B and Qwen3-Next 80B-A3B on GB200."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_qwen import dev
from perf_recipes_qwen.b300 import qwen3_moe as b300
from perf_recipes_qwen.common import SUMMARY, ConfigContainer
from perf_recipes_qwen.gb300 import qwen3_moe as gb300


def qwen3_30b_a3b_pretrain_8gpu_gb200_bf16_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× GB200, BF16, EP=8."""
    cfg = tuning.variant(qwen3_30b_a3b_pretrain_8gpu_gb200_fp8cs_config(), precision="bf16")
    cfg.comm_overlap.tp_comm_overlap = False
    cfg.model.recompute_modules = []
    return cfg


def qwen3_30b_a3b_pretrain_8gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× GB200, FP8 current scaling, EP=8."""
    cfg = tuning.variant(gb300.qwen3_30b_a3b_pretrain_8gpu_gb300_fp8cs_config(), "gb200")
    cfg.train.micro_batch_size = 4
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=39936,
        model_tflops_per_gpu=923,
        container="26.08",
        source=SUMMARY,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def qwen3_30b_a3b_pretrain_8gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× GB200, MXFP8, EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx_config(), "gb200")
    cfg.train.micro_batch_size = 4
    cfg.checkpoint.save_interval = 50
    cfg.validation.eval_interval = 0
    return cfg


def qwen3_30b_a3b_pretrain_8gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× GB200, NVFP4, EP=8."""
    cfg = tuning.variant(qwen3_30b_a3b_pretrain_8gpu_gb200_fp8cs_config(), precision="nvfp4")
    cfg.optimizer.use_precision_aware_optimizer = True
    return cfg


def qwen3_30b_a3b_pretrain_32gpu_gb200_bf16_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 32× GB200, BF16, EP=8."""
    return tuning.resized(qwen3_30b_a3b_pretrain_8gpu_gb200_bf16_config(), 32, global_batch=2048)


def qwen3_30b_a3b_pretrain_32gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 32× GB200, FP8 current scaling, EP=8."""
    return tuning.resized(qwen3_30b_a3b_pretrain_8gpu_gb200_fp8cs_config(), 32, global_batch=2048)


def qwen3_235b_a22b_pretrain_64gpu_gb200_bf16_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× GB200, BF16, PP=8 EP=8."""
    cfg = tuning.variant(gb300.qwen3_235b_a22b_pretrain_64gpu_gb300_bf16_config(), "gb200")
    tuning.set_layout(cfg, pp=8, ep=8, global_batch=2048)
    return cfg


def qwen3_235b_a22b_pretrain_64gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× GB200, FP8 current scaling, PP=8 EP=8."""
    return tuning.variant(qwen3_235b_a22b_pretrain_64gpu_gb200_bf16_config(), precision="fp8cs")


def qwen3_235b_a22b_pretrain_64gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× GB200, MXFP8, PP=8 EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.qwen3_235b_a22b_pretrain_64gpu_gb300_fp8mx_config(), "gb200")
    tuning.set_layout(cfg, pp=8, vp=3, ep=8, global_batch=2048)
    return cfg


def qwen3_235b_a22b_pretrain_64gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× GB200, NVFP4, PP=8 EP=8."""
    return tuning.variant(qwen3_235b_a22b_pretrain_64gpu_gb200_bf16_config(), precision="nvfp4")


def qwen3_235b_a22b_pretrain_64gpu_gb200_nvfp4_full_iteration_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× GB200, NVFP4, PP=8 EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(qwen3_235b_a22b_pretrain_64gpu_gb200_fp8mx_config(), precision="nvfp4")
    cfg.model.high_priority_a2a_comm_stream = False
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_gb200_bf16_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× GB200, BF16, PP=8 EP=8."""
    cfg = tuning.resized(qwen3_235b_a22b_pretrain_64gpu_gb200_bf16_config(), 256, global_batch=8192)
    cfg.model.recompute_modules = []
    cfg.env_vars["TORCH_CPP_LOG_LEVEL"] = "ERROR"
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× GB200, FP8 current scaling, PP=8 EP=32."""
    cfg = tuning.resized(
        qwen3_235b_a22b_pretrain_64gpu_gb200_fp8cs_config(), 256, global_batch=8192
    )
    cfg.model.expert_model_parallel_size = 32
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=7280, model_tflops_per_gpu=1077, container="26.08", source=SUMMARY
    )
)
def qwen3_235b_a22b_pretrain_256gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× GB200, MXFP8, PP=8 EP=32, the whole step in one CUDA graph."""
    cfg = tuning.resized(
        qwen3_235b_a22b_pretrain_64gpu_gb200_fp8mx_config(), 256, global_batch=8192
    )
    cfg.model.expert_model_parallel_size = 32
    cfg.model.recompute_modules = []
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_gb200_fp8mx_large_scale_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× GB200, MXFP8, large-scale proxy (GBS=512)."""
    cfg = qwen3_235b_a22b_pretrain_256gpu_gb200_fp8mx_config()
    cfg.train.global_batch_size = 512
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× GB200, NVFP4, PP=8 EP=32, the whole step in one CUDA graph."""
    cfg = tuning.variant(qwen3_235b_a22b_pretrain_256gpu_gb200_fp8mx_config(), precision="nvfp4")
    cfg.model.high_priority_a2a_comm_stream = False
    return cfg


def qwen3_next_80b_a3b_pretrain_64gpu_gb200_bf16_config() -> ConfigContainer:
    """Qwen3-Next 80B-A3B pretrain: 64× GB200, BF16, PP=2 EP=32."""
    cfg = tuning.variant(gb300.qwen3_next_80b_a3b_pretrain_64gpu_gb300_bf16_config(), "gb200")
    cfg.train.micro_batch_size = 2
    return cfg


def qwen3_next_80b_a3b_pretrain_64gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Qwen3-Next 80B-A3B pretrain: 64× GB200, MXFP8, PP=2 EP=32."""
    return tuning.variant(qwen3_next_80b_a3b_pretrain_64gpu_gb200_bf16_config(), precision="fp8mx")


def qwen3_30b_a3b_pretrain_16gpu_gb200_bf16_dev_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 16× GB200, BF16, EP=16, in development."""
    return _30b_dev("bf16")


@recipe(
    note="NVIDIA's asks for graphs of attention and the router through a deprecated flag, with "
    "which Bridge 0.8 graphs whole layers; so does this one. If their capture fails, set "
    "model.cuda_graph_modules=[attn,moe_router,moe_preprocess]."
)
def qwen3_30b_a3b_pretrain_16gpu_gb200_fp8mx_partial_cg_dev_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 16× GB200, MXFP8, EP=16, graphs by layer, in development."""
    cfg = _30b_dev("fp8mx")
    tuning.graph_modules(cfg)
    return cfg


def qwen3_30b_a3b_pretrain_16gpu_gb200_fp8mx_paged_stash_dev_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 16× GB200, MXFP8, EP=16, paged stash, in development."""
    cfg = _30b_dev("fp8mx")
    dev.graph_with_paged_stash(cfg, capacity=1.5)
    return cfg


def _30b_dev(precision: str) -> ConfigContainer:
    cfg = dev.qwen3_30b_a3b(16, "gb200", precision)
    tuning.set_layout(cfg, ep=16, micro_batch=4, global_batch=512)
    tuning.overlap_data_parallel(cfg, False)
    cfg.mixed_precision.fp8_param_gather = False
    cfg.mixed_precision.reuse_grad_buf_for_mxfp8_param_ag = False
    cfg.update({"+checkpoint.load_optim": False, "+checkpoint.load_rng": False})
    return cfg


def qwen3_235b_a22b_pretrain_128gpu_gb200_fp8mx_partial_cg_dev_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 128× GB200, MXFP8, EP=64, graphs by layer, in development."""
    cfg = tuning.variant(
        b300.qwen3_235b_a22b_pretrain_128gpu_b300_fp8mx_hybridep_dev_config(), "gb200"
    )
    tuning.set_layout(cfg, ep=64, global_batch=8192)
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    cfg.dist.distributed_timeout_minutes = 220
    return cfg


def qwen3_235b_a22b_pretrain_128gpu_gb200_fp8mx_paged_stash_dev_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 128× GB200, MXFP8, EP=64, paged stash, in development."""
    cfg = tuning.variant(
        gb300.qwen3_235b_a22b_pretrain_128gpu_gb300_fp8mx_paged_stash_dev_config(), "gb200"
    )
    cfg.model.moe_paged_stash_buffer_size_factor_cpu = 0.8
    return cfg
