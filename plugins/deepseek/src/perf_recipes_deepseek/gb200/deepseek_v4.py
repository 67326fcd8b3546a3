"""DeepSeek V4 on GB200."""

from perf_recipes import recipe, tuning
from perf_recipes_deepseek.common import ConfigContainer
from perf_recipes_deepseek.v4 import common


@recipe(
    note="NVIDIA measured 7,776 tokens/s a GPU (706 TFLOP/s) in container 26.08, with EP=64, "
    "HybridEP and no megakernel. This layout has no published result."
)
def deepseek_v4_flash_pretrain_128gpu_gb200_fp8mx_config() -> ConfigContainer:
    """DeepSeek V4 Flash pretrain: 128× GB200, MXFP8, EP=32, the experts in a megakernel."""
    cfg = common.flash("gb200")
    tuning.set_layout(cfg, ep=32, global_batch=2048)
    common.use_megakernel(cfg, sms=40)
    cfg.train.manual_gc_interval = 500
    return cfg
