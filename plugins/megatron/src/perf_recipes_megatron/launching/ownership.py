"""Which files in a job folder are ours to replace."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from perf_recipes import write_whole
from perf_recipes_megatron.hookspecs import Launcher
from perf_recipes_megatron.launching.job import (
    CONFIG_FILE,
    FULL_CONFIG_FILE,
    RECORD_FILE,
    is_shared_name,
)

_LIST = ".launch.files"
_LONGEST_WRITING_SECONDS = 5
_HEADER = b"# Written by perf-recipes "


def our_files(folder: Path, launchers: Iterable[Launcher]) -> set[str]:
    """Return the names of the files that `launch` or `sweep` has written into a folder."""
    present = {path.name for path in folder.iterdir() if not path.is_dir()}
    try:
        return present.intersection(json.loads((folder / _LIST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return present & _files_of_unlisted_job(folder, present, list(launchers))


def edited_files(folder: Path, ours: set[str]) -> list[str]:
    """Return those of our files that have changed since we wrote them, but for the configs."""
    names = sorted(ours - {CONFIG_FILE, FULL_CONFIG_FILE})
    try:
        digests = dict(json.loads((folder / _LIST).read_bytes()))
    except (OSError, ValueError, TypeError):  # Earlier releases kept no digests.
        if RECORD_FILE not in ours:
            return []
        written_by = (folder / RECORD_FILE).lstat().st_mtime + _LONGEST_WRITING_SECONDS
        return [name for name in names if (folder / name).lstat().st_mtime > written_by]
    return [
        name
        for name in names
        if digests.get(name)
        and (folder / name).is_file()
        and digests[name] != _digest((folder / name).read_bytes())
    ]


def record_files(folder: Path, names: Iterable[str], texts: Mapping[str, str]) -> None:
    """List our files, each with the digest of its text if `texts` has that."""
    digests = {
        name: _digest(texts[name].encode()) if name in texts else None for name in sorted(names)
    }
    write_whole(folder / _LIST, json.dumps(digests).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def forget_files(folder: Path) -> None:
    (folder / _LIST).unlink(missing_ok=True)


def _files_of_unlisted_job(folder: Path, present: set[str], launchers: list[Launcher]) -> set[str]:
    """Earlier releases kept no list, and a copy of a folder may have lost it."""
    if RECORD_FILE not in present or b'"made_with"' not in (folder / RECORD_FILE).read_bytes():
        return set()
    candidates = [launcher for launcher in launchers if launcher.file_names[0] in present]
    used = [each for each in candidates if _HEADER in (folder / each.file_names[0]).read_bytes()]
    # Manifests for pods have no header.
    used = used or [launcher for launcher in candidates if not launcher.runs_in_folder]
    return {*filter(is_shared_name, present), *(name for each in used for name in each.file_names)}
