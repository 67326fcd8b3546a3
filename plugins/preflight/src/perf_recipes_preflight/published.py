"""The published result that a config can be held against."""

from perf_recipes import ConfigContainer, Published, registry
from perf_recipes_preflight.adapt.moving import for_engine


def published_for(config: ConfigContainer) -> Published | None:
    """As the registry's, but a recipe stays itself without the switches that its release lacks."""
    restored = config.copy()
    if config.origin in registry.names():
        recipe, settings = registry.get(config.origin or ""), config.settings()
        replaced = recipe.diff(for_engine(recipe, config.cluster.engine))
        restored.update({k: old for k, (old, new) in replaced.items() if settings.get(k) == new})
    return registry.published_for(restored)
