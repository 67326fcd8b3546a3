"""The shell scripts for Slurm and torchrun."""

import os
from pathlib import Path
from typing import Any

import jinja2

from perf_recipes_megatron.launching import quoting
from perf_recipes_megatron.launching.job import LOG_FOLDER, UNFINISHED_FILE, Job
from perf_recipes_megatron.launching.stopping import warning_seconds
from perf_recipes_megatron.launching.storage import mounts_of
from perf_recipes_preflight import Layout, segment_nodes

SBATCH_FILE = "job.sbatch"
_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT")


def slurm_files(job: Job) -> dict[str, str]:
    script = _render(
        "job.sbatch", job, directives=_directives(job), srun=_srun(job), unfinished=UNFINISHED_FILE
    )
    files = {SBATCH_FILE: script}
    if (numa_nodes := job.site.numa_nodes) != 0:
        gpus_per_numa_node = numa_nodes and -(-job.config.cluster.gpus_per_node // numa_nodes)
        files["bind.sh"] = _render("bind.sh", job, gpus_per_numa_node=gpus_per_numa_node)
    return files


def torchrun_files(job: Job) -> dict[str, str]:
    return {"run.sh": _render("run.sh", job, log_folder=LOG_FOLDER)}


def _directives(job: Job) -> list[str]:
    site, cluster, gpus = job.site, job.config.cluster, job.gpus_per_node
    resource = f"{site.gres_type}:{gpus}" if site.gres_type else gpus
    seconds = warning_seconds(job.running_config, site)
    options = {
        "job-name": job.name,
        "account": site.account,
        "partition": site.partition,
        "time": site.time,
        "signal": seconds and f"TERM@{seconds}",
        "nodes": cluster.num_nodes,
        "ntasks-per-node": gpus,
        # Not --gpus-per-task, which would hide a node's other GPUs from each rank.
        "gres": site.gres and f"gpu:{resource}",
        "gpus-per-node": not site.gres and resource,
        "segment": _segment(job),
        "chdir": job.folder,
        "output": _output_pattern(job),
        "open-mode": "append",  # A requeued job keeps the log of its first attempt.
    }
    lines = [f"--{name}={quoting.sbatch(value)}" for name, value in options.items() if value]
    if site.resubmit:
        lines.append("--requeue")
    if gpus == cluster.gpus_per_node:
        lines.append("--exclusive")
        # That grants all CPUs, but not all memory. sbatch takes only one way of asking for it.
        if site.sbatch_value("--mem", "--mem-per-cpu", "--mem-per-gpu") is None:
            lines.append("--mem=0")
    for option, value in map(quoting.split_option, site.sbatch):
        lines.append(option if value is None else option + quoting.sbatch(value))
    return lines


def slurm_log(job: Job, job_id: str) -> Path:
    # One backslash in the path turns all of Slurm's % patterns off, so the name has no job id.
    return (
        job.folder
        / LOG_FOLDER
        / ("slurm.log" if "\\" in str(job.folder) else f"slurm.{job_id}.log")
    )


def _output_pattern(job: Job) -> str:
    log = slurm_log(job, "%j")
    if "\\" in str(log):
        return str(log).replace("\\", "\\\\")
    return f"{str(log.parent).replace('%', '%%')}/{log.name}"


def _segment(job: Job) -> int | None:
    """How many nodes Slurm must keep together in each NVLink domain."""
    cluster = job.config.cluster
    if not cluster.hardware.has_multi_node_nvlink:
        return None
    return segment_nodes(cluster, Layout.of(job.config))


def _srun(job: Job) -> list[str]:
    site = job.site
    options = [f"--mpi={site.mpi}", "--kill-on-bad-exit=1", "--label"]
    if site.container:
        mounts = mounts_of(site, job.folder)
        # An image's own variables beat exported ones, unless they are named.
        names = dict.fromkeys([*job.environment, *job.homes, *_RENDEZVOUS, *job.passed_variables])
        options += [
            f"--container-image={_for_pyxis(site.container, is_copied=bool(site.job_dir))}",
            f"--container-mounts={','.join(mount.for_pyxis() for mount in mounts)}",
            f"--container-workdir={job.folder}",
            f"--container-env={','.join(names)}",
            "--container-writable",
            "--no-container-mount-home",
        ]
    return options + [
        option + (value or "") for option, value in map(quoting.split_option, site.srun)
    ]


def _render(name: str, job: Job, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("perf_recipes_megatron.launching"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["shell"] = quoting.shell
    template = templates.get_template(f"{name}.jinja")
    return template.render(
        job=job, cluster=job.config.cluster, layout=Layout.of(job.config), **values
    )


def _for_pyxis(image: str, *, is_copied: bool) -> str:
    """Pyxis takes a bare file name for a registry's. A copied folder's image is beside the job."""
    is_file = image.endswith((".sqsh", ".squashfs")) or image.startswith(("./", "../"))
    if not is_file or image.startswith("/") or "://" in image:
        return image
    return os.path.join(".", os.path.normpath(image)) if is_copied else os.path.abspath(image)
