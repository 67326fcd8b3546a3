"""The files with which a Slurm job decides whether to go on after a failure.

They run beside the batch script, on a host that may have no Python, so they are Bash and awk.
"""

import posixpath
from collections.abc import Iterator

from perf_recipes_megatron.launchers.scripts import render
from perf_recipes_megatron.launching.job import UNFINISHED_FILE, Job
from perf_recipes_megatron.launching.storage import mount_under
from perf_recipes_megatron.reporting.signs import ENDINGS, TRACEBACK

FILE_NAMES = ("resubmit.sh", "first_cause.awk")
MOST_FAILURES = 3
"""In a row, without a newer checkpoint."""

_TRANSIENT_CAUSES = {
    "gpu-fault": "a fault of a GPU",
    "node-failure": "a failure of a node",
    "killed": "the loss of a rank",
    "nccl-timeout": "a time-out between ranks",
    "expert-timeout": "a time-out between ranks",
    "network-error": "a loss of contact between ranks",
}
# PyTorch raises these as it does the network's errors, and another attempt would meet them again.
_MISUSE_OF_NCCL = ("ncclInvalidUsage", "ncclInvalidArgument", "ncclUnhandledCudaError")


def resubmits(job: Job) -> bool:
    return job.site.resubmit and bool(job.config.checkpoint.save)


def files(job: Job) -> dict[str, str]:
    script = render(
        "resubmit.sh",
        job,
        unfinished=UNFINISHED_FILE,
        tracker=_tracker_on_the_host(job),
        most_failures=MOST_FAILURES,
        transient_causes=_TRANSIENT_CAUSES,
    )
    program = render(
        "first_cause.awk",
        job,
        signs=list(_signs()),
        root_causes=[
            *(code for code, each in ENDINGS.items() if each.is_root_cause),
            "nccl-misuse",
        ],
        transient_causes=_TRANSIENT_CAUSES,
        traceback=TRACEBACK,
    )
    return dict(zip(FILE_NAMES, (script, program), strict=True))


def _signs() -> Iterator[tuple[str, str]]:
    """Yield each text that alone shows a cause in one line, after the cause's code."""
    for code, ending in ENDINGS.items():
        if not ending.rest_of_line:
            yield from ((code, sign) for sign in ending.signs if "\n" not in sign)
    yield "node-failure", " failed on node "
    yield from (("nccl-misuse", sign) for sign in _MISUSE_OF_NCCL)


def _tracker_on_the_host(job: Job) -> str:
    """Return the path, outside any container, of the file that names the latest checkpoint."""
    save = job.config.checkpoint.save or ""
    path = posixpath.join(job.folder, save, "latest_checkpointed_iteration.txt")
    if job.site.is_contained and (mount := mount_under(path, job.site, job.folder)):
        return posixpath.join(mount.source, posixpath.relpath(path, mount.target))
    return path
