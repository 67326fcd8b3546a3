"""Qwen3 30B-A3B, Qwen3 235B-A22B and Qwen3-Next 80B-A3B on H100."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_qwen import common, dev
from perf_recipes_qwen.common import ARCHIVE, ConfigContainer


@recipe(
    published=Published(
        tokens_per_second_per_gpu=13011,
        peak_allocated_bytes=62_166_000_000,
        source="NVIDIA-NeMo/Megatron-Bridge skills/nemo-mbridge-perf-moe-hardware-configs/SKILL.md",
    )
)
def qwen3_30b_a3b_pretrain_16gpu_h100_bf16_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 16× H100, BF16, EP=16 with overlap."""
    cfg = _30b_bf16(combine_chunk=64)
    tuning.reserve_sms_beside_norms(cfg, 10)
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=8826,
        model_tflops_per_gpu=203,
        container="26.06",
        source=ARCHIVE,
        switches={"model.cuda_graph_impl": "none", "model.cuda_graph_modules": []},
    )
)
def qwen3_30b_a3b_pretrain_16gpu_h100_fp8cs_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 16× H100, FP8 current scaling, EP=16."""
    cfg = _30b_fp8("fp8cs")
    tuning.use_cudnn_norms(cfg)
    return cfg


def qwen3_30b_a3b_pretrain_16gpu_h100_fp8ds_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 16× H100, FP8 delayed scaling, EP=16."""
    cfg = _30b_fp8("fp8ds")
    tuning.use_cudnn_norms(cfg)
    return cfg


def qwen3_30b_a3b_pretrain_64gpu_h100_bf16_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 64× H100, BF16, EP=16 with overlap."""
    return tuning.resized(_30b_bf16(combine_chunk=128), 64, global_batch=4096)


def qwen3_30b_a3b_pretrain_64gpu_h100_fp8cs_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 64× H100, FP8 current scaling, EP=16."""
    return tuning.resized(_30b_fp8("fp8cs"), 64, global_batch=4096)


def _30b_bf16(*, combine_chunk: int) -> ConfigContainer:
    cfg = common.qwen3_30b_a3b(16, "h100", "bf16")
    tuning.set_layout(cfg, ep=16, global_batch=1024)
    tuning.use_hybridep(cfg, sms=32, combine_chunk=combine_chunk)
    cfg.model.moe_permute_fusion_into_hybridep = True
    common.overlap_experts(cfg, delay_wgrad=False)
    tuning.graph_modules(cfg, "moe_router", "moe_preprocess")
    cfg.optimizer.use_precision_aware_optimizer = True
    cfg.checkpoint.save_interval = 50
    return cfg


def _30b_fp8(precision: str) -> ConfigContainer:
    cfg = common.qwen3_30b_a3b(16, "h100", precision)
    tuning.set_layout(cfg, ep=16, global_batch=1024)
    tuning.use_hybridep(cfg, sms=32)
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_h100_bf16_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× H100, BF16, TP=2 PP=8 EP=32."""
    return _235b("bf16")


@recipe(
    published=Published(
        tokens_per_second_per_gpu=1712,
        model_tflops_per_gpu=253,
        container="26.04.01",
        source=ARCHIVE,
    )
)
def qwen3_235b_a22b_pretrain_256gpu_h100_fp8cs_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× H100, FP8 current scaling, TP=2 PP=8 EP=32."""
    return _235b("fp8cs")


def qwen3_235b_a22b_pretrain_256gpu_h100_fp8cs_large_scale_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× H100, FP8 current scaling, large-scale proxy (GBS=512)."""
    cfg = qwen3_235b_a22b_pretrain_256gpu_h100_fp8cs_config()
    cfg.train.global_batch_size = 512
    return cfg


def _235b(precision: str) -> ConfigContainer:
    cfg = common.qwen3_235b_a22b(256, "h100", precision)
    tuning.set_layout(cfg, tp=2, pp=8, vp=4, ep=32, global_batch=8192)
    cfg.model.moe_flex_dispatcher_backend = None
    cfg.model.moe_flex_dispatcher_num_sms = 16
    cfg.comm_overlap.tp_comm_overlap = False
    common.overlap_experts(cfg, delay_wgrad=True)
    tuning.reserve_sms_beside_norms(cfg, 16)
    return cfg


def qwen3_next_80b_a3b_pretrain_128gpu_h100_bf16_config() -> ConfigContainer:
    """Qwen3-Next 80B-A3B pretrain: 128× H100, BF16, EP=128."""
    return _next_80b("bf16")


def qwen3_next_80b_a3b_pretrain_128gpu_h100_fp8cs_config() -> ConfigContainer:
    """Qwen3-Next 80B-A3B pretrain: 128× H100, FP8 current scaling, EP=128."""
    return _next_80b("fp8cs")


def _next_80b(precision: str) -> ConfigContainer:
    cfg = common.qwen3_next_80b_a3b(128, "h100", precision)
    tuning.set_layout(cfg, ep=128, global_batch=1024)
    return cfg


def qwen3_30b_a3b_pretrain_32gpu_h100_bf16_dev_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 32× H100, BF16, EP=8, in development."""
    cfg = dev.qwen3_30b_a3b(32, "h100", "bf16")
    tuning.set_layout(cfg, ep=8, global_batch=256)
    return cfg


def qwen3_30b_a3b_pretrain_32gpu_h100_fp8sc_dev_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 32× H100, FP8 subchannel scaling, EP=8, in development."""
    cfg = tuning.variant(qwen3_30b_a3b_pretrain_32gpu_h100_bf16_dev_config(), precision="fp8sc")
    cfg.mixed_precision.fp8_param_gather = True
    cfg.mixed_precision.num_layers_at_start_in_bf16 = (
        cfg.mixed_precision.num_layers_at_end_in_bf16
    ) = 1
    tuning.use_bf16_moments(cfg)
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_h100_bf16_hybridep_dev_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× H100, BF16, TP=2 PP=8 EP=32, HybridEP, in development."""
    cfg = dev.qwen3_235b_a22b(256, "h100", "bf16")
    tuning.set_layout(cfg, tp=2, pp=8, vp=3, ep=32, global_batch=2048)
    tuning.use_hybridep(cfg, sms=16)
    tuning.graph_modules(cfg, "moe_router", "moe_preprocess")
    tuning.recompute_modules(cfg, "moe_act", "layernorm")
    cfg.env_vars["CUDA_DEVICE_MAX_CONNECTIONS"] = 32
    return cfg
