"""Help for the tests of a recipe plugin."""

from perf_recipes.catalog import Registry
from perf_recipes.recipes import Recipe


def assert_recipes_match_names(plugin: object) -> list[str]:
    """Assert that each of a plugin module's recipes is what its name says. Returns the names."""
    registry = Registry({getattr(plugin, "__name__", "plugin"): plugin})
    recipes = registry.find()
    faults = [problem for loaded in registry.plugins for problem in loaded.problems]
    faults += [f"{recipe}: {fault}" for recipe in recipes for fault in _faults(recipe)]
    if faults or not recipes:
        raise AssertionError("\n".join(faults) or "the plugin registers no recipe")
    return registry.names()


def _faults(recipe: Recipe) -> list[str]:
    config, again = recipe.build(), recipe.build()
    actual = {
        "task": config.task,
        "num_gpus": config.cluster.num_gpus,
        "gpu": config.cluster.gpu,
        "precision": config.mixed_precision.name,
    }
    faults = [
        f"its name says {part} {getattr(recipe.parts, part)}, but its config has {value}"
        for part, value in actual.items()
        if value != getattr(recipe.parts, part)
    ]
    if not recipe.summary:
        faults.append("it has no docstring to serve as its summary")
    if config is again or config != again:
        faults.append("two calls must give equal, separate configs")
    return faults
