"""The launcher for Slurm: a batch script that runs one task on each GPU."""

import math
import os
import re
from collections.abc import Iterator

from perf_recipes import RecipeError, hookimpl
from perf_recipes_megatron.hookspecs import Launcher, ProfileKey
from perf_recipes_megatron.launchers import apptainer, resubmitting, slurm_options, slurm_queries
from perf_recipes_megatron.launchers.scripts import render
from perf_recipes_megatron.launching.job import LOG_FOLDER, Job
from perf_recipes_megatron.launching.mounts import Mount
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.launching.stopping import warning_seconds
from perf_recipes_preflight import Layout, segment_nodes

_RENDEZVOUS_VARIABLES = ("MASTER_ADDR", "MASTER_PORT")
_MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_CPU_OPTIONS = ("--cpus-per-task", "-c", "--cpus-per-gpu")
_OUTLIVE_FAILURES = ("--kill-on-bad-exit=0", "--no-kill", "--wait=0")
_MODEST_SHARE = slurm_queries.Share(
    cpus=8, memory_mib=96 * 1024
)  # Less than a DGX node has for a GPU.
_LATEST_SIGNAL_SECONDS = 2**16 - 1  # The most that --signal takes.

_KEYS = (
    ProfileKey("partition", "Submit the job to this partition.", metavar="NAME"),
    ProfileKey("gres", "Ask for GPUs with --gres, in place of --gpus-per-node.", bool),
    ProfileKey("gres_type", "Ask for GPUs of this type, as Slurm names it.", metavar="TYPE"),
    ProfileKey("mpi", "Use this MPI plugin in srun.", default="pmix", metavar="TYPE"),
    ProfileKey(
        "numa_nodes",
        "Spread each node's ranks over N NUMA nodes; 0 turns binding off. Default: bind each rank "
        "to its GPU's NUMA node.",
        int,
        metavar="N",
    ),
    ProfileKey(
        "sbatch",
        "Add an #SBATCH line, as in --sbatch=--qos=high.",
        list[str],
        metavar="OPTION",
        time_limit=slurm_options.time_limit,
        for_rehearsal=slurm_options.without_sizes,
    ),
    ProfileKey(
        "srun",
        "Add an option to srun, as in --srun=--cpu-bind=none.",
        list[str],
        metavar="OPTION",
        for_rehearsal=slurm_options.without_sizes,
    ),
)


@hookimpl
def perf_recipes_launchers() -> list[Launcher]:
    slurm = Launcher(
        name="slurm",
        title="Slurm",
        files=_files,
        file_names=["job.sbatch", "bind.sh", apptainer.SCRIPT, *resubmitting.FILE_NAMES],
        start_command="sbatch job.sbatch",
        export_command="sbatch job.sbatch --export",
        keys=_KEYS,
        notices=_notices,
        submit_command=["sbatch", "--parsable", "job.sbatch"],
        read_job_id=_read_job_id,
        submit_after=_submit_after,
        queued_jobs=slurm_queries.queued_jobs,
        excluded_nodes=_excluded_nodes,
        log_name=_log_name,
        starts_container=True,
        can_resubmit=True,
        can_choose_nodes=True,
        keeps_nodes_together=_keeps_nodes_together,
    )
    return [slurm]


def _files(job: Job) -> dict[str, str]:
    numa_nodes = job.site["numa_nodes"]
    if numa_nodes is not None and numa_nodes < 0:
        raise RecipeError("numa_nodes must be 0, for no binding, or more")
    binds_ranks = numa_nodes != 0
    uses_apptainer = apptainer.is_sif(job.site.container)
    share = _share_of_node(job)
    script = render(
        "job.sbatch",
        job,
        directives=_directives(job, share),
        srun=_srun_options(job, share),
        binds_ranks=binds_ranks,
        uses_apptainer=uses_apptainer,
        resubmits=resubmitting.resubmits(job),
    )
    files = {"job.sbatch": script}
    if binds_ranks:
        node_size = job.config.cluster.gpus_per_node
        gpus_per_numa_node = math.ceil(node_size / numa_nodes) if numa_nodes else None
        files["bind.sh"] = render("bind.sh", job, gpus_per_numa_node=gpus_per_numa_node)
    if uses_apptainer:
        files[apptainer.SCRIPT] = apptainer.script(job, _variable_names(job))
    if resubmitting.resubmits(job):
        files |= resubmitting.files(job)
    return files


def _directives(job: Job, share: list[str]) -> list[str]:
    site, gpus = job.site, job.gpus_per_node
    gpu_request = f"{site['gres_type']}:{gpus}" if site["gres_type"] else gpus
    options = {
        "job-name": job.name,
        "account": site.account,
        "partition": site["partition"],
        "time": site.time,
        "signal": _signal(job),
        "nodes": job.num_nodes,
        "nodelist": ",".join(job.nodes),
        "ntasks-per-node": gpus,
        # Not --gpus-per-task, which would hide a node's other GPUs from each rank.
        "gres": f"gpu:{gpu_request}" if site["gres"] else None,
        "gpus-per-node": None if site["gres"] else gpu_request,
        "segment": _segment(job),
        "chdir": job.folder,
        "output": _output_pattern(job),
        "open-mode": "append",  # A requeued job keeps the log of its first attempt.
    }
    lines = [
        f"--{name}={slurm_options.quote_directive(str(value))}"
        for name, value in options.items()
        if value
    ]
    if site.resubmit:
        lines.append("--requeue")
    if job.tests_nodes:
        lines.append("--no-kill")
    return [*lines, *share, *(slurm_options.for_sbatch(entry) for entry in site["sbatch"])]


def _share_of_node(job: Job) -> list[str]:
    """Return the directives for CPUs and memory. sbatch takes only one way of asking for each."""
    site, given = job.site, job.site["sbatch"]
    needs_memory = slurm_options.value_of(given, *_MEMORY_OPTIONS) is None
    if job.gpus_per_node == job.config.cluster.gpus_per_node:
        # --exclusive grants all CPUs, but not all memory.
        return ["--exclusive", "--mem=0"] if needs_memory else ["--exclusive"]
    partition = slurm_options.value_of(given, "--partition", "-p") or site["partition"]
    # A folder that will be copied is for another cluster than this machine's.
    share = (None if site.job_dir else slurm_queries.share_of_one_gpu(partition)) or _MODEST_SHARE
    directives = []
    if slurm_options.value_of(given, *_CPU_OPTIONS) is None:
        directives.append(f"--cpus-per-task={share.cpus}")
    if needs_memory:
        directives.append(f"--mem={share.memory_mib * job.gpus_per_node}M")
    return directives


def _signal(job: Job) -> str | None:
    seconds = warning_seconds(job.running_config, job.site)
    name = apptainer.STOP_SIGNAL if apptainer.is_sif(job.site.container) else "TERM"
    return f"{name}@{min(seconds, _LATEST_SIGNAL_SECONDS)}" if seconds else None


def _segment(job: Job) -> int | None:
    """Return how many nodes Slurm must keep together in each NVLink domain."""
    cluster = job.config.cluster
    if job.nodes or job.tests_nodes or not cluster.hardware.has_multi_node_nvlink:
        return None
    return segment_nodes(cluster, Layout.of(job.config))


def _keeps_nodes_together(job: Job, nodes: int) -> bool:
    """The script asks for the right segment, unless the user has asked for another."""
    return slurm_options.value_of(job.site["sbatch"], "--segment") in (None, str(nodes))


def _excluded_nodes(site: Site) -> list[str]:
    hosts = slurm_options.value_of(site["sbatch"], "--exclude", "-x")
    return [hosts] if hosts else []


def _log_name(job: Job, job_id: str) -> str:
    # One backslash in the path turns all of Slurm's % patterns off, so the name has no job id.
    return "slurm.log" if "\\" in str(job.folder) else f"slurm.{job_id}.log"


def _output_pattern(job: Job) -> str:
    folder = str(job.folder / LOG_FOLDER)
    escaped = folder.replace("\\", "\\\\") if "\\" in folder else folder.replace("%", "%%")
    return f"{escaped}/{_log_name(job, '%j')}"


def _submit_after(job_id: str) -> list[str]:
    return ["sbatch", "--parsable", f"--dependency=afterany:{job_id}", "job.sbatch"]


def _read_job_id(line: str) -> str | None:
    """`sbatch --parsable` prints ID or ID;CLUSTER. A wrapper may drop that option."""
    match = re.fullmatch(r"(\d+)(?:;\S+)?|Submitted batch job (\d+).*", line.strip())
    return (match[1] or match[2]) if match else None


def _srun_options(job: Job, share: list[str]) -> list[str]:
    site = job.site
    on_failure = _OUTLIVE_FAILURES if job.tests_nodes else ("--kill-on-bad-exit=1",)
    options = [f"--mpi={site['mpi']}", *on_failure, "--label"]
    if cpus := slurm_options.value_of(share, *_CPU_OPTIONS):
        options.append(f"--cpus-per-task={cpus}")  # Some releases of srun do not inherit it.
    if site.container and not apptainer.is_sif(site.container):
        options += [
            f"--container-image={_pyxis_image(site.container, is_copied=bool(site.job_dir))}",
            f"--container-mounts={','.join(map(_pyxis_mount, job.mounts))}",
            f"--container-workdir={job.folder}",
            f"--container-env={','.join(_variable_names(job))}",
            "--container-writable",
            "--no-container-mount-home",
        ]
    return options + [slurm_options.for_srun(entry) for entry in site["srun"]]


def _variable_names(job: Job) -> list[str]:
    """An image's own variables beat exported ones, unless they are named."""
    names = [*job.environment, *job.homes, *_RENDEZVOUS_VARIABLES, *job.passed_variables]
    return list(dict.fromkeys(names))


def _pyxis_image(image: str, *, is_copied: bool) -> str:
    """Give an image file as a path, since Pyxis would look for a bare name in a registry.

    If the job folder is copied to the cluster, a relative path is taken to be beside the job.
    """
    is_file = image.endswith((".sqsh", ".squashfs")) or image.startswith(("./", "../"))
    if not is_file or image.startswith("/") or "://" in image:
        return image
    return os.path.join(".", os.path.normpath(image)) if is_copied else os.path.abspath(image)


def _pyxis_mount(mount: Mount) -> str:
    for path in (mount.source, mount.target):
        if "," in path or ":" in path:
            raise RecipeError(f"Pyxis cannot mount {path}: a comma or colon would split it")
    mode = ":ro" if mount.is_read_only else ""
    return f"{mount.source}:{mount.target}{mode}"


def _notices(job: Job) -> Iterator[str]:
    if apptainer.is_sif(job.site.container):
        yield from apptainer.notices(job)
    if job.site.container is None:  # --no-container makes it empty.
        yield (
            f"No container was given, so the nodes' own `{job.site.python}` must have Megatron "
            "Bridge. Pass --container with a NeMo image, or --no-container if that is what you "
            "want."
        )
