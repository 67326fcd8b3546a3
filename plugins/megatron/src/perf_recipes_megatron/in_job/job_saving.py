"""Whether this node can save checkpoints in the way that the job asks."""

import importlib.util
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# To save in a format for any layout, each rank gathers its parameters' whole state on the host,
# in FP32: the weights and two moments, and at times a copy of one. One bucket at a time passes
# through the GPU and two copies.
_HOST_BYTES_A_PARAMETER = 16
_HOST_BYTES_OF_A_BUCKET = 8
_USABLE_SHARE_OF_HOST = 0.8
_IN_PIECES = "a speed switch fuses weights that a checkpoint holds apart"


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


def gather_with_padding() -> None:
    """Keep release 0.6 from saving shifted weights in the format for any layout.

    It gathers the buckets without the padding at their ends, and cuts the result as if with it.
    """
    import torch
    from megatron.core.optimizer.distrib_optimizer import DistributedOptimizer

    gather = DistributedOptimizer.get_parameter_state_dp_zero

    def padded(whole: Any, buckets: list[Any]) -> Any:
        result = whole.new_zeros(sum(bucket.grad_data.numel() for bucket in buckets))
        places = result.split([bucket.grad_data.numel() for bucket in buckets])
        pieces = whole.split([bucket.numel_unpadded for bucket in buckets])
        for place, piece in zip(places, pieces, strict=True):
            place[: len(piece)] = piece
        return result

    def gathering(optimizer: Any, *arguments: Any, **options: Any) -> Any:
        state = gather(optimizer, *arguments, **options)
        for index, buffer in enumerate(optimizer.buffers if state else ()):
            if any(b.grad_data.numel() != b.numel_unpadded for b in buffer.buckets[:-1]):
                for tensors in state[index].values():
                    for name in [name for name, value in tensors.items() if torch.is_tensor(value)]:
                        tensors[name] = padded(tensors[name], buffer.buckets)
        return state

    DistributedOptimizer.get_parameter_state_dp_zero = gathering


def reshard_only_if_possible(callbacks: Any) -> None:
    """Add a callback that goes back to the engine's usual format if any rank cannot save this one.

    It looks after the first step, when the optimizer has its state, and again once CUDA graphs
    have been captured, since they keep their memory.
    """
    steps = itertools.count(1)

    def look(context: Any) -> None:
        config = context.state.cfg
        after_capture = getattr(config.model, "cuda_graph_warmup_steps", 0) + 2
        if (
            next(steps) in (1, after_capture)
            and config.checkpoint.dist_ckpt_optim_fully_reshardable
        ):
            parts = getattr(context.optimizer, "chained_optimizers", [context.optimizer])
            buffers = [buffer for part in parts for buffer in getattr(part, "buffers", [])]
            faults = _lacking_memory(buffers, is_async=config.checkpoint.async_save)
            faults[_IN_PIECES] = not _saves_each_parameter_whole(context.model, buffers)
            _fall_back_on_any(faults, config.checkpoint)

    callbacks.register("on_train_step_end", look)


def _saves_each_parameter_whole(model: Any, buffers: list[Any]) -> bool:
    """The engine files a parameter's state under the entry that holds that very parameter."""
    from megatron.core.dist_checkpointing.dict_utils import nested_values
    from megatron.core.utils import unwrap_model

    entries = [
        e for chunk in unwrap_model(model) for e in nested_values(chunk.sharded_state_dict())
    ]
    tensors = [getattr(entry, "data", None) for entry in entries]
    saved = {getattr(tensor, "_checkpoint_parameter_id", id(tensor)) for tensor in tensors}
    return all(id(parameter) in saved for buffer in buffers for parameter in buffer.param_index_map)


def _lacking_memory(buffers: list[Any], *, is_async: bool) -> dict[str, bool]:
    bucket = max((b.grad_data.numel() for buffer in buffers for b in buffer.buckets), default=0)
    parameters = sum(buffer.numel_unpadded for buffer in buffers)
    host_bytes = _HOST_BYTES_A_PARAMETER * parameters + _HOST_BYTES_OF_A_BUCKET * bucket
    if is_async:  # One save can be on its way while the next is gathered.
        host_bytes *= 2
    replicas = min((buffer.data_parallel_group.size() for buffer in buffers), default=1)
    on_the_gpu = 2 * bucket + bucket // replicas  # The gathered bucket, NCCL's copy, and our share.
    return {
        "a node lacks the memory to gather it": host_bytes > _free_host_bytes_a_rank(),
        "a GPU lacks the memory to gather it": not _gpu_has_room(on_the_gpu),
    }


def _fall_back_on_any(faults: dict[str, bool], checkpoint: Any) -> None:
    import torch

    device = torch.cuda.current_device()
    on_any_rank = torch.tensor(list(faults.values()), dtype=torch.int32, device=device)
    torch.distributed.all_reduce(on_any_rank, op=torch.distributed.ReduceOp.MAX)
    found = list(itertools.compress(faults, on_any_rank.tolist()))
    checkpoint.dist_ckpt_optim_fully_reshardable = not found
    if found and torch.distributed.get_rank() == 0:
        print(
            "perf-recipes: warning: only this TP, PP and EP can resume the run. The optimizer's "
            f"state is not saved for other layouts, since {found[0]}.",
            flush=True,
        )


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
