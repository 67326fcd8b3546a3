"""Getting a job's own data ready for the engine, in the cache."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import (
        job_batches,
        job_caches,
        job_corpus,
        job_rows,
        job_samples,
        job_tokenizing,
    )
else:
    import job_batches
    import job_caches
    import job_corpus
    import job_rows
    import job_samples
    import job_tokenizing

USUAL_SPLIT = "999,1,0"
"""What `--data` gives a config, so the user has not chosen it."""
_DOCUMENTS_FOR_USUAL_SPLIT = 2000


class _Source(NamedTuple):
    rows: job_rows.Rows
    folder: Path
    stamp: Path | None
    """Only the first rank has one. It exists once the folder is whole, and holds a summary."""
    counts: job_rows.Counts | None
    """Only if the folder is still to be filled."""


class Data:
    """Every rank makes one, which points the job's settings at the cache. That needs no engine.

    The first rank then fills the cache, while the others wait for it in the engine's set-up.
    """

    def __init__(self, job: Any, *, is_first_rank: bool) -> None:
        self._job, self._settings, self._is_first_rank = job, job["settings"], is_first_rank
        self._sources: list[_Source] = []
        self.examples = job_rows.of(self._settings)
        self.index_folder: Path | None = None
        """For the indices that the engine makes of corpora."""
        if self.examples:
            self._use_examples(self.examples)
        elif self._settings["dataset"]["data_path"]:
            self._use_corpora()

    def _use_examples(self, rows: job_rows.Rows) -> None:
        settings = self._settings
        dataset, train = settings["dataset"], settings["train"]
        if train["fit_batch_to_data"]:
            counts = rows.check(at_most=job_batches.rows_that_suffice(settings))
            sizes = (counts.training, counts.training_characters)
            changes = job_batches.changes(settings, self._job["batch_limits"], *sizes)
            for key, value in changes.items():
                section, name = key.split(".")
                settings[section][name] = value
            train["fit_batch_to_data"] = None
            if changes and self._is_first_rank:
                print(f"perf-recipes: {job_batches.describe(changes)}", flush=True)
        folder = self._add(rows, settings["model"]["seq_length"], dataset["loss_mode"])
        if rows.validates:
            dataset["dataset_root"] = str(folder)
        else:
            dataset["data_path"] = [str(folder / "training.jsonl")]
        settings["row_columns"] = ["messages"]
        if dataset["kind"] == "vision" and (epochs := train["num_epochs"]):
            # The engine counts no epochs here. It fills the last batch with rows from the start.
            samples = epochs * rows.check().training
            train["train_iters"] = math.ceil(samples / train["global_batch_size"])
            train["num_epochs"] = None

    def _use_corpora(self) -> None:
        dataset = self._settings["dataset"]
        files, corpora = job_caches.corpus_files(self._settings), {}
        for path in job_corpus.prefixes(dataset["data_path"]):
            if job_rows.is_text(dataset, path):
                rows = job_rows.Rows(dataset, [path])
                corpora[path] = str(self._add(rows) / "corpus")
                files += rows.training
        dataset["data_path"] = [corpora.get(entry, entry) for entry in dataset["data_path"]]
        if self._sources and dataset["split"] == USUAL_SPLIT:
            checked = (s.rows.check(at_most=_DOCUMENTS_FOR_USUAL_SPLIT) for s in self._sources)
            fewest = min(counts.training for counts in checked)
            if 1 < fewest < _DOCUMENTS_FOR_USUAL_SPLIT:  # Each must keep one for validation.
                dataset["split"] = f"{fewest - 1},1,0"
        if files:
            tokenizer = self._tokenizer if corpora else None
            self.index_folder = job_caches.data_folder(
                self._job, files, tokenizer, *corpora.values()
            )
            if self._is_first_rank:
                job_caches.stamp_in(self.index_folder, files, tokenizer).touch()

    @property
    def _tokenizer(self) -> str:
        processor = self._settings["dataset"]["hf_processor_path"]
        return str(processor or self._settings["tokenizer"]["tokenizer_model"])

    def _add(self, rows: job_rows.Rows, *made_with: Any) -> Path:
        files, separator = rows.training + rows.validation, self._settings["dataset"]["separator"]
        made_with += ("tokens", self._tokenizer, rows.form.columns, separator)
        folder = job_caches.data_folder(self._job, files, *made_with)
        stamp = job_caches.stamp_in(folder, files, self._tokenizer) if self._is_first_rank else None
        counts = rows.check() if stamp and not stamp.exists() else None
        self._sources.append(_Source(rows, folder, stamp, counts))
        return folder

    def fill(self, config: Any, tokenizer: Any) -> int | None:
        """Fill the cache, on the first rank. Returns the token that ends the answers, if any."""
        summary: job_tokenizing.Summary = {}
        for rows, folder, stamp, counts in self._sources:
            assert stamp
            if counts:
                summary = self._tokenize(rows, counts, config, tokenizer, folder)
                stamp.write_text(json.dumps(summary | {"lines": summary["lines"] + rows.remarks()}))
            summary = json.loads(stamp.read_bytes())
            for line in summary["lines"]:
                print(f"perf-recipes: {line}", flush=True)
        return summary.get("stop_token")

    def _tokenize(
        self,
        rows: job_rows.Rows,
        counts: job_rows.Counts,
        config: Any,
        tokenizer: Any,
        folder: Path,
    ) -> job_tokenizing.Summary:
        print(f"perf-recipes: tokenizing {counts.training:,} rows into {folder}.", flush=True)
        if self._settings["dataset"]["kind"] == "vision":
            return job_tokenizing.write_image_chats(rows, counts, config, folder)
        sampler = job_samples.Sampler(
            tokenizer, self._settings, may_be_plain=rows.form.may_be_plain
        )
        if rows.form.is_text:
            size = tokenizer.vocab_size
            return job_tokenizing.write_corpus(rows, counts, sampler, size, folder / "corpus")
        length = self._settings["model"]["seq_length"]
        return job_tokenizing.write_samples(rows, counts, sampler, length, folder)
