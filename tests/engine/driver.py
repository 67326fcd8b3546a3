"""Starting our configs in the engine, and reading Bridge's configs."""

import dataclasses
import enum
import functools
import tempfile

import transformers

import cpu_engine
from perf_recipes_megatron import to_bridge

ANY_FOLDER = tempfile.gettempdir()


def job(config):
    return cpu_engine.job(config.cluster.gpu, config.cluster.num_gpus)


def with_checkpoint(bridge_config):
    """The engine wants LoRA's checkpoint to exist, but does not open it before training."""
    if bridge_config.peft is not None:
        bridge_config.checkpoint.pretrained_checkpoint = ANY_FOLDER
    return bridge_config


def start(config):
    """Raise what the job would raise before its first step. Returns the resolved Bridge config."""
    with job(config):
        bridge_config = with_checkpoint(to_bridge(config))
        cpu_engine.start(bridge_config, config.cluster.num_gpus)
    return bridge_config


def flatten(value, key=""):
    """Every dataclass field below `value`, by dotted key, in a form that compares by content."""
    if isinstance(value, transformers.PretrainedConfig):
        ignored = ("_name_or_path", "transformers_version")
        return {f"{key}.{k}": v for k, v in value.to_dict().items() if k not in ignored}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        flat = {f"{key}.__class__": type(value).__name__}
        for field in dataclasses.fields(value):
            child = key if field.name == "transformer" else f"{key}.{field.name}".lstrip(".")
            flat = flatten(getattr(value, field.name, None), child) | flat
        return flat
    if isinstance(value, functools.partial):
        value = (value.func, value.keywords)
    elif hasattr(value, "flatten_layout"):
        value = value.layout
    elif callable(value) and not isinstance(value, enum.Enum):
        value = getattr(value, "__qualname__", value)
    return {key: value}
