"""Whether a job can leave a Hugging Face model where it is asked to."""

import fnmatch
import os
import posixpath
from pathlib import Path, PurePosixPath

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_megatron.in_job import job_export
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.launching.storage import mount_under, on_this_machine
from perf_recipes_megatron.translate.built_model import is_plain
from perf_recipes_preflight import (
    ConfigError,
    architecture_of,
    export_problem,
    for_export,
    release_of,
    unconvertible_values,
)

EXPORT_COMMANDS = {
    "slurm": "sbatch job.sbatch --export",
    "torchrun": "./run.sh --export",
    "kubeflow": "add --export to the args in trainjob.yaml, and apply it again",
}


def refuse_unexportable(config: ConfigContainer, *, merge: bool) -> None:
    """Whatever would spoil the export, and is known before the run has trained."""
    if not config.checkpoint.save:
        raise ConfigError("--export needs a run that saves checkpoints: give it --data")
    if is_plain(config.model):
        raise ConfigError("this model matches no Hugging Face architecture, so it has no export")
    if config.ddp.use_megatron_fsdp:
        raise ConfigError(
            "the engine cannot export under FSDP: set ddp.use_megatron_fsdp=false, and `plan` again"
        )
    if values := unconvertible_values(config):
        raise ConfigError(
            f"the engine does not build this model with {values}, so it has no export"
        )
    if problem := export_problem(config):
        raise ConfigError("this run cannot be exported", [problem])
    if config.peft and not merge:
        _refuse_unloadable_adapter(config, config.peft.target_modules)


def _refuse_unloadable_adapter(config: ConfigContainer, targets: list[str]) -> None:
    known, release = architecture_of(config), release_of(config).name
    names = known.merge_only_targets if known else {}
    merge_only = [name for name, only in names.items() if only is None or release in only]
    if "experts" in merge_only and config.model.has_experts:
        merge_only += ["linear_fc1", "linear_fc2"]
    refused = [t for t in targets if fnmatch.filter(merge_only, t.rpartition(".")[2])]
    if not refused:
        return
    others = ",".join(target for target in targets if target not in refused)
    raise ConfigError(
        f"PEFT cannot reproduce this model's adapters of {' and '.join(refused)}.\n  fix: add "
        "--merge, to export a whole model" + f"; or set peft.target_modules={others}" * bool(others)
    )


def exporting(config: ConfigContainer, keep: set[str], site: Site, out: Path) -> ConfigContainer:
    """The config without the switches that spoil an export, unless it has trained with them."""
    saved = on_this_machine(config.checkpoint.save or "", site, Path(site.job_dir or out.resolve()))
    return config if saved and any(saved.glob("latest_*")) else for_export(config, keep=keep)


def export_folder(config: ConfigContainer, site: Site, folder: Path, given: str) -> str:
    """As the job will see it. A relative one is here, unless the job's folder will be elsewhere."""
    if not given:
        raise RecipeError("--export needs a folder")
    saved = config.checkpoint.save or ""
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
