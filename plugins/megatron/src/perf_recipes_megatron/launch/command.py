"""`perf-recipes launch`."""

import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

import attrs
import click

from perf_recipes import ConfigContainer, RecipeError, convert, parse_overrides
from perf_recipes_cli import ConfigRequest, config_arguments, differences, output, printable
from perf_recipes_megatron.launch.folder import logs_of_other_configs, write_folder
from perf_recipes_megatron.launch.images import implied_engine
from perf_recipes_megatron.launch.job import Job, use_mock_tokenizer
from perf_recipes_megatron.launch.kubeflow import kubeflow_files
from perf_recipes_megatron.launch.notices import notices
from perf_recipes_megatron.launch.rehearsal import rehearsal_of, untried
from perf_recipes_megatron.launch.scripts import SBATCH_FILE, slurm_files, slurm_log, torchrun_files
from perf_recipes_megatron.launch.site import PROFILES_VARIABLE, Site, read_site
from perf_recipes_megatron.launch.variables import parse_assignments
from perf_recipes_preflight import ConfigError, spell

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
@click.option("--rehearse", is_flag=True, help="Shrink the job to a short trial on one GPU.")
@click.option("--export", metavar="DIR", help="Leave a Hugging Face model or PEFT adapter here.")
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
@click.option(
    "--cache-dir", metavar="PATH", help="For downloads and indices. Default: in the folder."
)
@click.option("--gpus-per-node", type=int)
@click.option("--numa-nodes", type=int, help="In a node. Default: ask the GPU. 0: no binding.")
@click.option("--fabric", type=click.Choice(["infiniband", "efa"]))
@click.option("--account")
@click.option("--partition")
@click.option("--time", metavar="HH:MM:SS", help="The limit. A run that saves stops before it.")
@click.option(
    "--resubmit/--no-resubmit", default=None, help="Queue the job again until it is done."
)
@click.option("--gres/--no-gres", default=None, help="Ask with --gres, not --gpus-per-node.")
@click.option("--gres-type", metavar="TYPE", help="Slurm's name for the GPU type.")
@click.option("--mpi", metavar="TYPE", help="For srun. Default: pmix.")
@click.option("--sbatch", multiple=True, metavar="OPTION", help="An extra #SBATCH option.")
@click.option("--srun", multiple=True, metavar="OPTION", help="An extra srun option.")
@click.option("--runtime", metavar="NAME", help="Kubeflow's. Default: torch-distributed.")
@click.option("--namespace")
@click.option("--secret", metavar="NAME", help="The Kubernetes secret behind --pass-env.")
@click.option("--resource", "resources", multiple=True, metavar="NAME=N", help="For each pod.")
@click.option("--security-context", metavar="YAML", help="The training container's, as a mapping.")
@click.option("--pull-secret", "pull_secrets", multiple=True, metavar="NAME")
def launch_command(
    request: ConfigRequest,
    as_json: bool,
    out: Path,
    force: bool,
    submit: bool,
    rehearse: bool,
    export: str | None,
    mock_tokenizer: bool,
    cluster: str | None,
    profiles: Path | None,
    no_container: bool,
    **flags: Any,
) -> None:
    """Write a job folder for Slurm, torchrun or Kubeflow."""
    site = read_site(cluster, profiles, _as_site_settings(flags))
    if no_container:
        if flags["container"]:
            raise RecipeError("give --container or --no-container, not both")
        site = attrs.evolve(site, container=None)
    if submit and (site.launcher != "slurm" or not shutil.which("sbatch")):
        raise RecipeError("--submit needs the slurm launcher, and sbatch on this machine")

    config, site = _config_on_site(request, site)
    if mock_tokenizer:
        use_mock_tokenizer(config)
    job = Job.prepare(config, site, out, export)
    if rehearse:
        job = rehearsal_of(job, out)
        for key, (old, new) in differences(config, job.config).items():
            output.say(f"changed {key}: {spell(old)} -> {spell(new)} (rehearsal)")
    job = attrs.evolve(job, earlier_logs=logs_of_other_configs(out, job.config))
    launcher_files, start = _LAUNCHERS[site.launcher]
    files = job.shared_files() | launcher_files(job)
    remarks = list(notices(job, has_chosen_container=bool(site.container or no_container)))
    write_folder(out, files, force=force)

    output.print_problems(job.warnings, stderr=True)
    for remark in remarks:
        output.say(remark)
    result = {"folder": str(out), "files": sorted(files), "downloads": job.downloads}
    if rehearse:
        result["untried"] = list(untried(job))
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
        click.echo(printable(summary))  # Not wrapped: it ends in a command to copy.


def _as_site_settings(flags: dict[str, Any]) -> dict[str, Any]:
    settings = {name: list(v) if isinstance(v, tuple) else v for name, v in flags.items()}
    settings["env"] = parse_assignments("--env", flags["env"])
    settings["resources"] = parse_assignments("--resource", flags["resources"])
    if (text := flags["security_context"]) is not None:
        (typed,) = parse_overrides([f"security_context={text}"]).values()
        settings["security_context"] = convert("--security-context", dict[str, Any], typed)
    return settings


def _config_on_site(request: ConfigRequest, site: Site) -> tuple[ConfigContainer, Site]:
    """Fit the config to the site's hardware. What the command line sets wins over the site."""
    typed = parse_overrides(request.overrides)
    shape = {"cluster.gpus_per_node": site.gpus_per_node, "cluster.fabric": site.fabric}
    extra = [
        f"{key}={value}" for key, value in shape.items() if value is not None and key not in typed
    ]
    gpu = request.gpu or (None if "cluster.gpu" in typed else site.gpu)
    engine = request.engine
    if engine is None and "cluster.engine" not in typed:
        engine = site.engine or implied_engine(site.container)
    overrides = (*request.overrides, *extra)
    config = attrs.evolve(request, gpu=gpu, engine=engine, overrides=overrides).config()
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
