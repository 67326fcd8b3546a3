"""Rules on data sets, packing and the tokenizer."""

from operator import attrgetter

from perf_recipes import ConfigContainer, Dataset, Model, one_of
from perf_recipes_preflight.engine.releases import release_of
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.rulebook import Finding, error, warning

_PRETRAIN_REQUIRED = (
    "split", "random_seed", "reset_position_ids", "reset_attention_mask", "eod_mask_loss",
)  # fmt: skip
_PRETRAIN_ONLY = (*_PRETRAIN_REQUIRED, "mmap_bin_files", "text_column")
_SFT_ONLY = (
    "dataset_name", "hf_validation_proportion", "do_test", "seed", "prompt_column",
    "completion_column", "separator", "enable_offline_packing", "pad_cu_seqlens",
)  # fmt: skip
_NOT_FOR_KIND = {
    "pretrain": (*_SFT_ONLY, "dataset_root", "loss_mode", "pad_to_max_length", "hf_processor_path"),
    "sft": (*_PRETRAIN_ONLY, "data_path", "hf_processor_path"),
    "vision": (*_PRETRAIN_ONLY, *_SFT_ONLY),
}
_DEFAULT_MOCK_VOCAB_SIZE = 32_000
_read_required = attrgetter(*_PRETRAIN_REQUIRED)
_READ_NOT_FOR_KIND = {kind: attrgetter(*names) for kind, names in _NOT_FOR_KIND.items()}


@error
def dataset_kind(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A data set cannot have settings that belong to another `dataset.kind`."""
    kind = cfg.dataset.kind
    values = _READ_NOT_FOR_KIND[kind](cfg.dataset)
    if values.count(None) == len(values):
        return None
    settings = zip(_NOT_FOR_KIND[kind], values, strict=True)
    keys = [f"dataset.{name}" for name, value in settings if value is not None]
    return Finding(f"a {kind} data set has no {', '.join(keys)}.", dict.fromkeys(keys))


@error
def dataset_source(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Fine-tuning needs one data source, vision a processor, and pretraining a split and a seed."""
    dataset = cfg.dataset
    if dataset.kind == "pretrain" and None in _read_required(dataset):
        unset = [name for name in _PRETRAIN_REQUIRED if getattr(dataset, name) is None]
        return Finding(
            f"pretraining data needs {', '.join(unset)}.",
            {f"dataset.{name}": getattr(Dataset.mock(), name) for name in unset},
        )
    if dataset.kind == "vision" and not dataset.hf_processor_path:
        return Finding("vision data needs a processor.", advice="set dataset.hf_processor_path")
    if dataset.kind == "vision" and dataset.dataset_root and dataset.data_path:
        return Finding("vision data has both a root and a path.", {"dataset.data_path": None})
    if dataset.kind != "sft":
        return None
    if dataset.dataset_root and (dataset.dataset_name or dataset.hf_validation_proportion):
        return Finding(
            "dataset.dataset_root is set beside a Hugging Face data set.",
            {"dataset.dataset_name": None, "dataset.hf_validation_proportion": None},
        )
    if not (dataset.dataset_root or dataset.dataset_name):
        return Finding("fine-tuning has no data.", advice="set dataset.dataset_root")
    return None


@error
def tokenizer(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The tokenizer's type must exist. NullTokenizer needs a vocabulary size, others a model."""
    kind = cfg.tokenizer.tokenizer_type
    model = {"tokenizer.tokenizer_model": cfg.tokenizer.tokenizer_model or cfg.model.hf_model_id}
    if kind == "NullTokenizer" and cfg.tokenizer.vocab_size is None:
        size = cfg.vocab_size or _DEFAULT_MOCK_VOCAB_SIZE
        return Finding("the mock tokenizer has no vocabulary size.", {"tokenizer.vocab_size": size})
    if kind not in (known := release_of(cfg).tokenizers):
        message = f"the engine has no {kind}, only {one_of(known)}."
        return Finding(message, {"tokenizer.tokenizer_type": "HuggingFaceTokenizer"} | model)
    file = cfg.tokenizer.tokenizer_model or cfg.passthrough.get("tokenizer.vocab_file")
    if kind != "NullTokenizer" and not file:
        return Finding(f"{kind} has no model.", advice="set tokenizer.tokenizer_model")
    return None


@error
def packed_micro_batch(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Packed sequences need a micro-batch size of 1."""
    if layout.micro_batch == 1 or not cfg.dataset.enable_offline_packing:
        return None
    return Finding(
        f"packed sequences need MBS=1, not {layout.micro_batch}.",
        {"train.micro_batch_size": 1},
        advice=f"for as many tokens a pass, also set model.seq_length to "
        f"{layout.seq_length * layout.micro_batch}",
    )


@error
def packed_padding(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """CUDA graphs need packs of a fixed length. Graphs of attention also need padded boundaries."""
    dataset, model = cfg.dataset, cfg.model
    if not dataset.enable_offline_packing:
        return None
    is_te = model.cuda_graph_impl == "transformer_engine"
    graphs_attention = model.graphs_whole_iteration or (
        is_te and "attn" in (model.cuda_graph_modules or ["attn"])
    )
    if graphs_attention and not (dataset.pad_cu_seqlens and dataset.pad_to_max_length):
        return Finding(
            "attention in a graph needs packs with padded length and boundaries.",
            {"dataset.pad_cu_seqlens": True, "dataset.pad_to_max_length": True},
        )
    if (is_te or dataset.pad_cu_seqlens) and not dataset.pad_to_max_length:
        message = "graphs and padded boundaries need packs of a fixed length."
        return Finding(message, {"dataset.pad_to_max_length": True})
    return None


def frozen_parts(model: Model) -> list[str]:
    """Return the settings that are on and freeze a part of the model."""
    names = ("freeze_language_model", "freeze_vision_model")
    return [f"model.{name}" for name in names if getattr(model, name)]


@error
def frozen_without_weights(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A run on real data cannot freeze part of the model unless it loads trained weights."""
    checkpoint, model = cfg.checkpoint, cfg.model
    has_weights = checkpoint.pretrained_checkpoint or checkpoint.load not in (None, checkpoint.save)
    if has_weights or not cfg.dataset.is_users_own:
        return None
    if not (frozen := frozen_parts(model)):
        return None
    return Finding(
        f"with {' and '.join(frozen)} and no weights to load, the run trains against random ones.",
        dict.fromkeys(frozen, False),
        advice="or give checkpoint.pretrained_checkpoint=PATH",
    )


@warning
def benchmark_settings(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The run has real data, but still has settings that suit only a benchmark."""
    if not cfg.dataset.is_users_own:
        return None
    left_on = {
        "routing is random, to force the experts into balance": (
            cfg.model.moe_router_force_load_balancing and cfg.model.has_experts
        ),
        "NaNs go unnoticed": not cfg.rerun_state_machine.check_for_nan_in_loss,
        "the tokenizer is a mock": cfg.tokenizer.tokenizer_type == "NullTokenizer",
        "no checkpoint is saved": cfg.checkpoint.save is None,
    }
    if not (found := [name for name, applies in left_on.items() if applies]):
        return None
    return Finding(
        f"this run has real data, but {'; '.join(found)}.",
        advice="give the data with --data, or through for_training(), which set all of these",
    )
