"""What a cluster needs to know about a job: from a named profile, and from flags."""

import re
from pathlib import Path
from typing import Any, Literal

import attrs

from perf_recipes import RecipeError
from perf_recipes_cli import PROFILES_VARIABLE as PROFILES_VARIABLE
from perf_recipes_cli import Profile, read_profile
from perf_recipes_megatron.launching.quoting import split_option

_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})|UNLIMITED|INFINITE", re.ASCII | re.I)
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@attrs.frozen(kw_only=True)
class Site(Profile):
    """Each field is a key of a profile. docs/launching.md describes them."""

    launcher: Literal["slurm", "torchrun", "kubeflow"] = "slurm"
    job_name: str | None = None
    job_dir: str | None = None
    cache_dir: str | None = None
    mounts: list[str] = attrs.Factory(list)
    python: str = "python"
    env: dict[str, str] = attrs.Factory(dict)
    pass_env: list[str] = attrs.Factory(list)

    numa_nodes: int | None = None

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
    settings = read_profile(Site, cluster, profiles)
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
