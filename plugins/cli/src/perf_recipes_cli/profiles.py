"""Cluster profiles, and the part of one that every command reads: its hardware."""

import functools
import os
from pathlib import Path
from typing import Any, Literal

import attrs
import click

from perf_recipes import RecipeError, convert, nearest, one_of, parse_overrides, read_mapping
from perf_recipes_cli.arguments import Command
from perf_recipes_cli.request import ConfigRequest
from perf_recipes_preflight import implied_engine

PROFILES_VARIABLE = "PERF_RECIPES_CLUSTERS"
_PROFILES_VERSION = 1
_MISSPELT = 0.85


@attrs.frozen(kw_only=True)
class Profile:
    """Each field is a key of a profile. A tool that reads more keys subclasses it."""

    gpu: str | None = None
    gpus_per_node: int | None = None
    fabric: Literal["infiniband", "roce", "efa"] | None = None
    nic_gbit_per_second: float | None = None
    container: str | None = None
    engine: str | None = None
    calibration: str | None = None

    def applied_to(self, request: ConfigRequest) -> ConfigRequest:
        """What the command line sets wins over the profile."""
        typed = parse_overrides(request.overrides)
        extra = [
            f"cluster.{name}={value}"
            for name in ("gpus_per_node", "fabric", "nic_gbit_per_second")
            if (value := getattr(self, name)) is not None and f"cluster.{name}" not in typed
        ]
        gpu = request.gpu or (None if "cluster.gpu" in typed else self.gpu)
        engine = request.engine
        if engine is None and "cluster.engine" not in typed:
            engine = self.engine or implied_engine(self.container)
        overrides = (*request.overrides, *extra)
        return attrs.evolve(request, gpu=gpu, engine=engine, overrides=overrides)


def profile_options(command: Command) -> Command:
    """The command receives `cluster` and `profiles`, for `read_profile`."""
    cluster = click.option(
        "--cluster", "--profile", "cluster", metavar="NAME", help="A cluster profile."
    )
    profiles = click.option(
        "--profiles",
        type=click.Path(path_type=Path),
        help=f"Their file. Default: ${PROFILES_VARIABLE} or ~/.config/perf-recipes/clusters.yaml.",
    )
    return cluster(profiles(command))


calibration_option = click.option(
    "--calibration", metavar="FILE", help="From `calibrate`. Default: the cluster profile's."
)


def cluster_options(command: Command) -> Command:
    """For a command that estimates. It receives `profile`."""

    @functools.wraps(command)
    def with_profile(
        cluster: str | None, profiles: Path | None, calibration: str | None, **options: Any
    ) -> Any:
        settings = read_profile(Profile, cluster, profiles)
        if calibration is not None:
            settings["calibration"] = calibration
        return command(profile=Profile(**settings), **options)

    return profile_options(calibration_option(with_profile))


def read_profile(kind: type[Profile], cluster: str | None, path: Path | None) -> dict[str, Any]:
    """The values for the fields of `kind`. None are read unless a cluster or a file is named."""
    if not (cluster or path):
        return {}
    default = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    path = path or Path(os.environ.get(PROFILES_VARIABLE) or default / "perf-recipes/clusters.yaml")
    data = read_mapping(path)
    try:
        version = convert("format_version", int, data.pop("format_version", _PROFILES_VERSION))
        if version > _PROFILES_VERSION:
            raise RecipeError(f"format version {version} is too new; upgrade perf-recipes")
        profiles = data.pop("clusters", None)
        if data or not isinstance(profiles, dict):
            raise RecipeError("expected only `clusters:`, with a mapping for each cluster under it")
        name = cluster or (next(iter(profiles)) if len(profiles) == 1 else "")
        if name not in profiles:
            raise RecipeError(f"--cluster must be {one_of(profiles)}, not {cluster}")
        settings = _typed(kind, name, profiles[name])
    except RecipeError as error:
        raise RecipeError(f"{path}: {error}") from None
    if calibration := settings.get("calibration"):
        settings["calibration"] = str(path.parent / os.path.expanduser(calibration))
    return settings


def _typed(kind: type[Profile], cluster: str, profile: Any) -> dict[str, Any]:
    fields = attrs.fields_dict(kind)
    if not isinstance(profile, dict):
        raise RecipeError(f"clusters.{cluster} must be a mapping")
    settings = {}
    for key, value in profile.items():
        if key not in fields:
            # The base class leaves the keys that are unlike its own to the launcher.
            if meant := nearest(key, fields, _MISSPELT if kind is Profile else 0):
                raise RecipeError(f"unknown key {key} in {cluster}; did you mean {meant}?")
            continue
        if fields[key].type == dict[str, str] and isinstance(value, dict):
            # JSON cannot leave a value's type to the field.
            value = {name: str(v) if type(v) is int else v for name, v in value.items()}
        settings[key] = convert(f"{cluster}.{key}", fields[key].type, value)
    return settings
