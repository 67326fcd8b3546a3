"""The family's hooks. Every lookup imports this module, so each hook imports what it needs."""

from collections.abc import Callable
from typing import Any

from perf_recipes import Architecture, ConfigContainer, hookimpl, recipes_by_gpu
from perf_recipes_deepseek import plugin as deepseek

_GPUS = ("h100", "gb200")
_MODULES = {"glm5": "glm5"}


@hookimpl
def perf_recipes_register(name: str | None = None) -> list[Callable[[], ConfigContainer]]:
    return recipes_by_gpu("perf_recipes_glm", _MODULES, _GPUS, name)


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    from perf_recipes_glm.models import ARCHITECTURES

    return list(ARCHITECTURES.values())


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    from perf_recipes_glm import common, models

    if str(hf_config.get("model_type")) not in models.ARCHITECTURES:
        return None
    cfg = common.pretrain(models.from_hf(hf_config), 8, "h100", "bf16")
    cfg.train.global_batch_size = 64
    return cfg


@hookimpl(optionalhook=True)
def perf_recipes_switches() -> list[Any]:
    from perf_recipes_glm.rules import SWITCHES

    return [*deepseek.switch_records(), *SWITCHES]


# So that a registry of only this plugin knows the kinds of layer too.
perf_recipes_layer_kinds = deepseek.perf_recipes_layer_kinds
perf_recipes_layer_rules = deepseek.perf_recipes_layer_rules
perf_recipes_layer_costs = deepseek.perf_recipes_layer_costs
