"""Running a Slurm job's ranks in a `.sif` image, through Apptainer."""

import os
from collections.abc import Iterator

from perf_recipes import RecipeError
from perf_recipes_megatron.launchers.scripts import render
from perf_recipes_megatron.launching.job import Job
from perf_recipes_megatron.launching.mounts import Mount

SCRIPT = "container.sh"
STOP_SIGNAL = 28
"""SIGWINCH. Slurm signals every process, and SIGTERM would end the one that mounts the image."""

_DEFAULT_VARIABLES = {
    "PYTHONNOUSERSITE": "1",  # A mount may hold the user's own packages.
    "TRITON_LIBCUDA_PATH": "/.singularity.d/libs",  # Where --nv puts the driver's libraries.
}


def is_sif(image: str | None) -> bool:
    return (image or "").lower().endswith(".sif")


def script(job: Job, variable_names: list[str]) -> str:
    """Return the script that runs a command in the container, with these variables of the host."""
    if "HOME" in variable_names:
        raise RecipeError("Apptainer takes no HOME: the job's home is cache/home in its folder")
    if ":" in str(job.folder):
        raise RecipeError(f"Apptainer cannot keep a home in {job.folder}: a colon would split it")
    return render(
        SCRIPT,
        job,
        image=_image_path(job),
        mounts=[_mount_option(job, mount) for mount in job.mounts],
        variable_names=variable_names,
        defaults={k: v for k, v in _DEFAULT_VARIABLES.items() if k not in variable_names},
        stop_signal=STOP_SIGNAL,
    )


def notices(job: Job) -> Iterator[str]:
    image = _image_path(job)
    if not (job.site.job_dir or os.path.exists(image)):
        yield f"warning: there is no {image} on this machine, and the job needs it on every node."
    if job.downloads:
        yield f"To fetch with the container's Python: `./{SCRIPT} python train.py --fetch`."


def _image_path(job: Job) -> str:
    """If the job folder is copied to the cluster, a relative path is taken to be beside the job."""
    image = job.site.container or ""
    if "://" in image:
        raise RecipeError(
            "every rank would download the image: get it once with `apptainer pull`, and give "
            "--container its file"
        )
    return os.path.abspath(job.folder / image if job.site.job_dir else image)


def _mount_option(job: Job, mount: Mount) -> str:
    """--mount takes a line of CSV. Unlike --bind, it can then hold a comma."""
    fields = [f"source={job.folder / mount.source}", f"destination={mount.target}"]
    quoted = ['"' + field.replace('"', '""') + '"' for field in fields]
    return ",".join(["--mount=type=bind", *quoted, *(["ro"] if mount.is_read_only else [])])
