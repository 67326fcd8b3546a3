"""Building Bridge's dataset config, for pretraining, fine-tuning or images."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import handoff_fields
else:
    import handoff_fields

Settings = dict[str, Any]
HandoffError = handoff_fields.HandoffError


def build(settings: Settings, model: Settings, columns: list[str] | None) -> Any:
    """Build Bridge's dataset config. `columns` are those of the rows; one alone means chats."""
    from megatron.bridge.training import config as bridge

    kind, length = settings.pop("kind"), model["seq_length"]
    if kind == "sft":
        dataset = _sft_dataset(settings, length, model["context_parallel_size"], columns)
    elif kind == "pretrain":
        dataset = bridge.GPTDatasetConfig(seq_length=length, random_seed=settings["random_seed"])
    else:
        dataset = _vision_dataset(settings, length)
    return handoff_fields.fill("dataset", dataset, settings)


def from_provider(provider: Any, length: int) -> Any:
    """Build one of Bridge's own dataset providers. `_target_` names its class, as in its files."""
    arguments = dict(provider) if isinstance(provider, dict) else {}
    module, _, name = str(arguments.pop("_target_", "")).rpartition(".")
    if not module.startswith("megatron.bridge."):
        raise HandoffError("+dataset.provider needs a _target_ that is a class in megatron.bridge")
    from megatron.bridge.training.config import DatasetProvider

    kind = getattr(importlib.import_module(module), name, None)
    if not (isinstance(kind, type) and issubclass(kind, DatasetProvider)):
        raise HandoffError(f"+dataset.provider: {module} has no dataset provider {name}")
    try:
        return kind(seq_length=length, **arguments)
    except (TypeError, ValueError) as error:
        raise HandoffError(f"+dataset.provider: {error}") from error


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
    return handoff_fields.fill(
        "dataset", sft_processing.PromptCompletionSFTPreprocessingConfig(), given
    )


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
