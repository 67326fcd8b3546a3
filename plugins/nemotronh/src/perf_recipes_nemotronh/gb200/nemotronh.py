"""Nemotron-H 56B, Nemotron 3 Nano, Super and Ultra, and Nemotron 3.5 Lightning on GB200."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_nemotronh import common
from perf_recipes_nemotronh.b300 import nemotronh as b300
from perf_recipes_nemotronh.common import ARCHIVE, CARDS, RESTORED, SUMMARY, ConfigContainer
from perf_recipes_nemotronh.gb300 import nemotronh as gb300


@recipe(note=RESTORED)
def nemotronh_56b_pretrain_64gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Nemotron-H 56B pretrain: 64× GB200, FP8 current scaling, TP=2."""
    return tuning.variant(b300.nemotronh_56b_pretrain_64gpu_b300_fp8cs_config(), "gb200")


def nemotron_3_nano_pretrain_8gpu_gb200_bf16_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× GB200, BF16, EP=8."""
    cfg = tuning.variant(b300.nemotron_3_nano_pretrain_8gpu_b300_bf16_config(), "gb200")
    cfg.train.micro_batch_size = 2
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=34816,
        model_tflops_per_gpu=776,
        container="26.06.01",
        source=ARCHIVE,
        switches={"mixed_precision.fp8_dot_product_attention": False},
    )
)
def nemotron_3_nano_pretrain_8gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× GB200, MXFP8, EP=8."""
    cfg = tuning.variant(gb300.nemotron_3_nano_pretrain_8gpu_gb300_fp8mx_config(), "gb200")
    cfg.train.micro_batch_size = 2
    tuning.use_hybridep(cfg, sms=32)
    return cfg


def nemotron_3_nano_pretrain_8gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× GB200, NVFP4, EP=8."""
    cfg = tuning.variant(b300.nemotron_3_nano_pretrain_8gpu_b300_nvfp4_config(), "gb200")
    cfg.train.micro_batch_size = 2
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=28750,
        peak_allocated_bytes=156_850_000_000,
        source=f"{CARDS}/nemotron-3.5-lightning/card.yaml",
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def nemotron_3_5_lightning_pretrain_8gpu_gb200_bf16_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× GB200, BF16, EP=8."""
    cfg = tuning.variant(b300.nemotron_3_5_lightning_pretrain_8gpu_b300_bf16_config(), "gb200")
    cfg.train.micro_batch_size = 2
    cfg.model.recompute_modules = []
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=28672,
        model_tflops_per_gpu=807,
        container="26.08",
        source=SUMMARY,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def nemotron_3_5_lightning_pretrain_8gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× GB200, MXFP8, EP=8."""
    cfg = tuning.variant(
        nemotron_3_5_lightning_pretrain_8gpu_gb200_bf16_config(), precision="fp8mx"
    )
    tuning.use_fused_expert_mlp(cfg)
    cfg.mixed_precision.fp8_dot_product_attention = True
    cfg.env_vars["CUDNNFE_CLUSTER_OVERLAP_MARGIN"] = 8
    return cfg


def nemotron_3_5_lightning_pretrain_8gpu_gb200_fp8mx_fsdp_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× GB200, MXFP8, EP=8, FSDP."""
    return tuning.variant(
        gb300.nemotron_3_5_lightning_pretrain_8gpu_gb300_fp8mx_fsdp_config(), "gb200"
    )


def nemotron_3_5_lightning_pretrain_8gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× GB200, NVFP4, EP=8."""
    cfg = tuning.variant(b300.nemotron_3_5_lightning_pretrain_8gpu_b300_nvfp4_config(), "gb200")
    cfg.train.micro_batch_size = 2
    return cfg


def nemotron_3_super_pretrain_64gpu_gb200_bf16_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× GB200, BF16, TP=2 EP=64."""
    cfg = tuning.variant(gb300.nemotron_3_super_pretrain_64gpu_gb300_bf16_config(), "gb200")
    tuning.set_layout(cfg, tp=2, ep=64, global_batch=512)
    return cfg


def nemotron_3_super_pretrain_64gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× GB200, MXFP8, TP=2 EP=16, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.nemotron_3_super_pretrain_64gpu_gb300_fp8mx_config(), "gb200")
    tuning.set_layout(cfg, tp=2, ep=16, global_batch=512)
    return cfg


def nemotron_3_super_pretrain_64gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× GB200, NVFP4, TP=2 EP=16, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.nemotron_3_super_pretrain_64gpu_gb300_nvfp4_config(), "gb200")
    tuning.set_layout(cfg, tp=2, ep=16, global_batch=512)
    return cfg


def nemotron_3_ultra_pretrain_256gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Ultra pretrain: 256× GB200, MXFP8, TP=2 EP=64."""
    cfg = tuning.variant(gb300.nemotron_3_ultra_pretrain_256gpu_gb300_fp8mx_config(), "gb200")
    tuning.set_layout(cfg, tp=2, ep=64, global_batch=256)
    common.offload_more(cfg)
    cfg.passthrough["model.gtp_remat_opt_in_modules"] = ["moe_latent_proj"]
    return cfg


def nemotron_3_ultra_pretrain_256gpu_gb200_fp8mx_deterministic_config() -> ConfigContainer:
    """Nemotron 3 Ultra pretrain: 256× GB200, MXFP8, TP=2 EP=64, deterministic."""
    cfg = nemotron_3_ultra_pretrain_256gpu_gb200_fp8mx_config()
    tuning.make_deterministic(cfg)
    return cfg


def nemotron_3_ultra_pretrain_256gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Ultra pretrain: 256× GB200, NVFP4, TP=2 EP=64."""
    cfg = tuning.variant(gb300.nemotron_3_ultra_pretrain_256gpu_gb300_nvfp4_config(), "gb200")
    tuning.set_layout(cfg, tp=2, ep=64, global_batch=256)
    common.offload_more(cfg)
    return cfg
