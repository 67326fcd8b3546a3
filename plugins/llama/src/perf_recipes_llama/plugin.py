"""The family's hooks."""

from collections.abc import Callable
from typing import Any

from perf_recipes import Architecture, ConfigContainer, Model, hookimpl, recipes_in
from perf_recipes_llama import common, models
from perf_recipes_llama.b300 import llama3 as llama3_b300
from perf_recipes_llama.b300 import llama31 as llama31_b300
from perf_recipes_llama.h100 import llama3, llama31


@hookimpl
def perf_recipes_register() -> list[Callable[[], ConfigContainer]]:
    return recipes_in(llama3, llama31, llama3_b300, llama31_b300)


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    return [models.ARCHITECTURE]


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    if hf_config.get("architectures") != [models.ARCHITECTURE.name]:
        return None
    cfg = common.pretrain(Model.from_hf(hf_config), 8, "h100", "bf16")
    cfg.train.global_batch_size = 64
    return cfg
