"""A recipe function, and what is known about it."""

import importlib.util
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import attrs

from perf_recipes.config.container import ConfigContainer
from perf_recipes.config.precision import known_precisions
from perf_recipes.config.values import Positive, type_fault
from perf_recipes.errors import RecipeError
from perf_recipes.naming import RecipeName, naming_fault, short_name
from perf_recipes.plugins import Plugins, installed_plugins, using
from perf_recipes.same_speed import has_same_speed

RecipeFunction = Callable[[], ConfigContainer]
_Function = TypeVar("_Function", bound=RecipeFunction)
_DETAILS = "__perf_recipe__"


@attrs.frozen(kw_only=True)
class Published:
    """A measurement of a recipe's layout that someone has published."""

    tokens_per_second_per_gpu: Positive
    source: str
    model_tflops_per_gpu: Positive | None = None
    peak_allocated_bytes: Positive | None = None
    container: str | None = None
    switches: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    """The settings of the measured run that differ from the recipe's."""


def recipe(
    *, aliases: str | Iterable[str] = (), published: Published | None = None, note: str = ""
) -> Callable[[_Function], _Function]:
    """Decorate a recipe function with other names, a published result or a note."""
    names = tuple(map(short_name, [aliases] if isinstance(aliases, str) else aliases))

    def annotate(function: _Function) -> _Function:
        setattr(function, _DETAILS, {"aliases": names, "published": published, "note": note})
        return function

    return annotate


def recipes_in(*modules: types.ModuleType) -> list[RecipeFunction]:
    """Return the public `*_config` functions that these modules define."""
    return [
        function
        for module in modules
        for name, function in vars(module).items()
        if name.endswith("_config")
        and not name.startswith("_")
        and getattr(function, "__module__", None) == module.__name__
        and function.__name__ == name
    ]


def recipes_by_gpu(
    package: str, modules: Mapping[str, str], gpus: Iterable[str], name: str | None
) -> list[RecipeFunction]:
    """Return the recipes in the modules `<package>.<gpu>.<module>`.

    `modules` maps the start of a recipe's name to its module. Given a `name`, only the module that
    can have that recipe is imported, which keeps a lookup fast.
    """
    wanted = dict.fromkeys(
        f"{package}.{gpu}.{module}"
        for gpu in gpus
        for start, module in modules.items()
        if name is None or (name.startswith(start) and f"gpu_{gpu}_" in name)
    )
    return recipes_in(*map(importlib.import_module, filter(importlib.util.find_spec, wanted)))


@attrs.frozen
class Recipe:
    """A registry's record of one recipe."""

    name: str
    parts: RecipeName
    family: str
    function: RecipeFunction
    aliases: tuple[str, ...] = ()
    published: Published | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.instance_of(Published))
    )
    note: str = attrs.field(default="", converter=str)
    plugins: Plugins = attrs.field(default=installed_plugins, eq=False, repr=False)

    @classmethod
    def of(
        cls, function: RecipeFunction, family: str, plugins: Plugins = installed_plugins
    ) -> "Recipe":
        full_name = getattr(function, "__name__", repr(function))
        fault = (
            naming_fault(full_name, known_precisions(plugins))
            if callable(function)
            else "is not a function"
        )
        parts = RecipeName.parse(short_name(full_name))
        if fault or parts is None:
            raise RecipeError(f"recipe {full_name} {fault}")
        details = getattr(function, _DETAILS, {})
        record = cls(short_name(full_name), parts, family, function, plugins=plugins, **details)
        if record.published and (fault := type_fault(record.published)):
            raise RecipeError(f"recipe {full_name}, in its published result: {fault}")
        return record

    def __str__(self) -> str:
        return self.name

    @property
    def summary(self) -> str:
        """The first line of the function's docstring."""
        return (self.function.__doc__ or "").strip().partition("\n")[0]

    def build(self) -> ConfigContainer:
        """Return a fresh config."""
        try:
            with using(self.plugins):
                config = self.function()
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise RecipeError(f"recipe {self} of plugin {self.family} failed: {cause}") from error
        if not isinstance(config, ConfigContainer):
            raise RecipeError(f"recipe {self} returned {config!r}, not a ConfigContainer")
        config.origin = self.name
        config._move_to(self.plugins)
        return config

    def published_runs(self) -> list[ConfigContainer]:
        """Return the configs that have its published result: its own, and the one measured."""
        if self.published is None:
            return []
        runs = [self.build()]
        if self.published.switches:
            runs.append(runs[0].copy())
            runs[1].update(self.published.switches)
        return runs

    def is_published_run(self, config: ConfigContainer) -> bool:
        """Return whether a config is one of those, but for settings that cannot change speed."""
        return any(has_same_speed(run, config) for run in self.published_runs())
