"""Write tests/data/flight/, with the engine's Python: four ranks over Gloo, of which rank 3 hangs.

Rank 2 and rank 1 wait for it, each in another group, and rank 0 waits for rank 2.
"""

import contextlib
import datetime
import os
import tempfile
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

OUT = Path(__file__).parent.parent / "data/flight"


def dump(rank, name, *, only_active):
    (OUT / name).mkdir(parents=True, exist_ok=True)
    trace = torch._C._distributed_c10d._dump_fr_trace(True, False, only_active)
    (OUT / name / f"rank_{rank}").write_bytes(trace)


def run(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=4)
    timeout = datetime.timedelta(seconds=4)
    pairs = [dist.new_group(ranks, timeout) for ranks in ([0, 1], [2, 3])]
    across = [dist.new_group(ranks, timeout) for ranks in ([0, 2], [1, 3])]
    dist.barrier()
    threading.Timer(2, dump, (rank, "waiting"), {"only_active": True}).start()
    with contextlib.suppress(RuntimeError):
        for _ in range(2 if rank == 3 else 3):
            dist.all_reduce(torch.ones(2), group=pairs[rank // 2])
            dist.all_reduce(torch.ones(2), group=across[rank % 2])
    time.sleep(6)
    dump(rank, "timed_out", only_active=False)


if __name__ == "__main__":
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_FR_BUFFER_SIZE="2000")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (folder,), nprocs=4)
