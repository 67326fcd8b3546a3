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
)

_GPUS = ("h100", "b200", "b300", "gb200", "gb300", "vrnvl72")
_MODULES = {"deepseek_v3_": "deepseek_v3", "deepseek_v4_": "deepseek_v4"}


@hookimpl
def perf_recipes_register(name: str | None = None) -> list[Callable[[], ConfigContainer]]:
    return recipes_by_gpu("perf_recipes_deepseek", _MODULES, _GPUS, name)


@hookimpl
def perf_recipes_layer_kinds() -> list[LayerKind]:
    from perf_recipes_deepseek import (
        compressed_attention,
        hash_routing,
        hyper_connections,
        latent_attention,
        sparse_attention,
    )

    # Latent attention is first, since two of the others take its place.
    return [
        latent_attention.KIND,
        *sparse_attention.KINDS,
        *compressed_attention.KINDS,
        hyper_connections.KIND,
        hash_routing.KIND,
    ]


@hookimpl(optionalhook=True)
def perf_recipes_layer_rules() -> list[Any]:
    from perf_recipes_deepseek.compressed_attention import rules as compressed
    from perf_recipes_deepseek.hash_routing import rules as hashed
    from perf_recipes_deepseek.hyper_connections import rules as hyper
    from perf_recipes_deepseek.latent_attention import rules as latent
    from perf_recipes_deepseek.sparse_attention import rules as sparse

    return [latent.RULES, *sparse.RULES, *compressed.RULES, hyper.RULES, hashed.RULES]


@hookimpl(optionalhook=True)
def perf_recipes_switches() -> list[Any]:
    return switch_records()


def switch_records() -> list[Any]:
    """Return the records of its speed switches, also for a family that adds its own."""
    from perf_recipes_deepseek.hyper_connections import rules as hyper
    from perf_recipes_deepseek.latent_attention import rules as latent
    from perf_recipes_deepseek.sparse_attention import rules as sparse
    from perf_recipes_deepseek.v4 import rules as v4

    return [*latent.SWITCHES, *sparse.SWITCHES, *hyper.SWITCHES, *v4.SWITCHES]


@hookimpl(optionalhook=True)
def perf_recipes_layer_costs() -> list[Any]:
    from perf_recipes_deepseek.compressed_attention import cost as compressed
    from perf_recipes_deepseek.hash_routing import cost as hashed
    from perf_recipes_deepseek.hyper_connections import cost as hyper
    from perf_recipes_deepseek.latent_attention import cost as latent
    from perf_recipes_deepseek.sparse_attention import cost as sparse

    return [latent.COST, *sparse.COSTS, *compressed.COSTS, hyper.COST, hashed.COST]


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    from perf_recipes_deepseek import models
    from perf_recipes_deepseek.v4 import models as v4_models

    return [models.ARCHITECTURE, v4_models.ARCHITECTURE]


@hookimpl(optionalhook=True)
def perf_recipes_suites() -> list[Suite]:
    from perf_recipes_deepseek import suites

    return suites.SUITES


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    from perf_recipes_deepseek import common, models, sparse_attention
    from perf_recipes_deepseek.v4 import models as v4_models

    readers = {"deepseek_v3": models.from_hf, "deepseek_v4": v4_models.from_hf}
    if not (read := readers.get(str(hf_config.get("model_type")))):
        return None
    cfg = common.pretrain(read(hf_config), 8, "h100", "bf16")
    cfg.train.global_batch_size = 64
    if read is v4_models.from_hf:  # Bridge gives its indexer no loss.
        cfg.update(sparse_attention.INDEXER_LOSS)
    return cfg
