"""The ways in which a run dies, in the words of the engine, PyTorch, NCCL, torchrun and Slurm."""

import re
from typing import NamedTuple


class Ending(NamedTuple):
    code: str
    signs: tuple[str, ...]
    """Texts in a log, any of which shows this ending."""
    message: str
    fix: str = ""
    is_root_cause: bool = False
    """True where no other failure brings it about, so that its place in the log does not matter."""
    rest_of_line: str = ""
    """A regular expression for what must follow a sign, where the sign alone is not enough."""

    def is_shown_by(self, line: str) -> bool:
        return any(re.search(re.escape(sign) + self.rest_of_line, line) for sign in self.signs)


def _signals(**numbers: int) -> tuple[str, ...]:
    """Return the texts with which torchrun reports a rank's death by these signals."""
    texts = []
    for name, number in numbers.items():
        texts += [f"exitcode: -{number})", f"exitcode  : -{number} ", f"Signal {number} ({name})"]
    return tuple(texts)


ENDINGS = {
    ending.code: ending
    for ending in (
        Ending(
            "nan",
            ("found NaN in local", "found Inf in local", "Unexpected result nan",
             "Unexpected result inf", "Unexpected result -inf"),
            "the run had NaNs or infinite values",
            is_root_cause=True,
        ),
        Ending(
            "out-of-memory",
            ("CUDA out of memory", "CUDA error: out of memory", "CUDA Error: out of memory",
             "'out of memory'", "cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY",
             "_STATUS_ALLOC_FAILED", "Failed to CUDA calloc", "Failed to CUDA malloc",
             "OutOfMemoryError", "[CUDA]: out of memory", "CUDA driver error: out of memory",
             "_DEVICE_ALLOCATION_FAILED"),
            "a GPU ran out of memory",
            "`perf-recipes estimate` names the cheapest changes that make it fit",
            is_root_cause=True,
        ),
        Ending(
            "start-refused",
            ("perf-recipes: the job cannot start",),
            "the job's own checks stopped it before its first step",
            is_root_cause=True,
        ),
        Ending(
            "export-failed",
            ("perf-recipes: the export failed",),
            "training finished, but the export failed",
            is_root_cause=True,
        ),
        Ending(
            "gpu-fault",
            ("uncorrectable ECC error", "uncorrectable NVLink error", "fallen off the bus",
             "UNCORRECTABLE MEMORY ERROR", "GPU is lost", "NVRM: Xid",
             "over nvlink or a hardware error"),
            "a GPU or a node's memory failed",
            is_root_cause=True,
        ),
        Ending(
            "gpu-busy",
            ("busy or unavailable",),
            "a GPU is taken by another process, or is unavailable",
            "look at the node with nvidia-smi, and see that no two ranks share a GPU",
            is_root_cause=True,
        ),
        Ending(
            "node-failure",
            ("DUE TO NODE FAILURE", "Node failure on"),
            "a node failed, and Slurm ended the job",
            is_root_cause=True,
        ),
        Ending(
            "host-kill",
            ("oom-kill", "oom_kill", ": Out Of Memory", "Cannot allocate memory", "std::bad_alloc",
             "can't allocate memory", "Exceeded job memory limit", "OOMKilled"),
            "a rank ran out of memory on its host: this is host memory or NUMA binding, not GPU "
            "memory",
            "check that the job gets all of the node's memory, try --numa-nodes 0, and lower "
            "dataset.num_workers or CPU offload",
            is_root_cause=True,
        ),
        Ending(
            "disk-full",
            ("No space left on device", "Disk quota exceeded"),
            "a disk, a quota or /dev/shm is full",
            is_root_cause=True,
        ),
        Ending(
            "cuda-error",
            ("CUDA error: ", "CUDA Error: ", "illegal memory access", "device-side assert",
             "ncclUnhandledCudaError", "NCCL WARN Cuda failure", "cuBLAS Error", "cuDNN Error"),
            "a CUDA call failed",
        ),
        Ending(
            "segmentation-fault",
            ("Segmentation fault", "Bus error", "Illegal instruction", "Floating point exception",
             *_signals(SIGSEGV=11, SIGBUS=7, SIGILL=4, SIGFPE=8)),
            "a rank crashed in native code, with a segmentation fault or its like",
            "env_vars.PYTHONFAULTHANDLER=1 shows where; a bus error often means a full /dev/shm",
        ),
        Ending(
            "nccl-timeout",
            ("collective operation timeout", "watchdog got stuck", "Timeout at NCCL work"),
            "an NCCL collective timed out: a rank stopped or a link failed",
            "find the first rank that fell silent, and run again with env_vars.NCCL_DEBUG=INFO",
        ),
        Ending(
            "expert-timeout",
            ("DeepEP ", "HYBRID-EP "),
            "the experts' dispatcher timed out: a rank stopped or a link failed",
            "find the first rank that fell silent; the alltoall dispatcher rules out DeepEP and "
            "HybridEP themselves",
            rest_of_line=r"[^\n=]{0,60}(?:timeout|TIMEOUT)(?![=_])",
        ),
        Ending(
            "network-error",
            ("ncclSystemError", "ncclRemoteError", "ncclInternalError", "DistBackendError",
             "DistNetworkError", "DistStoreError", "RendezvousTimeoutError",
             "RendezvousConnectionError", "Got completion from peer", "Got completion with error",
             "gloo/transport/tcp/unbound_buffer.cc", "gloo/transport/tcp/pair.cc"),
            "the ranks lost contact: one of them stopped, or the network failed",
            "run again with env_vars.NCCL_DEBUG=INFO",
        ),
        Ending(
            "time-limit",
            ("DUE TO TIME LIMIT",),
            "Slurm ended it at its time limit",
            "raise --time; a run that saves checkpoints stops in time by itself",
        ),
        Ending(
            "pre-empted",
            ("DUE TO PREEMPTION", "DUE TO JOB REQUEUE"),
            "Slurm pre-empted or requeued the job before it had saved and stopped",
        ),
        Ending(
            "cancelled",
            (" CANCELLED AT ", " death signal", "got signal: ", "KeyboardInterrupt", ": Terminated",
             "Job step aborted", "Force Terminated"),
            "the job was cancelled, by scancel or a signal",
        ),
        Ending(
            "killed",
            (": Killed", " Killed  ", "\nKilled\n", "exitcode: -9", "exitcode  : -9",
             "Signal 9 (SIGKILL)"),
            "a rank was killed, and the log does not say by what. A common cause is host memory or "
            "NUMA binding, not GPU memory; a person or a watchdog can also kill it",
        ),
        Ending("exception", (), "a rank raised an exception"),
    )
}  # fmt: skip

TRACEBACK = "Traceback (most recent call last)"
UNEXPLAINED = (
    "srun: error", "slurmstepd: error", "terminate called", "Fatal Python error", ": Aborted",
    "ChildFailedError", "Error: ", "FATAL", "Assertion", "due to straggler", "exit code",
)  # fmt: skip
"""These say that something went wrong, but not what."""


class Handicap(NamedTuple):
    """Something that slows a run down, and that the job logs as it starts."""

    signs: tuple[str, ...]
    message: str
    fix: str
    is_between_nodes: bool = True


HANDICAPS = (
    Handicap(
        ("Using network Socket", "via NET/Socket"),
        "NCCL fell back to TCP sockets between nodes",
        "see that the container has the InfiniBand devices or your network's NCCL plugin, and "
        "check NCCL_IB_HCA and NCCL_IB_DISABLE",
    ),
    Handicap(
        ("GPU Direct RDMA Disabled", "PXN 0 GDR 0", "PXN 1 GDR 0"),
        "NCCL ran without GPUDirect RDMA",
        "load nvidia-peermem or enable DMA-BUF, and check NCCL_NET_GDR_LEVEL",
    ),
    Handicap(
        ("is available but not working on this system",),
        "NVLink between nodes did not work",
        "check the IMEX service, and that the container has its channels",
    ),
    Handicap(
        ("running unbound",),
        "ranks were not bound to their GPU's CPUs and memory",
        "see that the container has numactl and the job has whole nodes, and check --numa-nodes",
        is_between_nodes=False,
    ),
)
