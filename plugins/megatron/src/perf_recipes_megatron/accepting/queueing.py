"""Submitting a suite's jobs, and knowing which of them the scheduler still has."""

import contextlib
import json
from pathlib import Path
from typing import NamedTuple

from perf_recipes import RecipeError, write_whole
from perf_recipes_megatron.hookspecs import Launcher
from perf_recipes_megatron.launching.job import LOG_FOLDER, Job
from perf_recipes_megatron.launching.submitting import Submission, submit_job

_RECEIPT = ".submitted"


class _Receipt(NamedTuple):
    job_id: str
    log_bytes: int
    """The size of the folder's logs when the job was submitted."""


class Queue:
    """The scheduler's jobs. Ask before reading logs, or a job that ends in between runs again."""

    def __init__(self, launcher: Launcher) -> None:
        self._folders: dict[str, str] | None = None
        self.has_failed = False
        self.why_unknown = f"{launcher.title} does not list its jobs"
        if launcher.queued_jobs:
            try:
                self._folders = dict(launcher.queued_jobs())
            except RecipeError as error:
                self.has_failed, self.why_unknown = True, str(error)
        self._ids = {folder: job_id for job_id, folder in (self._folders or {}).items()}

    @property
    def is_known(self) -> bool:
        return self._folders is not None

    def has_folder(self, folder: Path) -> bool:
        return str(folder.resolve()) in self._ids

    def id_of(self, job: Job, folder: Path) -> str | None:
        """Return the id under which it is queued or running, even if it was submitted by hand."""
        receipt = _read_receipt(folder)
        if receipt and receipt.job_id in (self._folders or {}):
            return receipt.job_id
        return self._ids.get(str(job.folder))

    def may_have(self, folder: Path, *, has_ended: bool) -> bool:
        """Without the scheduler's list: whether a job was started, and no log shows its end."""
        if self._folders is not None:
            return False
        return bool(awaited_job(folder)) or (_log_bytes(folder) > 0 and not has_ended)


def submit(job: Job, folder: Path, after: str | None) -> Submission:
    log_bytes = _log_bytes(folder)
    submission = submit_job(job, folder, after if job.site.launcher.submit_after else None)
    receipt = _Receipt(submission.job_id, log_bytes)
    write_whole(folder / _RECEIPT, json.dumps(receipt._asdict()).encode())
    return submission


def was_started(folder: Path) -> bool:
    """Whether `accept` has ever submitted the job, or it has a log."""
    return (folder / _RECEIPT).exists() or any((folder / LOG_FOLDER).glob("*"))


def awaited_job(folder: Path) -> str | None:
    """Return the id under which `accept` has submitted the job, if it has logged nothing since."""
    receipt = _read_receipt(folder)
    return receipt.job_id if receipt and receipt.log_bytes == _log_bytes(folder) else None


def _read_receipt(folder: Path) -> _Receipt | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        data = json.loads((folder / _RECEIPT).read_bytes())
        return _Receipt(str(data["job_id"]), int(data["log_bytes"]))
    return None


def _log_bytes(folder: Path) -> int:
    return sum(log.stat().st_size for log in (folder / LOG_FOLDER).glob("*") if log.is_file())
