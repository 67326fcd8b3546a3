"""Which of a job folder's logs are those of its newest run."""

import contextlib
import re
from datetime import datetime
from pathlib import Path

import attrs

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_megatron.launching.folder import read_record
from perf_recipes_megatron.launching.job import (
    CONFIG_FILE,
    LOG_FOLDER,
    RECORD_FILE,
    digest,
    summary,
)
from perf_recipes_megatron.reporting.attempts import training_of
from perf_recipes_megatron.reporting.log import read_logs
from perf_recipes_megatron.reporting.run_log import RunLog

Group = list[Path]
"""The logs of one start of the job: Slurm's one, or one from each node."""

_SLURM = re.compile(r"slurm(?:\.(\d+))?\.log(\.gz)?", re.ASCII)
_NODE = re.compile(r"(node\d+)\.([\d-]+)\.log(\.gz)?", re.ASCII)
_NODES_START_WITHIN_SECONDS = 1800
# Copying a folder gives its files new times, in no set order.
_COPYING_SECONDS = 5

PREDATES = "it predates the job that is in the folder now"


class NotRunError(RecipeError):
    """The job has left no log."""


@attrs.frozen
class JobFolder:
    path: Path

    def newest_run(
        self, config: ConfigContainer, window: range | None
    ) -> tuple[list[Group], RunLog]:
        """Read the newest attempt and those that it resumes. Dry runs are skipped."""
        chosen: list[Group] = []
        training = training_of(summary(config))
        for group in reversed(self.starts()):
            log = read_logs([group], window)
            if log.attempt.stamp and log.attempt.stamp.is_dry_run:
                continue
            stamp = log.attempt.stamp
            # An earlier config may be the same run in another layout. Its steps will show that.
            may_have_moved = stamp and training_of(stamp.summary) == training
            if chosen and self.mismatch(group, log) and not may_have_moved:
                break
            chosen.insert(0, group)
            if len(chosen) == 1:
                newest = log
            is_resumed = log.first_iteration > log.attempt.interval(config.logger.log_interval)
            # A run with checkpoints that has logged no step may yet resume.
            is_starting = not log.runs and (len(chosen) > 1 or (stamp and config.checkpoint.load))
            if not (is_resumed or is_starting):
                break
        if not chosen:
            folder = self.path / LOG_FOLDER
            raise NotRunError(f"{folder} has no log yet of a run; if it is elsewhere, give --log")
        return chosen, newest if len(chosen) == 1 else read_logs(chosen, window)

    def mismatch(self, group: Group, log: RunLog) -> str | None:
        """Return why these logs are not those of the folder's config, or None if they are."""
        record, stamp = read_record(self.path), log.attempt.stamp
        own = digest((self.path / CONFIG_FILE).read_text(encoding="utf-8"))
        if record.get("config_sha256", own) != own:
            return f"{CONFIG_FILE} was edited after the job was written"
        if stamp:
            predates = not own.startswith(stamp.config)
        elif "earlier_logs" in record:
            predates = any(record["earlier_logs"].get(p.name) == p.stat().st_size for p in group)
        elif record:  # A folder from before jobs recorded either.
            written = (self.path / RECORD_FILE).stat().st_mtime
            predates = any(p.stat().st_mtime < written - _COPYING_SECONDS for p in group)
        else:
            predates = False
        return PREDATES if predates else None

    def awaits_its_job(self, log: RunLog) -> bool:
        """Whether the log is of a job that the folder's own job has replaced, and will resume."""
        stamp, resumed = log.attempt.stamp, read_record(self.path).get("resumed_configs", [])
        return stamp is not None and any(config.startswith(stamp.config) for config in resumed)

    def starts(self) -> list[Group]:
        """Return the starts, oldest first. The names give the order, as file times can change."""
        files = sorted(filter(Path.is_file, (self.path / LOG_FOLDER).glob("*")))
        by_launcher = [groups for groups in (_slurm_groups(files), _node_groups(files)) if groups]
        if by_launcher:  # Take those of the launcher that ran last.
            return max(by_launcher, key=lambda groups: max(map(_modified, groups[-1])))
        # Files with other names are one start. Of those that begin alike, the newest counts.
        newest = {path.name.partition(".")[0]: path for path in sorted(files, key=_modified)}
        return [list(newest.values())] if newest else []


def _modified(path: Path) -> float:
    return path.stat().st_mtime


def _slurm_groups(files: list[Path]) -> list[Group]:
    job_ids = {path: int(match[1] or 0) for path in files if (match := _SLURM.fullmatch(path.name))}
    return [[path] for path in sorted(job_ids, key=lambda path: job_ids[path])]


def _node_groups(files: list[Path]) -> list[Group]:
    """Group the logs of nodes that started at about the same time."""
    logs = []
    for path in files:
        if match := _NODE.fullmatch(path.name):
            logs.append((_seconds(match[2]), match[1], path))
    groups: list[dict[str, Path]] = []
    group_started = 0.0
    for started, node, path in sorted(logs, reverse=True):
        is_earlier_start = group_started - started > _NODES_START_WITHIN_SECONDS
        if not groups or node in groups[-1] or is_earlier_start:
            groups.append({})
            group_started = started
        groups[-1][node] = path
    return [sorted(by_node.values()) for by_node in reversed(groups)]


def _seconds(time: str) -> float:
    with contextlib.suppress(ValueError):
        return (datetime.strptime(time, "%Y%m%d-%H%M%S") - datetime.min).total_seconds()
    return float(time.replace("-", "") or 0)
