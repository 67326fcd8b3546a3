"""Where and how a job runs."""

import copy
import re
from typing import Any, get_origin

import attrs

from perf_recipes import RecipeError
from perf_recipes_cli import Profile
from perf_recipes_megatron.hookspecs import Launcher, ProfileKey
from perf_recipes_megatron.launching.time_limits import minutes_of

_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@attrs.frozen(kw_only=True)
class SharedKeys(Profile):
    """The keys of a profile that belong to no one launcher. docs/launching.md describes them."""

    job_name: str | None = None
    job_dir: str | None = None
    cache_dir: str | None = None
    mounts: list[str] = attrs.Factory(list)
    python: str = "python"
    env: dict[str, str] = attrs.Factory(dict)
    pass_env: list[str] = attrs.Factory(list)
    account: str | None = None
    time: str | None = None
    resubmit: bool = False

    def __attrs_post_init__(self) -> None:
        if self.time:
            minutes_of(self.time)
        if self.cache_dir is not None and not self.cache_dir.startswith("/"):
            raise RecipeError(f"--cache-dir must be an absolute path, not {self.cache_dir!r}")
        for name in (*self.env, *self.pass_env):
            if not _VARIABLE.fullmatch(name):
                # Only the part before "=" is repeated: the rest may be a token.
                raise RecipeError(f"{name.partition('=')[0]!r}: give only a variable's name here")


@attrs.frozen(kw_only=True)
class Site(SharedKeys):
    """Where and how a job runs: a cluster profile, with the options or keywords on top of it.

    The keys that all launchers share are attributes: those of `Profile`, and `job_name`, `job_dir`,
    `cache_dir`, `mounts`, `python`, `env`, `pass_env`, `account`, `time` and `resubmit`.
    A launcher's own keys are items, such as `site["partition"]`.
    """

    launcher: Launcher
    """The launcher that was chosen."""
    launcher_keys: dict[str, ProfileKey] = attrs.field(repr=False)
    """The keys of all installed launchers, by name."""
    launcher_values: dict[str, Any]
    """The values that were given for those keys."""
    trace: str | None = None
    """The tool that records a few steps: "nsys" or "torch". train.py starts it."""

    def __getitem__(self, name: str) -> Any:
        if name in self.launcher_values:
            return self.launcher_values[name]
        key = self.launcher_keys[name]
        if key.default is not None:
            return copy.deepcopy(key.default)
        if key.type is bool:
            return False
        return key.type() if get_origin(key.type) in (list, dict) else None

    @property
    def is_contained(self) -> bool:
        """Whether the launcher starts a container for this job."""
        return bool(self.container) and self.launcher.starts_container

    @property
    def minutes(self) -> int | None:
        """The job's time limit in minutes, or None if it has none."""
        for name, value in self.launcher_values.items():
            read_limit = self.launcher_keys[name].time_limit
            if read_limit and (limit := read_limit(value)):
                return minutes_of(limit)
        return minutes_of(self.time) if self.time else None

    @property
    def given_keys(self) -> list[str]:
        """The names of the keys that were given, and that a saved config does not hold."""
        defaults = attrs.asdict(SharedKeys())
        in_the_config = attrs.fields_dict(Profile).keys() - {"container"}
        given = {name for name, value in self.to_dict().items() if value != defaults.get(name)}
        return sorted(given - in_the_config)

    def to_dict(self) -> dict[str, Any]:
        """Return the shared keys, and the launchers' keys that were given, as plain data."""
        shared = {name: getattr(self, name) for name in attrs.fields_dict(SharedKeys)}
        return shared | self.launcher_values
