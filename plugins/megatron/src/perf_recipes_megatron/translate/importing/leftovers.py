"""What becomes of an imported setting that has no field."""

import math
import re
from typing import Any

from perf_recipes import ConfigContainer
from perf_recipes_megatron.in_job.handoff import COMPUTED_AT_START
from perf_recipes_megatron.launching.secrets import is_harmless_setting, is_plainly_harmless
from perf_recipes_megatron.translate.built_model import built_settings
from perf_recipes_megatron.translate.importing.run import Run, differs
from perf_recipes_megatron.translate.names import name_of
from perf_recipes_preflight import spell

# Whole families of settings that Bridge derives. The single ones have a record in `NAMES`.
_DERIVED_FAMILIES = re.compile(
    r"model\..*(_token_id|init_method|_spec|_spec_transform)|optimizer_config_override_provider.*"
)
# The flags and keys of logging, evaluation, checkpoints, inference and other trainers' models.
# They change neither the memory nor the speed of a training step.
_BOOKKEEPING = re.compile(
    r"(--)?(no-)?(log|tensorboard|wandb|one-logger|app-tag|timing|eval|exit|ckpt|dist-ckpt"
    r"|(save|load)-(interval|optim|rng|dir)"
    r"|adlr|inference|mamba-inference|retro|dino|biencoder|ict|indexer|retriever|img|swin"
    r"|vision-(back|pre)|consumed|skipped|straggler|bert|rl|grpo|query-in|num-classes|iter-per)\b"
    r"|(logger|checkpoint)\."
)
# Words in the names of Bridge's own layer specs that use other kernels than the usual one.
_OTHER_KERNELS = re.compile("local|modelopt|quantization|full_layer")
_OPTIONAL_SECTIONS = ("ft.", "straggler.", "nvrx_")
_SECTIONS_WITH_A_CLASS = ("model", "dataset", "peft")
_MUON_MOMENTUM = "optimizer.muon_momentum"
_LONGEST_VALUE = 60


def place_leftovers(config: ConfigContainer, run: Run, leftovers: dict[str, Any]) -> list[str]:
    """Pass through what Bridge takes, and note in `model.not_imported` what else may matter.

    Returns the rest, which is lost and changes neither memory nor speed.
    """
    lost, fields, baseline = dict(run.unknown), config.settings(), _baseline(config, run)
    for key, value in leftovers.items():
        if key in fields:  # Its field has refused the value.
            lost[key] = value
        elif not (_matters(key, value, run, baseline) or _is_taken_out(key, value, config)):
            continue
        elif _can_pass_through(key, value, run):
            config.passthrough[key] = value
        else:
            lost[key] = value
    harmless: list[str] = []
    for name, value in lost.items():
        is_known = name in fields or _engine_has(name, run)
        entries = harmless if _BOOKKEEPING.match(name) else config.model.not_imported
        entries.append(_describe(name, value, is_known=is_known))
    return harmless


def _baseline(config: ConfigContainer, run: Run) -> dict[str, Any]:
    """Return the values that a job of this config would have without any pass-through."""
    baseline = {f"model.{name}": value for name, value in built_settings(config).items()}
    if "muon" in (config.optimizer.optimizer or ""):  # Megatron-LM's default is not Bridge's.
        baseline[_MUON_MOMENTUM] = run.engine.defaults[_MUON_MOMENTUM]
    return baseline


def _matters(key: str, value: Any, run: Run, baseline: dict[str, Any]) -> bool:
    """Whether the engine would do something else without this setting."""
    name = name_of(key)
    if value is None or key in COMPUTED_AT_START or value in name.usual_values:
        return False
    if name.is_derived or _DERIVED_FAMILIES.fullmatch(key):
        return key.endswith("_spec") and _is_unusual_spec(value)
    if name.read_only_with and not run.values.get(name.read_only_with):
        return False
    if name.defaults_to:
        usual = run.values.get(name.defaults_to, run.engine.defaults.get(name.defaults_to))
        return differs(value, usual) and value != run.defaults.get(key)
    if key in baseline:
        return differs(value, baseline[key])
    return differs(value, run.defaults.get(key)) and differs(value, run.engine.defaults.get(key))


def _is_taken_out(key: str, value: Any, config: ConfigContainer) -> bool:
    """Whether the run has null for a setting that its Hugging Face values would fill in."""
    architecture, name = config.model.architecture, key.removeprefix("model.")
    if value is not None or not architecture:
        return False
    return name in architecture.builds and bool(architecture.hf_keys.get(name))


def _is_unusual_spec(spec: Any) -> bool:
    is_users_own_code = isinstance(spec, dict)
    return is_users_own_code or bool(_OTHER_KERNELS.search(str(spec)))


def _can_pass_through(key: str, value: Any, run: Run) -> bool:
    if not _is_plain_data(value) or key.endswith("_spec"):
        return False
    if key in run.engine.defaults:
        return is_harmless_setting(key, value)
    return key.startswith(_OPTIONAL_SECTIONS) and is_plainly_harmless(key, value)


def _engine_has(name: str, run: Run) -> bool:
    """Whether a name is one of Megatron-LM's flags, or one of Bridge's keys or sections."""
    if name.startswith("--"):
        return name.removeprefix("--").replace("-", "_") in run.engine.arguments
    return name in run.engine.defaults or name in _SECTIONS_WITH_A_CLASS


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, dict):
        return "_target_" not in value and all(map(_is_plain_data, value.values()))
    if isinstance(value, list):
        return all(map(_is_plain_data, value))
    if isinstance(value, float):
        return not math.isnan(value)
    return value is None or isinstance(value, str | int)


def _describe(name: str, value: Any, *, is_known: bool) -> str:
    """Return a flag or key, with its value shortened if that is known to be harmless."""
    if isinstance(value, dict) and "_target_" in value:  # Code is named without its arguments.
        value, is_known = str(value["_target_"]), True
    is_harmless = is_harmless_setting if is_known else is_plainly_harmless
    if value is True or not is_harmless(name, value):
        return name
    text = spell(value)
    if len(text) > _LONGEST_VALUE:
        text = f"{text[:_LONGEST_VALUE]}..."
    return f"{name} {text}"
