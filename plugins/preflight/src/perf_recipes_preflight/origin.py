"""Finding the recipe that a config started from."""

from perf_recipes import ConfigContainer, RecipeError, Registry, registry


def registry_of(config: ConfigContainer) -> Registry:
    """Return a registry with the plugins that made this config."""
    return registry if config.plugins is registry.plugins else Registry(config.plugins)


def recipe_of(config: ConfigContainer) -> ConfigContainer | None:
    """Return the recipe that a config started from, or None if that is not installed."""
    if not config.origin:
        return None
    try:
        return registry_of(config).get(config.origin)
    except RecipeError:
        return None
