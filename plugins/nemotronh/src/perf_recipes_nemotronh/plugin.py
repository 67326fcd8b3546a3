"""The family's hooks. Every lookup imports this module, so each hook imports what it needs."""

from collections.abc import Callable
from typing import Any

from perf_recipes import (
    Architecture,
    ConfigContainer,
    Suite,
    hookimpl,
    recipes_by_gpu,
    tuning,
)

_GPUS = ("h100", "b200", "b300", "gb200", "gb300", "vrnvl72")
_MODULES = {"nemotron": "nemotronh"}


@hookimpl
def perf_recipes_register(name: str | None = None) -> list[Callable[[], ConfigContainer]]:
    return recipes_by_gpu("perf_recipes_nemotronh", _MODULES, _GPUS, name)


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    from perf_recipes_nemotronh import models

    return models.VOUCHED_FOR


@hookimpl(optionalhook=True)
def perf_recipes_suites() -> list[Suite]:
    from perf_recipes_nemotronh import suites

    return suites.SUITES


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    from perf_recipes_nemotronh import common, models

    if hf_config.get("architectures") != [models.ARCHITECTURE]:
        return None
    model = models.from_hf(hf_config)
    cfg = (common.nemotron_3 if model.has_experts else common.pretrain)(model, 8, "h100", "bf16")
    cfg.train.global_batch_size = 64
    tuning.overlap_data_parallel(cfg)
    if model.has_experts:
        tuning.use_hybridep(cfg, sms=32)
    return cfg
