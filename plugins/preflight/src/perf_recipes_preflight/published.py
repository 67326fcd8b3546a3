"""Finding the published result to compare a config with."""

from perf_recipes import ConfigContainer, Published, registry
from perf_recipes_preflight.adapt.moving import for_engine


def published_for(config: ConfigContainer) -> Published | None:
    """Return the published result of the recipe that this config is, if there is one.

    Unlike `Registry.published_for`, it overlooks the switches that `for_engine` has replaced.
    """
    restored = config.copy()
    if config.origin and config.origin in registry.names():
        recipe = registry.get(config.origin)
        settings = config.settings()
        replaced = recipe.diff(for_engine(recipe, config.cluster.engine))
        restored.update(
            {key: old for key, (old, new) in replaced.items() if settings.get(key) == new}
        )
    return registry.published_for(restored)
