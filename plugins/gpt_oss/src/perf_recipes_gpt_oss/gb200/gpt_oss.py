"""GPT-OSS 120B on GB200."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_gpt_oss import common
from perf_recipes_gpt_oss.common import ARCHIVE, SUMMARY, ConfigContainer
from perf_recipes_gpt_oss.gb300 import gpt_oss as gb300


@recipe(
    published=Published(
        tokens_per_second_per_gpu=16640,
        model_tflops_per_gpu=452,
        container="26.04.01",
        source=ARCHIVE,
    )
)
def gpt_oss_120b_pretrain_64gpu_gb200_bf16_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× GB200, BF16, EP=64."""
    cfg = common.gpt_oss_120b("gb200", "bf16")
    tuning.set_layout(cfg, ep=64, micro_batch=4, global_batch=1280)
    tuning.overlap_experts(cfg, delay_wgrad=True)
    cfg.comm_overlap.tp_comm_overlap = False
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=28672,
        model_tflops_per_gpu=934,
        container="26.08",
        source=SUMMARY,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def gpt_oss_120b_pretrain_64gpu_gb200_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× GB200, MXFP8, EP=64, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.gpt_oss_120b_pretrain_64gpu_gb300_fp8mx_config(), "gb200")
    cfg.model.expert_model_parallel_size = 64
    tuning.recompute_modules(cfg)
    return cfg
