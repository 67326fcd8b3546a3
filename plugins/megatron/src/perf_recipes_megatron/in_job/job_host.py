"""The line in which a node says which ranks it has, and the versions of its software."""

import contextlib
import importlib.metadata
import importlib.util
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

NODE_NAME_VARIABLE = "PERF_RECIPES_NODE_NAME"
"""Set by a launcher whose scheduler knows a node by another name than its host name."""
_DRIVER_FILES = ("/sys/module/nvidia/version", "/proc/driver/nvidia/version")
_ASK_NCCL = (
    "import ctypes; version = ctypes.c_int(); "
    "ctypes.CDLL('libnccl.so.2').ncclGetVersion(ctypes.byref(version)); print(version.value)"
)
_LONGEST_WAIT_SECONDS = 5


def host_line(gpus_per_node: int) -> str:
    """Call this on a node's first rank. It imports neither PyTorch nor the engine."""
    finders = {
        "driver": _driver_version,
        "CUDA": _cuda_version,
        "NCCL": _nccl_version,
        "PyTorch": lambda: _package_version("torch"),
        "Megatron Bridge": lambda: _package_version("megatron-bridge"),
        "Megatron Core": _core_version,
    }
    parts = [f"host {node_name()} has ranks {_ranks(gpus_per_node)}"]
    for name, find in finders.items():
        with contextlib.suppress(Exception):  # No version is worth a job.
            if version := find():
                parts.append(f"{name} {version}")
    return f"perf-recipes: {'; '.join(parts)}"


def node_name() -> str:
    given = os.environ.get(NODE_NAME_VARIABLE) or os.environ.get("SLURMD_NODENAME")
    return given or socket.gethostname()


def _ranks(gpus_per_node: int) -> str:
    first = int(os.environ["RANK"])
    count = int(os.environ.get("LOCAL_WORLD_SIZE") or gpus_per_node)
    tasks = os.environ.get("SLURM_GTIDS", "").split(",")
    if len(tasks) == count > 1 and tasks[0] == str(first) and tasks[1] != str(first + 1):
        return ",".join(tasks)  # As under srun --distribution=cyclic.
    return f"{first}-{first + count - 1}"


def _driver_version() -> str | None:
    for path in filter(Path.exists, map(Path, _DRIVER_FILES)):
        if match := re.search(r"\b\d{3,}\.\d+(\.\d+)?", path.read_text()):
            return match[0]
    return None


def _cuda_version() -> str | None:
    """Return the version that PyTorch was built for."""
    match = re.search(r"^cuda\b.*= *['\"]([\d.]+)", _source("torch", "version.py"), re.MULTILINE)
    return match[1] if match else None


def _nccl_version() -> str | None:
    """PyTorch loads NCCL from its wheel where there is one, and otherwise from the system."""
    cuda_major = (_cuda_version() or "").partition(".")[0]
    if version := _package_version(f"nvidia-nccl-cu{cuda_major}"):
        return version
    # In another process, since a library that is loaded here would be the one that trains.
    command = [sys.executable, "-I", "-S", "-c", _ASK_NCCL]
    printed = subprocess.check_output(
        command, stderr=subprocess.DEVNULL, timeout=_LONGEST_WAIT_SECONDS
    )
    code = int(printed)
    return f"{code // 10000}.{code // 100 % 100}.{code % 100}"


def _core_version() -> str | None:
    """Bridge's wheel can hold Core, which then has no metadata of its own."""
    if version := _package_version("megatron-core"):
        return version
    source = _source("megatron", "core/package_info.py")
    return ".".join(re.findall(r"^(?:MAJOR|MINOR|PATCH) = (\d+)", source, re.MULTILINE))


def _package_version(name: str) -> str | None:
    found = next(iter(importlib.metadata.distributions(name=name)), None)
    return found.version if found else None


def _source(package: str, name: str) -> str:
    """Return the text of a package's file without importing the package, or else no text."""
    spec = importlib.util.find_spec(package)
    paths = [Path(folder, name) for folder in (spec and spec.submodule_search_locations) or ()]
    return next((path.read_text() for path in paths if path.exists()), "")
