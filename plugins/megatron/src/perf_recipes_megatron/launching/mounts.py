"""Folders that a container shares with the cluster."""

from typing import NamedTuple

from perf_recipes import RecipeError


class Mount(NamedTuple):
    source: str
    target: str
    is_read_only: bool = False

    def for_pyxis(self) -> str:
        for path in (self.source, self.target):
            if "," in path or ":" in path:
                raise RecipeError(f"Pyxis cannot mount {path}: a comma or colon would split it")
        return f"{self.source}:{self.target}{':ro' * self.is_read_only}"


def parse_mount(text: str) -> Mount:
    """SOURCE[:TARGET][:ro]"""
    parts = text.split(":")
    mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "rw"
    if len(parts) > 2 or not parts[0] or not parts[-1].startswith("/"):
        raise RecipeError(f"mount {text!r} is not SOURCE[:TARGET][:ro], with an absolute TARGET")
    return Mount(parts[0], parts[-1], mode == "ro")
