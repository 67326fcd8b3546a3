"""The measurements: of one GPU, and of collectives. Without a GPU they use the CPU and Gloo."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.distributed as dist

if TYPE_CHECKING:
    from perf_recipes_megatron.accepting.on_nodes import check_smi
else:
    import check_smi


class _Sizes(NamedTuple):
    matrix_side: int
    buffer_bytes: int
    matmul_seconds: float
    copy_seconds: float


# The matmuls run long enough for a badly cooled GPU to slow down.
_ON_GPU = _Sizes(matrix_side=8192, buffer_bytes=2**30, matmul_seconds=30, copy_seconds=3)
_ON_CPU = _Sizes(matrix_side=256, buffer_bytes=2**22, matmul_seconds=1.5, copy_seconds=1.5)
_WARM_UPS = 5
_REPETITIONS = 20


class Group(NamedTuple):
    """The ranks of one collective test, and this rank's place among them."""

    name: str
    rank: int
    size: int


def measure_gpu(local_rank: int) -> dict[str, Any]:
    device, sizes = _take_device(local_rank)
    if device.type == "cpu":
        versions = {"PyTorch": str(torch.__version__)}
        return {"device": "cpu", "versions": versions, **_own_speeds(device, sizes)}

    properties = torch.cuda.get_device_properties(device)
    gpu = f"GPU-{properties.uuid}"  # Unlike an index, this does not depend on what is visible.
    with ThreadPoolExecutor(1) as pool:
        events = pool.submit(_clock_events_under_load, gpu, sizes.matmul_seconds)
        speeds = _own_speeds(device, sizes)
    versions = {
        "GPU": properties.name,
        "PyTorch": str(torch.__version__),
        "CUDA": str(torch.version.cuda),
        "NCCL": ".".join(map(str, torch.cuda.nccl.version())),
        **check_smi.versions(gpu),
    }
    return {
        "device": "cuda",
        "versions": versions,
        "clock_events": events.result(),
        "error_counts": check_smi.error_counts(gpu),
        **speeds,
    }


def measure_node(local_rank: int, store: Any, group: Group, seconds: float) -> dict[str, Any]:
    """Measure the collectives among one node's GPUs."""
    device, sizes = _take_device(local_rank)
    _join(device, store, group, seconds)
    return {
        "all_reduce_gb_per_second": _all_reduce(device, sizes, group),
        "all_to_all_gb_per_second": _all_to_all(device, sizes, group),
    }


def measure_link(local_rank: int, store: Any, group: Group, seconds: float) -> dict[str, Any]:
    """Measure the network between two GPUs of the same local rank, which isolates their NICs."""
    os.environ["NCCL_ALGO"] = "Ring"  # Other algorithms can report more than the link carries.
    os.environ["NCCL_MNNVL_ENABLE"] = "0"  # Or two nodes of one rack would bypass their NICs.
    device, sizes = _take_device(local_rank)
    _join(device, store, group, seconds)
    return {"link_gb_per_second": _all_reduce(device, sizes, group)}


def _take_device(local_rank: int) -> tuple[Any, _Sizes]:
    if not torch.cuda.is_available():
        torch.set_num_threads(1)  # The node's other ranks need the other cores.
        return torch.device("cpu"), _ON_CPU
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank), _ON_GPU


def _join(device: Any, store: Any, group: Group, seconds: float) -> None:
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        store=dist.PrefixStore(group.name, store),
        rank=group.rank,
        world_size=group.size,
        timeout=timedelta(seconds=seconds),
    )


def _own_speeds(device: Any, sizes: _Sizes) -> dict[str, float]:
    side, dtype = sizes.matrix_side, torch.bfloat16 if device.type == "cuda" else torch.float32
    # Random values draw the power that training does. Zeros would run faster.
    left = torch.randn(side, side, device=device, dtype=dtype)
    right = torch.randn(side, side, device=device, dtype=dtype)
    first_product, product = torch.matmul(left, right), torch.empty_like(left)
    matmuls = _calls_per_second(
        device, lambda: torch.matmul(left, right, out=product), sizes.matmul_seconds
    )
    if not torch.allclose(product, first_product, rtol=0.02, atol=0.5):
        raise ArithmeticError("the same matmul gave two different results")

    source = torch.ones(sizes.buffer_bytes, device=device, dtype=torch.uint8)
    target = torch.empty_like(source)
    copies = _calls_per_second(device, lambda: target.copy_(source), sizes.copy_seconds)
    return {
        "matmul_tflops": matmuls * 2 * side**3 / 1e12,
        "memory_gb_per_second": copies * 2 * sizes.buffer_bytes / 1e9,  # Read, and written.
    }


def _clock_events_under_load(gpu: str, load_seconds: float) -> int | None:
    time.sleep(0.7 * load_seconds)
    return check_smi.clock_events(gpu)


def _all_reduce(device: Any, sizes: _Sizes, group: Group) -> float:
    """Return the bus bandwidth in GB/s, as nccl-tests defines it."""
    values = torch.ones(sizes.buffer_bytes // 4, device=device, dtype=torch.float32)
    dist.all_reduce(values)
    if not bool((values == group.size).all()):
        raise ArithmeticError("an all-reduce gave a wrong sum")
    seconds = _seconds_per_collective(device, lambda: dist.all_reduce(values))
    return sizes.buffer_bytes / seconds * 2 * (group.size - 1) / group.size / 1e9


def _all_to_all(device: Any, sizes: _Sizes, group: Group) -> float:
    count = sizes.buffer_bytes // 4 // group.size * group.size
    sent = torch.ones(count, device=device, dtype=torch.float32)
    received = torch.empty_like(sent)
    seconds = _seconds_per_collective(device, lambda: dist.all_to_all_single(received, sent))
    return 4 * count / seconds * (group.size - 1) / group.size / 1e9


def _seconds_per_collective(device: Any, collective: Callable[[], Any]) -> float:
    """Every rank must make the same number of calls, so this counts them and not the time."""
    _timed(device, collective, _WARM_UPS)
    return _timed(device, collective, _REPETITIONS) / _REPETITIONS


def _calls_per_second(device: Any, work: Callable[[], Any], seconds: float) -> float:
    _timed(device, work, _WARM_UPS)
    calls, spent = 0, 0.0
    while spent < seconds:
        spent += _timed(device, work, _REPETITIONS)
        calls += _REPETITIONS
    return calls / spent


def _timed(device: Any, work: Callable[[], Any], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start
