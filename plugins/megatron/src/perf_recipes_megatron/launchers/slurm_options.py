"""Reading the extra sbatch and srun options that a user gives, and writing `#SBATCH` values."""

import re

from perf_recipes import RecipeError

_PLAIN = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_OPTION = re.compile(r"(--[a-z][\w-]*|-[A-Za-z])(?:[= ]\s*(.*))?", re.ASCII)
_SIZING_OPTIONS = ("--nodes", "-N", "--ntasks", "-n", "--segment", "--time", "-t", "--time-min")


def for_sbatch(entry: str) -> str:
    """Return an extra option as it is written after `#SBATCH`."""
    option, value = _split(entry)
    return option if value is None else _join(option, quote_directive(value))


def for_srun(entry: str) -> str:
    """Return an extra option as one argument of srun."""
    option, value = _split(entry)
    return option if value is None else _join(option, value)


def quote_directive(text: str) -> str:
    """Quote an `#SBATCH` value. Unlike in a shell, a backslash escapes even in single quotes."""
    if _PLAIN.fullmatch(text):
        return text
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'


def value_of(entries: list[str], *options: str) -> str | None:
    """Return the value that the entries give to any of these options. The last one wins."""
    for entry in reversed(entries):
        option, value = _split(entry)
        if option in options:
            return value or ""
    return None


def time_limit(entries: list[str]) -> str | None:
    return value_of(entries, "--time", "-t")


def without_sizes(entries: list[str]) -> list[str]:
    """Return the entries that set neither the size of the job nor its time limit."""
    return [entry for entry in entries if _split(entry)[0] not in _SIZING_OPTIONS]


def _split(entry: str) -> tuple[str, str | None]:
    if not (match := _OPTION.fullmatch(entry.strip())):
        raise RecipeError(f"{entry!r} is no Slurm option: write --name or --name=value")
    return match[1], match[2]


def _join(option: str, value: str) -> str:
    return f"{option}={value}" if option.startswith("--") else f"{option}{value}"
