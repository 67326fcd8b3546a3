"""Finding the rules and the weights of each kind of layer that a model has."""

import math
from collections.abc import Sequence
from numbers import Real

from perf_recipes import Model, PluginError, Plugins, blaming, known_kinds, one_of, records_by_kind
from perf_recipes_preflight import hookspecs
from perf_recipes_preflight.layers import attention, delta_net, experts, mamba, mlp, vision, window
from perf_recipes_preflight.layers.record import LayerRules, Matmul

_BUILT_IN = (attention, mlp, experts, mamba, delta_net, window, vision)
_SPLITS = ("outputs", "inputs", "tokens")


def _rules_by_kind(plugins: Plugins) -> dict[str, LayerRules]:
    plugins.include(*_BUILT_IN)
    return records_by_kind(plugins, hookspecs.perf_recipes_layer_rules, LayerRules)


BUILT_IN_KINDS = list(_rules_by_kind(Plugins({})).values())


def rules_by_kind(model: Model) -> dict[str, LayerRules]:
    """Return the rules of every kind of layer that the model's registry has, by name."""
    return _rules_by_kind(model.plugins)


def kinds_of(model: Model) -> list[LayerRules]:
    """Return the rules of the kinds that a model has.

    With an unknown kind there are none, since it may have replaced any of the others.
    """
    names = () if model.unknown_kinds else model.kinds
    records = [record for name, record in rules_by_kind(model).items() if name in names]
    for record in records:
        model.plugins.require_one_owner(LayerRules, record.name)
    return records


def unjudged_kinds(model: Model) -> list[str]:
    """Return the kinds of layer in a model whose rules are not installed."""
    if not (model.layer_kinds or model.hybrid_layer_pattern):
        return []
    return model.unknown_kinds or sorted(model.kinds - rules_by_kind(model).keys())


def why_unplaced(model: Model) -> str:
    """Return which kinds a model asks for and has no place for, in words. Empty if none."""
    reasons = []
    for kind in model.unplaced_kinds:
        if model.hybrid_layer_pattern:
            reasons.append(f"{kind.name} is on, but the hybrid pattern has no letter for it")
        else:
            reasons.append(f"{kind.name} replaces {kind.replaces}, which these layers do not have")
    return "; ".join(reasons)


def matmuls_of(model: Model, kind: str) -> Sequence[Matmul]:
    """Return the weight matrices of one kind of layer in a model."""
    with blaming(f"matmuls of {kind}"):
        matmuls = list(rules_by_kind(model)[kind].matmuls(model))
    for matmul in matmuls:
        if not isinstance(matmul, Matmul):
            raise PluginError(f"matmuls of {kind} gave {matmul!r}, which is no Matmul")
        sizes = (matmul.inputs, matmul.outputs, matmul.copies)
        if matmul.split not in _SPLITS or not all(map(is_size, sizes)):
            raise PluginError(
                f"matmuls of {kind} gave {matmul!r}: sizes are numbers from 0, and split is "
                f"{one_of(_SPLITS)}"
            )
    return matmuls


def is_size(value: object) -> bool:
    """Return whether a plugin's figure is a finite number from 0."""
    return isinstance(value, Real) and 0 <= float(value) < math.inf


def lora_targets_of(model: Model) -> list[str]:
    """Return the modules that LoRA adapts by default."""
    names: list[str] = []
    for kind in kinds_of(model):
        if kind.lora_targets is None:
            names += [matmul.name for matmul in matmuls_of(model, kind.name)]
        else:
            names += kind.lora_targets
    return list(dict.fromkeys(names))


def refused_recompute(model: Model) -> dict[str, str]:
    """Return why each recompute module cannot be used. An absent kind speaks only for its own."""
    reasons: dict[str, str] = {}
    installed = known_kinds(model.plugins)
    for name, rules in rules_by_kind(model).items():
        if rules.refused_recompute and name in installed:
            for module, reason in rules.refused_recompute(model).items():
                if name in model.kinds or module in installed[name].recompute_modules:
                    reasons[module] = reason
    return reasons
