"""Writing a job folder whole, or not at all."""

import contextlib
import itertools
import json
import os
import shutil
from pathlib import Path
from typing import Any

import filelock

from perf_recipes import ConfigContainer, RecipeError, dumps, load
from perf_recipes_cli import output
from perf_recipes_megatron.launching.installed import Launchers
from perf_recipes_megatron.launching.job import (
    CONFIG_FILE,
    FULL_CONFIG_FILE,
    LOG_FOLDER,
    RECORD_FILE,
    digest,
    is_shared_name,
)
from perf_recipes_megatron.launching.ownership import (
    edited_files,
    forget_files,
    our_files,
    record_files,
)
from perf_recipes_preflight import training_of

_LOCK = ".launch.lock"
_DRAFT = ".launch.draft"


def write_folder(out: Path, files: dict[str, str], launchers: Launchers, *, force: bool) -> None:
    """With `force`, the job replaces an earlier one. Only files that we wrote are touched."""
    target = Path(os.path.realpath(out))
    try:
        created = [folder for folder in (target, *target.parents) if not folder.exists()]
        target.mkdir(parents=True, exist_ok=True)
        require_room(out, files, launchers, force=force)  # Before the lock leaves a file there.
        with filelock.FileLock(target / _LOCK):
            require_room(out, files, launchers, force=force)
            try:
                ours = our_files(target, launchers.usable.values())
                _keep_edits(out, ours)
                _replace_job(target, files, ours)
            except BaseException:
                with contextlib.suppress(OSError):
                    (target / _LOCK).unlink()
                    for folder in created:
                        folder.rmdir()
                raise
    except OSError as error:
        raise RecipeError(f"{out}: cannot be written: {error.strerror}") from None


def require_room(out: Path, files: dict[str, str], launchers: Launchers, *, force: bool) -> None:
    """Refuse a folder that is in use without `force`, or in which a file of the user's would go."""
    if not out.is_dir():
        return
    if not force and any(not path.name.startswith(".launch.") for path in out.iterdir()):
        raise RecipeError(f"{out} is not empty; --force replaces the job's files in it")
    if blocked := [name for name in files if (out / name).is_dir()]:
        raise RecipeError(f"{out / blocked[0]} is a folder, and the job needs a file there")
    ours = our_files(out, launchers.usable.values())
    if theirs := [name for name in files if name not in ours and os.path.lexists(out / name)]:
        raise RecipeError(
            f"{out} has {', '.join(theirs)}, which perf-recipes did not write and so does not "
            "replace; move that away, or give another --out"
        )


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


def resumed_configs(out: Path, config: ConfigContainer) -> list[str]:
    """Return the digests of the configs in `out` so far whose run this config goes on with."""
    record = read_record(out)
    try:
        own = digest((out / CONFIG_FILE).read_text(encoding="utf-8"))
        if not config.checkpoint.load or record.get("config_sha256") != own:
            return []
        old = load(out / CONFIG_FILE)
    except (OSError, ValueError, RecipeError):
        return []
    earlier = list(record.get("resumed_configs", []))
    if own == digest(dumps(config)):
        return earlier
    resumes = config.checkpoint.load in (old.checkpoint.save, old.checkpoint.load)
    return [*earlier, own] if resumes and training_of(old) == training_of(config) else []


def _keep_edits(folder: Path, ours: set[str]) -> None:
    for name in edited_files(folder, ours):
        copies = (folder / f"{name}.edited.{number}" for number in itertools.count(1))
        copy = next(path for path in copies if not os.path.lexists(path))
        shutil.copyfile(folder / name, copy)
        output.say(
            f"warning: {name} was edited, and the new job lacks the edit. It is kept in {copy}."
        )


def _replace_job(target: Path, files: dict[str, str], ours: set[str]) -> None:
    """The files that start a job are the first to go and the last to come.

    So a process that is killed leaves no mix of two jobs that could be started. The other files
    are replaced where they are, so the folder never lacks its config.
    """
    draft = target / _DRAFT
    new, old = draft / "new", draft / "old"
    staying = {FULL_CONFIG_FILE, *(name for name in files if is_shared_name(name))}
    stale = ours - staying
    shutil.rmtree(draft, ignore_errors=True)
    touched = []
    try:
        new.mkdir(parents=True)
        old.mkdir()
        for name, text in files.items():
            (new / name).write_bytes(text.encode())
            if text.startswith("#!"):
                (new / name).chmod((new / name).stat().st_mode | 0o111)
        for name in ours:
            shutil.copy2(target / name, old / name, follow_symlinks=False)
        record_files(target, {*ours, *files}, {})
        for name in sorted(stale):
            touched.append(name)
            (target / name).unlink()
        for name in sorted(files, key=lambda name: not is_shared_name(name)):
            touched.append(name)
            (new / name).replace(target / name)
        (target / LOG_FOLDER).mkdir(exist_ok=True)
        record_files(target, {*(ours - stale), *files}, files)
    except BaseException:
        for name in dict.fromkeys(reversed(touched)):
            if name in ours:
                os.replace(old / name, target / name)
            else:
                (target / name).unlink(missing_ok=True)
        if not ours:
            forget_files(target)
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
