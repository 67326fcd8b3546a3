"""Checking a job's rows where `launch` can see them, and fitting the batch to them."""

import math
from collections.abc import Iterator

import attrs

from perf_recipes_megatron.in_job import job_batches, job_corpus, job_files, job_rows
from perf_recipes_megatron.launching.job import Job, batch_limits
from perf_recipes_megatron.launching.storage import on_this_machine
from perf_recipes_preflight import DEFAULT_STEPS, ConfigError

_FEW_STEPS = 20
_MANY_EPOCHS = 10
_CHARACTERS_TO_PREPARE_AHEAD = 10**9


def with_rows_checked(job: Job) -> tuple[Job, list[str]]:
    """Return the job with a batch that suits its data, and notices about that data."""
    config, remarks = job.config.copy(), list[str]()
    for paths in _sources(job):
        here = [on_this_machine(path, job.site, job.folder) for path in paths]
        if None in here:
            remarks.append(_left_to_the_job(job, f"{paths[0]} cannot be seen from here"))
            continue
        dataset = config.dataset.to_dict()
        try:
            if config.dataset.dataset_root:
                rows = job_rows.Rows(dataset | {"dataset_root": here[0]})
            else:
                rows = job_rows.Rows(dataset, here)
            counts = rows.check()
        except job_files.NoParquetError:
            remarks.append(_left_to_the_job(job, "Reading Parquet needs pyarrow"))
            continue
        except job_files.DataError as error:
            raise ConfigError(str(error)) from None
        remarks += [*_size(paths[0], counts), *rows.remarks()]
        sizes = (counts.training, counts.training_characters)
        if config.train.fit_batch_to_data and rows.validates:
            changes = job_batches.changes(config.to_dict(), batch_limits(config), *sizes)
            config.update(changes | {"train.fit_batch_to_data": None})
            if changes:
                remarks.append(job_batches.describe(changes))
        samples = job_batches.samples(config.to_dict(), *sizes)
        if epochs := config.train.num_epochs:
            remarks += _few_steps(samples, epochs, config.train.global_batch_size)
        elif config.dataset.dataset_root:
            remarks += _many_epochs(
                samples, config.train.train_iters or 0, config.train.global_batch_size
            )
    return attrs.evolve(job, config=config), remarks


def _sources(job: Job) -> Iterator[list[str]]:
    """Yield the paths of each set of rows."""
    dataset = job.config.dataset
    paths = [path for path in job_corpus.prefixes(dataset.data_path or []) if "://" not in path]
    if dataset.dataset_root and "://" not in dataset.dataset_root:
        yield [dataset.dataset_root]
    elif dataset.kind == "vision" and paths:
        yield paths
    elif dataset.text_column:
        for path in paths:
            is_tokenized = on_this_machine(f"{path}.idx", job.site, job.folder)
            if not is_tokenized:
                yield [path]


def _left_to_the_job(job: Job, reason: str) -> str:
    text = f"{reason}, so the job will check its rows as it starts"
    if job.config.train.fit_batch_to_data:
        text += ", and lower the batch if they are few"
    if job.config.dataset.dataset_root and job.config.train.train_iters == DEFAULT_STEPS:
        text += f". Without --epochs it trains for {DEFAULT_STEPS:,} steps, however few they are"
    return f"{text}."


def _size(path: str, counts: job_rows.Counts) -> Iterator[str]:
    if counts.validation:
        others = f"{counts.validation:,} {'held out ' if counts.is_held_out else ''}for validation"
        yield f"The data has {counts.training:,} rows to train on, and {others}."
    else:
        yield f"{path} has {counts.training:,} rows."
    if counts.training_characters > _CHARACTERS_TO_PREPARE_AHEAD:
        yield (
            "Every GPU would wait while one node tokenizes that. To do it beforehand, with no GPU, "
            "run `python train.py --dry-run` in the container."
        )


def _few_steps(samples: int, epochs: float, batch: int) -> list[str]:
    if (steps := math.ceil(epochs * math.ceil(samples / batch))) >= _FEW_STEPS:
        return []
    return [
        f"warning: this data makes only about {steps} step{'' if steps == 1 else 's'}, at a batch "
        f"of {batch}. For more, raise --epochs, or lower train.global_batch_size or --gpus."
    ]


def _many_epochs(samples: int, steps: int, batch: int) -> list[str]:
    if (epochs := steps * batch / max(samples, 1)) <= _MANY_EPOCHS:
        return []
    return [
        f"warning: {steps:,} steps read this data about {epochs:,.0f} times, at a batch of "
        f"{batch}. For fewer, give --epochs."
    ]
