"""A job's variables are kept exactly as they were given, or refused."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping

from perf_recipes import RecipeError
from perf_recipes_megatron.hookspecs import Launcher

_SET_FOR_EACH_RANK = re.compile(
    r"(LOCAL_|GROUP_|NODE_|ROLE_)?(RANK|WORLD_SIZE)"
    r"|SLURM_(PROCID|LOCALID|NODEID|NTASKS|JOB_?ID|JOB_NODELIST)"
    r"|PET_(NNODES|NPROC_PER_NODE|NODE_RANK|MASTER_ADDR|MASTER_PORT)"
)
# Bash's read-only and self-changing variables, those that steer it, and the scripts' own.
_SET_BY_THE_SHELL = re.compile(
    r"E?UID|PPID|GROUPS|SHELLOPTS|BASH(OPTS|PID|_(?!ENV).*)?|S?RANDOM|SECONDS|EPOCH(SECONDS|REALTIME)"
    r"|LINENO|HISTCMD|FUNCNAME|DIRSTACK|PIPESTATUS|(OLD)?PWD|SHLVL|OPTIND|IFS|_|job_script_.*"
)


def parse_assignments(flag: str, entries: Iterable[str]) -> dict[str, str]:
    """Read NAME=VALUE entries. Quotes and spaces in a value are part of it."""
    values: dict[str, str] = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not equals:
            raise RecipeError(f"{flag} {name!r} has no value: write NAME=VALUE")
        if values.setdefault(name.strip(), value) != value:
            raise RecipeError(f"{flag} gives {name} twice, with different values")
    return values


def check_variables(
    environment: Mapping[str, str], passed_names: Collection[str], launcher: Launcher
) -> None:
    """Refuse a variable that the job would not get as it was given."""
    for name in (*environment, *passed_names):
        is_reserved = any(fnmatch.fnmatchcase(name, glob) for glob in launcher.reserved_variables)
        if is_reserved or _SET_FOR_EACH_RANK.fullmatch(name):
            raise RecipeError(f"{name} is set for each rank by the launcher, or by its controller")
        if launcher.uses_shell and _SET_BY_THE_SHELL.fullmatch(name):
            raise RecipeError(f"{name} belongs to the shell that runs the job's script")
    for name, value in environment.items():
        if name in passed_names:
            continue
        if re.search(rf"\$[{{(]?{name}\b", value):
            raise RecipeError(
                f"a variable's value is taken as text, so {name} cannot refer to itself. Give the "
                "whole value, or extend it in the job's script, which is yours to edit."
            )
        if name == "PATH" and {"/bin", "/usr/bin"}.isdisjoint(value.split(":")):
            raise RecipeError(
                "PATH replaces the job's whole path, so it needs /usr/bin or /bin too"
            )
