"""What `launch` returns."""

import shlex
from pathlib import Path
from typing import Any

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_preflight import Problem


@attrs.frozen(kw_only=True, repr=False)
class Launched:
    """A job folder that `launch` has written, and what to know before starting the job."""

    folder: Path
    """The job folder. `report` takes it."""
    config: ConfigContainer
    """The config that was written."""
    changes: dict[str, tuple[Any, Any]]
    """The old and the new value of each setting in which it differs from the given config."""
    launcher: str
    """The launcher's name."""
    files: list[str]
    """The names of the files that were written."""
    start_command: str
    """The shell command that starts the job."""
    warnings: list[Problem]
    """The checks' warnings, such as that the job may not fit in memory."""
    notices: list[str]
    """The other sentences that the command prints."""
    downloads: list[str]
    """What the job will fetch from Hugging Face."""
    untried: list[str]
    """For a rehearsal: the parts of the real job that it cannot try."""
    job_id: str | None = None
    """The scheduler's id for the job, if it was submitted."""
    log: Path | None = None
    """The log of the submitted job, if its launcher says where that is."""

    def __repr__(self) -> str:
        state = "not submitted" if self.job_id is None else f"submitted as {self.job_id}"
        codes = ", ".join(dict.fromkeys(problem.code for problem in self.warnings)) or "none"
        return (
            f"<Launched {shlex.quote(str(self.folder))} for {self.launcher}, {state}; "
            f"warnings: {codes}; notices: {len(self.notices)}; changes: {len(self.changes)}>"
        )
