"""Checking a plugin's launcher, so that a wrong one is named and never causes a traceback."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from perf_recipes import PluginError, RecipeError, blaming, convert
from perf_recipes_megatron.hookspecs import Launcher, ProfileKey
from perf_recipes_megatron.launching.job import is_shared_name

_NAME = re.compile(r"[a-z][a-z0-9_-]*")
_KEY_NAME = re.compile(r"[a-z][a-z0-9_]*")
_OPTION = re.compile(r"--[a-z][a-z0-9-]*")
_FILE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_KEY_TYPES = (str, int, float, bool, list[str], dict[str, str], dict[str, Any])
_FIELD_TYPES: dict[str, Any] = {
    "file_names": list[str],
    "start_command": str,
    "export_command": str,
    "title": str,
    "submit_command": list[str],
    "starts_container": bool,
    "runs_in_folder": bool,
    "uses_shell": bool,
    "reserved_variables": list[str],
    "can_resubmit": bool,
    "can_choose_nodes": bool,
}
_RETURN_TYPES: dict[str, Any] = {
    "files": dict[str, str],
    "notices": list[str] | None,
    "read_job_id": str | None,
    "submit_after": list[str],
    "queued_jobs": dict[str, str],
    "excluded_nodes": list[str],
    "log_name": str,
    "keeps_nodes_together": bool,
}


def fault_of(launcher: Launcher) -> str | None:
    """Return what is wrong with a launcher's fields, if anything."""
    try:
        _check_launcher(launcher)
    except RecipeError as error:
        return str(error)
    return None


def _check_launcher(launcher: Launcher) -> None:
    if not _matches(_NAME, launcher.name):
        raise RecipeError("its name must be one lower-case word")
    for field, annotation in _FIELD_TYPES.items():
        convert(field, annotation, getattr(launcher, field))
    for field in ("files", "file_names", "start_command", "export_command"):
        if not getattr(launcher, field):
            raise RecipeError(f"{field} is empty")
    _check_functions(launcher, *_RETURN_TYPES)
    for name in launcher.file_names:
        if not _FILE_NAME.fullmatch(name):
            raise RecipeError(f"{name!r} in file_names is not a plain file name")
        if is_shared_name(name):
            raise RecipeError(f"{name} in file_names is a name that job folders already use")
    if not (launcher.runs_in_folder or launcher.starts_container):
        raise RecipeError("a launcher that does not run in the job folder must start a container")
    keys = launcher.keys
    if not isinstance(keys, list | tuple) or not all(isinstance(k, ProfileKey) for k in keys):
        raise RecipeError("keys must be a list of ProfileKey")
    for key in keys:
        try:
            _check_key(key)
        except RecipeError as error:
            raise RecipeError(f"the key {key.name!r}: {error}") from None


def _check_key(key: ProfileKey) -> None:
    if not _matches(_KEY_NAME, key.name):
        raise RecipeError("its name must be lower-case words with underscores")
    if not _matches(_OPTION, key.option):
        raise RecipeError("its flag must look like --queue")
    if key.type not in _KEY_TYPES:
        raise RecipeError(
            "its type must be str, int, float, bool, list[str], dict[str, str] or dict[str, Any]"
        )
    convert("help", str, key.help)
    convert("metavar", str | None, key.metavar)
    convert("default", key.type | None, key.default)
    _check_functions(key, "time_limit", "for_rehearsal")


def _check_functions(record: Launcher | ProfileKey, *fields: str) -> None:
    for field in fields:
        if (function := getattr(record, field)) is not None and not callable(function):
            raise RecipeError(f"{field} must be a function")


def _matches(pattern: re.Pattern[str], value: object) -> bool:
    return isinstance(value, str) and pattern.fullmatch(value) is not None


def guarded(launcher: Launcher, plugin: str) -> Launcher:
    """Return the launcher with functions that name their plugin if they raise or answer wrongly."""
    owner = f"plugin {plugin}: the launcher {launcher.name}"
    functions = _guarded_functions(launcher, _RETURN_TYPES, owner)
    write_files = functions["files"]

    def files(job: Any) -> dict[str, str]:
        written: dict[str, str] = write_files(job)
        if not written:
            raise PluginError(f"{owner}: files returned no file")
        for name in written:
            if name not in launcher.file_names:
                raise PluginError(f"{owner}: files returned {name!r}, which is not in file_names")
        return written

    functions["files"] = files
    keys = []
    for key in launcher.keys:
        return_types = {"time_limit": str | None, "for_rehearsal": key.type | None}
        of_key = _guarded_functions(key, return_types, f"{owner}, key {key.name}")
        keys.append(attrs.evolve(key, **of_key))
    return attrs.evolve(launcher, keys=keys, **functions)


def _guarded_functions(
    record: Launcher | ProfileKey, return_types: dict[str, Any], owner: str
) -> dict[str, Any]:
    return {
        field: _guard(function, return_type, f"{owner}: {field}")
        for field, return_type in return_types.items()
        if (function := getattr(record, field)) is not None
    }


def _guard(function: Callable[..., Any], return_type: Any, what: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        with blaming(what):
            result = function(*arguments)
            if isinstance(result, Iterator):  # A generator's code runs only now.
                result = list(result)
        try:
            return convert("its result", return_type, result)
        except RecipeError as error:
            raise PluginError(f"{what}: {error}") from None

    return call
