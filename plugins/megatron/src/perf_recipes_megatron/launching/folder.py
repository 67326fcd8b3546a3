"""Writing a job folder whole, or not at all."""

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

import filelock

from perf_recipes import ConfigContainer, RecipeError, dumps
from perf_recipes_megatron.launching.job import LOG_FOLDER, RECORD_FILE, digest

_LOCK = ".launch.lock"
_DRAFT = ".launch.draft"


def write_folder(
    out: Path, files: dict[str, str], launcher_files: list[str], *, force: bool
) -> None:
    """With `force`, the job's files replace those of the same names. Logs and checkpoints stay.

    `launcher_files` are the names of every launcher's files. An earlier job's are removed.
    """
    target = Path(os.path.realpath(out))
    try:
        created = [folder for folder in (target, *target.parents) if not folder.exists()]
        target.mkdir(parents=True, exist_ok=True)
        _refuse_occupied(out, files, force=force)  # Before the lock leaves a file there.
        with filelock.FileLock(target / _LOCK):
            _refuse_occupied(out, files, force=force)
            try:
                _replace_job(target, files, launcher_files)
            except BaseException:
                with contextlib.suppress(OSError):
                    (target / _LOCK).unlink()
                    for folder in created:
                        folder.rmdir()
                raise
    except OSError as error:
        raise RecipeError(f"{out}: cannot be written: {error.strerror}") from None


def read_record(folder: Path) -> dict[str, Any]:
    """Return a folder's job.json, or an empty mapping if that cannot be read."""
    try:
        return dict(json.loads((folder / RECORD_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def logs_of_other_configs(out: Path, config: ConfigContainer) -> dict[str, int]:
    """Return the size of each log in `out` that `report` must not take for this config's."""
    record = read_record(out)
    if record.get("config_sha256") == digest(dumps(config)):
        return dict(record.get("earlier_logs", {}))
    return {log.name: log.stat().st_size for log in (out / LOG_FOLDER).glob("*") if log.is_file()}


def _refuse_occupied(out: Path, files: dict[str, str], *, force: bool) -> None:
    if not force and any(path.name not in (_LOCK, _DRAFT) for path in out.iterdir()):
        raise RecipeError(f"{out} is not empty; --force replaces the job's files in it")
    if blocked := [name for name in files if (out / name).is_dir()]:
        raise RecipeError(f"{out / blocked[0]} is a folder, and the job needs a file there")


def _replace_job(target: Path, files: dict[str, str], launcher_files: list[str]) -> None:
    """The files that start a job are the first to be moved out and the last to be moved in.

    So even a killed process leaves no mix of two jobs that could be started.
    """
    draft = target / _DRAFT
    new, old = draft / "new", draft / "old"
    names = list(dict.fromkeys([*launcher_files, RECORD_FILE, *files]))
    # Another launcher's script would start the new config in the old one's environment. But in a
    # folder that has held no job, a file of that name is the user's own.
    held_a_job = (target / RECORD_FILE).exists() or draft.exists()
    if not held_a_job:
        names = [name for name in names if name in files]
    moves = [(target / name, old / name) for name in names if (target / name).exists()]
    moves += [(new / name, target / name) for name in reversed(names) if name in files]
    shutil.rmtree(draft, ignore_errors=True)
    started = []
    try:
        new.mkdir(parents=True)
        old.mkdir()
        for name, text in files.items():
            (new / name).write_bytes(text.encode())
            if text.startswith("#!"):
                (new / name).chmod((new / name).stat().st_mode | 0o111)
        for source, destination in moves:
            started.append((source, destination))
            source.replace(destination)
        (target / LOG_FOLDER).mkdir(exist_ok=True)
    except BaseException:
        for source, destination in reversed(started):
            if not source.exists():
                shutil.move(destination, source)
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
