"""Comparing a job with the checkpoints that it would resume, where this machine can see them."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perf_recipes import ConfigContainer, RecipeError, expand_repeats
from perf_recipes_cli import Resolved, output
from perf_recipes_megatron.bridge import reshards_by_default
from perf_recipes_megatron.in_job import (
    job_checkpoints,
    job_continuing,
    job_identity,
    job_layouts,
    job_resuming,
)
from perf_recipes_megatron.launching.job import Job
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.launching.storage import mount_under, on_this_machine
from perf_recipes_preflight import ConfigError, is_real_run, retain_interval, training_of

_MANY_CHECKPOINTS = 10


def adapt_to_checkpoints(resolved: Resolved, site: Site, out: Path) -> None:
    """Undo the defaults that do not suit the checkpoints that there are, in place."""
    checkpoint, source = resolved.config.checkpoint, resolved.job_folder
    if source and os.path.realpath(source) == os.path.realpath(out):
        for name, relative in resolved.taken_along.items():
            setattr(checkpoint, name, relative)
    elif resolved.resumes_a_run and (left := resolved.checkpoints_in_job_folder.get("save")):
        output.say(
            f"note: the new job does not resume the checkpoints of {source}. For that, give "
            f"--checkpoint-dir {left}"
        )

    has_default_retention = (
        resolved.opened.checkpoint.most_recent_k is None
        and "checkpoint.most_recent_k" not in resolved.typed_keys
    )
    folder = Path(site.job_dir or os.path.realpath(out))
    if has_default_retention and checkpoint.save:
        saved = job_checkpoints.read(on_this_machine(checkpoint.save, site, folder))
        if saved:
            kept = saved.settings.get("checkpoint.most_recent_k")
            checkpoint.most_recent_k = kept if isinstance(kept, int) and kept > 0 else None


def checkpoint_notices(job: Job) -> Iterator[str]:
    """Yield what the job will resume and keep. Raises ConfigError if the job would refuse that."""
    config = job.config
    locate = functools.partial(on_this_machine, site=job.site, folder=job.folder)
    _refuse_unmounted(job)
    settings = _as_saved(config)
    job_continuing.follow_own_checkpoints(settings, locate)
    resumption = job_resuming.Resumption(settings, training_of(config), locate)
    if problem := resumption.problem():
        raise ConfigError(problem)
    yield from resumption.remarks()
    if config.checkpoint.save and is_real_run(config):
        if not resumption.saved:
            yield _first_start(config)
        yield from _retention(config)
        yield from _format(config)


def _refuse_unmounted(job: Job) -> None:
    """The job would not see those checkpoints, and would start from step 1."""
    path = job.config.checkpoint.load
    if not (path and job.site.is_contained and path.startswith("/")):
        return
    if not mount_under(path, job.site, job.folder) and job_checkpoints.read(Path(path)):
        raise RecipeError(
            f"the checkpoints in {path} are under no mount, so the job would not resume them. "
            "Give --mount for that folder"
        )


def _first_start(config: ConfigContainer) -> str:
    checkpoint = config.checkpoint
    weights = checkpoint.pretrained_checkpoint or "random weights"
    if checkpoint.load not in (None, checkpoint.save):
        return f"The job goes on from {checkpoint.load}, which it checks as it starts."
    return (
        f"No checkpoint is seen in {checkpoint.save}. Unless the job finds one there, it starts at "
        f"step 1, from {weights}."
    )


def _retention(config: ConfigContainer) -> Iterator[str]:
    checkpoint = config.checkpoint
    if (kept := checkpoint.most_recent_k) and kept > 0:
        yield (
            f"The run keeps its last {output.counted(kept, 'checkpoint')}, and deletes older ones. "
            "checkpoint.most_recent_k=null keeps all."
        )
        return
    count = math.ceil((config.train.train_iters or 0) / checkpoint.save_interval)
    if count > _MANY_CHECKPOINTS and not retain_interval(config):
        yield f"The run keeps all of its {count:,} checkpoints. checkpoint.most_recent_k=3 keeps 3."


def _format(config: ConfigContainer) -> Iterator[str]:
    settings = _by_key(config)
    if job_layouts.has_whole_buffers(settings):
        yield "Only this TP, PP and EP can resume the run's checkpoints, on any number of GPUs."
    elif not settings[job_layouts.RESHARDS]:
        yield "With this optimizer, resuming under another TP, PP or EP is untested."


def resume_obstacles(run: ConfigContainer, moved: ConfigContainer) -> list[str]:
    """Return the settings that must not change. Unseen checkpoints are taken to follow `run`."""
    paths = [
        path for path in (run.checkpoint.save, run.checkpoint.load) if os.path.isabs(path or "")
    ]
    saved = next(filter(None, (job_checkpoints.read(Path(str(path))) for path in paths)), None)
    settings = (saved and saved.settings) or _by_key(run)
    obstacle = job_layouts.obstacle(settings, _by_key(moved))
    records = ({"training": training_of(config), "samples": {}} for config in (run, moved))
    changes = job_identity.between_records(*records)
    of_training = [change.key for change in changes if change.key not in job_identity.INPUTS]
    return [*(obstacle.keys if obstacle else ()), *of_training]


def _as_saved(config: ConfigContainer) -> dict[str, Any]:
    """Return the settings that the engine would be given, as far as they bear on checkpoints."""
    settings = config.to_dict()
    if layout := config.model.pipeline_model_parallel_layout:
        settings["model"]["pipeline_model_parallel_layout"] = expand_repeats(layout)
    if reshards_by_default(config):
        settings["checkpoint"]["dist_ckpt_optim_fully_reshardable"] = True
    return settings


def _by_key(config: ConfigContainer) -> dict[str, Any]:
    return job_checkpoints.by_dotted_key(_as_saved(config))
