"""The options that say where and how a job runs."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import click

from perf_recipes import RecipeError, convert, parse_overrides
from perf_recipes_cli import ConfigRequest, profile_options
from perf_recipes_megatron.launching.site import Site, read_site
from perf_recipes_megatron.launching.starting import LAUNCHERS
from perf_recipes_megatron.launching.variables import parse_assignments

_OPTIONS = (
    click.option("--launcher", type=click.Choice(list(LAUNCHERS)), help="Default: slurm."),
    click.option("--force", is_flag=True, help="Write into a folder that is not empty."),
    click.option("--submit", is_flag=True, help="Also submit with sbatch."),
    click.option("--mock-tokenizer", is_flag=True, help="Download no tokenizer. Mock data only."),
    click.option(
        "--trust-remote-code", is_flag=True, help="Run the code in a model's or tokenizer's folder."
    ),
    profile_options,
    click.option("--container", metavar="IMAGE", help="A NeMo image with Megatron Bridge."),
    click.option("--no-container", is_flag=True, help="Run on the nodes' own Python."),
    click.option("--mount", "mounts", multiple=True, metavar="SOURCE[:TARGET][:ro]"),
    click.option("--env", multiple=True, metavar="NAME=VALUE", help="Set a variable for the job."),
    click.option("--pass-env", multiple=True, metavar="NAME", help="Pass a secret on by its name."),
    click.option("--python", metavar="COMMAND", help="Default: python."),
    click.option("--job-name", metavar="NAME", help="Default: the recipe's name."),
    click.option("--job-dir", metavar="PATH", help="Where the folder will be, if you copy it."),
    click.option(
        "--cache-dir", metavar="PATH", help="For downloads and indices. Default: in the folder."
    ),
    click.option("--gpus-per-node", type=int),
    click.option("--numa-nodes", type=int, help="In a node. Default: ask the GPU. 0: no binding."),
    click.option("--fabric", type=click.Choice(["infiniband", "roce", "efa"])),
    click.option("--account"),
    click.option("--partition"),
    click.option("--time", metavar="HH:MM:SS", help="The limit. A run that saves stops before it."),
    click.option(
        "--resubmit/--no-resubmit", default=None, help="Queue the job again until it is done."
    ),
    click.option("--gres/--no-gres", default=None, help="Ask with --gres, not --gpus-per-node."),
    click.option("--gres-type", metavar="TYPE", help="Slurm's name for the GPU type."),
    click.option("--mpi", metavar="TYPE", help="For srun. Default: pmix."),
    click.option("--sbatch", multiple=True, metavar="OPTION", help="An extra #SBATCH option."),
    click.option("--srun", multiple=True, metavar="OPTION", help="An extra srun option."),
    click.option("--runtime", metavar="NAME", help="Kubeflow's. Default: torch-distributed."),
    click.option("--namespace"),
    click.option("--secret", metavar="NAME", help="The Kubernetes secret behind --pass-env."),
    click.option("--resource", "resources", multiple=True, metavar="NAME=N", help="For each pod."),
    click.option(
        "--security-context", metavar="YAML", help="The training container's, as a mapping."
    ),
    click.option("--pull-secret", "pull_secrets", multiple=True, metavar="NAME"),
)


def site_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """It receives `site`, a request for that site, and the options that are no part of one."""

    @functools.wraps(command)
    def with_site(
        request: ConfigRequest,
        cluster: str | None,
        profiles: Path | None,
        no_container: bool,
        **options: Any,
    ) -> Any:
        flags = {name: options.pop(name) for name in attrs.fields_dict(Site) if name in options}
        site = read_site(cluster, profiles, _as_site_settings(flags))
        if no_container:
            if flags["container"]:
                raise RecipeError("give --container or --no-container, not both")
            site = attrs.evolve(site, container="")
        if options["submit"] and (site.launcher != "slurm" or not shutil.which("sbatch")):
            raise RecipeError("--submit needs the slurm launcher, and sbatch on this machine")
        typed = parse_overrides(request.overrides)
        env = {name: value for name, value in site.env.items() if f"env_vars.{name}" not in typed}
        site = attrs.evolve(site, env=env)
        return command(request=site.applied_to(request), site=site, **options)

    decorated: Callable[..., Any] = with_site
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _as_site_settings(flags: dict[str, Any]) -> dict[str, Any]:
    settings = {name: list(v) if isinstance(v, tuple) else v for name, v in flags.items()}
    settings["env"] = parse_assignments("--env", flags["env"])
    settings["resources"] = parse_assignments("--resource", flags["resources"])
    if (text := flags["security_context"]) is not None:
        (typed,) = parse_overrides([f"security_context={text}"]).values()
        settings["security_context"] = convert("--security-context", dict[str, Any], typed)
    return settings
