"""Whether a job can leave a Hugging Face model where it is asked to."""

import os
import posixpath
from pathlib import Path, PurePosixPath

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_megatron.built_model import is_plain
from perf_recipes_megatron.in_job import job_export
from perf_recipes_megatron.launch.site import Site
from perf_recipes_megatron.launch.storage import mount_under, on_this_machine
from perf_recipes_preflight import ConfigError

EXPORT_COMMANDS = {
    "slurm": "sbatch job.sbatch --export",
    "torchrun": "./run.sh --export",
    "kubeflow": "add --export to the args in trainjob.yaml, and apply it again",
}


def export_folder(config: ConfigContainer, site: Site, folder: Path, given: str) -> str:
    """As the job will see it. A relative one is here, unless the job's folder will be elsewhere."""
    if not given:
        raise RecipeError("--export needs a folder")
    if not (saved := config.checkpoint.save):
        raise ConfigError("--export needs a run that saves checkpoints: give it --data")
    if is_plain(config.model):
        raise ConfigError("this model matches no Hugging Face architecture, so it has no export")
    if config.ddp.use_megatron_fsdp:
        raise ConfigError(
            "the engine cannot export under FSDP: set ddp.use_megatron_fsdp=false, and `plan` again"
        )
    base = folder if site.job_dir else os.getcwd()
    export, saved = (
        posixpath.normpath(posixpath.join(start, path))
        for start, path in ((base, given), (folder, saved))
    )
    if any(PurePosixPath(kept).is_relative_to(export) for kept in (saved, folder)):
        raise RecipeError(f"--export {given} would hold the job or its checkpoints; name another")
    mount = mount_under(export, site, folder)
    is_lost = mount.is_read_only if mount else site.launcher == "kubeflow"
    if site.is_contained and is_lost:
        raise RecipeError(f"--export {given} is under no --mount that can be written to")
    if here := on_this_machine(export, site, folder):
        for problem in job_export.folder_problems(str(here), saved):
            raise RecipeError(problem)
    return export
