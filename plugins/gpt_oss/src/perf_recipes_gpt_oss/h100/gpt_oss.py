"""GPT-OSS 120B on H100."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_gpt_oss import common
from perf_recipes_gpt_oss.common import ARCHIVE, ConfigContainer


@recipe(
    published=Published(
        tokens_per_second_per_gpu=5824,
        model_tflops_per_gpu=158,
        container="26.04.01",
        source=ARCHIVE,
    )
)
def gpt_oss_120b_pretrain_64gpu_h100_bf16_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× H100, BF16, PP=4 EP=8."""
    cfg = common.gpt_oss_120b("h100", "bf16")
    tuning.set_layout(cfg, pp=4, ep=8, global_batch=1280)
    return cfg


def gpt_oss_120b_pretrain_64gpu_h100_fp8cs_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× H100, FP8 current scaling, PP=4 EP=8."""
    return tuning.variant(gpt_oss_120b_pretrain_64gpu_h100_bf16_config(), precision="fp8cs")
