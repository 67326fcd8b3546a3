"""Getting a job's own data ready for the engine, in the cache."""

import json
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perf_recipes_megatron.in_job import job_caches, job_rows, job_samples
else:
    import job_caches
    import job_rows
    import job_samples


def prepare(
    job: Any, rows: job_rows.Rows | None, *, is_first_rank: bool
) -> tuple[Path | None, Path | None]:
    """The folder for what is made from the data. The first rank fills it, and gets its stamp."""
    settings = job["settings"]
    if rows is None:
        if not (files := job_caches.corpus_files(settings)):
            return None, None
        folder = job_caches.data_folder(job, files, None)
        if is_first_rank:
            job_caches.stamp_in(folder, files).touch()
        return folder, None
    files, tokenizer = rows.training + rows.validation, settings["tokenizer"]["tokenizer_model"]
    folder = job_caches.data_folder(
        job, files, tokenizer, rows.form, settings["model"]["seq_length"]
    )
    stamp = job_caches.stamp_in(folder, files, tokenizer) if is_first_rank else None
    if stamp and not stamp.exists():
        rows.write(folder, counts := rows.check())
        stamp.write_text(json.dumps(counts._asdict()))
    settings["dataset"]["dataset_root"], settings["row_columns"] = str(folder), rows.form
    if settings["dataset"]["kind"] == "vision":  # There, every rank reads all rows anyway.
        _fit_to_rows(settings, rows.check())
    return folder, stamp


def _fit_to_rows(settings: Any, counts: job_rows.Counts) -> None:
    """With images, the engine neither counts epochs nor pads a batch."""
    train, batch = settings["train"], settings["train"]["global_batch_size"]
    if counts.training < batch:
        raise job_rows.DataError(f"the data has {counts.training:,} rows, and a batch is {batch:,}")
    if epochs := train["num_epochs"]:
        train["num_epochs"] = None
        train["train_iters"] = math.ceil(epochs * (counts.training // batch))
    if counts.validation < batch and settings["validation"]["eval_iters"]:
        settings["validation"]["eval_iters"] = 0
        if os.environ["RANK"] == "0":
            print("warning: too few validation rows for a batch, so none is run", file=sys.stderr)


def describe_samples(config: Any, tokenizer: Any, rows: job_rows.Rows, stamp: Path) -> None:
    known = json.loads(stamp.read_bytes())
    if "cut" not in known:
        known["cut"] = job_samples.count_cut(config, tokenizer, stamp.parent / "training.jsonl")
        stamp.write_text(json.dumps(known))
    form = "chats" if rows.form == job_rows.CHAT else " and ".join(rows.form)
    print(
        f"perf-recipes: {known['training']:,} training samples ({form}), and "
        f"{known['validation']:,} {'held out ' if known['is_held_out'] else ''}for validation. "
        f"{known['cut']:,} training samples are cut at the sequence length of "
        f"{config.model.seq_length:,} tokens.",
        flush=True,
    )
