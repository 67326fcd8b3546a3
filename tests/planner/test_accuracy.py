"""The estimates against measured runs. A target that is missed is a strict expected failure."""

import statistics

import pytest

from measured import read_runs
from perf_recipes_planner import estimate
from perf_recipes_planner.cost.constants import fitted
from reference import ROOT
from refit import refit

RUNS = read_runs()
LEFT_OUT, ORDER, LEARNING = (fitted()[key] for key in ("left_out", "order", "learning"))
MISSED = pytest.mark.xfail(strict=True, reason="docs/estimating.md and calibration.md say how far")
RECOMPUTE_UNKNOWN = "bridge/26.04.01/deepseek_v3/gb300/fp8mx/gbs4096"
PEAKS = {"peak_allocated_bytes", "peak_reserved_bytes"}
MEMORY_MISSES = {
    "card/lightning/gb200/real",
    "mlm-golden/gpt7b/a100/tp4_pp1",
    "simumax/deepseekv2_tp1_ep4_pp2_dp4_l4_mbc4",
    "simumax/deepseekv3_l4_tp1_ep4_pp2_dp4_mbc4",
    "simumax/llama3_405b_l4_tp8_pp1_dp1_mbc4",
    "simumax/llama3_70b_l12_tp4_pp1_dp2_mbc4",
    "simumax/llama3_70b_l12_tp8_pp1_dp1_mbc4",
    "simumax/llama3_70b_tp2_pp1_dp4_l12_mbc4",
}


def flat(values, prefix=""):
    if not isinstance(values, dict):
        return {prefix: values}
    return {
        k: v for key, value in values.items() for k, v in flat(value, f"{prefix}.{key}").items()
    }


@pytest.mark.slow
def test_the_published_constants_and_errors_are_those_of_a_new_fit():
    again, shipped = refit(), dict(fitted())
    assert again.pop("covered") == shipped.pop("covered")
    assert flat(again) == pytest.approx(flat(shipped), rel=0.01)


def test_the_readme_states_the_error_on_sources_left_out():
    text = " ".join((ROOT / "README.md").read_text().split())
    for share in (
        LEFT_OUT["all"]["median"],
        LEFT_OUT["all"]["nine_in_ten"],
        LEFT_OUT["memory"]["median"],
    ):
        assert f"{share:.1%}" in text


@pytest.mark.parametrize(
    ("error", "target"),
    [
        pytest.param(LEFT_OUT["all"]["median"], 0.08, id="speed", marks=MISSED),
        pytest.param(LEFT_OUT["all"]["nine_in_ten"], 0.2, id="nine in ten", marks=MISSED),
        pytest.param(LEFT_OUT["memory"]["median"], 0.03, id="memory"),
        pytest.param(1 - ORDER["left_out"]["right"] / ORDER["left_out"]["pairs"], 0.1, id="order", marks=MISSED),
        pytest.param(1 - ORDER["in_sample"]["right"] / ORDER["in_sample"]["pairs"], 0.1, id="order, fitted"),
        pytest.param(LEARNING["one run"]["median"], LEARNING["no run"]["median"], id="one run helps"),
        pytest.param(LEARNING["three runs"]["median"], 0.04, id="three runs", marks=MISSED),
    ],
)  # fmt: skip
def test_targets(error, target):
    assert error <= target


def test_estimate_meets_the_targets_on_the_runs_that_were_fitted():
    timed = [
        (estimate(run.config), run.speed) for run in RUNS if run.speed and "left_out" not in run.row
    ]
    errors = [(abs(e.tokens_per_second_per_gpu / speed - 1), e.speed_error) for e, speed in timed]
    assert statistics.median(error for error, _ in errors) <= 0.08
    assert statistics.mean(error <= 0.2 for error, _ in errors) >= 0.9
    assert statistics.mean(error <= band for error, band in errors) >= 0.85


@pytest.mark.parametrize(
    "run",
    [pytest.param(run, id=run.row["id"], marks=[MISSED] * (run.row["id"] == RECOMPUTE_UNKNOWN)) for run in RUNS],
)  # fmt: skip
def test_the_verdict_agrees_with_how_the_run_ended(run):
    result, row = estimate(run.config), run.row
    assert result.verdict != "fits" if row.get("out_of_memory") else result.fits


@pytest.mark.parametrize(
    "run",
    [pytest.param(run, id=run.row["id"], marks=[MISSED] * (run.row["id"] in MEMORY_MISSES)) for run in RUNS if PEAKS & run.row.keys()],
)  # fmt: skip
def test_memory_on_the_measured_runs(run):
    result, stage = estimate(run.config), run.row.get("stage")
    where, tolerance = (result, 0.15) if stage is None else (result.stages[stage], 0.05)
    for key in PEAKS & run.row.keys():
        assert getattr(where, key) == pytest.approx(run.row[key], rel=tolerance)
