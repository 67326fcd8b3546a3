"""GLM-5 on H100."""

from perf_recipes import Model, tuning
from perf_recipes_glm import common, models
from perf_recipes_glm.common import ConfigContainer


def glm51_sft_416gpu_h100_bf16_config() -> ConfigContainer:
    """GLM-5.1 SFT: 416× H100, BF16, PP=13 CP=32 EP=32, packs of 128K tokens."""
    return _sft(models.glm_51())


def glm52_sft_416gpu_h100_bf16_config() -> ConfigContainer:
    """GLM-5.2 SFT: 416× H100, BF16, PP=13 CP=32 EP=32, packs of 128K tokens."""
    return _sft(models.glm_52())


def _sft(model: Model) -> ConfigContainer:
    cfg = common.long_sft(model, 416, "h100")
    tuning.set_layout(cfg, pp=13, cp=32, ep=32, global_batch=520)
    cfg.model.pipeline_model_parallel_layout = "Et*6|t*4|(t*8|)*6,(t*4|)*4,t*4mL"
    cfg.model.moe_token_dispatcher_type = "flex"
    cfg.model.moe_flex_dispatcher_backend = "deepep"
    return cfg
