"""The family's hooks. Every lookup imports this module, so each hook imports what it needs."""

from collections.abc import Callable
from typing import Any

from perf_recipes import (
    Architecture,
    ConfigContainer,
    hookimpl,
    recipes_by_gpu,
    tuning,
)

_GPUS = ("h100", "b200", "b300", "gb200", "gb300", "vrnvl72")
_MODULES = {"qwen3_vl_": "qwen3_vl", "qwen35_vl_": "qwen35_vl"}


@hookimpl
def perf_recipes_register(name: str | None = None) -> list[Callable[[], ConfigContainer]]:
    return recipes_by_gpu("perf_recipes_qwen_vl", _MODULES, _GPUS, name)


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    from perf_recipes_qwen_vl import models

    return models.VOUCHED_FOR


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    from perf_recipes_qwen_vl import common, models

    if hf_config.get("architectures") not in [[name] for name in models.MODEL_TYPES]:
        return None
    cfg = common.pretrain(models.from_hf(hf_config), 8, "h100", "bf16")
    is_qwen35 = cfg.model.has_gated_delta_net
    sibling = models.qwen35_vl_35b_a3b() if is_qwen35 else models.qwen3_vl_30b_a3b()
    cfg.dataset.hf_processor_path = sibling.hf_model_id  # All sizes share one image processor.
    cfg.model.freeze_language_model = cfg.model.freeze_vision_model = False
    cfg.train.global_batch_size = 64
    if cfg.model.has_experts:
        tuning.use_hybridep(cfg, sms=32)
    return cfg
