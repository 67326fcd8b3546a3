"""Builds Megatron Bridge's ConfigContainer from plain data, for the release that is installed."""

import copy
import dataclasses
import importlib.metadata
import re
import warnings
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import handoff_dataset, handoff_fields, handoff_model
else:
    import handoff_dataset
    import handoff_fields
    import handoff_model

Settings = dict[str, Any]
HandoffError = handoff_fields.HandoffError
# These tell the job what to do, and are no settings of the engine.
OF_THE_JOB = ("train.fit_batch_to_data", "dataset.text_column")
_DATA_PARALLEL_OVERLAP = ("overlap_grad_reduce", "overlap_param_gather", "bucket_size")
_PIPELINE_SENDS = ("overlap_p2p_comm", "batch_p2p_comm")
COMPUTED_AT_START = (
    "scheduler.lr_decay_steps", "scheduler.lr_warmup_steps", "scheduler.wd_incr_steps",
    "scheduler.wsd_decay_steps", "comm_overlap.data_parallel_size", "dataset.tokenizer",
    "tokenizer.tensor_model_parallel_size", "tokenizer.make_vocab_size_divisible_by",
    "tokenizer.rank",
)  # fmt: skip
_PLAIN_SECTIONS = {
    "train": "TrainingConfig",
    "validation": "ValidationConfig",
    "optimizer": "OptimizerConfig",
    "scheduler": "SchedulerConfig",
    "ddp": "DistributedDataParallelConfig",
    "tokenizer": "TokenizerConfig",
    "checkpoint": "CheckpointConfig",
    "logger": "LoggerConfig",
    "rng": "RNGConfig",
    "rerun_state_machine": "RerunStateMachineConfig",
    "dist": "DistributedInitConfig",
}
_OPTIONAL_SECTIONS = {
    "profiling": "ProfilingConfig",
    "ft": "FaultToleranceConfig",
    "straggler": "StragglerDetectionConfig",
    "nvrx_straggler": "NVRxStragglerDetectionConfig",
    "inprocess_restart": "InProcessRestartConfig",
    "tensor_inspect": "TensorInspectConfig",
}


def build_config(settings: Settings, environment: dict[str, str]) -> Any:
    """Return Bridge's own config, not yet finalized, for the sections of a saved config."""
    settings = copy.deepcopy(settings)
    meant = settings["cluster"].get("engine", "")
    known = settings.setdefault("releases", {}).get(meant)
    version = _engine_version(" or ".join(known["versions"]) if known else meant)
    _fit_release(settings, version)
    try:
        return _container(settings, environment)
    except ImportError as error:
        message = f"Megatron Bridge {version} lacks something that perf-recipes needs: {error}"
        raise HandoffError(message) from error


def _fit_release(settings: Settings, version: str) -> None:
    """Adapt the settings to the installed version of Bridge, or refuse it.

    `settings["releases"]` has what `check` says of this config under each known release.
    """
    releases, meant = settings["releases"], settings["cluster"].get("engine")
    numbers = re.findall(r"\d+", version)
    name = ".".join(numbers[:2])
    release = releases.get(name)
    if release is None or ".".join(numbers[:3]) not in release["versions"]:
        tested = ", ".join(tested for known in releases.values() for tested in known["versions"])
        _warn(
            f"Megatron Bridge {version} is untested, and is tried by the settings that it has. "
            f"perf-recipes is tested with {tested}"
        )
    if release is None:
        return
    found = f"this config is for Megatron Bridge {meant}, and {version} is installed"
    if release["errors"]:
        raise HandoffError("\n".join([f"{found}.", *release["errors"]]))
    if name != meant:
        _warn("\n".join([f"{found}, which can run it too.", *release["warnings"]]))
    for key, value in release["settings"].items():
        section, field = key.split(".")
        if key not in settings["passthrough"]:
            settings[section][field] = value


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)


def _container(settings: Settings, environment: dict[str, str]) -> Any:
    from megatron.bridge.peft.lora import LoRA
    from megatron.bridge.training import config as bridge
    from megatron.bridge.training.mixed_precision import MixedPrecisionConfig

    for section, name in (key.split(".") for key in OF_THE_JOB):
        settings[section].pop(name, None)
    for key, (bridge_key, is_moved) in settings["places"].items():
        section, name = key.split(".")
        bridge_section, bridge_name = bridge_key.split(".")
        settings[bridge_section][bridge_name] = settings[section][name]
        if is_moved:
            del settings[section][name]
    sections = {
        name: handoff_fields.fill(name, getattr(bridge, kind)(), settings[name])
        for name, kind in _PLAIN_SECTIONS.items()
    }
    config = bridge.ConfigContainer(
        model=handoff_model.build(settings["model"], settings["derived_by_engine"]),
        dataset=handoff_dataset.build(
            settings["dataset"], settings["model"], settings.get("row_columns")
        ),
        mixed_precision=handoff_fields.fill(
            "mixed_precision", MixedPrecisionConfig(), settings["mixed_precision"]
        ),
        comm_overlap=_comm_overlap(settings["comm_overlap"], settings["passthrough"]),
        peft=LoRA(**settings["peft"]) if settings["peft"] else None,
        env_vars=dict(environment),
        **sections,
    )
    if split := settings.get("pattern_split"):
        handoff_model.mark_pattern(config.model, split["chunks"], split["layout"])
    config.train.train_iters = settings["train"]["train_iters"]
    # Slurm signals every process of a job, and a data loader that dies takes its rank with it.
    config.train.exit_signal_handler_for_dataloader = config.train.exit_signal_handler
    is_packed = getattr(config.dataset, "enable_offline_packing", False)
    uses_nccl_ep = settings["model"]["moe_flex_dispatcher_backend"] == "ncclep"
    if (
        is_packed
        and uses_nccl_ep
        and "max_seq_length_per_sample" in handoff_fields.field_names(config.model)
    ):
        # That dispatcher sizes its buffers by this, and refuses a pack without it.
        config.model.max_seq_length_per_sample = settings["model"]["seq_length"]
    if provider := settings["passthrough"].pop("dataset.provider", None):
        config.dataset = handoff_dataset.from_provider(provider, settings["model"]["seq_length"])
    for key, value in settings["passthrough"].items():
        _pass_through(config, key, value, settings)
    return config


def _engine_version(needed: str) -> str:
    try:
        importlib.import_module("megatron.bridge")
    except ImportError as error:
        raise HandoffError(
            f"Megatron Bridge {needed} is needed here, and does not import ({error}). "
            "Use a NeMo container, or install megatron-bridge."
        ) from error
    found = next(iter(importlib.metadata.distributions(name="megatron-bridge")), None)
    return found.version if found else "of an unknown version"


def _comm_overlap(settings: Settings, passthrough: Settings) -> Any:
    from megatron.bridge.training import comm_overlap

    given = {name for name, value in settings.items() if value is not None}
    given |= {key for key in passthrough if key.startswith("comm_overlap.")}
    # These also reach Bridge through `ddp` and `model`, so alone they need no section.
    others = given - set(_DATA_PARALLEL_OVERLAP)
    if not others or others == set(_PIPELINE_SENDS):
        return None
    if preset := settings["tp_comm_overlap_cfg"]:
        if not preset.startswith("userbuffers_") or not hasattr(comm_overlap, preset):
            raise HandoffError(f"Megatron Bridge has no TP overlap preset {preset}")
        settings["tp_comm_overlap_cfg"] = copy.deepcopy(getattr(comm_overlap, preset))
    return handoff_fields.fill(
        "comm_overlap", comm_overlap.CommOverlapConfig(tp_comm_overlap=False), settings
    )


def _pass_through(config: Any, key: str, value: Any, settings: Settings) -> None:
    from megatron.bridge.training import config as bridge

    section, *path, name = key.split(".")
    if winner := _overwritten_by(config, section, name):
        raise HandoffError(f"+{key} would be overwritten at start-up by {winner}")
    if not path and name in (settings.get(section) or ()):
        raise HandoffError(f"+{key} has a field of its own: set {key} without the +")
    if section in _OPTIONAL_SECTIONS and getattr(config, section) is None:
        setattr(config, section, getattr(bridge, _OPTIONAL_SECTIONS[section])())
    target = config
    for part in (section, *path):
        target = getattr(target, part, None)
        if not dataclasses.is_dataclass(target):
            raise HandoffError(f"+{key}: this Bridge config has no section {part}")
    known = handoff_fields.field_names(target)
    if value is not None or name in known:  # What is off needs no field.
        handoff_fields.set_field(target, key, value, known)


def _overwritten_by(config: Any, section: str, name: str) -> str | None:
    if section in ("model", "ddp", "optimizer"):
        for owner in ("mixed_precision", "comm_overlap"):
            if name in handoff_fields.field_names(getattr(config, owner)):
                return f"{owner}.{name}; set that"
    return "a value that Bridge computes" if f"{section}.{name}" in COMPUTED_AT_START else None
