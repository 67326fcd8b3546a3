"""The settings with which the node check last ran. Its folder may have been rewritten since."""

import contextlib
import json
from pathlib import Path

import attrs

from perf_recipes import RecipeError, to_json, write_whole
from perf_recipes_megatron.accepting.folder import read_fields
from perf_recipes_megatron.accepting.node_check.results import (
    Settings,
    is_node_check,
    read_settings,
)
from perf_recipes_megatron.reporting.folder import JobFolder

_LAST_RUN = ".last_run"


def settings_of_last_run(folder: Path) -> Settings:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecipeError):
        kept = json.loads((folder / _LAST_RUN).read_bytes())
        if kept["logs"] == _newest_logs(folder):
            return read_fields(Settings, kept["settings"])
    return read_settings(folder)


def keep_settings_of_last_run(folder: Path) -> None:
    """Call this before the folder is rewritten."""
    if is_node_check(folder) and (logs := _newest_logs(folder)):
        kept = {"logs": logs, "settings": attrs.asdict(settings_of_last_run(folder))}
        write_whole(folder / _LAST_RUN, to_json(kept).encode())


def _newest_logs(folder: Path) -> dict[str, int]:
    starts = JobFolder(folder).starts()
    return {log.name: log.stat().st_size for log in starts[-1]} if starts else {}
