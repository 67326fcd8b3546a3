"""Check a config against Megatron Bridge's rules, and adapt it, without Megatron Bridge."""

from perf_recipes_preflight import hookspecs
from perf_recipes_preflight.adapt.identity import can_reshard, training_of
from perf_recipes_preflight.adapt.moving import (
    follow_tp_preset,
    for_engine,
    for_export,
    keeps_its_batch,
    move,
    scale,
    settle,
)
from perf_recipes_preflight.adapt.real_runs import (
    DEFAULT_CHECKPOINT_DIR,
    DEFAULT_STEPS,
    FINE_TUNING_BATCH,
    fine_tuning_batch,
    for_training,
    set_epochs,
    set_steps,
    use_training_numerics,
    with_paths,
)
from perf_recipes_preflight.adapt.stages import for_stage, holds_weights, saved_step
from perf_recipes_preflight.adapt.tasks import (
    TASKS,
    for_task,
    has_processor,
    has_task,
    has_tokenizer,
    with_weights,
)
from perf_recipes_preflight.checks import (
    ConfigError,
    check,
    check_memory,
    layout_is_valid,
    layout_judge,
    persists,
    require_no_errors,
)
from perf_recipes_preflight.engine.images import implied_engine, nemo_tag
from perf_recipes_preflight.engine.presets import matching_preset
from perf_recipes_preflight.engine.releases import (
    NEMO_IMAGES,
    RELEASES,
    is_built_as_hybrid,
    release_of,
)
from perf_recipes_preflight.hf_findings import unaccounted_keys, unconvertible_values
from perf_recipes_preflight.hf_values import architecture_of, rope_of, text_values
from perf_recipes_preflight.hookspecs import perf_recipes_check as check_hookspec
from perf_recipes_preflight.layers.attention import ATTENTION, has_ordinary_attention, kernel_rules
from perf_recipes_preflight.layers.kinds import (
    is_size,
    kinds_of,
    matmuls_of,
    rules_by_kind,
    unjudged_kinds,
    why_unplaced,
)
from perf_recipes_preflight.layers.record import LayerRules, Matmul
from perf_recipes_preflight.layout import KEYS, SPLIT_FIELDS, Layout, as_settings
from perf_recipes_preflight.origin import recipe_of, registry_of
from perf_recipes_preflight.passthroughs import follow_batch, own_evaluation_batch, retain_interval
from perf_recipes_preflight.pipeline import (
    balanced_split,
    chunk_sizes,
    layout_string,
    main_pattern,
)
from perf_recipes_preflight.problems import Problem, Remedy, as_overrides, spell
from perf_recipes_preflight.published import PublishedMatch, published_for, published_match
from perf_recipes_preflight.remedies import divisors, multiples_around
from perf_recipes_preflight.rulebook import (
    ENGINE,
    Finding,
    Rule,
    error,
    layout_error,
    rules_in,
    warning,
)
from perf_recipes_preflight.rules.optimizer import weight_shard_replicas
from perf_recipes_preflight.rules.overlap import overlaps_tp
from perf_recipes_preflight.rules.shapes import splits_sequence
from perf_recipes_preflight.rules.switches import export_problem
from perf_recipes_preflight.rules.tasks import names_rows
from perf_recipes_preflight.segments import holds_expert_groups, nvlink_gpus, segment_nodes
from perf_recipes_preflight.selection import CONFIG_RULES, LAYOUT_RULES
from perf_recipes_preflight.switches.judging import (
    doubts,
    drop_doubtful,
    given_up,
    is_real_run,
    known_switches,
    turn_off,
)
from perf_recipes_preflight.switches.record import EVERY_TRAIT, TRAINED, Harm, Switch, Trait

__all__ = [
    "ATTENTION",
    "CONFIG_RULES",
    "DEFAULT_CHECKPOINT_DIR",
    "DEFAULT_STEPS",
    "ENGINE",
    "EVERY_TRAIT",
    "FINE_TUNING_BATCH",
    "KEYS",
    "LAYOUT_RULES",
    "NEMO_IMAGES",
    "RELEASES",
    "SPLIT_FIELDS",
    "TASKS",
    "TRAINED",
    "ConfigError",
    "Finding",
    "Harm",
    "LayerRules",
    "Layout",
    "Matmul",
    "Problem",
    "PublishedMatch",
    "Remedy",
    "Rule",
    "Switch",
    "Trait",
    "architecture_of",
    "as_overrides",
    "as_settings",
    "balanced_split",
    "can_reshard",
    "check",
    "check_hookspec",
    "check_memory",
    "chunk_sizes",
    "divisors",
    "doubts",
    "drop_doubtful",
    "error",
    "export_problem",
    "fine_tuning_batch",
    "follow_batch",
    "follow_tp_preset",
    "for_engine",
    "for_export",
    "for_stage",
    "for_task",
    "for_training",
    "given_up",
    "has_ordinary_attention",
    "has_processor",
    "has_task",
    "has_tokenizer",
    "holds_expert_groups",
    "holds_weights",
    "hookspecs",
    "implied_engine",
    "is_built_as_hybrid",
    "is_real_run",
    "is_size",
    "keeps_its_batch",
    "kernel_rules",
    "kinds_of",
    "known_switches",
    "layout_error",
    "layout_is_valid",
    "layout_judge",
    "layout_string",
    "main_pattern",
    "matching_preset",
    "matmuls_of",
    "move",
    "multiples_around",
    "names_rows",
    "nemo_tag",
    "nvlink_gpus",
    "overlaps_tp",
    "own_evaluation_batch",
    "persists",
    "published_for",
    "published_match",
    "recipe_of",
    "registry_of",
    "release_of",
    "require_no_errors",
    "retain_interval",
    "rope_of",
    "rules_by_kind",
    "rules_in",
    "saved_step",
    "scale",
    "segment_nodes",
    "set_epochs",
    "set_steps",
    "settle",
    "spell",
    "splits_sequence",
    "text_values",
    "training_of",
    "turn_off",
    "unaccounted_keys",
    "unconvertible_values",
    "unjudged_kinds",
    "use_training_numerics",
    "warning",
    "weight_shard_replicas",
    "why_unplaced",
    "with_paths",
    "with_weights",
]
