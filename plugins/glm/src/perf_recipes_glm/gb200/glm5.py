"""GLM-5 on GB200."""

from perf_recipes import Model, recipe, tuning
from perf_recipes_glm import common, models
from perf_recipes_glm.common import ConfigContainer


def glm51_sft_192gpu_gb200_bf16_config() -> ConfigContainer:
    """GLM-5.1 SFT: 192× GB200, BF16, PP=6 CP=32 EP=32, packs of 128K tokens."""
    return _sft(models.glm_51())


@recipe(
    note="NVIDIA measured 267 tokens/s a GPU in this layout, with real routing and one sample in "
    "each pack. This benchmark forces balance and packs short samples, and has no published result."
)
def glm52_sft_192gpu_gb200_bf16_config() -> ConfigContainer:
    """GLM-5.2 SFT: 192× GB200, BF16, PP=6 CP=32 EP=32, packs of 128K tokens."""
    return _sft(models.glm_52())


def _sft(model: Model) -> ConfigContainer:
    cfg = common.long_sft(model, 192, "gb200")
    tuning.set_layout(cfg, pp=6, cp=32, ep=32, global_batch=56)
    cfg.model.pipeline_model_parallel_layout = "Et*14|(t*12|)*4,t*16mL"
    tuning.use_hybridep(cfg, sms=16)
    return cfg
