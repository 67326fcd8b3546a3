"""A named list of recipes. It is here so that a family can make one without importing a tool."""

from collections.abc import Sequence

import attrs


@attrs.frozen
class Suite:
    """Recipes that `accept` runs together. Return it from `perf_recipes_suites`.

    Suites of one name are joined, so each family can bring its own part.
    """

    name: str
    """What `--suite` calls it."""
    recipes: Sequence[str]
    """The recipes' names, for any GPU types. A cluster runs those of its own type."""
