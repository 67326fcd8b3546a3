"""The family's hooks. Every lookup imports this module, so each hook imports what it needs."""

from collections.abc import Callable
from typing import Any

from perf_recipes import (
    Architecture,
    ConfigContainer,
    LayerKind,
    Suite,
    hookimpl,
    recipes_by_gpu,
    tuning,
)

_GPUS = ("h100", "b200", "b300", "gb200", "gb300", "vrnvl72")
_MODULES = {"gpt_oss_": "gpt_oss"}


@hookimpl
def perf_recipes_register(name: str | None = None) -> list[Callable[[], ConfigContainer]]:
    return recipes_by_gpu("perf_recipes_gpt_oss", _MODULES, _GPUS, name)


@hookimpl
def perf_recipes_layer_kinds() -> list[LayerKind]:
    from perf_recipes_gpt_oss.sinks import KIND

    return [KIND]


@hookimpl(optionalhook=True)
def perf_recipes_layer_rules() -> list[Any]:
    from perf_recipes_gpt_oss.sinks.rules import RULES

    return [RULES]


@hookimpl(optionalhook=True)
def perf_recipes_layer_costs() -> list[Any]:
    from perf_recipes_gpt_oss.sinks.cost import COST

    return [COST]


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    from perf_recipes_gpt_oss.models import ARCHITECTURE

    return [ARCHITECTURE]


@hookimpl(optionalhook=True)
def perf_recipes_suites() -> list[Suite]:
    from perf_recipes_gpt_oss import suites

    return suites.SUITES


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    from perf_recipes_gpt_oss import common, models

    if hf_config.get("model_type") != "gpt_oss":
        return None
    cfg = common.pretrain(models.from_hf(hf_config), 8, "h100", "bf16")
    cfg.train.global_batch_size = 64
    tuning.use_hybridep(cfg, sms=32)
    return cfg
