"""What a cluster needs to know about a job: from a named profile, and from flags."""

import os
import re
from pathlib import Path
from typing import Any, Literal

import attrs

from perf_recipes import RecipeError, convert, nearest, one_of, read_mapping
from perf_recipes_megatron.launch.quoting import split_option

PROFILES_VARIABLE = "PERF_RECIPES_CLUSTERS"
_PROFILES_VERSION = 1
_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})|UNLIMITED|INFINITE", re.ASCII | re.I)
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@attrs.frozen(kw_only=True)
class Site:
    """Each field is a key of a profile. docs/launching.md describes them."""

    launcher: Literal["slurm", "torchrun", "kubeflow"] = "slurm"
    job_name: str | None = None
    job_dir: str | None = None
    cache_dir: str | None = None
    container: str | None = None
    engine: str | None = None
    mounts: list[str] = attrs.Factory(list)
    python: str = "python"
    env: dict[str, str] = attrs.Factory(dict)
    pass_env: list[str] = attrs.Factory(list)

    gpu: str | None = None
    gpus_per_node: int | None = None
    numa_nodes: int | None = None
    fabric: Literal["infiniband", "efa"] | None = None

    account: str | None = None
    partition: str | None = None
    time: str | None = None
    resubmit: bool = False
    gres: bool = False
    gres_type: str | None = None
    mpi: str = "pmix"
    sbatch: list[str] = attrs.Factory(list)
    srun: list[str] = attrs.Factory(list)

    runtime: str = "torch-distributed"
    namespace: str | None = None
    secret: str = "perf-recipes-tokens"
    resources: dict[str, str] = attrs.Factory(dict)
    security_context: dict[str, Any] = attrs.Factory(dict)
    pull_secrets: list[str] = attrs.Factory(list)

    def __attrs_post_init__(self) -> None:
        if self.time:
            minutes_of(self.time)
        if self.cache_dir is not None and not self.cache_dir.startswith("/"):
            raise RecipeError(f"--cache-dir must be an absolute path, not {self.cache_dir!r}")
        if (self.numa_nodes or 0) < 0:
            raise RecipeError("numa_nodes must be 0, for no binding, or more")
        for name in (*self.env, *self.pass_env):
            if not _VARIABLE.fullmatch(name):
                # Only the part before "=" is repeated: the rest may be a token.
                raise RecipeError(f"{name.partition('=')[0]!r}: give only a variable's name here")

    def sbatch_value(self, *options: str) -> str | None:
        """What the extra sbatch entries give for any of these options. The last one wins."""
        entries = map(split_option, reversed(self.sbatch))
        return next(
            (value or "" for option, value in entries if option.rstrip("=") in options), None
        )

    @property
    def is_contained(self) -> bool:
        """Whether the launcher itself starts a container."""
        return bool(self.container) and self.launcher != "torchrun"

    @property
    def minutes(self) -> int | None:
        """The time limit, if it is known."""
        time = self.sbatch_value("--time", "-t") or self.time
        return minutes_of(time) if time else None


def minutes_of(time: str) -> int | None:
    """A time as Slurm reads it: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. None is no limit."""
    if not (match := _TIME.fullmatch(time)):
        raise RecipeError(f"time {time!r} is not minutes, HH:MM:SS or D-HH:MM:SS")
    days, clock = match.groups()
    numbers = [int(number) for number in clock.split(":")] if clock else [0]
    has_hours = days is not None or len(numbers) == 3
    hours, minutes, seconds, *_ = [*([] if has_hours else [0]), *numbers, 0, 0]
    return (int(days or 0) * 24 + hours) * 60 + minutes + -(-seconds // 60) or None


def read_site(cluster: str | None, profiles: Path | None, flags: dict[str, Any]) -> Site:
    """A profile with the flags on top. A flag's list or mapping adds to the profile's."""
    settings = _read_profile(cluster, profiles) if cluster or profiles else {}
    if flags.get("container"):  # The profile's release is that of the profile's image.
        settings.pop("engine", None)
    for name, value in flags.items():
        if isinstance(value, list):
            settings[name] = list(dict.fromkeys([*settings.get(name, []), *value]))
        elif isinstance(value, dict):
            settings[name] = settings.get(name, {}) | value
        elif value is not None:
            settings[name] = value
    return Site(**settings)


def _read_profile(cluster: str | None, path: Path | None) -> dict[str, Any]:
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
    # JSON cannot leave a value's type to the field, and these values are always text.
    for key in ("env", "resources"):
        if isinstance(entries := profile.get(key), dict):
            profile[key] = {name: str(v) if type(v) is int else v for name, v in entries.items()}
    return {key: convert(f"{cluster}.{key}", fields[key].type, v) for key, v in profile.items()}
