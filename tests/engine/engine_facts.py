"""Reads an engine's names and defaults. To rewrite the megatron plugin's copy of them:

bash .ci/with_engine.sh 0.8.0 python tests/engine/engine_facts.py
"""

import argparse
import dataclasses
import enum
import importlib
import importlib.metadata
import json
import os
from pathlib import Path
from types import SimpleNamespace

import torch

from perf_recipes_megatron.translate.importing.run_config import digest_of

RELEASE = ".".join(importlib.metadata.version("megatron-bridge").split(".")[:2])
FOLDER = Path(__file__).parents[2] / "plugins/megatron/src/perf_recipes_megatron/translate/engines"
SECTIONS = {
    "model": "models.transformer_config.TransformerConfig models.gpt.gpt_builder.GPTModelConfig "
    "models.transformer_config.MLATransformerConfig models.hybrid.HybridModelConfig models.gpt_provider.GPTModelProvider "
    "models.qwen_vl.qwen3_vl_provider.Qwen3VLMoEModelProvider",
    "mixed_precision": "training.mixed_precision.MixedPrecisionConfig",
    "comm_overlap": "training.comm_overlap.CommOverlapConfig",
    "peft": "peft.lora.LoRA",
    "dataset.offline_packing_specs": "data.packing.config.PackedSequenceSpecs",
    "dataset.hf_dataset": "data.sources.hf.HFDatasetSourceConfig",
    "dataset.preprocessing": "data.sft_processing.PromptCompletionSFTPreprocessingConfig",
    "dataset": "training.config.GPTDatasetConfig training.config.GPTSFTDatasetConfig training.config.MockVLMSFTDatasetConfig",
    **{
        section: f"training.config.{name}Config"
        for section, name in {
            "train": "Training", "validation": "Validation", "optimizer": "Optimizer", "scheduler": "Scheduler",
            "ddp": "DistributedDataParallel", "tokenizer": "Tokenizer", "checkpoint": "Checkpoint", "logger": "Logger",
            "rng": "RNG", "rerun_state_machine": "RerunStateMachine", "dist": "DistributedInit", "profiling": "Profiling",
        }.items()
    },
}  # fmt: skip


def plain(value):
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, list | tuple | set):
        return [plain(item) for item in value]
    if callable(value):
        return getattr(value, "__name__", None)
    return value if isinstance(value, str | int | float | dict) else None


def bridge_defaults():
    sections = {}
    for section, classes in SECTIONS.items():
        for path in classes.split():
            module, _, name = f"megatron.bridge.{path}".rpartition(".")
            for field in dataclasses.fields(getattr(importlib.import_module(module), name)):
                if field.init and not field.name.startswith("_") and field.name != "transformer":
                    make = field.default_factory
                    default = field.default if make is dataclasses.MISSING else make()
                    sections.setdefault(section, {}).setdefault(field.name, plain(default))
    return sections


def megatron_lm_arguments():
    """[default, what it takes], and then its flags, where they are not just its name."""
    from megatron.training.arguments import add_megatron_arguments

    os.environ.setdefault("WORLD_SIZE", "1")
    parser = add_megatron_arguments(argparse.ArgumentParser(add_help=False))
    arguments = {}
    choices = {
        a.dest: sorted(str(plain(c)) for c in a.choices) for a in parser._actions if a.choices
    }
    for action in parser._actions:
        kind = getattr(action.type, "__name__", "")
        kind = "switch" if action.nargs == 0 else kind if kind in ("int", "float") else "text"
        entry = arguments.setdefault(
            action.dest,
            [plain(parser.get_default(action.dest)), kind + "s" * bool(action.nargs), {}],
        )
        for flag in action.option_strings:
            sets = not flag.startswith("--no-") if action.const is None else action.const
            entry[2][flag] = sets if kind == "switch" else True
    return {
        name: entry[:2] if entry[2] == {"--" + name.replace("_", "-"): True} else entry
        for name, entry in arguments.items()
    }, choices


def register_every_bridge():
    """Some are registered only when their own module is imported."""
    from megatron import bridge

    root = Path(bridge.__path__[0])
    for path in sorted(root.rglob("*_bridge.py")):
        if "\n@MegatronModelBridge.register_bridge" in path.read_text():
            parts = path.relative_to(root).with_suffix("").parts
            try:
                importlib.import_module(".".join([bridge.__name__, *parts]))
            except ImportError as error:
                if "diffusers" not in str(error):  # Its models have no Transformers config.
                    raise


def architectures():
    """Each name that Bridge takes in a config.json. It lists some that it would then refuse."""
    from megatron.bridge import AutoBridge
    from megatron.bridge.models.conversion.auto_bridge import HF_ARCHITECTURE_ALIASES

    register_every_bridge()
    listed = AutoBridge.list_supported_models()
    listed += [alias for alias, name in HF_ARCHITECTURE_ALIASES.items() if name in listed]
    return sorted(n for n in listed if AutoBridge.supports(SimpleNamespace(architectures=[n])))


def facts():
    from megatron.bridge.training import comm_overlap

    presets = {
        n: digest_of(dataclasses.asdict(p))
        for n, p in vars(comm_overlap).items()
        if n.startswith("userbuffers_")
    }
    arguments, choices = megatron_lm_arguments()
    found = {"megatron_lm": arguments, "choices": choices, "presets": presets}
    return found | {"architectures": architectures(), **bridge_defaults()}


def packed(values):
    """A list or a mapping as JSON, with several entries to a line."""
    if isinstance(values, list):
        opening, closing, entries = "[", "]", [f"{json.dumps(name)}, " for name in values]
    else:
        opening, closing = "{", "}"
        entries = [f"{json.dumps(name)}: {json.dumps(value)}, " for name, value in values.items()]
    lines = [""]
    for entry in entries:
        lines += [entry] if len(lines[-1] + entry) > 160 else [lines.pop() + entry]
    body = "\n".join(f"  {line.rstrip()}" for line in lines).removesuffix(",")
    return f"{opening}\n{body}\n{closing}"


if __name__ == "__main__":
    import cpu_engine

    cpu_engine.install()
    text = ",\n".join(f'"{name}": {packed(values)}' for name, values in facts().items())
    (FOLDER / f"{RELEASE}.json").write_text(f"{{\n{text}\n}}\n")
