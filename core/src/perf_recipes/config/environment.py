"""Environment variables: those that are pinned, and those that follow from the config."""

import re
from collections.abc import Mapping
from typing import Any

from perf_recipes.config.cluster import Cluster
from perf_recipes.config.model import Model
from perf_recipes.config.precision import MixedPrecision
from perf_recipes.config.training import CommOverlap, Ddp
from perf_recipes.errors import InvalidValueError

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class EnvVars(dict[str, str | int]):
    """Pinned variables. Text stays as written, but 1, 1.0, "1" and True are one value."""

    def __init__(self, *variables: Any, **named: str | int) -> None:
        self.update(*variables, **named)

    # A dict's own methods would bypass `__setitem__`.
    def update(self, *variables: Any, **named: str | int) -> None:
        for name, value in dict(*variables, **named).items():
            self[name] = value

    def setdefault(self, name: str, value: str | int, /) -> str | int:
        self[name] = self.get(name, value)
        return self[name]

    def __or__(self, other: Mapping[str, str | int], /) -> "EnvVars":  # type: ignore[override]
        return EnvVars({**self, **other})

    @property
    def data(self) -> "EnvVars":
        """The variables themselves, for programs that take this for a UserDict."""
        return self

    def copy(self) -> "EnvVars":
        twin = EnvVars()
        dict.update(twin, self)
        return twin

    @classmethod
    def coerce(cls, value: object) -> "EnvVars | None":
        return cls(value) if isinstance(value, Mapping) else None

    def __setitem__(self, name: str, value: str | int) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InvalidValueError(f"env_vars: {name!r} is no name for an environment variable")
        if not isinstance(value, str | int | float) or "\0" in str(value):
            raise InvalidValueError(f"env_vars.{name} must be text or a number, not {value!r}")
        is_whole = not isinstance(value, str) and value % 1 == 0
        text = str(int(value) if is_whole else value)
        super().__setitem__(str(name), int(text) if _CANONICAL_INTEGER.fullmatch(text) else text)


def derive_environment(
    cluster: Cluster, model: Model, overlap: CommOverlap, ddp: Ddp, precision: MixedPrecision
) -> dict[str, str]:
    gpu = cluster.hardware
    # Before Blackwell, a collective overlaps its matrix product only if one queue orders the two.
    needs_ordering = not gpu.is_blackwell_or_later and not ddp.use_megatron_fsdp
    connections = 32
    if needs_ordering and model.tensor_model_parallel_size * model.context_parallel_size > 1:
        connections = 8 if overlap.overlap_moe_expert_parallel_comm else 1
    variables = {"CUDA_DEVICE_MAX_CONNECTIONS": connections}
    if model.dispatcher == "hybridep":
        domain = cluster.nvlink_domain
        variables["NVLINK_DOMAIN_SIZE"] = domain
        variables["NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN"] = min(
            model.expert_model_parallel_size, domain
        )
        variables["USE_MNNVL"] = int(gpu.has_multi_node_nvlink)
    if model.dispatcher == "ncclep":
        variables["NCCL_EP_HT_EM_PULL_PUSH"] = 1
    if model.fine_grained_activation_offloading:
        variables["NVTE_CPU_OFFLOAD_V1"] = 1
    if overlap.tp_comm_overlap and gpu.compute_capability < 9:  # Its NVLink has no multicast.
        variables["UB_SKIPMC"] = 1
    if precision.fp4:
        variables["NVTE_USE_FAST_MATH"] = 1
    derived = {name: str(value) for name, value in variables.items()}
    if cluster.fabric == "efa":
        derived |= {"FI_PROVIDER": "efa", "FI_EFA_USE_HUGE_PAGE": "0"}
        # NeMo images default to another plugin, with which NCCL falls back to TCP.
        derived["NCCL_NET_PLUGIN"] = "/opt/amazon/ofi-nccl/lib/libnccl-net.so"
    return derived
