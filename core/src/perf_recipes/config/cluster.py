"""The cluster section, which Bridge does not have."""

import math
import re
from typing import TYPE_CHECKING, Annotated, Literal

from perf_recipes.config.section import Section
from perf_recipes.config.values import Count, Positive
from perf_recipes.errors import InvalidValueError
from perf_recipes.hardware import Gpu, find_gpu


def _known_gpu(name: str) -> str:
    return find_gpu(name).name


def _release_name(version: str) -> str:
    if not (match := re.fullmatch(r"v?([0-9]{1,3}\.[0-9]{1,3})(\.[0-9]{1,3})?", version)):
        raise InvalidValueError(f"{version!r} is no release of Megatron Bridge, such as 0.8")
    return match[1]


class Cluster(Section):
    """The GPUs that a run uses, their network, and the release of the engine."""

    KEY = "cluster"

    gpu: Annotated[str, _known_gpu] = "h100"
    num_gpus: Count = 8
    _gpus_per_node: Count | None = None
    fabric: Literal["infiniband", "roce", "efa"] = "infiniband"
    nic_gbit_per_second: Positive | None = None
    """The network bandwidth of each GPU. None means what is usual for the GPU type."""
    engine: Annotated[str, _release_name] = "0.8"
    """The release of Megatron Bridge that will run the job."""

    @property
    def gpus_per_node(self) -> int:
        """The number that is set, or else the usual one for the GPU type."""
        return vars(self)["gpus_per_node"] or self.hardware.gpus_per_node

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # attrs' functions read the number as it was set, so that None still follows the GPU.
            if name == "_gpus_per_node":
                return vars(self)["gpus_per_node"]
            return super().__getattr__(name)

    @property
    def hardware(self) -> Gpu:
        known: dict[str, Gpu] = self.plugins.cache.get(Gpu, {})  # Every check asks several times.
        return known.get(self.gpu) or find_gpu(self.gpu, self.plugins)

    @property
    def num_nodes(self) -> int:
        return math.ceil(self.num_gpus / self.gpus_per_node)

    @property
    def nvlink_domain(self) -> int:
        """How many GPUs reach each other over NVLink."""
        gpu = self.hardware
        if gpu.has_multi_node_nvlink:
            return gpu.nvlink_domain
        return min(gpu.nvlink_domain, self.gpus_per_node)
