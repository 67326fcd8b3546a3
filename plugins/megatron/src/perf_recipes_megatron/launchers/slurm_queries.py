"""Asking the Slurm of this machine about its jobs and nodes."""

import re
import subprocess
from typing import NamedTuple

from perf_recipes import RecipeError

_LONGEST_WAIT_SECONDS = 30


class Share(NamedTuple):
    """What a node has for each of its GPUs."""

    cpus: int
    memory_mib: int


def queued_jobs() -> dict[str, str]:
    lines = _lines_of("squeue", "--all", "--noheader", "--format=%i %Z")
    return {job_id: folder for job_id, _, folder in (line.partition(" ") for line in lines)}


def share_of_one_gpu(partition: str | None) -> Share | None:
    """Return the smallest share among the partition's kinds of node, or None if it is unknown."""
    try:
        lines = _lines_of("sinfo", "--noheader", "--exact", "--format=%P %c %m %G")
    except RecipeError:
        return None
    shares = []
    for line in lines:
        if not (match := re.fullmatch(r"(\S+?)(\*?) (\d+) (\d+) (.*)", line)):
            continue
        name, is_default, cpus, memory_mib, resources = match.groups()
        gpus = sum(map(int, re.findall(r"\bgpu:(?:[^:,(]+:)?(\d+)(?![\w.:-])", resources)))
        if gpus and (name in partition.split(",") if partition else is_default):
            shares.append(Share(max(1, int(cpus) // gpus), max(1, int(memory_mib) // gpus)))
    if not shares:
        return None
    return Share(min(share.cpus for share in shares), min(share.memory_mib for share in shares))


def _lines_of(program: str, *arguments: str) -> list[str]:
    try:
        done = subprocess.run(
            [program, *arguments],
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=_LONGEST_WAIT_SECONDS,
            check=False,
        )
    except OSError as error:
        raise RecipeError(f"{program} cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise RecipeError(f"{program} gave no answer in {_LONGEST_WAIT_SECONDS} seconds") from None
    if done.returncode:
        raise RecipeError(f"{program} failed: {done.stderr.strip()}")
    return done.stdout.splitlines()
