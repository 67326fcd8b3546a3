"""The family's hooks."""

from collections.abc import Callable
from typing import Any

from perf_recipes import Architecture, ConfigContainer, hookimpl, recipes_in, tuning
from perf_recipes_qwen_vl import common, models
from perf_recipes_qwen_vl.b300 import qwen35_vl as qwen35_vl_b300
from perf_recipes_qwen_vl.h100 import qwen3_vl, qwen35_vl


@hookimpl
def perf_recipes_register() -> list[Callable[[], ConfigContainer]]:
    return recipes_in(qwen3_vl, qwen35_vl, qwen35_vl_b300)


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    return models.VOUCHED_FOR


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    if hf_config.get("architectures") == [models.QWEN35_VL]:
        sibling = models.qwen35_vl_35b_a3b()
    elif hf_config.get("architectures") == [models.QWEN3_VL]:
        sibling = models.qwen3_vl_30b_a3b()
    else:
        return None
    cfg = common.pretrain(models.from_hf(hf_config), 8, "h100", "bf16")
    cfg.dataset.hf_processor_path = sibling.hf_model_id  # All sizes share one image processor.
    cfg.model.freeze_language_model = cfg.model.freeze_vision_model = False
    cfg.train.global_batch_size = 64
    tuning.use_hybridep(cfg, sms=32)
    return cfg
