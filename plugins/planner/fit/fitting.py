"""Fitting the constants, by robust least squares on logarithms."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from measured import Run
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.coverage import is_eager_fine_tuning
from perf_recipes_preflight import Layout

# (expected value, spread of its logarithm). Few runs bear on each constant, so a fit without these
# would trade one for another freely.
PRIORS = {
    "matmul_sm80": (0.80, 0.05),
    "matmul_sm90": (0.72, 0.07),
    "matmul_sm100": (0.65, 0.07),
    "matmul_sm103": (0.68, 0.07),
    "matmul_sm107": (0.6, 0.1),
    "matmul_sm103_in_rack": (1.05, 0.05),
    "bf16_matmul_blackwell": (0.85, 0.08),
    "attention_sm90": (0.7, 0.1),
    "attention_sm100": (0.66, 0.1),
    "attention_sm103": (0.76, 0.1),
    "attention_half_speed_tokens": (512, 0.5),
    "attention_other_heads": (0.9, 0.08),
    "fp8_attention": (1.2, 0.1),
    "attention_gathering_keys": (0.4, 0.5),
    "fp8_matmul": (0.92, 0.07),
    "blockwise_matmul": (0.80, 0.1),
    "mxfp8_matmul": (0.90, 0.07),
    "fp4_matmul": (0.70, 0.15),
    "expert_matmul": (0.92, 0.04),
    "fused_expert_matmul": (0.92, 0.04),
    "streaming_hopper": (0.70, 0.12),
    "streaming_blackwell": (0.58, 0.15),
    "matmul_traffic_exposed": (1.0, 0.4),
    "weight_traffic_exposed": (0.7, 0.3),
    "forward_share": (0.31, 0.08),
    "kernel_seconds": (3e-6, 0.5),
    "scan_seconds_hopper": (6e-11, 0.4),
    "scan_seconds_blackwell": (5e-11, 0.4),
    "scan_state_share": (0.15, 0.7),
    "scan_half_speed_width": (2000, 0.7),
    "delta_rule_scan": (1.0, 0.3),
    "expert_bias_passes": (16, 0.5),
    "routing_spread": (0.1, 0.5),
    "launch_seconds": (3e-05, 0.3),
    "launch_seconds_grace": (4.5e-05, 0.3),
    "launches_in_fine_tuning": (1.3, 0.15),
    "launches_with_real_routing": (1.2, 0.1),
    "tp_kernels": (15, 0.4),
    "adapter_kernels": (12, 0.4),
    "all_to_all_kernels": (40, 0.5),
    "key_gathering_kernels": (200, 0.7),
    "rope_kernels_a_sample": (3, 0.5),
    "expert_launch_share": (0.3, 0.4),
    "routing_stall_seconds": (400e-6, 0.7),
    "launches_exposed_after_stall": (0.15, 0.6),
    "launches_with_expert_overlap": (1.2, 0.25),
    "step_overhead_seconds": (0.02, 0.6),
    "sample_seconds_with_images": (0.01, 1.0),
    "straggling": (0.005, 0.5),
    "pipeline_jitter": (0.1, 0.7),
    "nvlink_efficiency": (0.72, 0.2),
    "dispatch_efficiency": (0.7, 0.25),
    "all_to_all_efficiency": (0.7, 0.2),
    "nic_efficiency": (0.80, 0.4),
    "nic_exchange_efficiency": (0.80, 0.5),
    "efa_exchange_efficiency": (0.50, 0.5),
    "efa_fused_exchange_efficiency": (0.60, 0.5),
    "nvlink_latency_seconds": (3e-6, 0.5),
    "nic_latency_seconds": (8e-6, 0.5),
    "efa_latency_seconds": (20e-6, 0.5),
    "efa_proxy_seconds": (300e-6, 0.8),
    "efa_proxy_seconds_per_token": (3e-7, 0.8),
    "tp_overlap_exposed": (0.45, 0.2),
    "tp_overlap_step_seconds": (10e-6, 0.6),
    "cp_overlap_exposed": (0.35, 0.4),
    "pp_overlap_exposed": (0.35, 0.4),
    "all_to_all_overlap_exposed": (0.4, 0.4),
    "efa_proxy_overlap_exposed": (0.6, 0.3),
    "expert_overlap_exposed": (0.35, 0.4),
    "dp_overlap_exposed": (0.20, 0.4),
    "workspace_bytes": (1.5e9, 0.5),
    "activation_overhead": (1.05, 0.08),
}
_DENSE_NOISE, _EXPERTS_NOISE, _REAL_ROUTING_NOISE, _FINE_TUNING_NOISE = 0.04, 0.06, 0.09, 0.13
_CLUSTER_SPREAD = 0.05
"""A cluster's container and tuning shift all of its runs. The constants must not learn that."""
_OF_A_CLUSTER = (
    (
        0.15,
        (
            "launch_seconds",
            "launch_seconds_grace",
            "routing_stall_seconds",
            "step_overhead_seconds",
        ),
    ),
    (0.1, ("attention_sm90", "attention_sm100", "attention_sm103")),
    (0.2, tuple(name for name in PRIORS if name.endswith("exchange_efficiency"))),
)
"""Nor its CPUs, its attention kernels and its network: each with its spread between clusters."""
_MEMORY_NOISE = {"stage known": 0.015, "stage unknown": 0.03}
_STEP, _ROUNDS, _DAMPING = 0.02, 8, 0.8


def constants_at(points: Value) -> Constants:
    """A point has each constant's distance from its prior, in spreads. Several are rows."""
    means, spreads = np.array(list(PRIORS.values())).T
    values = means * np.exp(points * spreads)
    # For a share of a link, the spread is that of its odds, which keeps it below one.
    is_share = np.array([name.endswith("_efficiency") for name in PRIORS])
    values = np.where(is_share, values / (1 - means + values), values)
    columns = values.tolist() if values.ndim == 1 else values.T[..., None]
    return Constants(**dict(zip(PRIORS, columns, strict=True)))


def log_ratios(run: Run, constants: Constants) -> tuple[Value, Value]:
    """Of estimated over measured speed and memory. NaN where that was not measured."""
    layout, row = Layout.of(run.config), run.row
    costs = CostModel(run.config, constants).costs(Layouts.of(layout), every_stage=True)
    speed = layout.tokens_per_gpu / np.max(sum(costs.time), axis=-1)
    peaks: Value = costs.memory.peak_allocated_bytes
    peak = peaks.max(axis=-1) if row.get("stage") is None else peaks[..., row["stage"]]
    measured_peak = None if row.get("out_of_memory") else row.get("peak_allocated_bytes")
    return np.log(speed / (run.speed or np.nan)), np.log(peak / (measured_peak or np.nan))


def _speed_noises(runs: Sequence[Run]) -> dict[str, float]:
    """By each run's id. One layout on several sizes of one cluster counts as much as one run."""
    repeats = Counter(run.series for run in runs)
    noises = {}
    for run in runs:
        model = run.config.model
        noise = _EXPERTS_NOISE if model.has_experts else _DENSE_NOISE
        if is_eager_fine_tuning(run.config):
            noise = _FINE_TUNING_NOISE
        elif model.has_experts and not model.moe_router_force_load_balancing:
            noise = _REAL_ROUTING_NOISE
        noises[run.row["id"]] = noise * repeats[run.series] ** 0.5
    return noises


def fit(runs: Sequence[Run], without: Sequence[str | None]) -> Value:
    """One point for each source to leave out, or for None. All are fitted at once."""
    groups, count = sorted({run.group for run in runs}), len(PRIORS)
    # A cluster's own terms are its overall shift, and then how it moves some of the constants.
    moves = np.array(
        [[0.0] * count]
        + [
            [size / spread * (name in names) for name, (_, spread) in PRIORS.items()]
            for size, names in _OF_A_CLUSTER
        ]
    )
    terms = [count + len(moves) * groups.index(run.group) + np.arange(len(moves)) for run in runs]
    points = np.zeros((len(without), count + len(moves) * len(groups)))
    noises = _speed_noises(runs)
    nudges = np.vstack([np.zeros(count), _STEP * np.eye(count)])
    for _ in range(_ROUNDS):
        normal, gradient = np.tile(np.eye(points.shape[1]), (len(without), 1, 1)), points.copy()
        for run, own in zip(runs, terms, strict=True):
            here = points[:, :count] + points[:, own] @ moves
            speed, size = log_ratios(run, constants_at((here[:, None] + nudges).reshape(-1, count)))
            stage = "stage unknown" if run.row.get("stage") is None else "stage known"
            columns = np.concatenate([np.arange(count), own])
            for ratios, noise, shift in (
                (speed, noises[run.row["id"]], _CLUSTER_SPREAD),
                (size, _MEMORY_NOISE[stage], 0),
            ):
                if np.isnan(ratios := ratios.reshape(len(without), -1)).any():
                    continue
                slopes = (ratios[:, 1:] - ratios[:, :1]) / _STEP
                slopes = (
                    np.hstack([slopes, slopes @ moves.T + shift * np.eye(len(moves))[0]]) / noise
                )
                misfit = (ratios[:, 0] + shift * points[:, own[0]]) / noise
                # A far run pulls no harder than a near one.
                weights = (
                    np.array([source != run.source for source in without])
                    / (1 + (misfit / 2) ** 2) ** 0.5
                )
                weighted = slopes * weights[:, None]
                normal[:, columns[:, None], columns] += weighted[:, :, None] * slopes[:, None]
                gradient[:, columns] += weighted * misfit[:, None]
        points -= _DAMPING * np.linalg.solve(normal, gradient[..., None])[..., 0]
    return points[:, :count]
