"""Whether this node can save checkpoints in the way that the job asks."""

import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# To save in a format for any layout, each rank gathers its parameters' whole state on the host,
# in FP32: the weights and two moments. One bucket at a time passes through the GPU and two copies.
_HOST_BYTES_A_PARAMETER = 12
_HOST_BYTES_OF_A_BUCKET = 8
_USABLE_SHARE_OF_HOST = 0.8


def async_problems(settings: dict[str, Any], release: str) -> Iterator[str]:
    """Release 0.6 has a writer of its own."""
    is_needed = settings["checkpoint"].get("async_save") and release != "0.6"
    if is_needed and not _has_resiliency_extension():
        yield (
            "checkpoint.async_save needs nvidia-resiliency-ext, which this Python lacks.\n"
            "  fix: install it, or set checkpoint.async_save=false"
        )


def choose_async_writer(config: Any) -> None:
    if config.checkpoint.async_save and not _has_resiliency_extension():
        config.checkpoint.async_strategy = "mcore"


def _has_resiliency_extension() -> bool:
    return importlib.util.find_spec("nvidia_resiliency_ext") is not None


def reshard_only_with_room(callbacks: Any) -> Any:
    """Add a callback that goes back to the engine's usual format if any rank lacks the memory."""
    from megatron.bridge.training.callbacks import CallbackManager

    is_decided = False

    def decide(context: Any) -> None:
        nonlocal is_decided
        if not is_decided:  # Only after a step has the optimizer allocated its state.
            is_decided = True
            _fall_back_without_room(context.optimizer, context.state.cfg.checkpoint)

    callbacks = callbacks or CallbackManager()
    callbacks.register("on_train_step_end", decide)
    return callbacks


def _fall_back_without_room(optimizer: Any, checkpoint: Any) -> None:
    import torch

    parts = getattr(optimizer, "chained_optimizers", [optimizer])
    buffers = [buffer for part in parts for buffer in getattr(part, "buffers", [])]
    bucket = max((b.grad_data.numel() for buffer in buffers for b in buffer.buckets), default=0)
    parameters = sum(buffer.numel_unpadded for buffer in buffers)
    host_bytes = _HOST_BYTES_A_PARAMETER * parameters + _HOST_BYTES_OF_A_BUCKET * bucket
    if checkpoint.async_save:  # One save can be on its way while the next is gathered.
        host_bytes *= 2
    share_of_bucket = bucket // max(1, _fewest_replicas(buffers))
    lacks = [host_bytes > _free_host_bytes_a_rank(), not _gpu_has_room(bucket + share_of_bucket)]
    on_any_rank = torch.tensor(lacks, dtype=torch.int32, device=torch.cuda.current_device())
    torch.distributed.all_reduce(on_any_rank, op=torch.distributed.ReduceOp.MAX)
    if not on_any_rank.any():
        return
    checkpoint.dist_ckpt_optim_fully_reshardable = False
    if torch.distributed.get_rank() == 0:
        print(
            f"perf-recipes: warning: {'a node' if on_any_rank[0] else 'a GPU'} lacks the memory to "
            "gather the optimizer's state, so only this TP, PP and EP can resume the run.",
            flush=True,
        )


def _fewest_replicas(buffers: list[Any]) -> int:
    return min((int(buffer.data_parallel_group.size()) for buffer in buffers), default=1)


def _gpu_has_room(floats: int) -> bool:
    import torch

    try:
        torch.empty(floats, dtype=torch.float32, device=torch.cuda.current_device())
    except torch.OutOfMemoryError:
        return False
    finally:
        torch.cuda.empty_cache()
    return True


def _free_host_bytes_a_rank() -> float:
    lines = Path("/proc/meminfo").read_text().splitlines()
    free = next(int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable"))
    limits = [free]
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):
        limits.append(megabytes * 2**20)
    of_container = Path("/sys/fs/cgroup/memory.max")
    if of_container.exists() and (limit := of_container.read_text().strip()).isdigit():
        limits.append(int(limit))
    ranks = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("SLURM_NTASKS_PER_NODE") or 1
    return _USABLE_SHARE_OF_HOST * min(limits) / int(ranks)
