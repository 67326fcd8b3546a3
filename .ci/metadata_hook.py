"""Hatchling hook that gives every distribution its version and its dependencies.

The version is typed once, in VERSION, and our distributions need each other at exactly that
version. So each pyproject.toml lists its dependencies under this hook, and ours without a version.
"""

import os
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

REPOSITORY = Path(__file__).resolve().parent.parent
VERSION = (REPOSITORY / "VERSION").read_text(encoding="utf-8").strip()


class MetadataHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["version"] = VERSION
        if Path(self.root).resolve() == REPOSITORY:
            metadata["dependencies"] = every_member()
        else:
            metadata["dependencies"] = [pinned(name) for name in self.config["dependencies"]]


def pinned(requirement: str) -> str:
    """Pin one of our distributions to this version, and leave any other requirement as it is."""
    return f"{requirement}=={VERSION}" if requirement.startswith("perf-recipes-") else requirement


def every_member() -> list[str]:
    """Return the root's dependencies: pinned in a release build, and else the members' folders."""
    is_release = os.environ.get("PERF_RECIPES_RELEASE") == "1"
    plugins = sorted(project.parent for project in REPOSITORY.glob("plugins/*/pyproject.toml"))
    requirements = []
    for folder in (REPOSITORY / "core", *plugins):
        name = f"perf-recipes-{folder.name.replace('_', '-')}"
        requirements.append(pinned(name) if is_release else f"{name} @ {folder.as_uri()}")
    return requirements
