"""The family's hooks."""

from collections.abc import Callable
from typing import Any

from perf_recipes import Architecture, ConfigContainer, hookimpl, recipes_in, tuning
from perf_recipes_nemotronh import common, models
from perf_recipes_nemotronh.b300 import nemotronh as nemotronh_b300
from perf_recipes_nemotronh.h100 import nemotronh


@hookimpl
def perf_recipes_register() -> list[Callable[[], ConfigContainer]]:
    return recipes_in(nemotronh, nemotronh_b300)


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    return models.VOUCHED_FOR


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    if hf_config.get("architectures") != [models.ARCHITECTURE]:
        return None
    model = models.from_hf(hf_config)
    cfg = (common.nemotron_3 if model.has_experts else common.pretrain)(model, 8, "h100", "bf16")
    cfg.train.global_batch_size = 64
    tuning.overlap_data_parallel(cfg)
    if model.has_experts:
        tuning.use_hybridep(cfg, sms=32)
    return cfg
