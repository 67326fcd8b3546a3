"""Folders that a container shares with the cluster."""

from typing import NamedTuple

from perf_recipes import RecipeError


class Mount(NamedTuple):
    """A folder that a container shares with the cluster."""

    source: str
    """The folder on the cluster. For pods, a source that is not a path names a volume claim."""
    target: str
    """Its absolute path in the container."""
    is_read_only: bool = False
    """Whether the job must not write to it."""


def parse_mount(text: str) -> Mount:
    """Read SOURCE[:TARGET][:ro]."""
    parts = text.split(":")
    mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "rw"
    if len(parts) > 2 or not parts[0] or not parts[-1].startswith("/"):
        raise RecipeError(f"mount {text!r} is not SOURCE[:TARGET][:ro], with an absolute TARGET")
    return Mount(parts[0], parts[-1], mode == "ro")
