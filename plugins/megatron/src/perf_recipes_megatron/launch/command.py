"""`perf-recipes launch`."""

import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

import attrs
import click

from perf_recipes import ConfigContainer, RecipeError, parse_overrides
from perf_recipes_cli import ConfigRequest, config_arguments, output
from perf_recipes_megatron.launch.folder import write_folder
from perf_recipes_megatron.launch.job import Job, use_mock_tokenizer
from perf_recipes_megatron.launch.kubeflow import kubeflow_files
from perf_recipes_megatron.launch.notices import notices
from perf_recipes_megatron.launch.quoting import refuse_control_characters
from perf_recipes_megatron.launch.scripts import SBATCH_FILE, slurm_files, slurm_log, torchrun_files
from perf_recipes_megatron.launch.site import PROFILES_VARIABLE, Site, read_site
from perf_recipes_preflight import ConfigError

_LAUNCHERS = {
    "slurm": (slurm_files, f"sbatch {SBATCH_FILE}"),
    "torchrun": (torchrun_files, "./run.sh"),
    "kubeflow": (kubeflow_files, "kubectl apply -f configmap.yaml -f trainjob.yaml"),
}


@click.command("launch")
@config_arguments()
@click.option("--launcher", type=click.Choice(list(_LAUNCHERS)), help="Default: slurm.")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The job folder.")
@click.option("--force", is_flag=True, help="Write into a folder that is not empty.")
@click.option("--submit", is_flag=True, help="Also submit it with sbatch.")
@click.option("--mock-tokenizer", is_flag=True, help="Download no tokenizer. Mock data only.")
@click.option("--cluster", "--profile", "cluster", metavar="NAME", help="A cluster profile.")
@click.option(
    "--profiles",
    type=click.Path(path_type=Path),
    help=f"Their file. Default: ${PROFILES_VARIABLE} or ~/.config/perf-recipes/clusters.yaml.",
)
@click.option("--container", metavar="IMAGE", help="A NeMo image with Megatron Bridge.")
@click.option("--no-container", is_flag=True, help="Run on the nodes' own Python.")
@click.option("--mount", "mounts", multiple=True, metavar="SOURCE[:TARGET][:ro]")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="Set a variable for the job.")
@click.option("--pass-env", multiple=True, metavar="NAME", help="Pass a secret on by its name.")
@click.option("--python", metavar="COMMAND", help="Default: python.")
@click.option("--job-name", metavar="NAME", help="Default: the recipe's name.")
@click.option("--job-dir", metavar="PATH", help="Where the folder will be, if you copy it.")
@click.option("--gpus-per-node", type=int)
@click.option("--numa-nodes", type=int, help="In a node. Default: 2. 0 turns binding off.")
@click.option("--fabric", type=click.Choice(["infiniband", "efa"]))
@click.option("--account")
@click.option("--partition")
@click.option("--time", metavar="HH:MM:SS")
@click.option("--gres/--no-gres", default=None, help="Ask with --gres, not --gpus-per-node.")
@click.option("--gres-type", metavar="TYPE", help="Slurm's name for the GPU type.")
@click.option("--mpi", metavar="TYPE", help="For srun. Default: pmix.")
@click.option("--sbatch", multiple=True, metavar="OPTION", help="An extra #SBATCH option.")
@click.option("--srun", multiple=True, metavar="OPTION", help="An extra srun option.")
@click.option("--runtime", metavar="NAME", help="Kubeflow's. Default: torch-distributed.")
@click.option("--namespace")
@click.option("--secret", metavar="NAME", help="The Kubernetes secret behind --pass-env.")
def launch_command(
    request: ConfigRequest,
    as_json: bool,
    out: Path,
    force: bool,
    submit: bool,
    mock_tokenizer: bool,
    cluster: str | None,
    profiles: Path | None,
    no_container: bool,
    **flags: Any,
) -> None:
    """Write a job folder for Slurm, torchrun or Kubeflow."""
    for entry in flags["env"]:
        refuse_control_characters("--env", entry)
    flags["env"] = {name: str(value) for name, value in parse_overrides(flags["env"]).items()}
    flags = {name: list(v) if isinstance(v, tuple) else v for name, v in flags.items()}
    site = read_site(cluster, profiles, flags)
    if no_container:
        if flags["container"]:
            raise RecipeError("give --container or --no-container, not both")
        site = attrs.evolve(site, container=None)
    if submit and (site.launcher != "slurm" or not shutil.which("sbatch")):
        raise RecipeError("--submit needs the slurm launcher, and sbatch on this machine")

    config, site = _config_on_site(request, site)
    if mock_tokenizer:
        use_mock_tokenizer(config)
    job = Job.prepare(config, site, out)
    launcher_files, start = _LAUNCHERS[site.launcher]
    files = job.shared_files() | launcher_files(job)
    remarks = list(notices(job, has_chosen_container=bool(site.container or no_container)))
    write_folder(out, files, force=force)

    output.print_problems(job.warnings, stderr=True)
    for remark in remarks:
        output.say(remark)
    result = {"folder": str(out), "files": sorted(files), "downloads": job.downloads}
    if submit:
        job_id = _submit(out)
        log = slurm_log(job, job_id)
        result |= {"job_id": job_id, "log": str(log)}
        summary = f"Submitted job {job_id}. Its log: {log}"
    else:
        summary = f"Wrote {out}. To start it: cd {shlex.quote(site.job_dir or str(out))} && {start}"
    if as_json:
        output.print_json(result)
    else:
        click.echo(summary)


def _config_on_site(request: ConfigRequest, site: Site) -> tuple[ConfigContainer, Site]:
    """Fit the config to the site's hardware. What the command line sets wins over the site."""
    typed = parse_overrides(request.overrides)
    shape = {"cluster.gpus_per_node": site.gpus_per_node, "cluster.fabric": site.fabric}
    extra = [
        f"{key}={value}" for key, value in shape.items() if value is not None and key not in typed
    ]
    gpu = request.gpu or (None if "cluster.gpu" in typed else site.gpu)
    config = attrs.evolve(request, gpu=gpu, overrides=(*request.overrides, *extra)).config()
    env = {name: value for name, value in site.env.items() if f"env_vars.{name}" not in typed}
    return config, attrs.evolve(site, env=env)


def _submit(folder: Path) -> str:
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
