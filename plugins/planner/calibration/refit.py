"""Refit the planner's constants to runs.jsonl, and measure their leave-one-out error.

    python plugins/planner/calibration/refit.py [--quick]

Needs SciPy. Rewrites the package's fitted.json; --quick only prints the fit.
"""

import json
import math
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

import attrs
from scipy.optimize import least_squares

from perf_recipes import ConfigContainer, registry
from perf_recipes_planner.cost.calibration import Constants
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.coverage import traits_of
from perf_recipes_preflight import Layout

HERE = Path(__file__).resolve().parent
FITTED = HERE.parent / "src/perf_recipes_planner/fitted.json"

# (expected value, spread of its logarithm). Few runs bear on each constant, so a fit without these
# would trade one for another freely.
PRIORS = {
    "matmul_h100": (0.72, 0.1),
    "matmul_b200": (0.68, 0.1),
    "matmul_b300": (0.72, 0.1),
    "matmul_gb200": (0.72, 0.1),
    "matmul_gb300": (0.80, 0.1),
    "attention_sm90": (0.50, 0.15),
    "attention_sm100": (0.48, 0.15),
    "attention_sm103": (0.58, 0.15),
    "fp8_matmul": (0.95, 0.1),
    "mxfp8_matmul": (0.90, 0.1),
    "fp4_matmul": (0.70, 0.2),
    "expert_matmul": (0.95, 0.1),
    "streaming_hopper": (0.70, 0.15),
    "streaming_blackwell": (0.55, 0.2),
    "matmul_traffic_exposed": (1.0, 0.5),
    "scan_seconds_hopper": (1e-10, 0.7),
    "scan_seconds_blackwell": (1e-10, 0.7),
    "launch_seconds": (25e-6, 0.7),
    "routing_stall_seconds": (400e-6, 0.7),
    "nvlink_efficiency": (0.70, 0.15),
    "nic_efficiency": (0.80, 0.1),
    "dispatch_efficiency": (0.60, 0.25),
    "tp_overlap_exposed": (0.35, 0.4),
    "expert_overlap_exposed": (0.35, 0.4),
    "dp_overlap_exposed": (0.20, 0.5),
    "workspace_bytes": (1.5e9, 0.5),
    "activation_overhead": (1.05, 0.08),
}
SPEED_NOISE = 0.04
MEMORY_NOISE = {"stage known": 0.015, "stage unknown": 0.06}


class Run(NamedTuple):
    row: dict[str, Any]
    config: ConfigContainer


def read_runs() -> list[Run]:
    runs = []
    for line in (HERE / "runs.jsonl").read_text().splitlines():
        row = json.loads(line)
        if (name := row.get("published_with")) and (figures := registry.recipe(name).published):
            row |= attrs.asdict(figures)
        config = registry.get(row["recipe"])
        config.update(row["overrides"])
        if "tokens_per_second_per_gpu" in row:
            runs.append(Run(row, config))
    return runs


def ratios(run: Run, constants: Constants) -> tuple[float, float | None]:
    """Estimated over measured: speed, and memory where it was measured."""
    layout = Layout.of(run.config)
    time, stages = CostModel(run.config, constants).cost(layout, every_stage=True)
    speed = layout.tokens_per_gpu / sum(time)
    peaks = [stage.peak_allocated_bytes for stage in stages]
    peak = max(peaks) if run.row.get("stage") is None else peaks[run.row["stage"]]
    measured_peak = run.row.get("peak_allocated_bytes")
    return speed / run.row["tokens_per_second_per_gpu"], measured_peak and peak / measured_peak


def constants_at(point: Any) -> Constants:
    pairs = zip(PRIORS.items(), point, strict=True)
    return Constants(**{name: mean * math.exp(x * spread) for (name, (mean, spread)), x in pairs})


def fit(runs: list[Run], start: Any) -> Any:
    def residuals(point: Any) -> list[float]:
        constants, found = constants_at(point), list(point)
        for run in runs:
            speed, memory = ratios(run, constants)
            found.append(math.log(speed) / SPEED_NOISE)
            if memory:
                noise = MEMORY_NOISE["stage unknown" if run.row["stage"] is None else "stage known"]
                found.append(math.log(memory) / noise)
        return found

    return least_squares(residuals, start, loss="soft_l1", f_scale=2, ftol=1e-5).x


def summarize(errors: list[float]) -> dict[str, float]:
    sizes = sorted(map(abs, errors))
    return {
        "runs": len(sizes),
        "median": round(statistics.median(sizes), 4),
        "nine_in_ten": round(sizes[math.ceil(0.9 * len(sizes)) - 1], 4),
        "worst": round(sizes[-1], 4),
    }


def error_table(runs: list[Run], found: list[tuple[float, float | None]]) -> dict[str, Any]:
    groups: dict[str, list[float]] = {}
    for run, (speed, _) in zip(runs, found, strict=True):
        for group in ("all", registry.recipe(run.row["recipe"]).family, run.config.cluster.gpu):
            groups.setdefault(group, []).append(speed - 1)
    groups["memory"] = [memory - 1 for _, memory in found if memory]
    return {group: summarize(errors) for group, errors in groups.items()}


def main() -> None:
    runs = read_runs()
    best = fit(runs, [0.0] * len(PRIORS))
    constants = constants_at(best)
    in_sample = [ratios(run, constants) for run in runs]
    for run, (speed, memory) in zip(runs, in_sample, strict=True):
        print(
            f"{run.row['id']:45} speed {speed - 1:+6.1%}",
            f"memory {memory - 1:+.1%}" if memory else "",
        )
    result = {
        "constants": {name: float(f"{getattr(constants, name):.4g}") for name in PRIORS},
        "covered": sorted({trait for run in runs for trait in traits_of(run.config)}),
        "in_sample": error_table(runs, in_sample),
    }
    print(result["constants"], error_table(runs, in_sample)["all"], sep="\n")
    if "--quick" not in sys.argv:
        others = [[other for other in runs if other is not run] for run in runs]
        left_out = [
            ratios(run, constants_at(fit(rest, best)))
            for run, rest in zip(runs, others, strict=True)
        ]
        FITTED.write_text(
            json.dumps(result | {"left_out": error_table(runs, left_out)}, indent=2) + "\n"
        )
        print("left out:", error_table(runs, left_out)["all"])


if __name__ == "__main__":
    main()
