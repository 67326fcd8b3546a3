"""Routed experts."""

import sys

from perf_recipes import ConfigContainer, Model, hookimpl
from perf_recipes_preflight.balancing import missing_balance
from perf_recipes_preflight.hf_values import text_values
from perf_recipes_preflight.layers.mlp import mlp_matmuls
from perf_recipes_preflight.layers.record import LayerRules, Matmul
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Finding, error, layout_error, rules_in, warning

_DEFAULT_TOP_K = 2
_FUSED_EXPERT_WIDTH = 64
_FEW_EXPERTS = 8
_MEGAKERNEL_EP = (1, 4, 8, 16, 32, 64)
_MEGAKERNEL_CONFIG = "model.moe_megakernel_backend_config"
_MEGAKERNEL_SWITCHES = (_MEGAKERNEL_CONFIG, "model.moe_single_grouped_weight")


def matmuls(model: Model) -> list[Matmul]:
    hidden, latent = model.hidden_size, model.moe_latent_size
    width = model.moe_ffn_hidden_size or model.ffn_hidden_size or 4 * hidden
    count = model.num_moe_experts or 1
    found = [Matmul("router", hidden, count, "tokens", is_quantized=False, is_counted=False)]
    if shared := model.moe_shared_expert_intermediate_size:
        found += mlp_matmuls(model, hidden, shared)
    if latent:
        found.append(Matmul("fc1_latent_proj", hidden, latent, "tokens"))
        found.append(Matmul("fc2_latent_proj", latent, hidden, "tokens"))
    return found + mlp_matmuls(model, latent or hidden, width, is_routed=True)


@error
def router_top_k(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A token cannot go to more experts than there are, nor to one unless softmax comes first."""
    experts, top_k = cfg.model.num_moe_experts, cfg.model.moe_router_topk or _DEFAULT_TOP_K
    if not experts:
        return None
    if top_k > experts:
        unset = "" if cfg.model.moe_router_topk else ", the engine's default,"
        remedy = {"model.moe_router_topk": experts}
        if experts < _DEFAULT_TOP_K:
            remedy = {"model.num_moe_experts": max(top_k, _DEFAULT_TOP_K)}
        return Finding(f"top-{top_k} routing{unset} among {experts} experts.", remedy)
    if top_k > 1 or not _takes_softmax_last(cfg):
        return None
    message = "the softmax of one expert's score is always 1, so the router would never learn."
    return Finding(message, {"model.moe_router_pre_softmax": True})


def _takes_softmax_last(cfg: ConfigContainer) -> bool:
    """Whether the router takes the softmax after the top-k, with Bridge's defaults filled in."""
    model = cfg.model
    score = model.moe_router_score_function or ("sigmoid" if model.has_mamba else "softmax")
    is_first = model.moe_router_pre_softmax
    if is_first is None:
        is_first = text_values(model).get("norm_topk_prob") is False
    return score == "softmax" and not is_first


@error
def router_groups(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Routing by groups needs equal groups, and enough experts in those that a token takes."""
    model = cfg.model
    if not (taken := model.moe_router_group_topk):
        return None
    experts, groups = model.num_moe_experts or 1, model.moe_router_num_groups or 0
    top_k = model.moe_router_topk or _DEFAULT_TOP_K
    if taken <= groups and not experts % groups and taken <= top_k <= experts // groups * taken:
        return None
    return Finding(
        f"{experts} experts do not make {groups} equal groups of which {taken} hold a token's "
        f"top {top_k}.",
        {"model.moe_router_num_groups": 1, "model.moe_router_group_topk": 1},
    )


@warning
def experts_unbalanced(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Pretraining on real data needs a balancing loss, or a router's bias that moves."""
    if not (cfg.dataset.is_users_own and (remedy := missing_balance(cfg))):
        return None
    return Finding("nothing balances the experts, so a few may come to take most tokens.", remedy)


@layout_error
def expert_bias(model: Model, layout: Layout) -> Finding | None:
    """Experts with biases cannot be split over GPUs."""
    if layout.expert_tp == 1 or not model.add_bias_linear:
        return None
    return Finding(f"experts with biases need ETP=1, not {layout.expert_tp}.", vary=["etp"])


@error
def fused_experts(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The op fuser cannot split an expert over GPUs, and takes only activations that it fuses."""
    model = cfg.model
    if not model.use_transformer_engine_op_fuser:
        return None
    lacks_activation = (
        model.gated_linear_unit is False and not model.use_fused_weighted_squared_relu
    )
    if lacks_activation and layout.expert_tp == 1:
        return Finding(
            "the op fuser takes squared ReLU only in its fused, weighted form.",
            {"model.use_fused_weighted_squared_relu": True},
        )
    if layout.expert_tp == 1:
        return None
    remedies: list[Remedy] = [{"model.use_transformer_engine_op_fuser": False}]
    if not lacks_activation:
        remedies.insert(0, {"model.expert_tensor_parallel_size": 1})
    return Finding(f"the op fuser's expert kernels need ETP=1, not {layout.expert_tp}.", *remedies)


@warning
def expert_fusion_skipped(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The op fuser leaves experts unfused, in silence, unless their sides are multiples of 64."""
    model = cfg.model
    if not model.use_transformer_engine_op_fuser:
        return None
    sides = (
        model.moe_latent_size or model.hidden_size,
        model.moe_ffn_hidden_size or model.ffn_hidden_size or 0,
    )
    if not any(side % _FUSED_EXPERT_WIDTH for side in sides):
        return None
    return Finding(
        f"an expert of {sides[0]} x {sides[1]} is too odd for the fused kernel, which needs "
        f"multiples of {_FUSED_EXPERT_WIDTH}, so it runs slower than estimated.",
        {"model.use_transformer_engine_op_fuser": False},
    )


@error
def expert_megakernel(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The megakernel routes, exchanges and computes in one, and takes few settings beside it."""
    model, precision = cfg.model, cfg.mixed_precision
    if not model.moe_megakernel_backend:
        if not cfg.passthrough.get(_MEGAKERNEL_CONFIG):
            return None
        message = f"+{_MEGAKERNEL_CONFIG} needs the megakernel, which is off."
        return Finding(message, _without_megakernel(cfg))
    graphed, recomputed = set(model.graphed_modules), set(model.recomputed_modules)
    is_in_graph = model.graphs_by_layer and (not graphed or "moe" in graphed)
    obstacles = {
        "TP or ETP above 1": layout.tp * layout.expert_tp > 1,
        f"EP={layout.ep}": layout.ep not in _MEGAKERNEL_EP,
        f"this {precision.name}": precision.name != "bf16"
        and not (precision.name == "fp8mx" and precision.fp8_param_gather),
        "the op fuser": model.use_transformer_engine_op_fuser,
        "unfused gradient accumulation": model.gradient_accumulation_fusion is False,
        "overlapped experts": cfg.comm_overlap.overlap_moe_expert_parallel_comm
        or model.overlap_dispatch_backward_with_experts_wgrad
        or model.moe_shared_expert_overlap,
        "sharded weights": (model.tensor_parallel_num_weight_shards or 1) > layout.tp,
        "experts that are latent, ungated, biased or have no shared one": model.moe_latent_size
        or model.gated_linear_unit is False
        or model.add_bias_linear
        or not model.moe_shared_expert_intermediate_size,
        "a recomputed shared expert": "shared_experts" in (model.recompute_modules or ()),
        "a graph that ends after the router": graphed & {"moe_router", "moe_preprocess"},
        "a graph of it that is local, recomputed or in a pipeline": is_in_graph
        and (model.cuda_graph_impl == "local" or layout.pp > 1 or "moe" in recomputed),
    }
    if not (found := [name for name, applies in obstacles.items() if applies]):
        return None
    return Finding(
        f"the experts' megakernel does not work with {', nor with '.join(found)}.",
        _without_megakernel(cfg),
    )


@warning
def megakernel_untried(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Bridge runs the experts' megakernel only on GPUs whose NVLink spans a rack."""
    if not cfg.model.moe_megakernel_backend or cfg.cluster.hardware.has_multi_node_nvlink:
        return None
    return Finding(
        f"the experts' megakernel may not run on {cfg.cluster.gpu}: Bridge's recipes use it only "
        "on GPUs whose NVLink spans a rack, and the engine does not check.",
        _without_megakernel(cfg),
    )


def _without_megakernel(cfg: ConfigContainer) -> Remedy:
    backend = {"model.moe_megakernel_backend": None} if cfg.model.moe_megakernel_backend else {}
    return backend | {f"+{key}": None for key in _MEGAKERNEL_SWITCHES if key in cfg.passthrough}


def _refused_recompute(model: Model) -> dict[str, str]:
    reasons = {}
    is_graphed = model.graphs_whole_iteration or {"moe", "moe_router"} & {*model.graphed_modules}
    if model.moe_shared_expert_intermediate_size and model.moe_shared_expert_overlap:
        reasons["shared_experts"] = "while they overlap the token exchange"
    elif model.moe_shared_expert_intermediate_size and is_graphed:
        reasons["shared_experts"] = "inside a CUDA graph"
    return reasons


def _with_few_layers(model: Model) -> Remedy:
    if not (model.num_moe_experts and model.has_experts):
        return {}
    # With no more experts than a token takes, the router would have nothing to choose.
    enough = max(_FEW_EXPERTS, 2 * (model.moe_router_topk or 1))
    enough += -enough % (model.moe_router_num_groups or 1)
    changes: dict[str, object] = {"model.num_moe_experts": min(model.num_moe_experts, enough)}
    if model.num_leading_dense_layers or model.moe_layer_freq not in (None, 1):
        changes |= {"model.num_leading_dense_layers": 1, "model.moe_layer_freq": None}
    return changes


@hookimpl
def perf_recipes_layer_rules() -> list[LayerRules]:
    return [
        LayerRules(
            "experts",
            matmuls,
            rules_in(sys.modules[__name__]),
            module="mlp",
            refused_recompute=_refused_recompute,
            with_few_layers=_with_few_layers,
            lora_targets=("linear_fc1", "linear_fc2"),
        )
    ]
