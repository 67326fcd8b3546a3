"""GPU types. Peaks and links follow NVIDIA/dgxc-benchmarking and NVIDIA's datasheets."""

from collections.abc import Iterable

import attrs

from perf_recipes.config.values import Count, Positive, Ratio, type_fault
from perf_recipes.errors import InvalidValueError, one_of
from perf_recipes.plugins import Plugins, current_plugins, hookspec


def _lower_case(name: str) -> str:
    return name.lower()


@attrs.frozen
class Gpu:
    """A GPU type. Peaks are dense; a precision that it lacks has None."""

    name: str = attrs.field(converter=_lower_case)
    memory_gib: Positive  # What CUDA offers, which is less than the label.
    bf16_tflops: Positive
    fp8_tflops: Ratio | None
    fp4_tflops: Ratio | None
    hbm_gb_per_second: Positive
    nvlink_gb_per_second: Ratio  # Both directions together.
    nvlink_domain: Count
    nic_gbit_per_second: Positive  # For each GPU.
    gpus_per_node: Count
    compute_capability: Ratio

    fault = property(type_fault)

    @property
    def memory_bytes(self) -> float:
        return self.memory_gib * 2**30

    @property
    def is_blackwell_or_later(self) -> bool:
        return self.compute_capability >= 10

    @property
    def has_multi_node_nvlink(self) -> bool:
        return self.nvlink_domain > self.gpus_per_node


BUILT_IN = {
    gpu.name: gpu
    for gpu in (
        Gpu("a100", 79.15, 312, None, None, 2039, 600, 8, 200, 8, 8.0),
        Gpu("a100-40gb", 39.39, 312, None, None, 1555, 600, 8, 200, 8, 8.0),
        Gpu("h800", 79.11, 989, 1979, None, 3350, 400, 8, 400, 8, 9.0),
        Gpu("h100", 79.18, 989, 1979, None, 3350, 900, 8, 400, 8, 9.0),
        Gpu("h200", 139.80, 989, 1979, None, 4800, 900, 8, 400, 8, 9.0),
        Gpu("b200", 178.35, 2250, 4500, 9000, 7700, 1800, 8, 400, 8, 10.0),
        Gpu("b300", 267.69, 2250, 4500, 13500, 7700, 1800, 8, 800, 8, 10.3),
        Gpu("gb200", 184.31, 2450, 4900, 9800, 8000, 1800, 72, 400, 4, 10.0),
        Gpu("gb300", 276.62, 2450, 4900, 14700, 8000, 1800, 72, 800, 4, 10.3),
    )
}


@hookspec
def perf_recipes_gpus() -> Iterable[Gpu] | None:
    """Return more GPU types. Fires when a GPU that is not built in is first asked for."""


def known_gpus(plugins: Plugins | None = None) -> dict[str, Gpu]:
    """The built-in GPU types and those that plugins add, by name."""
    return (plugins or current_plugins()).records(perf_recipes_gpus, Gpu, BUILT_IN.values())


def find_gpu(name: str, plugins: Plugins | None = None) -> Gpu:
    """The GPU type of this name, in any letter case."""
    spelt = name.lower().replace("_", "-").removesuffix("-80gb")
    gpu = BUILT_IN.get(spelt) or known_gpus(plugins).get(name.lower())
    if gpu is None:
        raise InvalidValueError(
            f"unknown GPU {name!r}: expected {one_of(known_gpus())}. A plugin of a few lines adds "
            "another, through the hook perf_recipes_gpus (see docs/plugins.md)"
        )
    return gpu
