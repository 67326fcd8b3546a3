"""GPT-OSS 120B on B200."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_gpt_oss import common
from perf_recipes_gpt_oss.common import ARCHIVE, ConfigContainer


@recipe(
    published=Published(
        tokens_per_second_per_gpu=13568,
        model_tflops_per_gpu=369,
        container="26.04.01",
        source=ARCHIVE,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def gpt_oss_120b_pretrain_64gpu_b200_bf16_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× B200, BF16, EP=8."""
    cfg = tuning.variant(gpt_oss_120b_pretrain_64gpu_b200_fp8mx_config(), precision="bf16")
    tuning.use_ncclep(cfg, sms=16)
    cfg.model.moe_use_grouped_tensor = False
    return cfg


def gpt_oss_120b_pretrain_64gpu_b200_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× B200, MXFP8, EP=8."""
    cfg = common.gpt_oss_120b("b200", "fp8mx")
    tuning.set_layout(cfg, ep=8, micro_batch=4, global_batch=1280)
    return cfg
