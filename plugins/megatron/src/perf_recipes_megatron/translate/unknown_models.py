"""Whether Megatron Bridge has a model that no installed family knows, and what a user can do."""

from collections.abc import Mapping
from typing import Any

from perf_recipes import one_of
from perf_recipes_megatron.translate.engine import engine_of
from perf_recipes_preflight import RELEASES

_PLUGIN = "install a family that has it, or write a plugin that vouches for it (docs/plugins.md)"


def explain(hf_config: Mapping[str, Any]) -> str | None:
    names = hf_config.get("architectures")
    if not (names and isinstance(names, list)):
        return None
    having = [name for name in RELEASES if str(names[0]) in engine_of(name).architectures]
    lacking = [name for name in RELEASES if name not in having]
    if not having:
        return (
            f"Megatron Bridge itself lacks it, in {' and '.join(lacking)}, so a plugin alone "
            "could not train it.\n  fix: use a Bridge that has it, with a plugin that vouches "
            "for it (docs/plugins.md). To plan or pretrain a model of its shape, "
            "`perf-recipes import` a Megatron-LM command"
        )
    if not lacking:
        return (
            f"Megatron Bridge has it, in {' and '.join(having)}; only perf-recipes lacks it.\n"
            f"  fix: {_PLUGIN}"
        )
    return (
        f"Megatron Bridge has it in {' and '.join(having)}, where only perf-recipes lacks it, but "
        f"not in {one_of(lacking)}.\n  fix: {_PLUGIN}, and give --engine {having[-1]}"
    )
