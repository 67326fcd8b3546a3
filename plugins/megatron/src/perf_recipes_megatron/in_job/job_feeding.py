"""Making the engine read the samples in the cache, and cope with few of them."""

import functools
import json
import random
from pathlib import Path
from typing import Any


class TooFewSamplesError(Exception):
    """The data does not fill one batch."""


def read_cached_samples(config: Any, *, has_images: bool) -> None:
    if has_images:
        _read_image_chats()
    else:
        _read_tokens()
        _pad_small_validation()
        _refuse_less_than_a_batch()
        if config.model.mtp_num_layers:
            _give_prediction_the_mask()
    _skip_warm_up_within_one_step(type(config))


def _read_tokens() -> None:
    import torch
    from megatron.bridge.data.datasets.gpt_sft import GPTSFTChatDataset

    def as_written(dataset: Any, row: Any) -> Any:
        tokens = torch.tensor(row["input_ids"])
        return {
            "input_ids": tokens,
            "loss_mask": torch.tensor(row["loss_mask"], dtype=torch.bool),
            "context_ids": tokens[:1],  # These two serve only generation.
            "answer_ids": tokens[-1:],
            "metadata": {key: value for key, value in row.items() if key.startswith("__")},
        }

    def without_template(dataset: Any, *arguments: Any, **options: Any) -> None:
        create(dataset, *arguments, **options | {"use_hf_tokenizer_chat_template": False})

    create, GPTSFTChatDataset.__init__ = GPTSFTChatDataset.__init__, without_template
    GPTSFTChatDataset._process_example = as_written


def _read_image_chats() -> None:
    """The engine's own reader gives each object the keys of all others, tool calls' included.

    It also takes a short run's rows from the top of the file, so they are shuffled here.
    """
    from megatron.bridge.data.builders import direct_hf_sft as builder
    from megatron.bridge.data.sft_processing import normalize_sft_examples

    def read(source: Any, preprocessing: Any) -> Any:
        files = source.load_kwargs["data_files"]
        with Path(files if isinstance(files, str) else files[0]).open("rb") as file:
            rows = [json.loads(line) for line in file]
        random.Random(0).shuffle(rows)
        return normalize_sft_examples(rows, preprocessing)

    builder.load_direct_hf_sft_examples = read
    builder.prepare_hf_dataset_sources = lambda sources: None


def _give_prediction_the_mask() -> None:
    """Some releases keep the loss mask from multi-token prediction, which then learns padding."""
    from megatron.bridge.training import gpt_step
    from megatron.core.models.gpt.gpt_model import GPTModel
    from megatron.core.models.hybrid.hybrid_model import HybridModel

    get_batch, latest = gpt_step.get_batch, {}

    def keeping_mask(*arguments: Any, **options: Any) -> Any:
        batch = get_batch(*arguments, **options)
        _, _, latest["loss_mask"], *_ = batch
        return batch

    def with_mask(forward: Any) -> Any:
        @functools.wraps(forward)
        def masked(model: Any, *arguments: Any, **options: Any) -> Any:
            return forward(model, *arguments, **latest | options)

        return masked

    gpt_step.get_batch = keeping_mask
    GPTModel.forward = with_mask(GPTModel.forward)
    HybridModel.forward = with_mask(HybridModel.forward)


def _pad_small_validation() -> None:
    """Some releases fail on fewer validation samples than a batch. Later ones pad it, as here."""
    from megatron.bridge.data import loaders

    build = loaders.build_pretraining_data_loader

    def padding(dataset: Any, consumed: int, kind: str, *more: Any, **options: Any) -> Any:
        if kind == "batch" and dataset is not None and len(dataset) < options["global_batch_size"]:
            options["drop_last"] = False
        return build(dataset, consumed, kind, *more, **options)

    loaders.build_pretraining_data_loader = padding


def _refuse_less_than_a_batch() -> None:
    from megatron.bridge.data import loaders

    build = loaders.build_train_valid_test_datasets

    def checking(cfg: Any, **options: Any) -> Any:
        training, *others = build(cfg=cfg, **options)
        if fault := batch_fault(cfg, len(training)):
            raise TooFewSamplesError(fault)
        return training, *others

    loaders.build_train_valid_test_datasets = checking


def batch_fault(config: Any, samples: int) -> str | None:
    batch = config.train.global_batch_size
    if samples >= batch or not config.dataset.drop_last or config.train.num_epochs:
        return None
    return (
        f"the data makes {samples:,} samples, and a global batch is {batch:,}.\n  fix: lower "
        "train.global_batch_size, or set train.fit_batch_to_data=true"
    )


def _skip_warm_up_within_one_step(config_class: Any) -> None:
    """A warm-up's first step has a rate of 0, which a run of a few steps cannot spare."""
    calculate = config_class._calculate_scheduler_steps

    def calculating(config: Any) -> None:
        calculate(config)
        scheduler = config.scheduler
        is_brief = scheduler.lr_warmup_steps < config.train.global_batch_size
        if scheduler.lr_warmup_fraction and is_brief:
            scheduler.lr_warmup_steps = 0

    config_class._calculate_scheduler_steps = calculating
