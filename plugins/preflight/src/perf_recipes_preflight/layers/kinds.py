"""The rules of each kind of layer that a model's plugins bring."""

from collections.abc import Sequence

from perf_recipes import Model
from perf_recipes_preflight import hookspecs
from perf_recipes_preflight.layers import attention, delta_net, experts, mamba, mlp
from perf_recipes_preflight.layers.record import LayerRules, Matmul

BUILT_IN_KINDS = [
    record
    for module in (attention, mlp, experts, mamba, delta_net)
    for record in module.perf_recipes_layer_rules()
]


def rules_by_kind(model: Model) -> dict[str, LayerRules]:
    return model.plugins.records(hookspecs.perf_recipes_layer_rules, LayerRules, BUILT_IN_KINDS)


def kinds_of(model: Model) -> list[LayerRules]:
    """None at all if one is unknown, since it may have replaced any of the others."""
    names = () if model.unknown_kinds else model.kinds
    return [record for name, record in rules_by_kind(model).items() if name in names]


def unjudged_kinds(model: Model) -> list[str]:
    if not (model.layer_kinds or model.hybrid_layer_pattern):
        return []
    return model.unknown_kinds or sorted(model.kinds - rules_by_kind(model).keys())


def matmuls_of(model: Model, kind: str) -> Sequence[Matmul]:
    return rules_by_kind(model)[kind].matmuls(model)


def lora_targets_of(model: Model) -> list[str]:
    names = (
        name
        for kind in kinds_of(model)
        for name in kind.lora_targets or [matmul.name for matmul in kind.matmuls(model)]
    )
    return list(dict.fromkeys(names))
