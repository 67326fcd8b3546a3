"""The registry: every plugin's recipes, by name."""

import contextlib
from collections.abc import Mapping
from typing import Any

import pluggy

from perf_recipes import hookspecs, tuning
from perf_recipes.architectures import Architecture, known_architectures, vouched_architecture
from perf_recipes.config.container import ConfigContainer
from perf_recipes.config.model import Model
from perf_recipes.errors import RecipeError, UnknownRecipeError
from perf_recipes.naming import explain_unknown, short_name
from perf_recipes.plugins import Plugin, Plugins, installed_plugins, items_of, using
from perf_recipes.recipes import Published, Recipe


class Registry:
    """The recipes of the installed plugins, or of the plugin objects that are given by name."""

    def __init__(self, plugins: Plugins | Mapping[str, object] | None = None) -> None:
        self.plugins = plugins if isinstance(plugins, Plugins) else Plugins(plugins)
        self.plugins.known_hooks.update(vars(hookspecs))
        self._asked: set[tuple[pluggy.HookImpl, str | None]] = set()
        self._claims: dict[str, list[tuple[Plugin, Recipe]]] = {}

    def get(self, name: str | Recipe) -> ConfigContainer:
        """Return a fresh config of a recipe, by its name or an alias. "_config" is optional."""
        return self.recipe(str(name)).build()

    def recipe(self, name: str) -> Recipe:
        """Return the record of a recipe, by its name or an alias."""
        short = short_name(name)
        claims = self._load(short).get(short) or self._load().get(short, [])
        if len(claims) > 1:
            raise UnknownRecipeError(self._conflict(short))
        if not claims:
            recipes = self.find()
            known = {recipe.name: recipe.parts for recipe in recipes}
            reason = explain_unknown(short, known, {r.family for r in recipes})
            raise UnknownRecipeError(f"no recipe {name!r}: {reason}")
        _, recipe = claims[0]
        return recipe

    def names(self) -> list[str]:
        """Return every recipe's name, sorted, without "_config" and without aliases."""
        return [recipe.name for recipe in self.find()]

    def find(
        self,
        *,
        family: str | None = None,
        model: str | None = None,
        task: str | None = None,
        gpu: str | None = None,
        precision: str | None = None,
        num_gpus: int | None = None,
    ) -> list[Recipe]:
        """Return the records that match every filter that is given, sorted by name."""
        task = "lora" if task == "peft" else task
        filters = (family, model, task, num_gpus, gpu, precision)
        found = []
        for name, claims in sorted(self._load().items()):
            _, recipe = claims[0]
            is_usable = name == recipe.name and len(claims) == 1  # No alias, and no conflict.
            if is_usable and _matches(filters, (recipe.family, *recipe.parts)):
                found.append(recipe)
        return found

    def published_for(self, config: ConfigContainer) -> Published | None:
        """Return the published result of the recipe that `config` is, at this size, if any."""
        for recipe in self.find(gpu=config.cluster.gpu, num_gpus=config.cluster.num_gpus):
            with contextlib.suppress(RecipeError):  # Someone else's broken recipe is not this one.
                if recipe.is_published_run(config):
                    return recipe.published
        return None

    @property
    def architectures(self) -> dict[str, Architecture]:
        """The Hugging Face architectures that a plugin vouches for, by name."""
        return known_architectures(self.plugins)

    def from_hf(self, hf_config: Mapping[str, Any]) -> ConfigContainer:
        """Return a config for the values of a `config.json`, if a plugin knows its architecture."""
        hook = hookspecs.perf_recipes_model_from_hf
        if not hf_config.get("architectures"):
            model_type = hf_config.get("model_type")
            names = [a.name for a in self.architectures.values() if a.model_type == model_type]
            if len(names) == 1:
                hf_config = {**hf_config, "architectures": names}
        with using(self.plugins):
            for plugin, config in self.plugins.call(hook, may_refuse=True, hf_config={**hf_config}):
                if isinstance(config, ConfigContainer):
                    return _without_a_recipe(config)
                plugin.report(f"{hook.__name__} gave {config!r}, which is no ConfigContainer")
            if vouched_architecture(hf_config, self.plugins):
                config = tuning.benchmark(Model.from_hf(hf_config), 8, "h100", "bf16")
                config.train.global_batch_size = 64
                return config
        raise RecipeError(self._why_unknown(hf_config))

    def _why_unknown(self, hf_config: Mapping[str, Any]) -> str:
        names, model_type = hf_config.get("architectures"), hf_config.get("model_type")
        refusal = f"no installed family knows the architecture {names} (model_type {model_type!r})."
        if not (names or model_type):
            return 'this config has neither "architectures" nor "model_type".'
        if not names:
            refusal = (
                "this config names no architecture, and no installed family can tell it from the "
                f"model_type {model_type!r}."
            )
        for known in self.architectures.values():
            if names == [known.name] or (not names and model_type == known.model_type):
                return (
                    f"{refusal}\n  fix: if it is that model, give its config.json both "
                    f'"architectures": ["{known.name}"] and "model_type": "{known.model_type}"'
                )
        hook = hookspecs.perf_recipes_explain_unknown_model
        answers = self.plugins.call(hook, hf_config={**hf_config})
        return " ".join([refusal, *(str(answer) for _, answer in answers)])

    def _load(self, name: str | None = None) -> dict[str, list[tuple[Plugin, Recipe]]]:
        """Load all recipes, or at least those of this name. Returns who claims each name."""
        # Not a one-time step: a plugin may use the registry while it is itself being loaded.
        with self.plugins.lock:
            for plugin, hook in self.plugins.implementations(hookspecs.perf_recipes_register):
                wanted = name if hook.argnames or hook.kwargnames else None
                if self._asked.isdisjoint({(hook, None), (hook, wanted)}):
                    self._asked.add((hook, wanted))
                    answer, _ = self.plugins.ask(plugin, hook, {"name": wanted})
                    for function in items_of(answer):
                        self._add(plugin, function)
            return self._claims

    def _add(self, plugin: Plugin, function: Any) -> None:
        try:
            recipe = Recipe.of(function, plugin.name, self.plugins)
        except (RecipeError, TypeError) as error:
            plugin.report(str(error.args[0]))
            return
        for name in dict.fromkeys((recipe.name, *recipe.aliases)):
            claims = self._claims.setdefault(name, [])
            if all(other.function is not function for _, other in claims):
                claims.append((plugin, recipe))
                if len(claims) > 1:
                    for claimant, _ in claims:
                        claimant.report(self._conflict(name))

    def _conflict(self, name: str) -> str:
        claimants = " and ".join(sorted(str(plugin) for plugin, _ in self._claims[name]))
        return f"the name {name} is claimed by {claimants}; uninstall or block one"


def _without_a_recipe(config: ConfigContainer) -> ConfigContainer:
    """With no recipe to compare with, a family's intervals would pass for the user's own."""
    usual = ConfigContainer()
    config.origin = None
    config.checkpoint.save_interval = usual.checkpoint.save_interval
    config.validation.eval_interval = usual.validation.eval_interval
    return config


def _matches(filters: tuple[object, ...], values: tuple[object, ...]) -> bool:
    return all(
        wanted is None or str(wanted).lower() == str(value).lower()
        for wanted, value in zip(filters, values, strict=False)
    )


registry = Registry(installed_plugins)
"""The Registry of the installed plugins."""
