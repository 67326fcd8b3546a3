"""Builds Megatron Bridge's ConfigContainer from plain data.

Every job folder has a copy of this module, which runs in a container without perf-recipes. It
imports only the standard library and, inside its functions, the engine.
"""

import contextlib
import copy
import dataclasses
import enum
import functools
import importlib.metadata
import re
import warnings
from typing import Any

Settings = dict[str, Any]
PLAIN_MODEL_TYPE = "megatron"

_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
# Model fields that describe the model to perf-recipes, and are no setting of the engine.
DESCRIPTIVE = (
    "hf_model_id", "hf_config", "forward_step", "positions_per_layer", "supports_virtual_stages",
    "forces_sequence_parallel", "layer_kinds", "num_leading_dense_layers", "not_imported",
)  # fmt: skip
# Model fields whose None is a value. Elsewhere None leaves the engine's own.
_NULLABLE = ("vocab_size", "offload_modules", "moe_flex_dispatcher_backend")
# Parts that a model lacks when these are None, whatever Transformers has by default.
_PARTS = ("moe_shared_expert_intermediate_size", "moe_latent_size", "mtp_num_layers")
_OF_WINDOWS = ("window_size", "window_attn_skip_freq")
_OF_EXPERTS = (
    "num_moe_experts", "moe_ffn_hidden_size", "moe_router_num_groups", "moe_router_group_topk",
)  # fmt: skip
# Transformers' own values. Some releases leave out those that a config does not state.
_YARN = {"yarn_beta_fast": 32.0, "yarn_beta_slow": 1.0, "yarn_correction_range_round_to_int": True}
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


class HandoffError(Exception):
    """The engine is missing, or does not take a setting."""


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
        name: _fill(name, getattr(bridge, kind)(), settings[name])
        for name, kind in _PLAIN_SECTIONS.items()
    }
    config = bridge.ConfigContainer(
        model=_model(settings["model"], settings["derived_by_engine"]),
        dataset=_dataset(settings["dataset"], settings["model"], settings.get("row_columns")),
        mixed_precision=_fill(
            "mixed_precision", MixedPrecisionConfig(), settings["mixed_precision"]
        ),
        comm_overlap=_comm_overlap(settings["comm_overlap"], settings["passthrough"]),
        peft=LoRA(**settings["peft"]) if settings["peft"] else None,
        env_vars=dict(environment),
        **sections,
    )
    config.train.train_iters = settings["train"]["train_iters"]
    # Slurm signals every process of a job, and a data loader that dies takes its rank with it.
    config.train.exit_signal_handler_for_dataloader = config.train.exit_signal_handler
    is_packed = getattr(config.dataset, "enable_offline_packing", False)
    uses_nccl_ep = settings["model"]["moe_flex_dispatcher_backend"] == "ncclep"
    if is_packed and uses_nccl_ep and "max_seq_length_per_sample" in _field_names(config.model):
        # That dispatcher sizes its buffers by this, and refuses a pack without it.
        config.model.max_seq_length_per_sample = settings["model"]["seq_length"]
    for key, value in settings["passthrough"].items():
        _pass_through(config, key, value, settings)
    return config


def hf_values(model: Settings) -> Settings:
    """The model's Hugging Face config, with each `${field}` filled in."""

    def resolve(values: Settings) -> Settings:
        resolved = {}
        for key, value in values.items():
            if isinstance(value, str) and (match := _PLACEHOLDER.fullmatch(value)):
                if match[1] not in model:
                    raise HandoffError(f"model.hf_config.{key} names no model field: {value}")
                if model[match[1]] is not None:
                    resolved[key] = model[match[1]]
            else:
                resolved[key] = plain(value)
        return resolved

    def plain(value: Any) -> Any:
        if isinstance(value, dict):  # Transformers writes infinity as {"__float__": "Infinity"}.
            return float(value["__float__"]) if "__float__" in value else resolve(value)
        return [plain(item) for item in value] if isinstance(value, list) else value

    return resolve(model["hf_config"])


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


def _model(settings: Settings, derived: list[str]) -> Any:
    """Build Bridge's model from the Hugging Face values, and then set our fields on it.

    Bridge makes lists by layer from the fields in `derived`, so those go in only with hf_config.
    """
    values = hf_values(settings)
    is_plain = values.get("model_type") == PLAIN_MODEL_TYPE
    model = _plain_model(values, settings) if is_plain else _baseline_model(values)
    in_hf_config = set(_PLACEHOLDER.findall(str(settings["hf_config"])))
    fields = {
        name: value
        for name, value in settings.items()
        if name not in DESCRIPTIVE
        and not (name in in_hf_config and (name in derived or not hasattr(model, name)))
    }
    # Not every release counts a layer's two parts apart, so the built model has the last word.
    positions = settings["positions_per_layer"] if model.num_layers > settings["num_layers"] else 1
    for name in ("num_layers_in_first_pipeline_stage", "num_layers_in_last_pipeline_stage"):
        fields[name] = fields[name] and fields[name] * positions
    if fields["recompute_num_layers"]:
        fields["recompute_num_layers"] *= positions
    if layout := fields["pipeline_model_parallel_layout"]:
        fields["pipeline_model_parallel_layout"] = layout.replace("t", "t" * positions)
    if fields["quant_recipe"]:
        fields["quant_recipe"] = _quant_recipe(fields["quant_recipe"])
    if fields["moe_paged_stash"]:  # The engine reads this list without testing it for None.
        fields["offload_modules"] = fields["offload_modules"] or []
    if settings["hf_model_id"] and hasattr(model, "extra_checkpoint_metadata"):
        model.extra_checkpoint_metadata = {"hf_model_id": settings["hf_model_id"]}
    if "hf_model_id" in _field_names(model):
        fields["hf_model_id"] = settings["hf_model_id"]
    if fields["attention_backend"] == "auto":
        from megatron.core.transformer.enums import AttnBackend

        fields["attention_backend"] = AttnBackend.auto
    if not fields["mtp_num_layers"]:  # With a pattern, the engine would build one depth anyway.
        fields["mtp_hybrid_override_pattern"] = fields["mtp_use_repeated_layer"] = None
    # Left out of the Hugging Face values, a null would become that library's default.
    for name in (*_NULLABLE, *(name for name in in_hf_config if settings[name] is None)):
        if name not in fields:
            raise HandoffError(f"model.{name} cannot be null: this architecture is built on it")
        setattr(model, name, fields[name])
    windows = [name for name in _OF_WINDOWS if name in settings]
    for name in (*_PARTS, *windows, *(() if settings["num_moe_experts"] else _OF_EXPERTS)):
        if settings[name] is None and getattr(model, name, None):
            setattr(model, name, None)
    if model.position_embedding_type == "yarn":
        fields |= {name: v for name, v in _YARN.items() if getattr(model, name, v) is None}
    return _fill("model", model, fields)


def _baseline_model(values: Settings) -> Any:
    import transformers
    from megatron.bridge import AutoBridge
    from megatron.bridge.models.conversion import model_bridge

    model_type = values.pop("model_type", None)
    try:
        bridge = AutoBridge.from_hf_config(transformers.AutoConfig.for_model(model_type, **values))
    except Exception as error:  # Transformers and Bridge raise many kinds.
        cause = str(error).strip()[:400]
        raise HandoffError(f"the engine cannot build a {model_type} model: {cause}") from error
    # Releases without this error build every model through a provider.
    if unsupported := getattr(model_bridge, "ModelConfigNotSupportedError", None):
        with contextlib.suppress(unsupported):
            return bridge.get_model_config()
    return bridge.to_megatron_provider(load_weights=False)


def _plain_model(values: Settings, settings: Settings) -> Any:
    """Build a model that Transformers has no class for. `values` are the engine's own settings."""
    import torch
    from megatron.bridge.models.gpt_provider import GPTModelProvider
    from megatron.bridge.models.hybrid.hybrid_provider import HybridModelProvider
    from megatron.core import activations
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec

    shape = {name: settings[name] for name in ("num_layers", "hidden_size", "num_attention_heads")}
    model = (HybridModelProvider if settings["hybrid_layer_pattern"] else GPTModelProvider)(**shape)
    model.is_hybrid_model = bool(settings["hybrid_layer_pattern"])
    if settings["num_moe_experts"] and not model.is_hybrid_model:
        # The usual spec would put experts in every layer.
        spec = functools.partial(get_gpt_decoder_block_spec, use_transformer_engine=True)
        model.transformer_layer_spec = spec
    name = values.pop("activation_func", "silu")
    model.activation_func = getattr(activations, name, None) or getattr(torch.nn.functional, name)
    known = _field_names(model)
    return _fill("model", model, {key: value for key, value in values.items() if key in known})


def _quant_recipe(formats: dict[str, str]) -> Any:
    from megatron.core.quantization.quant_config import GlobMatcher, RecipeConfig

    recipes = {"bf16": {}, "mxfp8": {"fp8_quantization_recipe": "mxfp8"}}
    return RecipeConfig(
        [GlobMatcher(pattern, name) for pattern, name in formats.items()],
        {
            name: {"transformer_engine_config_type": "TEQuantizationParams", "training_recipe": how}
            for name, how in recipes.items()
        },
    )


def _dataset(settings: Settings, model: Settings, columns: list[str] | None) -> Any:
    """Build Bridge's dataset config. `columns` are those of the rows; one alone means chats."""
    from megatron.bridge.training import config as bridge

    kind, length = settings.pop("kind"), model["seq_length"]
    if kind == "sft":
        dataset = _sft_dataset(settings, length, model["context_parallel_size"], columns)
    elif kind == "pretrain":
        dataset = bridge.GPTDatasetConfig(seq_length=length, random_seed=settings["random_seed"])
    else:
        dataset = _vision_dataset(settings, length)
    return _fill("dataset", dataset, settings)


def _vision_dataset(settings: Settings, length: int) -> Any:
    from megatron.bridge.data.sources.hf import HFDatasetSourceConfig
    from megatron.bridge.training import config as bridge

    def source(files: Any) -> Any:
        arguments = {"data_files": files}
        return HFDatasetSourceConfig(path_or_dataset="json", split="train", load_kwargs=arguments)

    root, files, loss_mode = map(settings.pop, ("dataset_root", "data_path", "loss_mode"))
    if not (root or files):
        return bridge.MockVLMSFTDatasetConfig(seq_length=length, hf_processor_path="")
    dataset = bridge.DirectHFSFTDatasetConfig(
        seq_length=length,
        source=source(files or f"{root}/training.jsonl"),
        validation_source=source(f"{root}/validation.jsonl") if root else None,
        do_validation=bool(root),
        do_test=False,
    )
    dataset.preprocessing.loss_mode = loss_mode or "assistant"
    return dataset


def _preprocessing(settings: Settings, columns: list[str] | None) -> Any:
    from megatron.bridge.data import sft_processing

    loss_mode = settings.pop("loss_mode") or "assistant"
    given = {key: settings.pop(key) for key in ("prompt_column", "completion_column", "separator")}
    if columns and len(columns) == 1:
        return sft_processing.ChatSFTPreprocessingConfig(loss_mode=loss_mode)
    if columns:
        given["prompt_column"], given["completion_column"] = columns
        given["separator"] = " " if given["separator"] is None else given["separator"]
    if all(value is None for value in given.values()):
        return None
    given["loss_mode"] = "full" if loss_mode == "full" else "completion"
    return _fill("dataset", sft_processing.PromptCompletionSFTPreprocessingConfig(), given)


def _sft_dataset(
    settings: Settings, length: int, context_parallel_size: int, columns: list[str] | None
) -> Any:
    """Build a fine-tuning dataset, and remove from `settings` what goes into its nested objects."""
    from megatron.bridge.data.packing.config import PackedSequenceSpecs
    from megatron.bridge.data.sources.hf import HFDatasetSourceConfig
    from megatron.bridge.training.config import GPTSFTDatasetConfig

    dataset = GPTSFTDatasetConfig(
        seq_length=length, preprocessing=_preprocessing(settings, columns)
    )
    if name := settings.pop("dataset_name"):
        dataset.hf_dataset = HFDatasetSourceConfig(dataset_name=name)
    if (pad := settings.pop("pad_to_max_length")) is not None:
        dataset.dataset_kwargs = {"pad_to_max_length": pad}
    pad_boundaries = bool(settings.pop("pad_cu_seqlens"))
    if settings["enable_offline_packing"]:
        dataset.offline_packing_specs = PackedSequenceSpecs(
            packed_sequence_size=length,
            pad_cu_seqlens=pad_boundaries,
            # CP cuts each sample of a pack into 2 x CP pieces.
            pad_seq_to_mult=2 * context_parallel_size if context_parallel_size > 1 else 1,
        )
    return dataset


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
    return _fill("comm_overlap", comm_overlap.CommOverlapConfig(tp_comm_overlap=False), settings)


def _fill(section: str, target: Any, settings: Settings) -> Any:
    """Set each value that is not None. Refuses a setting that is on, and that `target` lacks."""
    known = _field_names(target)
    for name, value in settings.items():
        if value is not None and name in known:
            _set(target, f"{section}.{name}", value, known)
        elif value and value != "none":  # What is off needs no field.
            off = "false" if value is True else "null"
            raise HandoffError(
                f"{section}.{name} is {value}, but this Bridge's {type(target).__name__} has no "
                f"such setting.\n  fix: set {section}.{name}={off}, or use a release that has it"
            )
    return target


def _field_names(target: Any) -> set[str]:
    parts = [target, getattr(target, "transformer", None)]
    return {
        field.name
        for part in parts
        if dataclasses.is_dataclass(part)
        for field in dataclasses.fields(part)
        if field.init
    }


def _set(target: Any, key: str, value: Any, known: set[str]) -> None:
    import torch

    name = key.rpartition(".")[2]
    if name not in known:
        import difflib

        closest = "".join(f"; did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
        raise HandoffError(f"{key}: Bridge's {type(target).__name__} has no such setting{closest}")
    current = getattr(target, name)
    # Bridge's own recipes name the attention backend in text, which the engine reads too.
    if isinstance(value, str) and isinstance(current, enum.Enum) and name != "attention_backend":
        if value not in type(current).__members__:
            raise HandoffError(f"{key} must be one of {', '.join(type(current).__members__)}")
        value = type(current)[value]
    elif isinstance(value, str) and name.endswith("dtype") and name != "moe_router_dtype":
        dtype = getattr(torch, value.removeprefix("torch."), None)
        value = dtype if isinstance(dtype, torch.dtype) else value
    setattr(target, name, tuple(value) if isinstance(current, tuple) and value else value)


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
    if value is not None or name in _field_names(target):  # What is off needs no field.
        _set(target, key, value, _field_names(target))


def _overwritten_by(config: Any, section: str, name: str) -> str | None:
    if section in ("model", "ddp", "optimizer"):
        for owner in ("mixed_precision", "comm_overlap"):
            if name in _field_names(getattr(config, owner)):
                return f"{owner}.{name}; set that"
    return "a value that Bridge computes" if f"{section}.{name}" in COMPUTED_AT_START else None
