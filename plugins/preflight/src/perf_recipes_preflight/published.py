"""Finding the published result to compare a config with."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

from perf_recipes import ConfigContainer, Published, Recipe, RecipeError, tuning
from perf_recipes_preflight.adapt.moving import for_engine
from perf_recipes_preflight.origin import registry_of


class PublishedMatch(NamedTuple):
    """A published result whose speed for each GPU a config should reach."""

    published: Published
    recipe: str
    num_gpus: int
    """The size at which it was measured."""


def published_for(config: ConfigContainer) -> Published | None:
    """Return the published result of the recipe that this config is, at this size.

    Unlike `Registry.published_for`, it overlooks the switches that `for_engine` has replaced.
    """
    match = published_match(config)
    return match.published if match and match.num_gpus == config.cluster.num_gpus else None


def published_match(config: ConfigContainer) -> PublishedMatch | None:
    """Return the published result of the recipe that this config is, at the nearest size.

    The config may have more or fewer data-parallel replicas, with its batch in step.
    """

    def distance(recipe: Recipe) -> tuple[float, bool]:
        ratio = recipe.parts.num_gpus / config.cluster.num_gpus
        return abs(math.log(ratio)), recipe.name != config.origin

    for recipe in sorted(registry_of(config).find(gpu=config.cluster.gpu), key=distance):
        with contextlib.suppress(RecipeError):  # Someone else's broken recipe is not this one.
            if recipe.published and any(map(recipe.is_published_run, _as_tuned(config, recipe))):
                return PublishedMatch(recipe.published, recipe.name, recipe.parts.num_gpus)
    return None


def _as_tuned(config: ConfigContainer, recipe: Recipe) -> Iterator[ConfigContainer]:
    """Yield the config at the recipe's size, without what its engine or dispatcher has changed."""
    runs = recipe.published_runs()
    num_gpus, batch = runs[0].cluster.num_gpus, runs[0].train.global_batch_size
    is_in_step = config.train.global_batch_size * num_gpus == batch * config.cluster.num_gpus
    if not is_in_step or runs[0].model.num_layers != config.model.num_layers:
        return
    settings = config.settings()
    for run in runs:
        restored = config.copy()
        restored.cluster.num_gpus, restored.train.global_batch_size = num_gpus, batch
        followed = run.copy()
        if run.model.dispatcher == "hybridep" != runs[0].model.dispatcher:
            tuning.use_hybridep(followed, sms=run.model.moe_flex_dispatcher_num_sms or 32)
        for variant in (followed, for_engine(run, config.cluster.engine)):
            replaced = run.diff(variant).items()
            restored.update({key: old for key, (old, new) in replaced if settings.get(key) == new})
        yield restored
