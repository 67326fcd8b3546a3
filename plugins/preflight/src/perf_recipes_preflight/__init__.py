"""Megatron Bridge's rules, without the engine: check a config, and adapt it."""

from perf_recipes_preflight.adapting import follow_tp_preset, move, scale, settle
from perf_recipes_preflight.checks import ConfigError, check, layout_is_valid, require_no_errors
from perf_recipes_preflight.hookspecs import perf_recipes_check as check_hookspec
from perf_recipes_preflight.layout import KEYS, Layout, as_settings
from perf_recipes_preflight.pipeline import (
    balanced_split,
    chunk_sizes,
    layout_string,
    main_pattern,
)
from perf_recipes_preflight.problems import Problem, as_overrides, spell
from perf_recipes_preflight.remedies import divisors, multiples_around
from perf_recipes_preflight.rulebook import CONFIG_RULES, ENGINE, LAYOUT_RULES
from perf_recipes_preflight.rules.overlap import overlaps_tp
from perf_recipes_preflight.rules.shapes import splits_sequence
from perf_recipes_preflight.training import DEFAULT_CHECKPOINT_DIR, DEFAULT_STEPS, for_training

__all__ = [
    "CONFIG_RULES",
    "DEFAULT_CHECKPOINT_DIR",
    "DEFAULT_STEPS",
    "ENGINE",
    "KEYS",
    "LAYOUT_RULES",
    "ConfigError",
    "Layout",
    "Problem",
    "as_overrides",
    "as_settings",
    "balanced_split",
    "check",
    "check_hookspec",
    "chunk_sizes",
    "divisors",
    "follow_tp_preset",
    "for_training",
    "layout_is_valid",
    "layout_string",
    "main_pattern",
    "move",
    "multiples_around",
    "overlaps_tp",
    "require_no_errors",
    "scale",
    "settle",
    "spell",
    "splits_sequence",
]
