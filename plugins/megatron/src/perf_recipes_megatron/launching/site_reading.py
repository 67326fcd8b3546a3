"""Making a Site from a cluster profile and from the keys that are given beside it."""

import os
from pathlib import Path
from typing import Annotated, Any, get_origin

import attrs

from perf_recipes import RecipeError, one_of
from perf_recipes_cli import read_profile
from perf_recipes_megatron.launching.installed import Launchers
from perf_recipes_megatron.launching.site import SharedKeys, Site

_PATH_KEYS = ("container", "python", "job_dir", "cache_dir")


def key_types(launchers: Launchers) -> dict[str, Any]:
    """Return the type of each key that a profile can have."""
    types: dict[str, Any] = {
        "launcher": Annotated[str, lambda name: launchers.get(name.lower()).name]
    }
    types |= {field.name: field.type for field in attrs.fields(SharedKeys)}
    for name, key in launchers.keys.items():
        is_never_none = key.default is not None or key.type is bool or get_origin(key.type)
        types[name] = key.type if is_never_none else key.type | None
    return types


def read_site(
    launchers: Launchers, cluster: str | None, profiles: Path | None, given: dict[str, Any]
) -> Site:
    """A value that is given replaces the profile's, but a list or a mapping adds to it."""
    settings = read_profile(SharedKeys, cluster, profiles, types=key_types(launchers))
    if given.get("container"):  # The profile's release is that of the profile's image.
        settings.pop("engine", None)
    for name, value in _with_home(given).items():
        if isinstance(value, list):
            settings[name] = [*settings.get(name, []), *value]
        elif isinstance(value, dict):
            settings[name] = settings.get(name, {}) | value
        elif value is not None:
            settings[name] = value
    for name, value in settings.items():
        if isinstance(value, list):
            settings[name] = list(dict.fromkeys(value))

    launcher = launchers.get(settings.pop("launcher", None))
    if settings.get("resubmit") and not launcher.can_resubmit:
        able = [name for name, other in launchers.usable.items() if other.can_resubmit]
        raise RecipeError(f"--resubmit needs the {one_of(able)} launcher")
    keys = launchers.keys
    shared = {name: value for name, value in settings.items() if name not in keys}
    values = {
        name: value
        for name, value in settings.items()
        if name in keys and value not in (None, [], {})
    }
    return Site(launcher=launcher, launcher_keys=keys, launcher_values=values, **shared)


def _with_home(given: dict[str, Any]) -> dict[str, Any]:
    """Spell out ~ in paths. A shell leaves it in --container=~/x, and Python always does."""
    expanded = dict(given)
    for name in _PATH_KEYS:
        if given.get(name):
            expanded[name] = _expand_user(given[name])
    if mounts := given.get("mounts"):
        expanded["mounts"] = [":".join(map(_expand_user, mount.split(":"))) for mount in mounts]
    return expanded


def _expand_user(path: str) -> str:
    return os.path.expanduser(path) if path.isprintable() else path  # The other is refused later.
