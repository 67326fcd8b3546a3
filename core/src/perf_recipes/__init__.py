"""Tuned training recipes for Megatron Bridge: the config, its files and the registry."""

from perf_recipes.architectures import Architecture
from perf_recipes.catalog import Registry, registry
from perf_recipes.config.cluster import Cluster
from perf_recipes.config.container import ConfigContainer
from perf_recipes.config.data import Dataset, Tokenizer
from perf_recipes.config.model import Model
from perf_recipes.config.overrides import parse_overrides
from perf_recipes.config.precision import MixedPrecision, Precision, known_precisions
from perf_recipes.config.repeats import expand_repeats
from perf_recipes.config.spellings import OWNERS
from perf_recipes.config.training import Lora
from perf_recipes.config.values import MAX_COUNT, Count, Natural, Range, convert
from perf_recipes.errors import (
    PluginError,
    PluginWarning,
    RecipeError,
    UnknownRecipeError,
    blaming,
    nearest,
    one_of,
)
from perf_recipes.files import (
    MAX_FILE_BYTES,
    SUFFIXES,
    dumps,
    load,
    read_mapping,
    save,
    to_json,
    write_whole,
)
from perf_recipes.hardware import Gpu, find_gpu, known_gpus
from perf_recipes.hookspecs import hookimpl, hookspec
from perf_recipes.kinds.claims import known_kinds, records_by_kind
from perf_recipes.kinds.record import LayerKind
from perf_recipes.naming import TASKS, RecipeName
from perf_recipes.plugins import Plugins, items_of
from perf_recipes.recipes import Published, Recipe, recipe, recipes_by_gpu, recipes_in
from perf_recipes.suites import Suite

__all__ = [
    "MAX_COUNT",
    "MAX_FILE_BYTES",
    "OWNERS",
    "SUFFIXES",
    "TASKS",
    "Architecture",
    "Cluster",
    "ConfigContainer",
    "Count",
    "Dataset",
    "Gpu",
    "LayerKind",
    "Lora",
    "MixedPrecision",
    "Model",
    "Natural",
    "PluginError",
    "PluginWarning",
    "Plugins",
    "Precision",
    "Published",
    "Range",
    "Recipe",
    "RecipeError",
    "RecipeName",
    "Registry",
    "Suite",
    "Tokenizer",
    "UnknownRecipeError",
    "blaming",
    "convert",
    "dumps",
    "expand_repeats",
    "find_gpu",
    "hookimpl",
    "hookspec",
    "items_of",
    "known_gpus",
    "known_kinds",
    "known_precisions",
    "load",
    "nearest",
    "one_of",
    "parse_overrides",
    "read_mapping",
    "recipe",
    "recipes_by_gpu",
    "recipes_in",
    "records_by_kind",
    "registry",
    "save",
    "to_json",
    "write_whole",
]
