"""The suites that plugins bring, and their recipes for a GPU type."""

from collections.abc import Sequence

from perf_recipes import Recipe, RecipeError, Suite, find_gpu, known_gpus, one_of, registry
from perf_recipes_megatron import hookspecs

DEFAULT_SUITES = ("exemplar", "published")
SMALL_SUITE = "small"


def installed_suites() -> dict[str, list[Recipe]]:
    suites: dict[str, list[Recipe]] = {}
    for plugin, suite in registry.plugins.collect(hookspecs.perf_recipes_suites):
        if not _is_suite(suite):
            plugin.report(
                f"perf_recipes_suites gave {suite!r}, which is no Suite of a name and a list of "
                "recipes' names"
            )
            continue
        recipes = suites.setdefault(suite.name, [])
        for name in suite.recipes:
            try:
                recipes.append(registry.recipe(name))
            except RecipeError as error:
                plugin.report(f"the suite {suite.name} goes without one recipe: {error}")
    return suites


def recipes_for(gpu: str, names: Sequence[str]) -> list[Recipe]:
    """Return the suites' recipes for a GPU type or, failing that, for another of its generation."""
    suites = installed_suites()
    for name in names:
        if name not in (*suites, *DEFAULT_SUITES, SMALL_SUITE):
            raise RecipeError(f"no suite {name!r} is installed; choose {one_of(sorted(suites))}")
    recipes = {recipe.name: recipe for name in names for recipe in suites.get(name, ())}
    own = find_gpu(gpu)
    siblings = [
        other.name
        for other in known_gpus().values()
        if other.compute_capability == own.compute_capability
        and other.gpus_per_node == own.gpus_per_node
    ]
    for candidate in (own.name, *siblings):
        found = [recipes[name] for name in sorted(recipes) if recipes[name].parts.gpu == candidate]
        if found:
            return found
    others = [name for name in suites if any(r.parts.gpu == own.name for r in suites[name])]
    advice = f", or give --suite {one_of(others)}" if others else ""
    raise RecipeError(
        f"there is no recipe for {own.name} in the suite {one_of(names)}; name the recipes or "
        f"config files to run{advice}"
    )


def _is_suite(suite: object) -> bool:
    return (
        isinstance(suite, Suite)
        and isinstance(suite.name, str)
        and isinstance(suite.recipes, list | tuple)
        and all(isinstance(name, str) for name in suite.recipes)
    )
