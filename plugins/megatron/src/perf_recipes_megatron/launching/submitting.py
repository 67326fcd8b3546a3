"""Handing a written job to its scheduler."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from perf_recipes import RecipeError, one_of
from perf_recipes_megatron.hookspecs import Launcher
from perf_recipes_megatron.launching.installed import Launchers
from perf_recipes_megatron.launching.job import LOG_FOLDER, Job
from perf_recipes_preflight import ConfigError


class Submission(NamedTuple):
    job_id: str
    log: Path | None
    """None if the launcher does not say where its log is."""
    message: str
    """What the scheduler printed on standard error."""


def require_submit_command(launcher: Launcher, launchers: Launchers) -> None:
    """Refuse `--submit` where it cannot work, before anything is written."""
    if not launcher.submit_command:
        able = [name for name, other in launchers.usable.items() if other.submit_command]
        raise RecipeError(f"--submit needs the {one_of(able)} launcher")
    program = launcher.submit_command[0]
    is_in_job_folder = program.removeprefix("./") in launcher.file_names
    if not is_in_job_folder and not shutil.which(program):
        raise RecipeError(f"--submit needs {program} on this machine")


def submit_job(job: Job, folder: Path, after: str | None = None) -> Submission:
    """With `after`, the job waits until the job with that id has ended, if its launcher can."""
    launcher = job.site.launcher
    command = launcher.submit_command
    if after and launcher.submit_after:
        command = launcher.submit_after(after)
    done = subprocess.run(
        command,
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    message = done.stderr.strip()
    if done.returncode:
        reason = message or done.stdout.strip()
        raise ConfigError(f"{launcher.title} refused the job, whose folder is kept:\n{reason}")
    printed = done.stdout.strip()
    try:
        job_id = _job_id(launcher, printed.splitlines())
        log_name = launcher.log_name(job, job_id) if launcher.log_name else None
    except RecipeError as error:  # The user must not submit the job a second time.
        raise type(error)(f"the job was submitted ({printed}), but then: {error}") from error
    return Submission(job_id, job.folder / LOG_FOLDER / log_name if log_name else None, message)


def _job_id(launcher: Launcher, lines: list[str]) -> str:
    """A site's wrapper may print a banner before the id, or after it."""
    for line in reversed(lines):
        if job_id := launcher.read_job_id(line) if launcher.read_job_id else line.strip():
            return job_id
    raise RecipeError(f"{launcher.submit_command[0]} printed no job id")
