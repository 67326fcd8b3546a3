"""Qwen3 30B-A3B, Qwen3 235B-A22B and Qwen3-Next 80B-A3B on B300."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_qwen import common, dev
from perf_recipes_qwen.common import ARCHIVE, ConfigContainer


def qwen3_30b_a3b_pretrain_8gpu_b300_bf16_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× B300, BF16, EP=8."""
    cfg = _30b("bf16")
    tuning.use_ncclep(cfg, sms=32)
    tuning.graph_modules(cfg, "moe_router", "moe_preprocess")
    return cfg


def qwen3_30b_a3b_pretrain_8gpu_b300_fp8cs_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× B300, FP8 current scaling, EP=8."""
    return _30b_hybridep("fp8cs")


@recipe(
    published=Published(
        tokens_per_second_per_gpu=40769,
        model_tflops_per_gpu=938,
        container="26.06",
        source=ARCHIVE,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def qwen3_30b_a3b_pretrain_8gpu_b300_fp8mx_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× B300, MXFP8, EP=8, the whole step in one CUDA graph."""
    cfg = _30b("fp8mx")
    _graph_whole_step(cfg)
    _tune_mxfp8(cfg)
    return cfg


def qwen3_30b_a3b_pretrain_8gpu_b300_nvfp4_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× B300, NVFP4, EP=8."""
    return _30b_hybridep("nvfp4")


def _30b(precision: str) -> ConfigContainer:
    cfg = common.qwen3_30b_a3b(8, "b300", precision)
    tuning.set_layout(cfg, ep=8, micro_batch=8, global_batch=512)
    tuning.unpin_nccl_threads(cfg)
    return cfg


def _30b_hybridep(precision: str) -> ConfigContainer:
    cfg = _30b(precision)
    tuning.use_hybridep(cfg, sms=32)
    tuning.graph_modules(cfg, "moe_router", "moe_preprocess")
    return cfg


def qwen3_235b_a22b_pretrain_64gpu_b300_bf16_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× B300, BF16, PP=8 EP=8."""
    return _235b_64gpu("bf16")


def qwen3_235b_a22b_pretrain_64gpu_b300_fp8cs_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× B300, FP8 current scaling, PP=8 EP=8."""
    return tuning.resized(
        qwen3_235b_a22b_pretrain_256gpu_b300_fp8cs_config(), 64, global_batch=2048
    )


def qwen3_235b_a22b_pretrain_64gpu_b300_fp8mx_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× B300, MXFP8, PP=8 EP=8."""
    return _235b_64gpu("fp8mx")


def qwen3_235b_a22b_pretrain_64gpu_b300_nvfp4_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× B300, NVFP4, PP=8 EP=8."""
    return _235b_64gpu("nvfp4")


def qwen3_235b_a22b_pretrain_256gpu_b300_bf16_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× B300, BF16, PP=8 EP=8."""
    return tuning.resized(_235b_64gpu("bf16"), 256, global_batch=8192)


def qwen3_235b_a22b_pretrain_256gpu_b300_fp8cs_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× B300, FP8 current scaling, PP=8 EP=8."""
    cfg = _235b("fp8cs")
    tuning.use_hybridep(cfg, sms=32)
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_b300_fp8mx_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× B300, MXFP8, PP=8 EP=8, the whole step in one CUDA graph."""
    cfg = _235b("fp8mx", vp=3)
    _graph_whole_step(cfg)
    _tune_mxfp8(cfg)
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_b300_fp8mx_large_scale_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× B300, MXFP8, large-scale proxy (GBS=512)."""
    cfg = qwen3_235b_a22b_pretrain_256gpu_b300_fp8mx_config()
    cfg.train.global_batch_size = 512
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_b300_nvfp4_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× B300, NVFP4, PP=8 EP=8, the whole step in one CUDA graph."""
    cfg = _235b("nvfp4", vp=3)
    _graph_whole_step(cfg)
    cfg.env_vars["TORCH_NCCL_AVOID_RECORD_STREAMS"] = 1
    return cfg


def _235b(precision: str, *, vp: int | None = None) -> ConfigContainer:
    cfg = common.qwen3_235b_a22b(256, "b300", precision)
    tuning.set_layout(cfg, pp=8, vp=vp, ep=8, micro_batch=2, global_batch=8192)
    tuning.unpin_nccl_threads(cfg)
    return cfg


def _235b_64gpu(precision: str) -> ConfigContainer:
    cfg = tuning.resized(_235b(precision), 64, global_batch=2048)
    tuning.use_ncclep(cfg, sms=32)
    return cfg


def qwen3_next_80b_a3b_pretrain_64gpu_b300_bf16_config() -> ConfigContainer:
    """Qwen3-Next 80B-A3B pretrain: 64× B300, BF16, EP=64."""
    return _next_80b("bf16", micro_batch=1)


def qwen3_next_80b_a3b_pretrain_64gpu_b300_fp8mx_config() -> ConfigContainer:
    """Qwen3-Next 80B-A3B pretrain: 64× B300, MXFP8, EP=64."""
    return _next_80b("fp8mx", micro_batch=2)


def _next_80b(precision: str, *, micro_batch: int) -> ConfigContainer:
    cfg = common.qwen3_next_80b_a3b(64, "b300", precision)
    tuning.set_layout(cfg, ep=64, micro_batch=micro_batch, global_batch=1024)
    cfg.model.moe_token_dispatcher_type = "flex"
    cfg.model.moe_flex_dispatcher_backend = "deepep"
    tuning.unpin_nccl_threads(cfg)
    return cfg


def _graph_whole_step(cfg: ConfigContainer) -> None:
    """With no launches left to wait for, the token exchange can hide behind compute."""
    tuning.use_ncclep(cfg, sms=32)
    tuning.use_static_expert_buffers(cfg)
    tuning.graph_whole_iteration(cfg)
    common.overlap_experts(cfg, delay_wgrad=True)


def _tune_mxfp8(cfg: ConfigContainer) -> None:
    cfg.mixed_precision.fp8_dot_product_attention = True
    cfg.model.high_priority_a2a_comm_stream = True


def qwen3_235b_a22b_pretrain_128gpu_b300_fp8mx_hybridep_dev_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 128× B300, MXFP8, TP=2 EP=16, HybridEP, in development."""
    cfg = dev.qwen3_235b_a22b(128, "b300", "fp8mx")
    tuning.set_layout(cfg, tp=2, ep=16, micro_batch=3, global_batch=9216)
    tuning.use_hybridep(cfg, sms=32)
    tuning.graph_modules(cfg, "attn", "moe_router")
    cfg.passthrough["model.cuda_graph_warmup_steps"] = 2
    tuning.unpin_nccl_threads(cfg)
    return cfg
