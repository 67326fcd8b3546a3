"""The family's hooks. Every lookup imports this module, so each hook imports what it needs."""

from collections.abc import Callable
from typing import Any

from perf_recipes import (
    ConfigContainer,
    Suite,
    hookimpl,
    recipes_by_gpu,
    tuning,
)
from perf_recipes_deepseek import plugin as deepseek

_GPUS = ("h100", "b200", "b300", "gb200", "gb300", "vrnvl72")
_MODULES = {"kimi_k2_": "kimi_k2"}


@hookimpl
def perf_recipes_register(name: str | None = None) -> list[Callable[[], ConfigContainer]]:
    return recipes_by_gpu("perf_recipes_kimi", _MODULES, _GPUS, name)


@hookimpl(optionalhook=True)
def perf_recipes_suites() -> list[Suite]:
    from perf_recipes_kimi import suites

    return suites.SUITES


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    from perf_recipes_kimi import common, models

    if hf_config.get("model_type") != "kimi_k2":
        return None
    cfg = common.pretrain(models.from_hf(hf_config), 8, "h100", "bf16")
    cfg.train.global_batch_size = 64
    tuning.use_hybridep(cfg, sms=32)
    return cfg


# So that a registry of only this plugin knows the model too.
perf_recipes_architectures = deepseek.perf_recipes_architectures
perf_recipes_layer_kinds = deepseek.perf_recipes_layer_kinds
perf_recipes_layer_rules = deepseek.perf_recipes_layer_rules
perf_recipes_layer_costs = deepseek.perf_recipes_layer_costs
perf_recipes_switches = deepseek.perf_recipes_switches
