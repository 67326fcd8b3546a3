"""Gated delta net."""

import sys

from perf_recipes import ConfigContainer, Model, RecipeError, hookimpl
from perf_recipes_preflight.engine.releases import release_of
from perf_recipes_preflight.layers.record import LayerRules, Matmul
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.pipeline import chunk_sizes
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Finding, error, layout_error, rules_in
from perf_recipes_preflight.rules.shapes import whole_groups


def matmuls(model: Model) -> list[Matmul]:
    heads = model.linear_num_value_heads
    keys = model.linear_num_key_heads * model.linear_key_head_dim
    values = heads * model.linear_value_head_dim
    return [
        # Queries and keys, values and their gate, and two rates for each head.
        Matmul("in_proj", model.hidden_size, 2 * (keys + values + heads), "outputs"),
        Matmul("out_proj", values, model.hidden_size, "inputs"),
    ]


@layout_error
def delta_net_heads(model: Model, layout: Layout) -> Finding | None:
    """TP x CP must divide the key heads and the value heads of gated delta net."""
    keys, values = model.linear_num_key_heads, model.linear_num_value_heads
    shards = layout.tp * layout.cp
    if not (keys % shards or values % shards):
        return None
    return Finding(
        f"TP x CP = {layout.tp} x {layout.cp} = {shards} must divide gated delta net's "
        f"{keys} key heads and {values} value heads.",
        vary=["cp", "tp"],
    )


@error
def head_groups(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Gated delta net's value heads must be a multiple of its key heads."""
    heads = cfg.model.linear_num_value_heads
    return whole_groups(cfg.model, "value heads", heads, "linear_num_key_heads")


@error
def empty_chunk(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """In Bridge 0.6, gated delta net with multi-token prediction needs a layer in every chunk."""
    model = cfg.model
    if release_of(cfg).predicts_beside_empty_chunks or not model.mtp_num_layers or layout.pattern:
        return None
    try:
        if 0 not in chunk_sizes(model, layout):
            return None
    except (ArithmeticError, RecipeError):  # The rules on splits say what is wrong.
        return None
    return Finding(
        f"Bridge {cfg.cluster.engine} cannot build this model's prediction layer while a pipeline "
        "chunk has no layer.",
        {"model.mtp_num_layers": None},
        advice="or give every chunk a layer",
    )


def _refused_recompute(model: Model) -> dict[str, str]:
    if not (model.has_gated_delta_net or model.is_hybrid):
        return dict.fromkeys(("gdn", "gdn_norm_out"), "without gated delta net")
    if "gdn" in model.recomputed_modules:
        return {"gdn_norm_out": "beside gdn, which holds it"}
    return {}


def _with_few_layers(model: Model) -> Remedy:
    every = model.linear_attention_freq
    return {"model.linear_attention_freq": every and min(every, model.num_layers)}


@hookimpl
def perf_recipes_layer_rules() -> list[LayerRules]:
    return [
        LayerRules(
            "delta_net",
            matmuls,
            rules_in(sys.modules[__name__]),
            refused_recompute=_refused_recompute,
            with_few_layers=_with_few_layers,
            takes_packs=False,
        )
    ]
