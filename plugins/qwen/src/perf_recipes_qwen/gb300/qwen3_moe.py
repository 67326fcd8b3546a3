"""Qwen3 30B-A3B, Qwen3 235B-A22B and Qwen3-Next 80B-A3B on GB300."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_qwen import dev
from perf_recipes_qwen.b300 import qwen3_moe as b300
from perf_recipes_qwen.common import SUMMARY, ConfigContainer


def qwen3_30b_a3b_pretrain_8gpu_gb300_bf16_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× GB300, BF16, EP=8."""
    cfg = tuning.variant(b300.qwen3_30b_a3b_pretrain_8gpu_b300_bf16_config(), "gb300")
    cfg.model.recompute_modules = []
    return cfg


def qwen3_30b_a3b_pretrain_8gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× GB300, FP8 current scaling, EP=8."""
    return tuning.variant(b300.qwen3_30b_a3b_pretrain_8gpu_b300_fp8cs_config(), "gb300")


@recipe(
    published=Published(
        tokens_per_second_per_gpu=44544,
        model_tflops_per_gpu=1029,
        container="26.08",
        source=SUMMARY,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× GB300, MXFP8, EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.qwen3_30b_a3b_pretrain_8gpu_b300_fp8mx_config(), "gb300")
    cfg.model.recompute_modules = []
    return cfg


def qwen3_30b_a3b_pretrain_8gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× GB300, NVFP4, EP=8."""
    return tuning.variant(b300.qwen3_30b_a3b_pretrain_8gpu_b300_nvfp4_config(), "gb300")


def qwen3_30b_a3b_pretrain_32gpu_gb300_bf16_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 32× GB300, BF16, EP=8."""
    return tuning.resized(qwen3_30b_a3b_pretrain_8gpu_gb300_bf16_config(), 32, global_batch=2048)


def qwen3_30b_a3b_pretrain_32gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 32× GB300, FP8 current scaling, EP=8."""
    return tuning.resized(qwen3_30b_a3b_pretrain_8gpu_gb300_fp8cs_config(), 32, global_batch=2048)


def qwen3_235b_a22b_pretrain_64gpu_gb300_bf16_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× GB300, BF16, PP=2 EP=32."""
    return tuning.variant(qwen3_235b_a22b_pretrain_64gpu_gb300_fp8cs_config(), precision="bf16")


def qwen3_235b_a22b_pretrain_64gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× GB300, FP8 current scaling, PP=2 EP=32."""
    cfg = tuning.variant(b300.qwen3_235b_a22b_pretrain_64gpu_b300_fp8cs_config(), "gb300")
    tuning.set_layout(cfg, pp=2, ep=32, micro_batch=2, global_batch=2048)
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    return cfg


def qwen3_235b_a22b_pretrain_64gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× GB300, MXFP8, PP=2 EP=32, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.qwen3_235b_a22b_pretrain_256gpu_b300_fp8mx_config(), "gb300")
    cfg.cluster.num_gpus = 64
    tuning.set_layout(cfg, pp=2, vp=12, ep=32, micro_batch=2, global_batch=2048)
    tuning.use_hybridep(cfg, sms=32)
    return cfg


def qwen3_235b_a22b_pretrain_64gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× GB300, NVFP4, PP=2 EP=32."""
    return tuning.variant(qwen3_235b_a22b_pretrain_64gpu_gb300_fp8cs_config(), precision="nvfp4")


def qwen3_235b_a22b_pretrain_64gpu_gb300_nvfp4_full_iteration_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× GB300, NVFP4, PP=2 EP=32, the whole step in one CUDA graph."""
    cfg = tuning.variant(qwen3_235b_a22b_pretrain_64gpu_gb300_fp8mx_config(), precision="nvfp4")
    cfg.model.high_priority_a2a_comm_stream = False
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_gb300_bf16_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× GB300, BF16, PP=4 EP=32."""
    cfg = tuning.variant(qwen3_235b_a22b_pretrain_256gpu_gb300_fp8cs_config(), precision="bf16")
    tuning.use_ncclep(cfg, sms=32)
    cfg.model.recompute_modules = []
    cfg.env_vars["TORCH_CPP_LOG_LEVEL"] = "ERROR"
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× GB300, FP8 current scaling, PP=4 EP=32."""
    cfg = tuning.resized(
        qwen3_235b_a22b_pretrain_64gpu_gb300_fp8cs_config(), 256, global_batch=8192
    )
    cfg.model.pipeline_model_parallel_size = 4
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=8816,
        model_tflops_per_gpu=1306,
        container="26.08",
        source=SUMMARY,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× GB300, MXFP8, PP=4 EP=32, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.qwen3_235b_a22b_pretrain_256gpu_b300_fp8mx_config(), "gb300")
    tuning.set_layout(cfg, pp=4, vp=12, ep=32, micro_batch=2, global_batch=8192)
    cfg.model.recompute_modules = []
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx_large_scale_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× GB300, MXFP8, large-scale proxy (GBS=512)."""
    cfg = qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx_config()
    cfg.train.global_batch_size = 512
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× GB300, NVFP4, PP=4 EP=32, the whole step in one CUDA graph."""
    cfg = tuning.variant(qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx_config(), precision="nvfp4")
    cfg.model.high_priority_a2a_comm_stream = False
    return cfg


def qwen3_next_80b_a3b_pretrain_64gpu_gb300_bf16_config() -> ConfigContainer:
    """Qwen3-Next 80B-A3B pretrain: 64× GB300, BF16, PP=2 EP=32."""
    cfg = tuning.variant(b300.qwen3_next_80b_a3b_pretrain_64gpu_b300_bf16_config(), "gb300")
    tuning.set_layout(cfg, pp=2, vp=4, ep=32, micro_batch=4, global_batch=1024)
    cfg.model.pipeline_model_parallel_layout = "Et*4|(t*7|)*5t*8|tmL"
    tuning.use_hybridep(cfg, sms=16)
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    return cfg


def qwen3_next_80b_a3b_pretrain_64gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Qwen3-Next 80B-A3B pretrain: 64× GB300, MXFP8, PP=2 EP=32."""
    return tuning.variant(qwen3_next_80b_a3b_pretrain_64gpu_gb300_bf16_config(), precision="fp8mx")


def qwen3_235b_a22b_pretrain_128gpu_gb300_fp8mx_paged_stash_dev_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 128× GB300, MXFP8, EP=64, paged stash, in development."""
    cfg = tuning.variant(
        b300.qwen3_235b_a22b_pretrain_128gpu_b300_fp8mx_hybridep_dev_config(), "gb300"
    )
    tuning.set_layout(cfg, ep=64, global_batch=8192)
    dev.graph_with_paged_stash(cfg, capacity=1.2)
    cfg.model.moe_paged_stash_buffer_size_factor_cuda = 1.0
    cfg.dist.distributed_timeout_minutes = 220
    return cfg
