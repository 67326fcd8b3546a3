"""Keeping users' text as text in shell, `#SBATCH` lines and Kubernetes manifests."""

import re
import shlex

from perf_recipes import RecipeError

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_PLAIN = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_OPTION = re.compile(r"(--[a-z][\w-]*|-[A-Za-z])(?:[= ]\s*(.*))?", re.ASCII)


def refuse_control_characters(what: str, text: str) -> str:
    if match := _CONTROL.search(text):
        raise RecipeError(f"{what} holds the control character {match[0]!r}")
    return text


def shell(text: object) -> str:
    """One shell word."""
    word = shlex.quote(str(text))
    # In an array, shellcheck takes a bare comma for a misplaced separator.
    return f"'{word}'" if word == text and "," in word else word


def sbatch(text: object) -> str:
    """One `#SBATCH` value. Not as in a shell: a backslash escapes even inside single quotes."""
    text = str(text)
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return text if _PLAIN.fullmatch(text) else f'"{escaped}"'


def kubernetes(text: str) -> str:
    """Kubernetes expands $(NAME) in commands and variables, and reads $$ as $."""
    return text.replace("$", "$$")


def split_option(entry: str) -> tuple[str, str | None]:
    """An extra sbatch or srun entry as (option with its joiner, value)."""
    if not (match := _OPTION.fullmatch(entry.strip())):
        raise RecipeError(f"{entry!r} is no Slurm option: write --name or --name=value")
    option, value = match.groups()
    return option + "=" * (value is not None and option.startswith("--")), value
