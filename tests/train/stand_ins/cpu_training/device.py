"""CUDA is the CPU."""

import contextlib
import functools
import logging
import os
import sys
import time
import types
from collections import defaultdict

import torch

from cpu_training.libraries import no_context, nothing

HAS_BF16 = torch.cpu._is_avx512_bf16_supported()


def _asked_by_engine():
    """Only Megatron is told of a GPU. PyTorch and Transformers keep to their CPU paths."""
    return sys._getframe(2).f_globals.get("__name__", "").startswith("megatron")


def on_cpu(device):
    is_cuda = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return "cpu" if is_cuda or type(device) is int else device


def _placing_on_cpu(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        if "device" in kwargs:
            kwargs["device"] = on_cpu(kwargs["device"])
        kwargs.pop("pin_memory", None)
        return function(*args, **kwargs)

    return wrapper


def _widening(matmul):
    """For a real model's output layer, which a CPU without BF16 multiplies ten times as slowly."""

    def wrapper(left, right, **kwargs):
        is_large = max(left.numel(), right.numel()) > 2**20
        if kwargs or not (is_large and left.dtype == right.dtype == torch.bfloat16):
            return matmul(left, right, **kwargs)
        return matmul(left.float(), right.float()).bfloat16()

    return wrapper


class _Stream(contextlib.nullcontext):
    """A stream or an event. All work is synchronous, so there is nothing to wait for."""

    cuda_stream = 0
    wait = wait_stream = wait_event = synchronize = nothing
    priority_range = staticmethod(lambda: (0, -1))

    def __init__(self, *args, **kwargs):
        super().__init__()

    def record(self, *args):
        self.time = time.perf_counter()

    def record_event(self, event=None):
        return event or _Stream()

    def elapsed_time(self, end):
        return (end.time - self.time) * 1000

    def query(self):
        return True


def cuda_is_cpu():
    from torch.utils._device import _device_constructors

    _device_constructors()  # Caches the originals, which `with torch.device("meta")` looks for.
    for name in [
        "empty",
        "zeros",
        "ones",
        "full",
        "tensor",
        "as_tensor",
        "arange",
        "linspace",
        "eye",
        "rand",
        "randn",
        "randint",
        "randperm",
        "empty_like",
        "zeros_like",
        "ones_like",
        "full_like",
        "rand_like",
        "randn_like",
        "empty_strided",
    ]:
        setattr(torch, name, _placing_on_cpu(getattr(torch, name)))

    for name in ("new_empty", "new_zeros", "new_ones", "new_full", "new_tensor"):
        setattr(torch.Tensor, name, _placing_on_cpu(getattr(torch.Tensor, name)))

    tensor, to, kind = torch.Tensor, _placing_on_cpu(torch.Tensor.to), torch.Tensor.type
    tensor.to = lambda self, *args, **kw: to(self, *map(on_cpu, args[:1]), *args[1:], **kw)
    tensor.cuda = tensor.pin_memory = lambda self, *args, **kwargs: self
    tensor.record_stream = nothing

    def type_name(self, *args, **kwargs):  # The optimizer sorts parameters by this text.
        result = kind(self, *args, **kwargs)
        is_name = isinstance(result, str) and _asked_by_engine()
        return result.replace("torch.", "torch.cuda.") if is_name else result

    tensor.type = type_name

    def convolve(self, x, weight, bias):  # Most CPUs are far slower in BF16.
        return conv3d(self, x.float(), weight.float(), None if bias is None else bias.float()).to(
            x.dtype
        )

    conv3d, torch.nn.Conv3d._conv_forward = torch.nn.Conv3d._conv_forward, convolve

    if not HAS_BF16:
        torch.matmul, tensor.matmul = _widening(torch.matmul), _widening(tensor.matmul)

    gpu = types.SimpleNamespace(
        name="NVIDIA H100 80GB HBM3", major=9, minor=0, total_memory=80 << 30,
        multi_processor_count=132,
    )  # fmt: skip
    snapshot = lambda: torch.Generator().set_state(torch.get_rng_state())  # noqa: E731
    generator = types.SimpleNamespace(
        set_state=torch.set_rng_state, clone_state=snapshot, graphsafe_get_state=snapshot,
        graphsafe_set_state=lambda other: torch.set_rng_state(other.get_state()),
    )  # fmt: skip
    replaced = {
        "is_available": lambda: _asked_by_engine(),
        "device_count": lambda: int(os.getenv("LOCAL_WORLD_SIZE", 1)) if _asked_by_engine() else 0,
        "current_device": lambda: 0,
        "get_device_properties": lambda *_: gpu,
        "get_device_capability": lambda *_: (gpu.major, gpu.minor),
        "get_device_name": lambda *_: gpu.name,
        "is_current_stream_capturing": lambda: False,
        "memory_stats": lambda *_, **__: defaultdict(int),
        # The CPU's generator plays the GPU's, so Megatron's own RNG tracker runs.
        "default_generators": (generator,),
        "manual_seed": torch.default_generator.manual_seed,
        "get_rng_state": lambda *_, **__: torch.get_rng_state(),
        "set_rng_state": lambda state, *_, **__: torch.set_rng_state(state),
        "_lazy_call": lambda callback, **_: callback(),
    }
    for names, value in {
        "set_device set_stream synchronize empty_cache reset_peak_memory_stats": nothing,
        "manual_seed_all _lazy_init": nothing,
        "Stream Event current_stream default_stream stream device": _Stream,
        "memory_allocated max_memory_allocated memory_reserved max_memory_reserved "
        "device_memory_used": lambda *_: 0,
    }.items():
        replaced |= dict.fromkeys(names.split(), value)
    vars(torch.cuda).update(replaced)
    torch.cuda.random.get_rng_state = torch.cuda.get_rng_state
    vars(torch.cuda.profiler).update(
        start=lambda: print("cudaProfilerStart", flush=True),
        stop=lambda: print("cudaProfilerStop", flush=True),
    )
    torch.autograd.profiler.emit_nvtx = no_context
    vars(torch.cuda.nvtx).update(range_push=nothing, range_pop=nothing, range=no_context)
    logging.getLogger("megatron.core.tensor_parallel.random").addFilter(
        lambda record: "CPU RNG state changed" not in record.getMessage()
    )
