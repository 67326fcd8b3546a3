"""Whether a job can leave a Hugging Face model where it is asked to."""

import fnmatch
import os
import posixpath
from pathlib import Path, PurePosixPath

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_megatron.in_job import job_checkpoints, job_export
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


def refuse_unexportable(config: ConfigContainer, *, merge: bool) -> None:
    """Refuse now what would otherwise spoil the export after the run has trained."""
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
    architecture, release = architecture_of(config), release_of(config).name
    releases_by_target = architecture.merge_only_targets if architecture else {}
    merge_only = [
        name
        for name, releases in releases_by_target.items()
        if releases is None or release in releases
    ]
    if "experts" in merge_only and config.model.has_experts:
        merge_only += ["linear_fc1", "linear_fc2"]
    # A target is a pattern, whose last part matches a module's name.
    refused = [
        target for target in targets if fnmatch.filter(merge_only, target.rpartition(".")[2])
    ]
    if not refused:
        return
    fix = "add --merge, to export a whole model"
    if others := [target for target in targets if target not in refused]:
        fix += f"; or set peft.target_modules={','.join(others)}"
    raise ConfigError(
        f"PEFT cannot reproduce this model's adapters of {' and '.join(refused)}.\n  fix: {fix}"
    )


def adapt_for_export(
    config: ConfigContainer, keep: set[str], site: Site, out: Path
) -> ConfigContainer:
    """Turn off the switches that spoil an export, unless the run has already trained with them."""
    job_folder = Path(site.job_dir or out.resolve())
    checkpoints = on_this_machine(config.checkpoint.save or "", site, job_folder)
    has_trained = checkpoints is not None and job_checkpoints.is_tracked(checkpoints)
    return config if has_trained else for_export(config, keep=keep)


def export_folder(config: ConfigContainer, site: Site, folder: Path, given: str) -> str:
    """Return the export's folder as the job will see it, or refuse it.

    A relative path starts from the current folder. With `job_dir`, it starts from the job folder.
    """
    if not given:
        raise RecipeError("--export needs a folder")
    base = folder if site.job_dir else os.getcwd()
    export = posixpath.normpath(posixpath.join(base, given))
    saved = posixpath.normpath(posixpath.join(folder, config.checkpoint.save or ""))
    if any(PurePosixPath(kept).is_relative_to(export) for kept in (saved, folder)):
        raise RecipeError(f"--export {given} would hold the job or its checkpoints; name another")
    mount = mount_under(export, site, folder)
    is_lost = mount.is_read_only if mount else not site.launcher.runs_in_folder
    if site.is_contained and is_lost:
        raise RecipeError(f"--export {given} is under no --mount that can be written to")
    if here := on_this_machine(export, site, folder):
        for problem in job_export.folder_problems(str(here), saved):
            raise RecipeError(problem)
    return export
