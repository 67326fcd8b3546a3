"""Mamba-2."""

import sys

from perf_recipes import ConfigContainer, Model, hookimpl
from perf_recipes_preflight.layers.record import LayerRules, Matmul
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.rulebook import Finding, error, layout_error, rules_in
from perf_recipes_preflight.rules.shapes import one_divides_the_other, whole_groups


def matmuls(model: Model) -> list[Matmul]:
    return [
        Matmul("in_proj", model.hidden_size, model.mamba_projection_width, "outputs"),
        Matmul("out_proj", model.mamba_heads * model.mamba_head_dim, model.hidden_size, "inputs"),
    ]


@layout_error
def mamba_heads(model: Model, layout: Layout) -> Finding | None:
    """TP must divide Mamba's groups, and TP x CP its heads. CP must nest with a rank's groups."""
    heads, groups, tp, cp = model.mamba_heads, model.mamba_num_groups, layout.tp, layout.cp
    if groups % tp:
        return Finding(f"TP={tp} does not divide {groups} Mamba groups.", vary=["tp"])
    if heads % (tp * cp):
        return Finding(
            f"TP x CP = {tp} x {cp} does not divide {heads} Mamba heads.", vary=["cp", "tp"]
        )
    if not one_divides_the_other(groups // tp, cp):
        message = f"CP={cp} neither divides a rank's {groups // tp} Mamba groups nor is a multiple."
        return Finding(message, vary=["cp"])
    return None


@error
def head_groups(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Mamba's heads must form whole groups."""
    return whole_groups(cfg.model, "Mamba heads", cfg.model.mamba_heads, "mamba_num_groups")


@hookimpl
def perf_recipes_layer_rules() -> list[LayerRules]:
    return [LayerRules("mamba", matmuls, rules_in(sys.modules[__name__]), module="mixer")]
