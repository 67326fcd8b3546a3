"""Kimi K2 on GB300."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_kimi import common
from perf_recipes_kimi.common import ARCHIVE, ConfigContainer


def kimi_k2_pretrain_256gpu_gb300_bf16_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× GB300, BF16, PP=4 EP=64."""
    return _k2("bf16")


def kimi_k2_pretrain_256gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× GB300, FP8 current scaling, PP=4 EP=64."""
    return _k2("fp8cs")


@recipe(
    published=Published(
        tokens_per_second_per_gpu=5372,
        model_tflops_per_gpu=1099,
        container="26.06",
        source=ARCHIVE,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def kimi_k2_pretrain_256gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× GB300, MXFP8, PP=4 EP=64."""
    cfg = _k2("fp8mx")
    tuning.use_ncclep(cfg, sms=32)
    tuning.use_cudnn_norms(cfg)
    return cfg


def kimi_k2_pretrain_256gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Kimi K2 pretrain: 256× GB300, NVFP4, PP=4 EP=64."""
    return _k2("nvfp4")


def _k2(precision: str) -> ConfigContainer:
    cfg = common.kimi_k2(256, "gb300", precision)
    tuning.set_layout(cfg, pp=4, vp=4, ep=64, micro_batch=2, global_batch=4096)
    tuning.use_hybridep(cfg, sms=32)
    cfg.rng.te_rng_tracker = True
    return cfg
