"""Hatchling hook that makes the root distribution depend on every workspace member."""

import os
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class MemberDependencies(MetadataHookInterface):
    """Point at the members' folders in a checkout, and pin their version in a release build."""

    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        is_release = os.environ.get("PERF_RECIPES_RELEASE") == "1"
        metadata["dependencies"] = [
            f"perf-recipes-{project.parent.name.replace('_', '-')}"
            + (f"=={metadata['version']}" if is_release else f" @ {project.parent.as_uri()}")
            for project in [root / "core/pyproject.toml", *root.glob("plugins/*/pyproject.toml")]
        ]
