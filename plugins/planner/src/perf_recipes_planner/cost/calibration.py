"""The fitted constants. `plugins/planner/calibration/refit.py` writes their values.

Each belongs to a GPU type or to a kind of kernel; none belongs to a model, a recipe or a run.
"""

import functools
import json
from importlib import resources
from typing import Any

import attrs

from perf_recipes import Gpu


@attrs.frozen(kw_only=True)
class Constants:
    # The share of its BF16 peak that a GPU sustains in large matmuls. Power limits set it.
    matmul_h100: float
    matmul_b200: float
    matmul_b300: float
    matmul_gb200: float
    matmul_gb300: float
    # Causal attention's share of the BF16 peak, by compute capability.
    attention_sm90: float
    attention_sm100: float
    attention_sm103: float
    # Efficiency relative to BF16 matmuls, each at its own peak.
    fp8_matmul: float
    mxfp8_matmul: float
    fp4_matmul: float
    expert_matmul: float
    # The share of HBM bandwidth that norms, activations and casts reach, by generation.
    streaming_hopper: float
    streaming_blackwell: float
    matmul_traffic_exposed: float
    """Memory time that a matmul does not hide, in units of moving each of its tensors once."""
    # Mamba's and gated delta net's scans, for each value at a state of 128. The SMs bound them.
    scan_seconds_hopper: float
    scan_seconds_blackwell: float
    # The host.
    launch_seconds: float
    """CPU time for one kernel, Python included."""
    routing_stall_seconds: float
    """GPU idle time in each expert layer, while the host reads the token counts."""
    # Links.
    nvlink_efficiency: float
    nic_efficiency: float
    dispatch_efficiency: float
    """The share of NVLink that a token exchange reaches."""
    tp_overlap_exposed: float
    expert_overlap_exposed: float
    dp_overlap_exposed: float
    # Memory.
    workspace_bytes: float
    """Kernel workspaces and small buffers on every GPU."""
    activation_overhead: float
    """Activations as measured, over the tensors that the model lists."""

    def matmul_efficiency(self, gpu: Gpu) -> float:
        """A GPU that has no constant takes that of its nearest relative."""
        relative = "b200" if gpu.is_blackwell_or_later else "h100"
        return float(getattr(self, f"matmul_{gpu.name}", getattr(self, f"matmul_{relative}")))

    def streaming_bytes_per_second(self, gpu: Gpu) -> float:
        share = self.streaming_blackwell if gpu.is_blackwell_or_later else self.streaming_hopper
        return gpu.hbm_gb_per_second * 1e9 * share

    def scan_seconds(self, gpu: Gpu) -> float:
        return (
            self.scan_seconds_blackwell if gpu.is_blackwell_or_later else self.scan_seconds_hopper
        )

    def attention_efficiency(self, gpu: Gpu) -> float:
        if not gpu.is_blackwell_or_later:
            return self.attention_sm90
        return self.attention_sm100 if gpu.compute_capability < 10.3 else self.attention_sm103


@functools.cache
def fitted() -> Any:
    """The constants, the error band, and what the measured runs cover."""
    return json.loads((resources.files("perf_recipes_planner") / "fitted.json").read_bytes())


@functools.cache
def fitted_constants() -> Constants:
    return Constants(**fitted()["constants"])
