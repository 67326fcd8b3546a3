"""Rules on recompute and offload."""

from collections.abc import Collection

from perf_recipes import ConfigContainer
from perf_recipes_preflight.engine.releases import is_built_as_hybrid
from perf_recipes_preflight.layers.kinds import refused_recompute
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Finding, error

NO_RECOMPUTE: Remedy = {
    "model.recompute_granularity": None,
    "model.recompute_method": None,
    "model.recompute_num_layers": None,
}
NO_MODULE_OFFLOAD: Remedy = {"model.fine_grained_activation_offloading": False}
INSIDE_EXPERTS = frozenset(("expert_fc1", "moe_act", "fused_group_mlp"))
"""The modules inside an expert that can be offloaded."""


def recompute_without(cfg: ConfigContainer, modules: Collection[str]) -> Remedy:
    """Return the changes that stop recomputing these modules."""
    kept = [module for module in cfg.model.recompute_modules or [] if module not in modules]
    return {"model.recompute_modules": kept}


@error
def recompute_settings(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Full recompute needs a method and a layer count. Selective recompute takes no count."""
    model = cfg.model
    method, count = model.recompute_method, model.recompute_num_layers
    if model.recompute_granularity == "full" and not (method and count):
        return Finding(
            f"full recompute needs a method and a layer count; they are {method} and {count}.",
            {
                "model.recompute_method": method or "uniform",
                "model.recompute_num_layers": count or 1,
            },
        )
    if model.recompute_granularity == "selective" and count:
        return Finding(
            f"selective recompute takes no layer count, but it is {count}.",
            {"model.recompute_method": None, "model.recompute_num_layers": None},
        )
    return None


@error
def recompute_depth(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """With multi-token prediction, uniform recompute needs `recompute_num_layers` of 1."""
    model = cfg.model
    if model.recompute_granularity != "full" or (count := model.recompute_num_layers or 1) == 1:
        return None
    if not model.mtp_num_layers or model.recompute_method != "uniform" or is_built_as_hybrid(cfg):
        return None
    return Finding(
        f"multi-token prediction cannot recompute uniformly in groups of {count} layers.",
        {"model.recompute_num_layers": 1},
    )


@error
def recompute_modules(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Some modules cannot be recomputed on some models, or under FP8 delayed scaling."""
    model = cfg.model
    if not (modules := set(model.recomputed_modules)):
        return None
    reasons: dict[str, str] = {}
    if cfg.mixed_precision.name == "fp8ds":
        reasons |= dict.fromkeys(("layernorm", "moe_act"), "under FP8 delayed scaling")
    reasons |= refused_recompute(model)
    if not (refused := sorted(modules.intersection(reasons))):
        return None
    message = " ".join(f"{name} cannot be recomputed {reasons[name]}." for name in refused)
    return Finding(message, recompute_without(cfg, refused))


@error
def layer_offload(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Offloading whole layers rules out a pipeline, recompute, layer graphs and other offload."""
    model = cfg.model
    if not model.cpu_offloading:
        return None
    obstacles = {
        f"PP={layout.pp}": layout.pp > 1,
        "recompute": model.recompute_granularity is not None,
        "CUDA graphs by layer": model.graphs_by_layer,
        "fine-grained offload": model.fine_grained_activation_offloading,
        "the paged stash": model.moe_paged_stash,
        f"{model.cpu_offloading_num_layers} of {model.num_layers} layers (one must stay)": (
            model.cpu_offloading_num_layers >= model.num_layers
        ),
    }
    if not (found := [name for name, applies in obstacles.items() if applies]):
        return None
    message = f"CPU offloading does not work with {' or '.join(found)}."
    return Finding(message, {"model.cpu_offloading": False})


@error
def module_offload(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Fine-grained offload needs modules to offload, which are not also recomputed or fused."""
    model = cfg.model
    if not model.fine_grained_activation_offloading:
        return None
    modules = set(model.offloaded_modules)
    in_experts = ", ".join(sorted(modules & INSIDE_EXPERTS))
    if not modules or model.transformer_impl == "local":
        message = "fine-grained offload needs Transformer Engine and some model.offload_modules."
    elif "attn_proj" in modules and "core_attn" not in modules:
        message = "attn_proj can be offloaded only with core_attn, whose output it takes."
    elif in_experts and "moe" in model.recomputed_modules:
        message = f"{in_experts} cannot be offloaded while the whole expert layer is recomputed."
        return Finding(message, NO_MODULE_OFFLOAD, recompute_without(cfg, ["moe"]))
    elif "fused_group_mlp" in modules and (
        in_experts != "fused_group_mlp" or not model.use_transformer_engine_op_fuser
    ):
        message = "fused_group_mlp needs the op fuser, and replaces expert_fc1 and moe_act."
    else:
        return None
    return Finding(message, NO_MODULE_OFFLOAD)
