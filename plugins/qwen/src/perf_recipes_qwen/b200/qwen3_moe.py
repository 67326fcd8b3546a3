"""Qwen3 30B-A3B, Qwen3 235B-A22B and Qwen3-Next 80B-A3B on B200."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_qwen import dev
from perf_recipes_qwen.b300 import qwen3_moe as b300
from perf_recipes_qwen.common import ARCHIVE, ConfigContainer


def qwen3_30b_a3b_pretrain_8gpu_b200_bf16_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× B200, BF16, EP=8."""
    cfg = tuning.variant(qwen3_30b_a3b_pretrain_8gpu_b200_fp8cs_config(), precision="bf16")
    tuning.use_ncclep(cfg, sms=32)
    return cfg


def qwen3_30b_a3b_pretrain_8gpu_b200_fp8cs_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× B200, FP8 current scaling, EP=8."""
    cfg = tuning.variant(b300.qwen3_30b_a3b_pretrain_8gpu_b300_fp8cs_config(), "b200")
    cfg.train.micro_batch_size = 4
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=27136,
        model_tflops_per_gpu=619,
        container="26.04.01",
        source=ARCHIVE,
        switches={
            "model.moe_flex_dispatcher_backend": "hybridep",
            "mixed_precision.fp8_dot_product_attention": True,
            "comm_overlap.overlap_moe_expert_parallel_comm": False,
            "comm_overlap.delay_wgrad_compute": False,
        },
    )
)
def qwen3_30b_a3b_pretrain_8gpu_b200_fp8mx_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× B200, MXFP8, EP=8."""
    cfg = tuning.variant(qwen3_30b_a3b_pretrain_8gpu_b200_bf16_config(), precision="fp8mx")
    tuning.overlap_experts(cfg, delay_wgrad=True)
    tuning.use_cudnn_norms(cfg)
    return cfg


def qwen3_30b_a3b_pretrain_8gpu_b200_nvfp4_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 8× B200, NVFP4, EP=8."""
    return tuning.variant(qwen3_30b_a3b_pretrain_8gpu_b200_fp8cs_config(), precision="nvfp4")


def qwen3_30b_a3b_pretrain_64gpu_b200_bf16_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 64× B200, BF16, EP=8."""
    cfg = tuning.resized(qwen3_30b_a3b_pretrain_8gpu_b200_bf16_config(), 64, global_batch=4096)
    tuning.keep_hybridep_variables(cfg)
    return cfg


def qwen3_30b_a3b_pretrain_64gpu_b200_fp8cs_config() -> ConfigContainer:
    """Qwen3 30B-A3B pretrain: 64× B200, FP8 current scaling, EP=8."""
    return tuning.resized(qwen3_30b_a3b_pretrain_8gpu_b200_fp8cs_config(), 64, global_batch=4096)


def qwen3_235b_a22b_pretrain_64gpu_b200_bf16_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× B200, BF16, PP=8 EP=8."""
    cfg = tuning.variant(qwen3_235b_a22b_pretrain_64gpu_b200_fp8mx_config(), precision="bf16")
    cfg.model.virtual_pipeline_model_parallel_size = 4
    return cfg


def qwen3_235b_a22b_pretrain_64gpu_b200_fp8cs_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× B200, FP8 current scaling, PP=8 EP=8."""
    cfg = tuning.variant(qwen3_235b_a22b_pretrain_64gpu_b200_fp8mx_config(), precision="fp8cs")
    tuning.use_alltoall(cfg, sms=16)
    cfg.model.moe_flex_dispatcher_backend = None
    return cfg


def qwen3_235b_a22b_pretrain_64gpu_b200_fp8mx_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× B200, MXFP8, PP=8 EP=8."""
    cfg = tuning.variant(b300.qwen3_235b_a22b_pretrain_64gpu_b300_fp8mx_config(), "b200")
    cfg.train.micro_batch_size = 1
    tuning.use_ncclep(cfg, sms=16)
    tuning.reserve_sms_beside_norms(cfg, 16)
    return cfg


def qwen3_235b_a22b_pretrain_64gpu_b200_nvfp4_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 64× B200, NVFP4, PP=8 EP=8."""
    return tuning.variant(qwen3_235b_a22b_pretrain_64gpu_b200_fp8mx_config(), precision="nvfp4")


def qwen3_235b_a22b_pretrain_256gpu_b200_bf16_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× B200, BF16, PP=8 EP=8."""
    cfg = tuning.resized(qwen3_235b_a22b_pretrain_64gpu_b200_bf16_config(), 256, global_batch=8192)
    cfg.comm_overlap.overlap_param_gather = cfg.comm_overlap.align_param_gather = False
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_b200_fp8cs_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× B200, FP8 current scaling, PP=8 EP=8."""
    return tuning.resized(
        qwen3_235b_a22b_pretrain_64gpu_b200_fp8cs_config(), 256, global_batch=8192
    )


def qwen3_235b_a22b_pretrain_256gpu_b200_fp8mx_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× B200, MXFP8, PP=8 EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.qwen3_235b_a22b_pretrain_256gpu_b300_fp8mx_config(), "b200")
    cfg.train.micro_batch_size = 1
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_b200_fp8mx_large_scale_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× B200, MXFP8, large-scale proxy (GBS=512)."""
    cfg = qwen3_235b_a22b_pretrain_256gpu_b200_fp8mx_config()
    cfg.train.global_batch_size = 512
    return cfg


def qwen3_235b_a22b_pretrain_256gpu_b200_nvfp4_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 256× B200, NVFP4, PP=8 EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.qwen3_235b_a22b_pretrain_256gpu_b300_nvfp4_config(), "b200")
    cfg.model.virtual_pipeline_model_parallel_size = 2
    cfg.train.micro_batch_size = 1
    tuning.reserve_sms_beside_norms(cfg, 16)
    return cfg


def qwen3_next_80b_a3b_pretrain_64gpu_b200_bf16_config() -> ConfigContainer:
    """Qwen3-Next 80B-A3B pretrain: 64× B200, BF16, EP=64."""
    return tuning.variant(b300.qwen3_next_80b_a3b_pretrain_64gpu_b300_bf16_config(), "b200")


def qwen3_next_80b_a3b_pretrain_64gpu_b200_fp8mx_config() -> ConfigContainer:
    """Qwen3-Next 80B-A3B pretrain: 64× B200, MXFP8, EP=64."""
    return tuning.variant(qwen3_next_80b_a3b_pretrain_64gpu_b200_bf16_config(), precision="fp8mx")


@recipe(
    note="Differs from NVIDIA's, which fails at start-up: it gives the dispatcher both 20 and 16 "
    "SMs. Here it has DeepEP's 20. The speed of this corrected recipe has not been measured."
)
def qwen3_235b_a22b_pretrain_128gpu_b200_fp8mx_deepep_dev_config() -> ConfigContainer:
    """Qwen3 235B-A22B pretrain: 128× B200, MXFP8, TP=2 PP=4 EP=16, DeepEP, in development."""
    cfg = dev.qwen3_235b_a22b(128, "b200", "fp8mx")
    tuning.set_layout(cfg, tp=2, pp=4, vp=2, ep=16, micro_batch=3, global_batch=3072)
    cfg.model.moe_token_dispatcher_type, cfg.model.moe_flex_dispatcher_backend = "flex", "deepep"
    cfg.model.moe_flex_dispatcher_num_sms = 20
    return cfg
