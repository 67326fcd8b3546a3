"""The tuned recipe that is nearest to a config, and how the config differs from it."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from perf_recipes import ConfigContainer, Recipe, RecipeError
from perf_recipes_planner.search.choices import own_saver
from perf_recipes_planner.search.siblings import SPEED_SETTINGS
from perf_recipes_preflight import KEYS, SPLIT_FIELDS, known_switches, registry_of

Changes = dict[str, Any]

_MOST_SETTINGS_TO_READ = 12
_PIPELINE = tuple(KEYS[field] for field in ("pp", "vp", *SPLIT_FIELDS))
_TENSOR = (KEYS["tp"], KEYS["sequence_parallel"])
_LAYOUT = (*_PIPELINE, *_TENSOR, KEYS["cp"], KEYS["ep"], KEYS["etp"], KEYS["micro_batch"])
_FOLLOW_FSDP = ("model.init_model_with_meta_device", "checkpoint.ckpt_format")
_FSDP = (
    "ddp.use_megatron_fsdp", "ddp.data_parallel_sharding_strategy", "ddp.fsdp_double_buffer",
    *_FOLLOW_FSDP,
)  # fmt: skip
# These make a benchmark faster by changing what it learns, or by no longer checking it.
CHANGE_THE_TRAINING = (
    "mixed_precision.", "optimizer.", "model.moe_router_force_load_balancing",
    "model.moe_expert_rank_capacity_factor", "ddp.check_for_", "rerun_state_machine.",
)  # fmt: skip


def nearest_recipe(config: ConfigContainer) -> ConfigContainer | None:
    """Return a recipe of this model, task and GPU. An import has no origin, so shapes decide."""

    def distance(recipe: Recipe) -> tuple[bool, bool, float, int]:
        return (
            recipe.parts.precision != config.mixed_precision.name,
            recipe.name != config.origin,
            abs(math.log(recipe.parts.num_gpus / config.cluster.num_gpus)),
            len(recipe.name),
        )

    recipes = registry_of(config).find(task=config.task, gpu=config.cluster.gpu)
    for recipe in sorted(recipes, key=distance):
        with contextlib.suppress(RecipeError):  # Someone else's broken recipe is not this one.
            if _shape(tuned := recipe.build()) == _shape(config):
                return tuned
    return None


def differences(config: ConfigContainer, tuned: ConfigContainer) -> Iterator[Changes]:
    """Yield the recipe's values of the speed settings that differ.

    Settings that belong together are one change. Last come the whole layout and, if few, all.
    """
    switches = [switch.keys for switch in known_switches(config)]
    savers = (*own_saver(config), "model.cpu_offloading_num_layers", "model.offload_modules")
    of_speed = {*_LAYOUT, *_FSDP, *savers, *(key for keys in switches for key in keys)}
    wanted = {
        key: theirs
        for key, (ours, theirs) in config.diff(tuned).items()
        if (key in of_speed or key.startswith((*SPEED_SETTINGS, "comm_overlap.")))
        and not key.startswith(CHANGE_THE_TRAINING)
        and (theirs is not None or not key.startswith("+"))
        # An import spells out as false what a recipe leaves null.
        and (ours or theirs or not key.startswith((*savers, "comm_overlap.", "dist.")))
    }
    if "ddp.use_megatron_fsdp" not in wanted:
        wanted = {key: value for key, value in wanted.items() if key not in _FOLLOW_FSDP}
    left = dict(wanted)
    for keys in (_PIPELINE, _TENSOR, _FSDP, savers, *switches, *((key,) for key in wanted)):
        if change := {key: left.pop(key) for key in keys if key in left}:
            yield change
    yield {key: value for key, value in wanted.items() if key in (*_LAYOUT, *_FSDP, *savers)}
    if len(wanted) <= _MOST_SETTINGS_TO_READ:
        yield wanted


def _shape(config: ConfigContainer) -> tuple[object, ...]:
    model = config.model
    experts = (model.num_moe_experts, model.moe_router_topk) if model.has_experts else None
    feed_forward = model.moe_ffn_hidden_size if model.has_experts else model.ffn_hidden_size
    return model.num_layers, model.hidden_size, feed_forward, experts, model.has_vision
