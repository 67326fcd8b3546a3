"""GPT-OSS 20B and 120B on B300."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_gpt_oss import common, mlperf
from perf_recipes_gpt_oss.common import ARCHIVE, ConfigContainer


@recipe(
    published=Published(
        tokens_per_second_per_gpu=15232,
        model_tflops_per_gpu=414,
        container="26.04.01",
        source=ARCHIVE,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def gpt_oss_120b_pretrain_64gpu_b300_bf16_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× B300, BF16, EP=8."""
    cfg = tuning.variant(gpt_oss_120b_pretrain_64gpu_b300_fp8mx_config(), precision="bf16")
    tuning.use_ncclep(cfg, sms=32)
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=18534, model_tflops_per_gpu=604, container="26.06", source=ARCHIVE
    )
)
def gpt_oss_120b_pretrain_64gpu_b300_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× B300, MXFP8, EP=8."""
    cfg = common.gpt_oss_120b("b300", "fp8mx")
    tuning.set_layout(cfg, ep=8, micro_batch=4, global_batch=1280)
    tuning.use_hybridep(cfg, sms=32)
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    cfg.model.recompute_granularity = cfg.model.recompute_modules = None
    tuning.unpin_nccl_threads(cfg)
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_8gpu_b300_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 8× B300, MXFP8, CP=2 EP=4, the whole step in one CUDA graph."""
    cfg = _20b("fp8mx")
    mlperf.graph_whole_step(cfg, capacity=5)
    mlperf.set_schedule(cfg, lr=4e-4, warmup=512, floor=1)
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_8gpu_b300_nvfp4_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 8× B300, NVFP4, CP=2 EP=4."""
    cfg = _20b("nvfp4")
    mlperf.set_schedule(cfg, lr=6e-4, warmup=64, floor=1)
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_64gpu_b300_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 64× B300, MXFP8, CP=2 EP=4, the whole step in one CUDA graph."""
    return tuning.resized(gpt_oss_20b_pretrain_8gpu_b300_fp8mx_config(), 64, global_batch=32)


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_64gpu_b300_nvfp4_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 64× B300, NVFP4, CP=2 EP=4."""
    return tuning.resized(gpt_oss_20b_pretrain_8gpu_b300_nvfp4_config(), 64, global_batch=32)


def _20b(precision: str) -> ConfigContainer:
    cfg = mlperf.gpt_oss_20b(8, "b300", precision)
    tuning.set_layout(cfg, cp=2, ep=4, global_batch=4)
    cfg.validation.eval_interval = 384
    tuning.unpin_nccl_threads(cfg)
    return cfg
