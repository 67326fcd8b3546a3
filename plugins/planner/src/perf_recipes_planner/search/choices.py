"""A point of the search as a config: its layout, its memory saver, and the switches that follow."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from perf_recipes import ConfigContainer, tuning
from perf_recipes_planner.cost.kinds import costs_of
from perf_recipes_preflight import (
    Layout,
    Problem,
    as_settings,
    follow_tp_preset,
    holds_expert_groups,
    settle,
    weight_shard_replicas,
)

MemorySettings = dict[str, Any]
"""Recompute and offload settings."""

FSDP = "ddp.use_megatron_fsdp"
NO_SAVER: MemorySettings = {
    "model.recompute_granularity": None,
    "model.recompute_method": None,
    "model.recompute_num_layers": None,
    "model.cpu_offloading": False,
    "model.fine_grained_activation_offloading": False,
}
_FULL_RECOMPUTE = NO_SAVER | {
    "model.recompute_granularity": "full",
    "model.recompute_method": "uniform",
    "model.recompute_num_layers": 1,
}
_MODULES = "model.recompute_modules"
_FUSER = "model.use_transformer_engine_op_fuser"


class Choice(NamedTuple):
    layout: Layout
    saver: MemorySettings
    uses_fsdp: bool
    switches: Mapping[str, Any] = {}
    """Speed switches that come from another recipe of the same model."""


def own_saver(config: ConfigContainer) -> MemorySettings:
    return {key: getattr(config.model, key.removeprefix("model.")) for key in (*NO_SAVER, _MODULES)}


def offloads(saver: MemorySettings) -> bool:
    return bool(saver["model.cpu_offloading"] or saver["model.fine_grained_activation_offloading"])


def choice_of(config: ConfigContainer) -> Choice:
    return Choice(Layout.of(config), own_saver(config), config.ddp.use_megatron_fsdp)


def savers(config: ConfigContainer) -> list[MemorySettings]:
    """Return ways to save memory, the config's own included, from none to the most thorough."""
    model, own = config.model, own_saver(config)
    selective = NO_SAVER | {"model.recompute_granularity": "selective"}
    costs = costs_of(model)
    cheap = [module for cost in costs for module in cost.cheap_recompute]
    thorough = [module for cost in costs for module in cost.thorough_recompute] or ["mlp"]
    ladder = [NO_SAVER]
    if cheap:
        ladder.append(selective | {_MODULES: cheap})
    if any(own[key] for key in NO_SAVER):
        ladder.append(own)
    return [*ladder, selective | {_MODULES: thorough}, _FULL_RECOMPUTE]


def configure(
    base: ConfigContainer, choice: Choice, keep: Collection[str] = ()
) -> tuple[ConfigContainer, list[Problem]]:
    """Return the config for a choice, and the errors that no switch could remove."""
    config, layout = base.copy(), choice.layout
    if choice.switches:
        config.update(choice.switches)
    now = as_settings(Layout.of(base)._asdict()) | own_saver(base)
    for key, value in (as_settings(layout._asdict()) | choice.saver).items():
        if value != now[key]:
            section, _, name = key.partition(".")
            setattr(getattr(config, section), name, value)
    if choice.uses_fsdp and not base.ddp.use_megatron_fsdp:
        tuning.use_fsdp(config)
        # As in most of NVIDIA's FSDP recipes. Deferring the embedding's gradient then goes too.
        config.model.gradient_accumulation_fusion = False
    elif base.ddp.use_megatron_fsdp and not choice.uses_fsdp:
        config.ddp.use_megatron_fsdp = config.model.init_model_with_meta_device = False
    if choice.uses_fsdp != base.ddp.use_megatron_fsdp:
        config.update({key: old for key, (old, _) in base.diff(config).items() if key in keep})
    # The recipe's word on TP overlap stands only if it has TP. NVIDIA's NVFP4 recipes go without.
    gains_tp = layout.tp > 1 and base.model.tensor_model_parallel_size == 1
    if gains_tp and not config.mixed_precision.fp4 and "comm_overlap.tp_comm_overlap" not in keep:
        config.comm_overlap.tp_comm_overlap = True
    follow_tp_preset(config, base, keep=keep)
    return config, settle(config, keep={*keep, *choice.saver, FSDP, _FUSER})


def switch_key(base: ConfigContainer, layout: Layout) -> tuple[bool, ...]:
    """Return what the rules on switches read from a layout. Equal keys mean equal switches."""
    cluster = base.cluster
    return (
        layout.tp > 1,
        layout.pp > 1,
        layout.vp is None,
        layout.cp > 1,
        layout.ep > 1,
        cluster.fabric == "efa" and layout.ep > cluster.nvlink_domain,
        cluster.hardware.has_multi_node_nvlink and not holds_expert_groups(cluster, layout),
        layout.expert_tp > 1,
        not weight_shard_replicas(base, layout),
        layout.micro_batch > 1 and bool(base.dataset.enable_offline_packing),
    )
