"""The family's hooks."""

from collections.abc import Callable
from typing import Any

from perf_recipes import Architecture, ConfigContainer, hookimpl, recipes_in, tuning
from perf_recipes_qwen import common, models
from perf_recipes_qwen.b300 import qwen3_moe as qwen3_moe_b300
from perf_recipes_qwen.h100 import qwen3_moe


@hookimpl
def perf_recipes_register() -> list[Callable[[], ConfigContainer]]:
    return recipes_in(qwen3_moe, qwen3_moe_b300)


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    return models.VOUCHED_FOR


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    if hf_config.get("architectures") not in [[name] for name in models.ARCHITECTURES]:
        return None
    cfg = common.pretrain(models.from_hf(hf_config), 8, "h100", "bf16")
    cfg.train.global_batch_size = 64
    if cfg.model.has_experts:
        tuning.use_hybridep(cfg, sms=32)
    return cfg
