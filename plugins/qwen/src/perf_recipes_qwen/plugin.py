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
_MODULES = dict.fromkeys(("qwen3_30b_", "qwen3_235b_", "qwen3_next_"), "qwen3_moe")


@hookimpl
def perf_recipes_register(name: str | None = None) -> list[Callable[[], ConfigContainer]]:
    return recipes_by_gpu("perf_recipes_qwen", _MODULES, _GPUS, name)


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    from perf_recipes_qwen import models

    return models.VOUCHED_FOR


@hookimpl(optionalhook=True)
def perf_recipes_suites() -> list[Suite]:
    from perf_recipes_qwen import suites

    return suites.SUITES


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    from perf_recipes_qwen import common, models

    if hf_config.get("architectures") not in [[name] for name in models.ARCHITECTURES]:
        return None
    cfg = common.pretrain(models.from_hf(hf_config), 8, "h100", "bf16")
    cfg.train.global_batch_size = 64
    if cfg.model.has_experts:
        tuning.use_hybridep(cfg, sms=32)
    return cfg
