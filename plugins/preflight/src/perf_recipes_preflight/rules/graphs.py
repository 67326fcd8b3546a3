"""Rules on CUDA graphs."""

from perf_recipes import ConfigContainer
from perf_recipes_preflight.engine.releases import is_built_as_hybrid
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Finding, error, warning
from perf_recipes_preflight.rules.memory import (
    INSIDE_EXPERTS,
    NO_MODULE_OFFLOAD,
    NO_RECOMPUTE,
    recompute_without,
)

NO_GRAPHS: Remedy = {"model.cuda_graph_impl": "none", "model.cuda_graph_modules": []}


def graphs_without(cfg: ConfigContainer, *modules: str) -> Remedy:
    """Return the changes that stop graphing these modules."""
    kept = [module for module in cfg.model.cuda_graph_modules if module not in modules]
    return {"model.cuda_graph_modules": kept} if kept else NO_GRAPHS


@error
def graph_scope(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A whole-step CUDA graph takes no `cuda_graph_modules`, and local graphs need some."""
    impl, modules = cfg.model.cuda_graph_impl, cfg.model.cuda_graph_modules
    if impl == "none":
        return None
    if cfg.model.graphs_whole_iteration and set(modules) - {"full_iteration"}:
        return Finding(
            f"a whole-step graph takes no modules, but has {', '.join(modules)}.",
            {"model.cuda_graph_impl": "full_iteration", "model.cuda_graph_modules": []},
        )
    if impl == "transformer_engine" and "full_iteration" in modules:
        message = "Transformer Engine's graphs cannot hold the whole step."
        return Finding(message, graphs_without(cfg, "full_iteration"))
    if impl == "local" and not modules:
        return Finding("local graphs need model.cuda_graph_modules.", NO_GRAPHS)
    return None


@error
def graph_modules(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A module in a CUDA graph must exist in the model, and have fixed shapes."""
    model = cfg.model
    if not (modules := set(model.graphed_modules)):
        return None
    reasons = {}
    is_padded = model.moe_expert_capacity_factor and model.moe_pad_expert_input_to_capacity
    if model.has_experts:
        if layout.pattern or not (is_built_as_hybrid(cfg) or "mlp" in model.kinds):
            reasons["mlp"] = "on a model with a hybrid pattern, or with experts in every layer"
        if "moe_router" in modules:
            reasons["moe"] = "beside moe_router, which it holds"
        elif not (is_padded or model.moe_megakernel_backend):
            reasons["moe"] = "unless expert inputs are padded to a capacity"
    else:
        reasons |= dict.fromkeys(("moe", "moe_router", "moe_preprocess"), "without experts")
    if "moe_router" not in modules and model.cuda_graph_impl == "transformer_engine":
        reasons.setdefault("moe_preprocess", "without moe_router")
    drops_unpadded = model.moe_expert_capacity_factor and not model.moe_pad_expert_input_to_capacity
    if drops_unpadded and model.dispatcher == "alltoall":
        reasons["moe_preprocess"] = "while alltoall drops tokens without padding"
    if not (refused := sorted(modules.intersection(reasons))):
        return None
    message = " ".join(f"{name} cannot be graphed {reasons[name]}." for name in refused)
    return Finding(message, graphs_without(cfg, *refused))


@error
def graphs_with_recompute(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Per-layer CUDA graphs rule out full recompute, and a graphed router recompute of `moe`."""
    model = cfg.model
    if model.recompute_granularity == "full":
        changes: dict[str, object] = {}
        if model.graphs_by_layer:
            changes |= NO_GRAPHS
        if model.vision_cuda_graph_impl == "transformer_engine":
            changes["model.vision_cuda_graph_impl"] = "none"
        message = "full recompute works only with a whole-step graph, or with none."
        return Finding(message, changes, NO_RECOMPUTE) if changes else None
    is_te = model.cuda_graph_impl == "transformer_engine"
    if is_te and "moe_router" in model.cuda_graph_modules and "moe" in model.recomputed_modules:
        return Finding(
            "the expert layer cannot be recomputed while its router is in a graph.",
            graphs_without(cfg, "moe_router", "moe_preprocess"),
            recompute_without(cfg, ["moe"]),
        )
    return None


@error
def graphs_with_offload(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Fine-grained offload works with only some kinds of CUDA graph."""
    model = cfg.model
    if not model.fine_grained_activation_offloading or model.cuda_graph_impl == "none":
        return None
    limit = "fine_grained_offloading_max_inflight_offloads"
    if model.graphs_whole_iteration and getattr(model, limit) is None:
        message = f"fine-grained offload inside a whole-step graph needs model.{limit}."
    elif "moe" in model.graphed_modules:
        message = "fine-grained offload does not work with the whole expert layer in a graph."
    elif (
        model.graphed_modules
        and model.cuda_graph_impl == "local"
        and not INSIDE_EXPERTS.issuperset(model.offloaded_modules)
    ):
        message = "with local graphs, only the experts' modules can be offloaded."
    else:
        return None
    return Finding(message, NO_MODULE_OFFLOAD, NO_GRAPHS)


@error
def graph_with_nan_check(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A whole-step CUDA graph cannot check the loss for NaNs."""
    if not (cfg.rerun_state_machine.check_for_nan_in_loss and cfg.model.graphs_whole_iteration):
        return None
    return Finding(
        "a whole-step graph cannot check the loss for NaNs.",
        NO_GRAPHS,
        {"rerun_state_machine.check_for_nan_in_loss": False},
    )


@warning
def graph_with_dynamic_experts(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A whole-step CUDA graph is likely to fail at capture unless the experts have a capacity."""
    model = cfg.model
    if not (model.graphs_whole_iteration and model.has_experts):
        return None
    has_capacity = model.moe_expert_rank_capacity_factor or model.moe_pad_expert_input_to_capacity
    if has_capacity or model.moe_megakernel_backend:  # The megakernel has a capacity of its own.
        return None
    return Finding(
        "a whole-step graph needs fixed shapes, but no capacity factor fixes the experts'.",
        NO_GRAPHS,
    )
