"""The faults of a job's inputs that show before the engine is imported."""

import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import (
        job_caches,
        job_checkpoints,
        job_corpus,
        job_export,
        job_hf_weights,
        job_inputs,
        job_rows,
        job_saving,
        job_trace,
        job_weights,
    )
else:
    import job_caches
    import job_checkpoints
    import job_corpus
    import job_export
    import job_hf_weights
    import job_inputs
    import job_rows
    import job_saving
    import job_trace
    import job_weights


def input_problems(job: Any, *, exports_alone: bool) -> Iterator[str]:
    """Yield the faults that show without the engine. A rehearsal checks the real run's inputs."""
    settings = job["settings"]
    real = job["rehearses"] or settings
    dataset, weights = settings["dataset"], real["checkpoint"]["pretrained_checkpoint"]
    texts = [path for path in dataset["data_path"] or () if job_rows.is_text(dataset, path)]
    yield from job_corpus.problems(settings, settings["model"]["vocab_size"], skipping=texts)
    try:
        job_rows.of(settings)
    except job_rows.DataError as error:
        yield f"dataset.{'dataset_root' if dataset['dataset_root'] else 'data_path'}: {error}"
    yield from job_inputs.tokenizer_problems(settings)
    yield from job_weights.weight_problems(real)
    yield from job_weights.shape_problems(weights, job["shape"])
    yield from job_hf_weights.problems(weights, job["weights_need"], installed_release(job))
    yield from job_saving.async_problems(settings, installed_release(job))
    yield from _export_problems(job, exports_alone=exports_alone)
    yield from job_trace.problems(job)
    logger = settings["logger"]
    yield from job_inputs.folder_problems("logger.tensorboard_dir", logger["tensorboard_dir"])
    if logger["wandb_project"] and not importlib.util.find_spec("wandb"):
        yield "logger.wandb_project is set, and this Python has no wandb"
    yield from job_inputs.folder_problems("checkpoint.save", settings["checkpoint"]["save"])
    if job["rehearses"]:
        save = real["checkpoint"]["save"]
        yield from job_inputs.folder_problems("checkpoint.save", save, may_write=False)
    if texts or job_caches.corpus_files(settings) or dataset["kind"] != "pretrain":
        yield from job_inputs.folder_problems("--cache-dir", job["cache"])
    plugin = os.environ.get("NCCL_NET_PLUGIN", "")
    if plugin.startswith("/") and not os.path.exists(plugin):
        print(
            f"warning: NCCL_NET_PLUGIN: {plugin} is missing, so NCCL may use TCP", file=sys.stderr
        )


def installed_release(job: Any) -> str:
    found = next(iter(importlib.metadata.distributions(name="megatron-bridge")), None)
    return ".".join(found.version.split(".")[:2]) if found else job["settings"]["cluster"]["engine"]


def _export_problems(job: Any, *, exports_alone: bool) -> Iterator[str]:
    if not (export := job["export"]):
        if exports_alone:
            yield "--export needs a job from `launch --export DIR`"
        return
    saved = job["settings"]["checkpoint"]["save"]
    yield from job_inputs.folder_problems("--export", export["folder"])
    yield from job_export.folder_problems(export["folder"], os.path.abspath(saved))
    if exports_alone and not job_checkpoints.is_tracked(Path(saved)):
        yield f"--export: {saved} holds no checkpoint yet"
