"""The first rank's pass over a job's rows, which leaves them in the cache as the engine reads them.

Each function returns what the log should say at every start.
"""

import collections
import itertools
import math
import multiprocessing
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import job_files, job_rows, job_samples
else:
    import job_files
    import job_rows
    import job_samples

Summary = dict[str, Any]
"""`lines` for the log, and perhaps the `stop_token` that the answers end with."""

_ROWS_AT_A_TIME = 4096
_MOST_PROCESSES = 16
_IMAGE_ROWS_TRIED = 100
# Forked workers inherit it, where pickling it for each would be slow.
_sampler: job_samples.Sampler


def write_samples(
    rows: job_rows.Rows,
    counts: job_rows.Counts,
    sampler: job_samples.Sampler,
    length: int,
    folder: Path,
) -> Summary:
    """Write the fine-tuning samples, cut at the sequence length."""
    seen, first = collections.Counter[str](), None

    def cut_samples() -> Iterator[tuple[bool, Any]]:
        nonlocal first
        for is_training, whole in _sampled(rows, counts, sampler):
            sample = job_samples.Sample(whole.tokens[:length], whole.is_learnt[:length])
            if is_training:
                seen["cut"] += len(whole.tokens) > length
                seen["hiding"] += whole.hides_reasoning
                if not any(sample.is_learnt[1:]):
                    seen["emptied"] += 1
                    continue
                first = first or (sample, sampler.stop_token(whole))
            mask = list(map(int, sample.is_learnt))
            yield is_training, {"input_ids": sample.tokens, "loss_mask": mask}

    job_rows.write_parts(folder, cut_samples())
    if first is None:
        raise job_files.DataError(_all_cut(length))
    lines = [
        f"{_counted(rows, counts)} {seen['cut']:,} training samples are cut at the sequence length "
        f"of {length:,} tokens."
    ]
    if seen["emptied"]:
        lines.append(f"warning: {seen['emptied']:,} lose their whole answer, and are left out.")
    if seen["hiding"]:
        lines.append(
            f"In {seen['hiding']:,} chats, the template leaves out the reasoning of earlier turns."
        )
    return {"lines": [*lines, _showing(sampler.shown(first[0]))], "stop_token": first[1]}


def write_corpus(
    rows: job_rows.Rows,
    counts: job_rows.Counts,
    sampler: job_samples.Sampler,
    vocab_size: int,
    prefix: Path,
) -> Summary:
    """Write a corpus as Megatron's preprocess_data.py does, with each row as one document."""
    import torch
    from megatron.core.datasets.indexed_dataset import DType, IndexedDatasetBuilder

    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype=DType.optimal_dtype(vocab_size))
    tokens, shown = 0, ""
    for _, sample in _sampled(rows, counts, sampler):
        builder.add_document(torch.tensor(sample.tokens), [len(sample.tokens)])
        tokens += len(sample.tokens)
        shown = shown or sampler.shown(sample)
    builder.finalize(f"{prefix}.idx")
    size = f"{rows.roots[0]} has {counts.training:,} documents, and {tokens:,} tokens."
    return {"lines": [size, _showing(shown)]}


def write_image_chats(
    rows: job_rows.Rows, counts: job_rows.Counts, config: Any, folder: Path
) -> Summary:
    """Write chats with images. The engine tokenizes them as it trains, so only some are tried."""
    from megatron.bridge.data.builders import direct_hf_sft as builder

    processor = builder.load_direct_hf_sft_processor(config.dataset, None)
    name, length = config.dataset.hf_processor_path, config.dataset.seq_length
    every = math.ceil(counts.training / _IMAGE_ROWS_TRIED)
    tried = []
    for number, (is_training, place, row) in enumerate(rows.split(counts)):
        with job_files.naming(place):
            job_samples.require_rendered(row, processor, name)
            if is_training and not number % every:
                tried.append(_collated(row, config.dataset, processor))
    rows.write(folder, counts)
    if not (learning := [sample for sample in tried if any(sample.is_learnt)]):
        raise job_files.DataError(_all_cut(length))
    cut = sum(len(sample.tokens) >= length for sample in tried)
    lines = [
        f"{_counted(rows, counts)} Of {len(tried):,} that were tried, {cut:,} are cut at the "
        f"sequence length of {length:,} tokens, and {len(tried) - len(learning):,} lose their "
        "whole answer.",
        _showing(job_samples.shown(learning[0], processor.tokenizer.decode)),
    ]
    tokenizer = processor.tokenizer
    ends = (job_samples.stop_token(sample, tokenizer) for sample in learning)  # Some are cut.
    return {"lines": lines, "stop_token": next(filter(None, ends), tokenizer.eos_token_id)}


def _collated(row: job_files.Row, dataset: Any, processor: Any) -> job_samples.Sample:
    """A row as the engine's own collator gives it to the model, without the padding."""
    from megatron.bridge.data.builders import direct_hf_sft as builder
    from megatron.bridge.data.datasets.direct_sft import DirectSFTDataset
    from megatron.bridge.data.sft_processing import normalize_sft_examples

    examples = normalize_sft_examples([row], dataset.preprocessing)
    collate = builder.select_direct_hf_sft_collate(examples, dataset.preprocessing)
    try:
        samples = DirectSFTDataset(examples, 1, processor, collate, dataset.seq_length)
        batch = samples.collate_fn(examples)
    except Exception as error:  # Such as an image that is no image, or one that is cut in two.
        raise ValueError(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}") from None
    count = int(batch["attention_mask"][0].sum())
    predicts = batch["loss_mask"][0].bool().tolist()  # Each position predicts the next token.
    return job_samples.Sample(batch["input_ids"][0, :count].tolist(), [False, *predicts][:count])


def _sampled(
    rows: job_rows.Rows, counts: job_rows.Counts, sampler: job_samples.Sampler
) -> Iterator[tuple[bool, job_samples.Sample]]:
    global _sampler
    _sampler, placed = sampler, rows.split(counts)
    if counts.training <= _ROWS_AT_A_TIME:
        yield from map(_sample, placed)
        return
    processes = min(_MOST_PROCESSES, len(os.sched_getaffinity(0)))
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        while some := list(itertools.islice(placed, _ROWS_AT_A_TIME)):
            yield from pool.map(_sample, some)


def _sample(entry: tuple[bool, str, job_files.Row]) -> tuple[bool, job_samples.Sample]:
    is_training, place, row = entry
    with job_files.naming(place):
        return is_training, _sampler(row)


def _counted(rows: job_rows.Rows, counts: job_rows.Counts) -> str:
    held = "held out " if counts.is_held_out else ""
    return (
        f"{counts.training:,} training samples ({rows.form}), and {counts.validation:,} {held}for "
        "validation."
    )


def _showing(text: str) -> str:
    return f"a sample, with the learnt tokens in [[ ]]: {text}"


def _all_cut(length: int) -> str:
    return (
        f"every answer is cut off by the sequence length of {length:,} tokens, so nothing would be "
        "learnt.\n  fix: raise model.seq_length, and plan again"
    )
