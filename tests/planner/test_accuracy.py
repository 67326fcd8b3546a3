"""The estimates against measured runs. A target that is missed is a strict expected failure."""

import functools
import statistics

import pytest

import judging
from measured import read_runs
from perf_recipes_planner import estimate
from perf_recipes_planner.cost.constants import fitted, fitted_constants
from perf_recipes_preflight import check
from reference import ROOT
from refit import refit

RUNS = read_runs()
LEFT_OUT, ORDER = fitted()["left_out"], fitted()["order"]
LEARNING, NEW_LAYOUTS = (fitted()["learning"][key] for key in ("any run", "new layouts"))
MISSED = pytest.mark.xfail(strict=True, reason="docs/estimating.md and calibration.md say how far")
VERDICT_MISSES = {"bridge/26.04.01/deepseek_v3/gb300/fp8mx/gbs4096", "card/lightning/h100/long-sft"}
PEAKS = {"peak_allocated_bytes", "peak_reserved_bytes"}
MEMORY_MISSES = {
    "card/ultra/h100/pretrain@3c5a256",
    "together/llama3_70b/fsdp/64",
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
    assert flat(again) == pytest.approx(flat(shipped), rel=0.01, abs=0.005)


@pytest.mark.parametrize("group", ["pretrain", "sft", "lora", "eager fine-tuning", "rubin"])
def test_the_manual_states_the_error_for_each_task(group):
    row = LEFT_OUT[group]
    cells = (
        f"| {row['runs']} | {row['median']:.1%} | {row['band']:.0%} | {row['within_band']:.0%} |"
    )
    assert cells in (ROOT / "docs/estimating.md").read_text()


def test_the_readme_states_the_error_on_sources_left_out():
    text = " ".join((ROOT / "README.md").read_text().split())
    for share in (
        LEFT_OUT["pretrain"]["median"],
        LEFT_OUT["pretrain"]["nine_in_ten"],
        LEFT_OUT["eager fine-tuning"]["median"],
        LEFT_OUT["memory"]["median"],
    ):
        assert f"{share:.1%}" in text


@pytest.mark.parametrize(
    ("error", "target"),
    [
        pytest.param(LEFT_OUT["pretrain"]["median"], 0.08, id="pretraining", marks=MISSED),
        pytest.param(LEFT_OUT["pretrain"]["nine_in_ten"], 0.2, id="nine in ten", marks=MISSED),
        *(pytest.param(LEFT_OUT[task]["median"], 0.3, id=task) for task in ("sft", "lora", "eager fine-tuning")),
        *(pytest.param(1 - LEFT_OUT[task]["within_band"], 0.15, id=f"band, {task}") for task in ("pretrain", "lora")),
        pytest.param(1 - LEFT_OUT["sft"]["within_band"], 0.15, id="band, sft", marks=MISSED),
        pytest.param(LEFT_OUT["memory"]["median"], 0.03, id="memory"),
        pytest.param(1 - ORDER["left_out"]["right"] / ORDER["left_out"]["pairs"], 0.1, id="order", marks=MISSED),
        pytest.param(1 - ORDER["in_sample"]["right"] / ORDER["in_sample"]["pairs"], 0.1, id="order, fitted", marks=MISSED),
        pytest.param(LEARNING["one run"]["median"], LEARNING["no run"]["median"], id="one run helps"),
        pytest.param(LEARNING["three runs"]["median"], 0.065, id="three runs"),
        pytest.param(LEARNING["three runs"]["dense"], 0.04, id="three runs, dense"),
        pytest.param(LEARNING["eight runs"]["median"], 0.04, id="eight runs"),
        pytest.param(1 - LEARNING["three runs"]["within_band"], 0.15, id="band, calibrated"),
        pytest.param(NEW_LAYOUTS["three runs"]["median"], 0.065, id="three runs, new layouts", marks=MISSED),
        pytest.param(NEW_LAYOUTS["three runs"]["dense"], 0.04, id="three runs, new dense layouts", marks=MISSED),
        pytest.param(NEW_LAYOUTS["eight runs"]["median"], 0.04, id="eight runs, new layouts", marks=MISSED),
        *(pytest.param(1 - row["within_band"], 0.15, id=f"band, new layouts, {name}") for name, row in NEW_LAYOUTS.items()),
        pytest.param(LEARNING["three chosen runs"]["median"], LEARNING["three runs"]["median"], id="choosing helps"),
    ],
)  # fmt: skip
def test_targets(error, target):
    assert error <= target


@pytest.mark.slow
def test_a_sources_own_errors_do_not_set_the_band_that_it_is_judged_by():
    runs = [run for run in RUNS if "left_out" not in run.row]
    found = judging.guesses(runs, {run.source: fitted_constants() for run in runs})
    halved = [
        guess._replace(time=guess.time._make(part / 2 for part in guess.time)) if guess.run.source == "dgxc" else guess
        for guess in found
    ]  # fmt: skip
    before, after = (
        [guess.band for guess in judging.with_unseen_bands(each) if guess.run.source == "dgxc"]
        for each in (found, halved)
    )
    assert after == before


@functools.cache
def errors_and_bands():
    timed = [
        (estimate(run.config), run.speed) for run in RUNS if run.speed and "left_out" not in run.row
    ]
    return [(abs(e.tokens_per_second_per_gpu / speed - 1), e.speed_error) for e, speed in timed]


def test_estimate_meets_the_targets_on_the_runs_that_were_fitted():
    assert statistics.median(error for error, _ in errors_and_bands()) <= 0.08
    assert statistics.mean(error <= band for error, band in errors_and_bands()) >= 0.85


@MISSED
def test_nine_fitted_runs_in_ten_are_within_a_fifth():
    assert statistics.mean(error <= 0.2 for error, _ in errors_and_bands()) >= 0.9


@pytest.mark.parametrize(
    "run", [run for run in RUNS if "nemotronh_56b" in run.row["id"]], ids=lambda run: run.row["id"]
)
def test_mamba_beside_dense_layers_is_estimated_on_both_clusters(run):
    assert estimate(run.config).tokens_per_second_per_gpu == pytest.approx(run.speed, rel=0.15)


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("card/qwen3_8b/h100/long-sft", "slow-packed-cp"),
        ("card/gpt_oss_120b/h100/long-sft", "slow-packed-cp"),
        ("card/qwen38_vl_27b/gb200/pretrain", "slow-deterministic"),
        ("card/qwen3_30b/h100/sft@3ee9602", "slow-tp"),
        ("card/moonlight/h100/lora@15e82b5", "slow-tp"),
    ],
)
def test_a_run_that_was_several_times_slower_is_warned_of_and_estimated_so(name, warning):
    (run,) = (run for run in RUNS if run.row["id"] == name)
    assert warning in [problem.code for problem in check(run.config)]
    assert 0.5 < estimate(run.config).tokens_per_second_per_gpu / run.speed < 2


@pytest.mark.parametrize(("engine", "is_unmeasured"), [("0.6", False), ("0.8", True)])
def test_loops_over_a_pack_are_called_unmeasured_in_a_release_without_them(engine, is_unmeasured):
    (config,) = (
        run.config.copy() for run in RUNS if run.row["id"] == "card/qwen3_8b/h100/long-sft"
    )
    config.cluster.engine = engine
    (warning,) = (problem for problem in check(config) if problem.code == "slow-packed-cp")
    assert ("may be far too slow" in warning.message) == is_unmeasured
    assert ("may be far too slow" in " ".join(estimate(config).remarks)) == is_unmeasured


@pytest.mark.parametrize("is_fused", [False, True])
def test_so_is_the_loop_of_unfused_rope(is_fused):
    (config,) = (
        run.config.copy() for run in RUNS if run.row["id"] == "card/qwen3_30b/h100/sft@3ee9602"
    )
    config.update({"cluster.engine": "0.8", "dataset.enable_offline_packing": True, "model.apply_rope_fusion": is_fused})  # fmt: skip
    assert ("may be far too slow" in " ".join(estimate(config).remarks)) != is_fused


@pytest.mark.parametrize(
    "run",
    [pytest.param(run, id=run.row["id"], marks=[MISSED] * (run.row["id"] in VERDICT_MISSES)) for run in RUNS],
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
