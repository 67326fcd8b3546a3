"""What a cluster needs to know about a job: from a named profile, and from flags."""

import os
import re
from pathlib import Path
from typing import Any, Literal

import attrs

from perf_recipes import RecipeError, convert, nearest, one_of, read_mapping

PROFILES_VARIABLE = "PERF_RECIPES_CLUSTERS"
_PROFILES_VERSION = 1
_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}|UNLIMITED|INFINITE", re.ASCII | re.IGNORECASE)
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@attrs.frozen(kw_only=True)
class Site:
    """Each field is a key of a profile. docs/launching.md describes them."""

    launcher: Literal["slurm", "torchrun", "kubeflow"] = "slurm"
    job_name: str | None = None
    job_dir: str | None = None
    container: str | None = None
    mounts: list[str] = attrs.Factory(list)
    python: str = "python"
    env: dict[str, str] = attrs.Factory(dict)
    pass_env: list[str] = attrs.Factory(list)

    gpu: str | None = None
    gpus_per_node: int | None = None
    numa_nodes: int = 2
    fabric: Literal["infiniband", "efa"] | None = None

    account: str | None = None
    partition: str | None = None
    time: str | None = None
    gres: bool = False
    gres_type: str | None = None
    mpi: str = "pmix"
    sbatch: list[str] = attrs.Factory(list)
    srun: list[str] = attrs.Factory(list)

    runtime: str = "torch-distributed"
    namespace: str | None = None
    secret: str = "perf-recipes-tokens"

    def __attrs_post_init__(self) -> None:
        if self.time and not _TIME.fullmatch(self.time):
            raise RecipeError(f"time {self.time!r} is not minutes, HH:MM:SS or D-HH:MM:SS")
        if self.numa_nodes < 0:
            raise RecipeError("numa_nodes must be 0, for no binding, or more")
        for name in (*self.env, *self.pass_env):
            if not _VARIABLE.fullmatch(name):
                # Only the part before "=" is repeated: the rest may be a token.
                raise RecipeError(f"{name.partition('=')[0]!r}: give only a variable's name here")


def read_site(cluster: str | None, profiles: Path | None, flags: dict[str, Any]) -> Site:
    """A profile with the flags on top. A flag's list or mapping adds to the profile's."""
    settings = _read_profile(cluster, profiles) if cluster or profiles else {}
    for name, value in flags.items():
        if isinstance(value, list):
            settings[name] = list(dict.fromkeys([*settings.get(name, []), *value]))
        elif isinstance(value, dict):
            settings[name] = settings.get(name, {}) | value
        elif value is not None:
            settings[name] = value
    return Site(**settings)


def _read_profile(cluster: str | None, path: Path | None) -> dict[str, Any]:
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "perf-recipes")
    path = path or Path(os.environ.get(PROFILES_VARIABLE) or default / "clusters.yaml")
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
        return _typed(name, profiles[name])
    except RecipeError as error:
        raise RecipeError(f"{path}: {error}") from None


def _typed(cluster: str, profile: Any) -> dict[str, Any]:
    fields = attrs.fields_dict(Site)
    if not isinstance(profile, dict):
        raise RecipeError(f"clusters.{cluster} must be a mapping")
    for key in profile:
        if key not in fields:
            raise RecipeError(
                f"unknown key {key} in {cluster}; did you mean {nearest(key, fields)}?"
            )
    # JSON cannot leave a value's type to the field, and a variable's value is always text.
    if isinstance(env := profile.get("env"), dict):
        profile["env"] = {name: str(v) if type(v) is int else v for name, v in env.items()}
    return {key: convert(f"{cluster}.{key}", fields[key].type, v) for key, v in profile.items()}
