"""The launcher for nodes without a scheduler: a script that the user runs on each node."""

import shlex
from collections.abc import Iterator

from perf_recipes import hookimpl
from perf_recipes_megatron.hookspecs import Launcher
from perf_recipes_megatron.launchers import apptainer
from perf_recipes_megatron.launchers.scripts import render
from perf_recipes_megatron.launching.job import LOG_FOLDER, Job


@hookimpl
def perf_recipes_launchers() -> list[Launcher]:
    torchrun = Launcher(
        name="torchrun",
        files=_files,
        file_names=["run.sh"],
        start_command="./run.sh",
        export_command="./run.sh --export",
        notices=_notices,
    )
    return [torchrun]


def _files(job: Job) -> dict[str, str]:
    return {"run.sh": render("run.sh", job, log_folder=LOG_FOLDER)}


def _notices(job: Job) -> Iterator[str]:
    if apptainer.is_sif(job.site.container):
        image = shlex.quote(job.site.container or "")
        yield f"With Apptainer: `apptainer exec --nv {image} ./run.sh`, and --bind for your data."
    if job.num_nodes > 1:
        yield "All nodes must share the job folder, or --cache-dir: one rank fills it for all."
