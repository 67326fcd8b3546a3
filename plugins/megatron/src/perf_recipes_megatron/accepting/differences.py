"""How a job's config differs from its recipe, beyond what its cluster and its size bring about."""

import contextlib
import io

import attrs

from perf_recipes import ConfigContainer, RecipeError, registry
from perf_recipes_cli import ConfigRequest
from perf_recipes_preflight import spell


def changes_from_recipe(config: ConfigContainer) -> list[str]:
    """Return them as overrides, such as `model.num_layers=4`. A config may have no recipe."""
    recipe = _recipe_on(config)
    if recipe is None:
        return []
    has_stand_in = (
        config.tokenizer.tokenizer_type == "NullTokenizer"
        and config.vocab_size == recipe.vocab_size
    )
    expected = ("cluster.", "tokenizer.") if has_stand_in else ("cluster.",)
    return [
        f"{key}={spell(value)}"
        for key, (_, value) in recipe.diff(config).items()
        if not key.startswith(expected)
    ]


def _recipe_on(config: ConfigContainer) -> ConfigContainer | None:
    """Return the config's recipe as `accept` would run it on the same cluster."""
    if not config.origin or config.origin not in registry.names():
        return None
    cluster, recipe = config.cluster, registry.get(config.origin)
    described = recipe.diff(config).keys() & {
        "cluster.gpus_per_node", "cluster.fabric", "cluster.nic_gbit_per_second",
    }  # fmt: skip
    settings = config.settings()
    request = ConfigRequest(
        source=config.origin,
        overrides=tuple(f"{key}={spell(settings[key])}" for key in sorted(described)),
        gpu=cluster.gpu,
        engine=cluster.engine,
    )
    # Without the overrides, the recipe may be unable to run at this size.
    for gpus in (cluster.num_gpus, None):
        with contextlib.suppress(RecipeError), contextlib.redirect_stderr(io.StringIO()):
            return attrs.evolve(request, gpus=gpus).resolve(recipe.copy()).config
    return recipe
