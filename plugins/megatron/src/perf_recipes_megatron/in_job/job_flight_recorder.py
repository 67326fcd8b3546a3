"""Turning on PyTorch's flight recorder, whose dumps show which rank a collective waited for."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import job_attempt
else:
    import job_attempt

_PATH_VARIABLES = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
_OFF_AT_ZERO = (
    "TORCH_FR_BUFFER_SIZE",
    "TORCH_NCCL_TRACE_BUFFER_SIZE",
    "TORCH_NCCL_DUMP_ON_TIMEOUT",
)
_PREFIX = "rank_"


def turn_on(dist: Any, outputs: str | None, *, is_first_rank: bool) -> str | None:
    """Set the engine's `dist` section, unless the user has. Return a sentence for the log."""
    is_wanted = dist.flight_recorder_trace_buffer_size and dist.flight_recorder_dump_on_timeout
    if not is_wanted or any(os.environ.get(name) == "0" for name in _OFF_AT_ZERO):
        return None
    for prefix in (*map(os.environ.get, _PATH_VARIABLES), dist.flight_recorder_dump_path):
        if prefix:
            return f"flight recorder dumps go to {os.path.abspath(os.path.dirname(prefix))}"
    if outputs is None:
        return "flight recorder dumps are lost with the pod, which has no volume to write to"
    folder = Path(outputs, "logs", "flight", job_attempt.name()).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if is_first_rank:  # Two starts in one allocation have the same name.
            for earlier_dump in folder.glob(f"{_PREFIX}[0-9]*"):
                earlier_dump.unlink()
    except OSError as error:
        return f"flight recorder dumps are lost, as {folder} cannot be written: {error.strerror}"
    dist.flight_recorder_dump_path = str(folder / _PREFIX)
    return f"flight recorder dumps go to {folder}"
