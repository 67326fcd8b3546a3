"""The family's hooks. Every lookup imports this module, so each hook imports what it needs."""

from collections.abc import Callable
from typing import Any

from perf_recipes import (
    Architecture,
    ConfigContainer,
    Model,
    Suite,
    hookimpl,
    recipes_by_gpu,
)

_GPUS = ("h100", "b200", "b300", "gb200", "gb300", "r100", "vrnvl72")
_MODULES = {"llama2_": "llama2", "llama3_": "llama3", "llama31_": "llama31"}


@hookimpl
def perf_recipes_register(name: str | None = None) -> list[Callable[[], ConfigContainer]]:
    return recipes_by_gpu("perf_recipes_llama", _MODULES, _GPUS, name)


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    from perf_recipes_llama import models

    return [models.ARCHITECTURE]


@hookimpl(optionalhook=True)
def perf_recipes_suites() -> list[Suite]:
    from perf_recipes_llama import suites

    return suites.SUITES


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    from perf_recipes_llama import common, models

    if hf_config.get("architectures") != [models.ARCHITECTURE.name]:
        return None
    cfg = common.pretrain(Model.from_hf(hf_config), 8, "h100", "bf16")
    cfg.train.global_batch_size = 64
    return cfg
