"""The options that `launch` and `sweep` share: where and how a job runs."""

import functools
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import attrs
import click

from perf_recipes import RecipeError, convert, one_of, parse_overrides
from perf_recipes_cli import ConfigRequest, option, profile_options
from perf_recipes_megatron.hookspecs import ProfileKey
from perf_recipes_megatron.launching.installed import Launchers
from perf_recipes_megatron.launching.site_reading import read_site
from perf_recipes_megatron.launching.submitting import require_submit_command
from perf_recipes_megatron.launching.variables import parse_assignments
from perf_recipes_preflight import spell

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

JOB = "Job"
_ENVIRONMENT = "Container and environment"
_SCHEDULING = "Scheduling"
_CLUSTER = "Cluster"

_JOB_FLAGS = {
    "--force": "Replace the job's files in a folder that is not empty, and keep all other files.",
    "--submit": "Also submit the job to the scheduler.",
    "--mock-tokenizer": "Use a stand-in for the tokenizer, which needs no download. Only for mock "
    "data.",
    "--trust-remote-code": "Let the job run the code in a model's or tokenizer's folder.",
}
_SHARED_KEYS = {
    JOB: (
        ProfileKey(
            "job_name",
            "Name the job. Default: its model, task, GPUs and precision.",
            metavar="NAME",
        ),
        ProfileKey(
            "job_dir",
            "Write the job for this absolute path, if you will copy its folder there.",
            metavar="PATH",
        ),
        ProfileKey(
            "cache_dir",
            "Keep downloads and prepared data here. Default: cache/ in the job folder.",
            metavar="PATH",
        ),
    ),
    _ENVIRONMENT: (
        ProfileKey(
            "container",
            "Run in this NeMo image, with Megatron Bridge. Slurm runs a .sif with Apptainer.",
            metavar="IMAGE",
        ),
        ProfileKey(
            "mounts",
            "Share a folder with the container.",
            list[str],
            flag="--mount",
            metavar="SOURCE[:TARGET][:ro]",
        ),
        ProfileKey("env", "Set an environment variable for the job.", dict[str, str]),
        ProfileKey(
            "pass_env",
            "Pass a secret variable to the job by its name, without writing its value.",
            list[str],
            metavar="NAME",
        ),
        ProfileKey("python", "Run the job with this Python.", default="python", metavar="COMMAND"),
    ),
    _SCHEDULING: (
        ProfileKey("account", "Charge the job to this account.", metavar="NAME"),
        ProfileKey(
            "time",
            "Limit the job's time. A run that saves checkpoints saves and stops before the limit.",
            metavar="HH:MM:SS",
        ),
        ProfileKey(
            "resubmit",
            "Queue the job again after each stop, and after a failure of a node or the network.",
            bool,
        ),
    ),
    _CLUSTER: (
        ProfileKey(
            "gpus_per_node", "Use nodes of N GPUs. Default: the config's.", int, metavar="N"
        ),
    ),
}


def out_option(help_text: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return the `--out DIR` option. The command receives the Path as `out`."""
    folder = click.Path(path_type=Path)
    return option("--out", group=JOB, required=True, type=folder, metavar="DIR", help=help_text)


def site_options(launchers: Launchers, *, hide: Collection[str] = ()) -> Decorator:
    """Give a command an option for each key of a profile. `--help` omits the keys in `hide`.

    The command receives `site`, a `request` that the site is applied to, `force`, `submit`,
    `mock_tokenizer` and `trust_remote_code`.
    """
    groups = [(title, key) for title, keys in _SHARED_KEYS.items() for key in keys]
    for launcher in launchers.usable.values():
        groups += [(launcher.title, key) for key in launcher.keys]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_site(
            request: ConfigRequest,
            cluster: str | None,
            profiles: Path | None,
            no_container: bool,
            **options: Any,
        ) -> Any:
            given = {key.name: _parse(key, options.pop(key.name)) for _, key in groups}
            for name in ("launcher", "fabric", "calibration"):
                given[name] = options.pop(name, None)
            if no_container:
                if given["container"]:
                    raise RecipeError("give --container or --no-container, not both")
                given["container"] = ""
            site = read_site(launchers, cluster, profiles, given)
            if options["submit"]:
                require_submit_command(site.launcher, launchers)
            # An override such as env_vars.A=1 wins over the site's variable A.
            typed = parse_overrides(request.overrides)
            env = {name: text for name, text in site.env.items() if f"env_vars.{name}" not in typed}
            site = attrs.evolve(site, env=env)
            return command(request=site.applied_to(request), site=site, **options)

        decorated: Command = with_site
        for decorator in reversed(list(_options(launchers, groups, hide))):
            decorated = decorator(decorated)
        return decorated

    return decorate


def _options(
    launchers: Launchers, groups: list[tuple[str, ProfileKey]], hide: Collection[str]
) -> Iterator[Decorator]:
    yield option(
        "--launcher",
        group=JOB,
        metavar="NAME",
        shell_complete=lambda context, parameter, typed: [
            name for name in launchers.usable if name.startswith(typed)
        ],
        help=f"Write the job for {one_of(launchers.usable)}. Default: {launchers.get(None).name}.",
    )
    for flag, text in _JOB_FLAGS.items():
        yield option(flag, group=JOB, is_flag=True, help=text)
    yield profile_options
    for title, key in groups:
        yield _option_of(key, title, is_hidden=key.name in hide)
    yield option(
        "--no-container", group=_ENVIRONMENT, is_flag=True, help="Run on the nodes' own Python."
    )
    yield option(
        "--fabric",
        group=_CLUSTER,
        type=click.Choice(["infiniband", "roce", "efa"]),
        help="Use this kind of network between nodes. Default: the config's.",
    )


def _option_of(key: ProfileKey, group: str, *, is_hidden: bool) -> Decorator:
    """An option that is not given has no value, so that it leaves the profile's in place."""
    flag, text = key.option, key.help
    settings: dict[str, Any] = {"metavar": key.metavar}
    if key.type is bool:
        flag += f"/--no-{flag.removeprefix('--')}"
        settings["default"] = None
    elif key.type in (list[str], dict[str, str]):
        text += " Can be repeated."
        settings["multiple"] = True
        if key.type == dict[str, str]:
            settings["metavar"] = key.metavar or "NAME=VALUE"
    elif key.type == dict[str, Any]:
        settings["metavar"] = key.metavar or "YAML"
    else:
        settings["type"] = key.type
    if key.default is not None:
        text += f" Default: {spell(key.default)}."
    return option(flag, key.name, group=group, help=text, hidden=is_hidden, **settings)


def _parse(key: ProfileKey, given: Any) -> Any:
    """Turn what click gives for an option into the value of its key."""
    if key.type == list[str]:
        return list(given)
    if key.type == dict[str, str]:
        return parse_assignments(key.option, given)
    if key.type == dict[str, Any] and given is not None:
        (text,) = parse_overrides([f"{key.name}={given}"]).values()
        return convert(key.option, key.type, text)
    return given
