"""A name for this start of the job, on which all ranks agree."""

import contextlib
import datetime
import functools
import os
import time

_UNNAMED = "latest"


@functools.cache
def name() -> str:
    """Return the time of the start, or Slurm's job id and restart count."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        with contextlib.suppress(Exception):  # The engine reports a store that cannot be reached.
            return _first_to_be_proposed(now)
    elif job_id := os.environ.get("SLURM_JOB_ID"):
        return f"{job_id}.{os.environ.get('SLURM_RESTART_COUNT', '0')}"
    return now if os.environ["WORLD_SIZE"] == "1" else _UNNAMED


def _first_to_be_proposed(proposal: str) -> str:
    """torchrun keeps a store that all ranks can reach before they have met."""
    from torch.distributed import TCPStore

    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    store = TCPStore(address, port, timeout=datetime.timedelta(seconds=30))
    key = f"perf-recipes/attempt/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
    return bytes(store.compare_set(key, "", proposal)).decode()
