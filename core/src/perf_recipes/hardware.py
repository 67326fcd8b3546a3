"""GPU types. Peaks and links follow NVIDIA/dgxc-benchmarking and NVIDIA's datasheets."""

import sys
from typing import Any

import attrs

from perf_recipes import hookspecs
from perf_recipes.config.values import Count, Positive, Ratio, type_fault
from perf_recipes.errors import InvalidValueError, one_of
from perf_recipes.plugins import Plugins, current_plugins, hookimpl


def _lower_case(name: str) -> str:
    return name.lower()


@attrs.frozen
class Gpu:
    """A GPU type. Peaks are dense; a precision that it lacks has None."""

    name: str = attrs.field(converter=_lower_case)
    memory_gib: Positive
    """The memory that CUDA offers, which is less than the label says."""
    bf16_tflops: Positive
    fp8_tflops: Ratio | None
    fp4_tflops: Ratio | None
    hbm_gb_per_second: Positive
    nvlink_gb_per_second: Ratio
    """Both directions together."""
    nvlink_domain: Count
    """How many GPUs reach each other over NVLink."""
    nic_gbit_per_second: Positive
    """The network bandwidth of each GPU."""
    gpus_per_node: Count
    compute_capability: Ratio
    nvlink_to_host: bool = attrs.field(default=False, kw_only=True)
    """Whether NVLink joins it to its CPU, as on GH200. A rack-wide NVLink domain implies it."""
    provisional: str = attrs.field(default="", kw_only=True)
    """Why its figures may be wrong, if they are not final. Every estimate for it repeats this."""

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

    @property
    def has_nvlink_host(self) -> bool:
        """Whether its host is a Grace or Vera CPU, which it reaches without PCIe."""
        return self.nvlink_to_host or self.has_multi_node_nvlink

    @property
    def caveat(self) -> str:
        """The sentence that goes with an estimate on provisional figures, or else nothing."""
        return self.provisional and f"{self.name}'s figures are provisional: {self.provisional}."


_A100 = Gpu(
    name="a100", memory_gib=79.15, bf16_tflops=312, fp8_tflops=None, fp4_tflops=None,
    hbm_gb_per_second=2039, nvlink_gb_per_second=600, nvlink_domain=8, nic_gbit_per_second=200,
    gpus_per_node=8, compute_capability=8.0,
)  # fmt: skip
_H100 = Gpu(
    name="h100", memory_gib=79.18, bf16_tflops=989, fp8_tflops=1979, fp4_tflops=None,
    hbm_gb_per_second=3350, nvlink_gb_per_second=900, nvlink_domain=8, nic_gbit_per_second=400,
    gpus_per_node=8, compute_capability=9.0,
)  # fmt: skip
_B200 = Gpu(
    name="b200", memory_gib=178.35, bf16_tflops=2250, fp8_tflops=4500, fp4_tflops=9000,
    hbm_gb_per_second=7700, nvlink_gb_per_second=1800, nvlink_domain=8, nic_gbit_per_second=400,
    gpus_per_node=8, compute_capability=10.0,
)  # fmt: skip
_GB200 = Gpu(
    name="gb200", memory_gib=184.31, bf16_tflops=2450, fp8_tflops=4900, fp4_tflops=9800,
    hbm_gb_per_second=8000, nvlink_gb_per_second=1800, nvlink_domain=72, nic_gbit_per_second=400,
    gpus_per_node=4, compute_capability=10.0,
)  # fmt: skip
_ULTRA: dict[str, Any] = {"nic_gbit_per_second": 800, "compute_capability": 10.3}
# From stas00/ml-engineering. The node is that of Alps, with four GPUs and Slingshot.
_GH200 = attrs.evolve(
    _H100, name="gh200", memory_gib=95.0, hbm_gb_per_second=4000, nvlink_domain=4,
    nic_gbit_per_second=200, gpus_per_node=4, nvlink_to_host=True,
)  # fmt: skip
# From alibaba/InferSim, which has NICs of 200 and of 400 Gbit/s. The node of eight is assumed.
_H20 = attrs.evolve(
    _H100, name="h20", memory_gib=95.0, bf16_tflops=148, fp8_tflops=296, hbm_gb_per_second=4096,
    nic_gbit_per_second=200,
)  # fmt: skip
# The memory, node and NIC are from NVIDIA's system file in mlcommons/training_results_v6.1.
_VERA_RUBIN = Gpu(
    name="vrnvl72", memory_gib=279, bf16_tflops=4000, fp8_tflops=17500, fp4_tflops=35000,
    hbm_gb_per_second=19200, nvlink_gb_per_second=3000, nvlink_domain=72, nic_gbit_per_second=800,
    gpus_per_node=4, compute_capability=10.7,
    provisional="its peaks and links come only from third parties who quote NVIDIA",
)  # fmt: skip
_R100 = attrs.evolve(
    _VERA_RUBIN,
    name="r100",
    provisional="it has none of its own, and takes vrnvl72's, which come from third parties",
)

# Plugins could add these before they were built in, and their owners may have better figures.
_REPLACEABLE = tuple(gpu.name for gpu in (_GH200, _H20, _VERA_RUBIN, _R100))


@hookimpl
def perf_recipes_gpus() -> list[Gpu]:
    return [
        _A100,
        attrs.evolve(_A100, name="a100-40gb", memory_gib=39.39, hbm_gb_per_second=1555),
        attrs.evolve(_H100, name="h800", memory_gib=79.11, nvlink_gb_per_second=400),
        _H100,
        attrs.evolve(_H100, name="h200", memory_gib=139.80, hbm_gb_per_second=4800),
        _GH200,
        _H20,
        _B200,
        attrs.evolve(_B200, name="b300", memory_gib=267.69, fp4_tflops=13500, **_ULTRA),
        _GB200,
        attrs.evolve(_GB200, name="gb300", memory_gib=276.62, fp4_tflops=14700, **_ULTRA),
        _VERA_RUBIN,
        _R100,
    ]


def known_gpus(plugins: Plugins | None = None) -> dict[str, Gpu]:
    """Return the built-in GPU types and those that plugins add, by name."""
    plugins = plugins or current_plugins()
    plugins.include(sys.modules[__name__])
    return plugins.records(hookspecs.perf_recipes_gpus, Gpu, replaceable=_REPLACEABLE)


def find_gpu(name: str, plugins: Plugins | None = None) -> Gpu:
    """Return the GPU type of this name, in any letter case."""
    known = known_gpus(plugins)
    gpu = known.get(name) or known.get(name.lower())
    gpu = gpu or known.get(name.lower().replace("_", "-").removesuffix("-80gb"))
    if gpu is None and "rubin" in name.lower():
        raise InvalidValueError(f"unknown GPU {name!r}: Vera Rubin is {_VERA_RUBIN.name}")
    if gpu is None:
        raise InvalidValueError(
            f"unknown GPU {name!r}: expected {one_of(known)}. A plugin of a few lines adds "
            "another, through the hook perf_recipes_gpus (see docs/plugins.md)"
        )
    return gpu
