"""The switches that a model's other recipes were tuned with, so that a plan can try those too."""

from collections.abc import Collection
from typing import Any

from perf_recipes import ConfigContainer, RecipeError, RecipeName, tuning
from perf_recipes_preflight import doubts, drop_doubtful, is_real_run, move, registry_of

Switches = dict[str, Any]

_FP8_ATTENTION = "mixed_precision.fp8_dot_product_attention"
# Prefixes of the settings that change a benchmark's speed, and nothing else that matters.
SPEED_SETTINGS = (
    "model.cuda_graph_", "rng.te_rng_tracker", "model.moe_token_dispatcher_type", "model.moe_flex_",
    "model.moe_hybridep_", "model.moe_use_grouped_tensor", "model.moe_router_fusion",
    "model.moe_permute_fusion", "model.moe_shared_expert_overlap", "model.moe_mlp_glu_",
    "model.use_transformer_engine_op_fuser", "model.use_fused_", "model.high_priority_a2a_",
    "model.moe_paged_stash", "model.moe_pad_experts_for_", "model.moe_expert_rank_capacity_factor",
    "comm_overlap.overlap_moe_expert_parallel_comm", "comm_overlap.delay_wgrad_compute",
    "env_vars.", _FP8_ATTENTION,
)  # fmt: skip
_DROPS_TOKENS_UNLESS_BALANCED = "model.moe_expert_rank_capacity_factor"
# The speed settings that the cost model reads.
_COSTED = (
    "model.cuda_graph_impl", "model.cuda_graph_modules", "model.use_transformer_engine_op_fuser",
    "model.moe_flex_dispatcher_backend", "model.moe_token_dispatcher_type", "model.moe_paged_stash",
    "comm_overlap.overlap_moe_expert_parallel_comm", _FP8_ATTENTION,
)  # fmt: skip


def tuned_switches(config: ConfigContainer, fixed: Collection[str]) -> list[Switches]:
    """Return the sets of switches to try, the first of them empty.

    They come from the model's recipes for the config's GPU, and for the GPU that it started on.
    """
    origin, gpu = RecipeName.parse(config.origin or ""), config.cluster.gpu
    recipes = registry_of(config)
    if origin is None or origin.task != config.task:
        return [{}]
    try:
        own_recipe = move(recipes.get(config.origin or ""), gpu)
        siblings = [
            recipe.build()
            for recipe in recipes.find(model=origin.model, precision=config.mixed_precision.name)
            if recipe.parts.task == origin.task and recipe.parts.gpu in (origin.gpu, gpu)
            if recipe.name != config.origin  # The config has its switches, or edits of them.
        ]
    except RecipeError:  # Its plugin is gone, or broken.
        return [{}]
    own, kept = config.settings(), {*fixed, *own_recipe.diff(config)}
    if not config.model.moe_router_force_load_balancing:
        kept.add(_DROPS_TOKENS_UNLESS_BALANCED)
    if config.dataset.is_users_own:  # It changes what is learnt, so a plan never turns it on.
        kept.add(_FP8_ATTENTION)
    found: dict[str, Switches] = {_signature(own): {}}
    for sibling in siblings:
        if sibling.passthrough == config.passthrough:  # Otherwise its switches may need its own.
            changes = {
                key: theirs
                for key, (_, theirs) in config.diff(move(sibling, gpu)).items()
                if key.startswith(SPEED_SETTINGS) and key not in kept
            }
            changes = _right_in(config, changes)
            found.setdefault(_signature(own | changes), changes)
    if _has_lost_its_graph(config, own_recipe):
        changes = _graphs_around_the_experts(config)
        if changes.keys().isdisjoint(fixed):
            found.setdefault(_signature(own | changes), changes)
    return list(found.values())


def _has_lost_its_graph(config: ConfigContainer, recipe: ConfigContainer) -> bool:
    """Real routing rules out the whole-step graph, and the recipe's layout waits for the host."""
    has_none = config.model.cuda_graph_impl == "none"
    is_routed = config.model.has_experts and is_real_run(config)
    return is_routed and has_none and recipe.model.graphs_whole_iteration


def _graphs_around_the_experts(config: ConfigContainer) -> Switches:
    """Return the graphs that NVIDIA's recipes have where they do not graph the whole step."""
    graphed = config.copy()
    tuning.graph_modules(graphed, "attn", "moe_router", "moe_preprocess")
    if "mamba" in config.model.kinds:
        graphed.model.cuda_graph_modules.append("mamba")
    return _right_in(config, {key: new for key, (_, new) in config.diff(graphed).items()})


def _right_in(config: ConfigContainer, changes: Switches) -> Switches:
    """Return the changes, without switches that are not known to be right for this kind of run."""
    tried = config.copy()
    tried.update(changes)
    if not any(doubts(tried)):
        return changes
    drop_doubtful(tried, config)
    settings = tried.settings()
    return {key: settings.get(key) for key in changes}


def _signature(settings: Switches) -> str:
    """Settings with the same signature get the same estimate."""
    return str([settings[key] for key in _COSTED]).replace("ncclep", "hybridep")
