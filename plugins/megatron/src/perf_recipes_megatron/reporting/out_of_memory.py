"""Why a GPU ran out of memory, from the sizes in PyTorch's message."""

import re

from perf_recipes import ConfigContainer
from perf_recipes_megatron.reporting.quotes import Quote
from perf_recipes_megatron.reporting.signs import ENDINGS
from perf_recipes_preflight import as_overrides

_SIZE = r"(\d{1,9}\.?\d{0,9}) ([KMG]iB)"
_GIB = {"KiB": 2**-20, "MiB": 2**-10, "GiB": 1}
_ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
# The job's other ranks may each keep a CUDA context on this GPU.
_CONTEXTS_GIB = 4


def explain_out_of_memory(config: ConfigContainer, line: Quote) -> tuple[str, str, str]:
    """Return the code, the message and the fix."""
    ending, text = ENDINGS["out-of-memory"], line.text
    wanted = _gib(rf"Tried to allocate {_SIZE}", text)
    free = _gib(rf"{_SIZE} is free", text)
    allocated = _gib(rf"{_SIZE} is allocated by PyTorch", text)
    unused = _gib(rf"{_SIZE} is reserved by PyTorch but unallocated", text)
    if (others := _held_by_others(text, allocated + unused)) > max(_CONTEXTS_GIB, wanted - free):
        return (
            "out-of-memory-other-process",
            f"{ending.message} with {allocated:.1f} GiB allocated, while another process held "
            f"{others:.1f} GiB of it",
            f"find that process with nvidia-smi on {line.host or 'the node'}, and see that no two "
            "ranks share a GPU",
        )
    sizes = f" with {allocated:.1f} GiB allocated and {unused:.1f} GiB reserved but unused"
    if unused > max(wanted, 0.1 * allocated):
        message = f"{ending.message}{sizes}: fragmentation, not capacity"
        return "out-of-memory-fragmentation", message, _against_fragmentation(config)
    message = f"{ending.message}{sizes if allocated else ''}: the config is beyond its capacity"
    return ending.code, message, ending.fix


def _held_by_others(text: str, reserved_gib: float) -> float:
    """Return the GiB that other processes held on the GPU."""
    entries = re.findall(rf"Process \d+ has {_SIZE}", text)
    listed = [float(size) * _GIB[unit] for size, unit in entries]
    if "this process has" in text:
        return sum(listed)
    # In a container, PyTorch does not know its own process id, and lists itself with the others.
    own = min(listed, key=lambda size: abs(size - reserved_gib), default=0)
    return sum(listed) - own


def _against_fragmentation(config: ConfigContainer) -> str:
    """Return the fix. It keeps the allocator's other settings, since a run may need them."""
    given = str(config.env_vars.get(_ALLOCATOR, "")).split(",")
    wanted = ["expandable_segments:True"]
    changes: dict[str, object] = {"env_vars.NCCL_GRAPH_REGISTER": 0}
    if config.model.graphs_whole_iteration:
        wanted.append("graph_capture_record_stream_reuse:True")
        changes["env_vars.TORCH_NCCL_AVOID_RECORD_STREAMS"] = 0
    names = tuple(option.partition(":")[0] for option in wanted)
    options = [*wanted, *(option for option in given if option and not option.startswith(names))]
    changes = {f"env_vars.{_ALLOCATOR}": ",".join(options)} | changes
    spelt = " and ".join(as_overrides({key: value}) for key, value in changes.items())
    if changes.items() <= config.settings().items():
        return (
            f"the config already has {spelt}: see that they reach the container. If they do, "
            f"{ENDINGS['out-of-memory'].fix}"
        )
    return f"set {spelt}"


def _gib(pattern: str, line: str) -> float:
    return float(match[1]) * _GIB[match[2]] if (match := re.search(pattern, line)) else 0.0
