"""A job's files for its launcher, and how the job is started."""

import subprocess
from pathlib import Path

import attrs

from perf_recipes_cli import output
from perf_recipes_megatron.launching.folder import logs_of_other_configs
from perf_recipes_megatron.launching.job import Job
from perf_recipes_megatron.launching.kubeflow import kubeflow_files
from perf_recipes_megatron.launching.scripts import SBATCH_FILE, slurm_files, torchrun_files
from perf_recipes_preflight import ConfigError

LAUNCHERS = {
    "slurm": (slurm_files, f"sbatch {SBATCH_FILE}"),
    "torchrun": (torchrun_files, "./run.sh"),
    "kubeflow": (kubeflow_files, "kubectl apply -f configmap.yaml -f trainjob.yaml"),
}


def files_of(job: Job, out: Path) -> dict[str, str]:
    job = attrs.evolve(job, earlier_logs=logs_of_other_configs(out, job.config))
    launcher_files, _ = LAUNCHERS[job.site.launcher]
    return job.shared_files() | launcher_files(job)


def start_command(job: Job) -> str:
    """To be run in the job's folder."""
    return LAUNCHERS[job.site.launcher][1]


def submit_to_slurm(folder: Path) -> str:
    """Returns the job's id."""
    done = subprocess.run(
        ["sbatch", "--parsable", SBATCH_FILE],
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise ConfigError(f"Slurm refused the job, whose folder is kept:\n{done.stderr.strip()}")
    if done.stderr:
        output.say(done.stderr.strip())
    return done.stdout.strip().rpartition("\n")[2].partition(";")[0]
