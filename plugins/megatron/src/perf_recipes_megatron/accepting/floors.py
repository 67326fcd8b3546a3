"""A GPU type without recipes of its own must reach what a slower type has published."""

from typing import NamedTuple

import attrs

from perf_recipes import ConfigContainer, Published, find_gpu, registry
from perf_recipes_preflight import published_match

_RESPECTS = (
    "memory_gib", "bf16_tflops", "fp8_tflops", "fp4_tflops", "hbm_gb_per_second",
    "nvlink_gb_per_second", "nvlink_domain", "nic_gbit_per_second",
)  # fmt: skip


class Floor(NamedTuple):
    gpu: str
    published: Published
    num_gpus: int
    """The size at which it was measured."""

    @property
    def speed(self) -> float:
        return self.published.tokens_per_second_per_gpu


def floor_of(config: ConfigContainer) -> Floor | None:
    """Return the result on the recipe's own GPU type, if ours is no slower in any respect."""
    if not config.origin or config.origin not in registry.names():
        return None
    ours, theirs = config.cluster.hardware, find_gpu(registry.recipe(config.origin).parts.gpu)
    nic = config.cluster.nic_gbit_per_second or ours.nic_gbit_per_second
    ours = attrs.evolve(ours, nic_gbit_per_second=nic)
    is_slower = any((getattr(ours, name) or 0) < (getattr(theirs, name) or 0) for name in _RESPECTS)
    if is_slower or ours.name == theirs.name:
        return None
    on_theirs = config.copy()
    on_theirs.cluster.gpu = theirs.name
    match = published_match(on_theirs)
    return Floor(theirs.name, match.published, match.num_gpus) if match else None
