"""Cluster profiles, and the part of one that every command reads: its hardware."""

import functools
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import attrs
import click

from perf_recipes import Range, RecipeError, convert, nearest, one_of, parse_overrides, read_mapping
from perf_recipes_cli.arguments import Command
from perf_recipes_cli.help_groups import CLUSTER, option
from perf_recipes_cli.request import ConfigRequest
from perf_recipes_preflight import implied_engine

PROFILES_VARIABLE = "PERF_RECIPES_CLUSTERS"
"""The environment variable that names the file of cluster profiles."""
_PROFILES_VERSION = 1
_SIMILARITY_OF_A_MISSPELLING = 0.85


@attrs.frozen(kw_only=True)
class Profile:
    """The keys of a cluster profile that every command reads. Subclass it to read more keys."""

    gpu: str | None = None
    gpus_per_node: int | None = None
    fabric: Literal["infiniband", "roce", "efa"] | None = None
    nic_gbit_per_second: float | None = None
    container: str | None = None
    engine: str | None = None
    calibration: str | None = None
    failures_per_gpu_day: Annotated[float, Range(0, 1)] | None = None
    restart_minutes: Annotated[float, Range(0, 10_000)] | None = None
    checkpoint_gb_per_second: Annotated[float, Range(0.001, 1_000_000)] | None = None

    @staticmethod
    def key_like(key: str) -> str | None:
        """Return the key of a Profile that `key` is probably a misspelling of, if there is one."""
        return nearest(key, attrs.fields_dict(Profile), _SIMILARITY_OF_A_MISSPELLING)

    def applied_to(self, request: ConfigRequest) -> ConfigRequest:
        """Return the request with the profile's hardware and engine, unless it sets its own."""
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
    """Add `--cluster` and `--profiles`. The command receives both, to pass to `read_profile`."""
    cluster = option(
        "--cluster",
        "--profile",
        "cluster",
        group=CLUSTER,
        metavar="NAME",
        help="Use the settings of this cluster profile.",
    )
    profiles = option(
        "--profiles",
        group=CLUSTER,
        type=click.Path(path_type=Path),
        metavar="FILE",
        help=f"YAML file of cluster profiles. Default: ${PROFILES_VARIABLE}, or else "
        "~/.config/perf-recipes/clusters.yaml.",
    )
    return cluster(profiles(command))


calibration_option = option(
    "--calibration",
    group=CLUSTER,
    metavar="FILE",
    help="Correct the estimates with this file from `calibrate`. Default: the cluster profile's.",
)
"""The option `--calibration FILE`. The command receives `calibration`."""


def cluster_options(command: Command) -> Command:
    """Add `--cluster`, `--profiles` and `--calibration`. The command receives a `profile`."""

    @functools.wraps(command)
    def with_profile(
        cluster: str | None, profiles: Path | None, calibration: str | None, **options: Any
    ) -> Any:
        settings = read_profile(Profile, cluster, profiles)
        if calibration is not None:
            settings["calibration"] = calibration
        return command(profile=Profile(**settings), **options)

    return profile_options(calibration_option(with_profile))


def read_profile(
    kind: type[Profile],
    cluster: str | None,
    path: Path | None,
    *,
    types: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return a cluster profile's values for the fields of `kind`, and for the keys in `types`.

    With neither a cluster nor a file, no profile is read. Any other key is an error, except when
    `kind` is Profile itself: it passes over the keys that only `launch` reads.
    """
    if not (cluster or path):
        return {}
    types = {**(types or {}), **{field.name: field.type for field in attrs.fields(kind)}}
    path = Path(os.path.expanduser(path or _default_file()))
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
            given = f", not {cluster}" if cluster else ""
            raise RecipeError(f"--cluster must be {one_of(profiles)}{given}")
        settings = _read_keys(name, profiles[name], types)
        _refuse_unknown_keys(name, profiles[name], types, knows_every_key=kind is not Profile)
    except RecipeError as error:
        raise RecipeError(f"{path}: {error}") from None
    if calibration := settings.get("calibration"):
        settings["calibration"] = str(path.parent / calibration)
    return settings


def _default_file() -> Path:
    if named := os.environ.get(PROFILES_VARIABLE):
        return Path(named)
    config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(config_home, "perf-recipes/clusters.yaml")


def _read_keys(cluster: str, profile: Any, types: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(profile, dict):
        raise RecipeError(f"clusters.{cluster} must be a mapping")
    settings = {}
    for key, value in profile.items():
        if key not in types or _is_null(value):
            continue
        name = f"{cluster}.{key}"
        if get_origin(types[key]) is dict:
            value = _entries(name, types[key], value)
        elif isinstance(value, list):
            value = [item for item in value if not _is_null(item)]
        settings[key] = _with_home(key, convert(name, types[key], value))
    return settings


def _is_null(value: Any) -> bool:
    """Whether a value is YAML's or JSON's null. The word `none` is a value, as in `mpi: none`."""
    if not isinstance(value, str):
        return value is None
    return value.lower() != "none" and convert("a value", str | None, value) is None


def _entries(key: str, annotation: Any, mapping: Any) -> dict[str, Any]:
    """Return a mapping's entries that are not null. No error quotes a value: it may be a secret."""
    if not isinstance(mapping, dict):
        raise RecipeError(f"{key} must be a mapping, as in {{NAME: value}}")
    entries = {name: value for name, value in mapping.items() if not _is_null(value)}
    if annotation != dict[str, str]:
        return entries
    for name, value in entries.items():
        if type(value) is int:  # In a JSON file, a variable's value of 1 arrives as a number.
            entries[name] = str(value)
        elif not isinstance(value, str):
            raise RecipeError(f"{key}.{name} must be text or a number")
    return entries


def _with_home(key: str, value: Any) -> Any:
    """Spell out the home folder where a path starts with ~, as a shell does for an option."""
    if isinstance(value, dict):
        return {name: _with_home(key, entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [_with_home(key, item) for item in value]
    if not isinstance(value, str) or "\0" in value:
        return value
    # Colons separate a mount's two paths, and those of a search path.
    paths = value.split(":") if key in ("mounts", "env") else [value]
    return ":".join(map(os.path.expanduser, paths))


def _refuse_unknown_keys(
    cluster: str, keys: Iterable[str], known: Collection[str], *, knows_every_key: bool
) -> None:
    for key in keys:
        if key in known:
            continue
        if meant := nearest(key, known) if knows_every_key else Profile.key_like(key):
            raise RecipeError(f"unknown key {key} in {cluster}; did you mean {meant}?")
