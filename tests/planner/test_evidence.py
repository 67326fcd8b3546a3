"""Layouts with measurements behind them come first, and bolder ones are marked."""

import json
import shlex
from pathlib import Path

import attrs
import pytest

from list_measurements import measurements
from perf_recipes import load, registry, save
from perf_recipes_planner import budget, calibrate, estimate, plan
from perf_recipes_planner.candidates import Candidate, Claim, first_choice, in_order, marked
from perf_recipes_planner.evidence import Evidence, Support, contradicts, speed_range
from perf_recipes_planner.measurements import Measurement, published_measurements, shape_of
from perf_recipes_planner.search.choices import choice_of
from perf_recipes_preflight import Layout, for_training
from reference import EP, GBS, GPUS, LLAMA_8B, LLAMA_70B, MBS, PP, QWEN_30B, TP, edited

QWEN_IN_RACKS = "qwen3_235b_a22b_pretrain_256gpu_gb200_fp8mx"
NEMOTRON = "nemotron_3_super_pretrain_64gpu_b300_nvfp4"
MEASURED, SIMILAR, UNMEASURED = Support("measured"), Support("similar"), Support()
RISKY = Support(risks=("FSDP with experts",), is_avoidable=True)


def test_the_shipped_measurements_are_current():
    assert list(published_measurements()) == measurements(), "run fit/list_measurements.py"


def test_no_measurement_names_a_model_of_another_shape():
    shapes = {}
    for recipe in registry.find():
        config = recipe.build()
        shapes.setdefault(config.model.hf_model_id, set()).add(shape_of(config))
    for run in published_measurements():
        if run.model_name:  # A name that no recipe has must at least keep to one shape.
            assert run.model in shapes.setdefault(run.model_name, {run.model}), run.model_name


def test_at_most_three_models_have_run_what_counts_as_a_risk():
    dense = [run for run in published_measurements() if " of " not in run.model]
    experts = [run for run in published_measurements() if " of " in run.model]
    assert max(run.pp for run in dense) == 16
    assert max(run.pp for run in experts) == 32
    assert len({run.model for run in experts if run.ep < 8 and run.num_gpus > 16}) <= 3
    assert len({run.model for run in experts if run.uses_fsdp}) <= 3


@pytest.mark.parametrize(
    ("claims", "winner"),
    [
        ([(100, MEASURED), (109, UNMEASURED)], 0),
        ([(100, MEASURED), (111, UNMEASURED)], 1),
        ([(100, MEASURED), (102, MEASURED)], 1),
        ([(100, MEASURED), (115, SIMILAR), (120, UNMEASURED)], 1),
        ([(100, UNMEASURED), (300, RISKY)], 0),
        ([(100, RISKY), (300, RISKY)], 1),
    ],
)
def test_evidence_gives_way_only_to_a_clear_gain_without_a_risk(claims, winner):
    assert first_choice([Claim(*claim) for claim in claims]) == winner


@pytest.mark.slow
def test_a_real_run_gets_no_unsupported_layout_first_however_fast(cli):
    rows = json.loads(cli("plan", QWEN_IN_RACKS, "--data", "/d", "--json").stdout)["candidates"]
    first = rows[0]["config"]
    assert first["model"]["expert_model_parallel_size"] >= 8
    assert not first["ddp"]["use_megatron_fsdp"]
    assert rows[0]["evidence"] != "none"
    assert 7280 in [
        row["measurement"]["tokens_per_second_per_gpu"] for row in rows if row["measurement"]
    ]
    for row in rows:
        assert row["is_gamble"] or "FSDP" not in row["layout"]


def support_of(config, calibration=None):
    return Evidence(config, (), calibration).support(choice_of(config))


@pytest.mark.parametrize(("gpus", "level"), [(256, "similar"), (512, "none")])
def test_a_similar_run_speaks_for_sixteen_times_its_gpus(gpus, level):
    """The runs with EP=16 had 16 GPUs, and a micro-batch of 1."""
    assert support_of(edited(QWEN_30B, {GPUS: gpus, MBS: 2})).level == level


def test_a_slow_run_is_shown_but_speaks_for_no_layout():
    """AWS ran these sizes at 473 to 2,605 tokens/s a GPU, and NVIDIA ran EP=16 at 13,011."""
    sizes = {GPUS: 64, GBS: 256, TP: 8, PP: 2, EP: 32, "model.expert_tensor_parallel_size": 1}
    assert support_of(edited(QWEN_30B, sizes | {MBS: 2})).level == "none"
    as_run = sizes | {MBS: 4, "model.virtual_pipeline_model_parallel_size": 2}
    support = support_of(edited(QWEN_30B, as_run))
    assert support.level == "slow"
    assert "awslabs" in support.measurement.source


def test_a_model_of_the_same_shape_is_only_similar_and_is_named(cli):
    """Mistral 7B differs from Llama 3 8B in its vocabulary."""
    words = ("plan", "llama3_8b_pretrain_8gpu_gb200_fp8cs", "model.vocab_size=32768")
    rows = json.loads(cli(*words, "--json").stdout)["candidates"]
    assert not any(row["measurement"] for row in rows)
    assert "Llama-3-8B, which has the same shape" in " ".join(cli(*words).stdout.split())


def test_a_users_runs_are_slow_only_beside_each_other():
    fast, slow = registry.get(LLAMA_8B), edited(LLAMA_8B, {MBS: 2})
    runs = (Measurement.of(fast, 1000, "mine"), Measurement.of(slow, 600, "mine"))
    site = attrs.evolve(calibrate([(fast, 10_000)]), measurements=runs)
    assert support_of(fast, site).level == "measured"
    assert support_of(slow, site).level == "slow"


@pytest.mark.slow
def test_the_measured_layout_is_priced_beside_one_that_claims_to_beat_it(cli):
    words = ("plan", QWEN_IN_RACKS, "--tokens", "15T", "--price", 4)
    rows = json.loads(cli(*words, "--json").stdout)["candidates"]
    measured = next(row for row in rows if row["evidence"] == "measured")
    assert measured["config"]["model"]["cuda_graph_impl"] == "transformer_engine"
    assert rows[0]["estimate"]["days"] > 0.8 * measured["estimate"]["days"]

    shown = cli(*words, "--top", 1, "--html", "budget.html").stdout
    for text in (" ".join(shown.split()), Path("budget.html").read_text()):
        assert f"It is estimated to take {measured['estimate']['days']:.0f} (" in text
        assert f"for {measured['estimate']['cost'] / 1e6:.3g}M (" in text
        assert "three quarters" in text
        assert "That layout was measured at 7,280" in text
    assert "FSDP's checkpoints cannot be exported" in " ".join(cli(*words).stdout.split())


def test_a_run_with_another_recompute_is_not_that_layout():
    recompute = {"model.recompute_granularity": "selective", "model.recompute_modules": ["mlp"]}
    assert support_of(registry.get(LLAMA_8B)).level == "measured"
    assert support_of(edited(LLAMA_8B, recompute)).level == "similar"


def test_an_own_layout_that_is_faster_but_tight_is_said_to_be(cli):
    words = ("plan", "llama3_70b_pretrain_64gpu_h100_fp8cs", "--tokens", "1T", "--json")
    found = json.loads(cli(*words).stdout)
    (caveat,) = found["candidates"][0]["caveats"]
    assert f"faster, at {found['own']['estimate']['days']:.0f} days" in caveat
    assert "tight" in caveat


@pytest.mark.parametrize(
    ("differences", "stays_first"),
    [({}, True), ({"global_batch": 8192}, False), ({"switches": {"graphs": "others"}}, False)],
)
def test_no_layout_displaces_one_that_was_measured_as_fast_in_like_conditions(
    differences, stays_first
):
    config = registry.get(LLAMA_8B)
    result = estimate(config)
    speed = 1.2 * result.tokens_per_second_per_gpu
    run = Measurement.of(config, speed, "a paper")._replace(**differences)
    measured = Candidate(config, result, Support("measured", run))
    rival = Candidate(config, attrs.evolve(result, tokens_per_second_per_gpu=speed))
    assert in_order([measured, rival], None)[0].support.is_measured == stays_first


@pytest.mark.parametrize(
    ("share", "level", "is_gamble"),
    [(1.01, "none", False), (1.05, "none", True), (1.05, "recipe", False)],
)
def test_a_gamble_without_a_risk_claims_a_notable_gain_and_is_not_tuned(share, level, is_gamble):
    config = registry.get(LLAMA_8B)
    result = estimate(config)
    speed = share * result.tokens_per_second_per_gpu
    rival = Candidate(config, attrs.evolve(result, tokens_per_second_per_gpu=speed), Support(level))
    assert marked(rival, Candidate(config, result)).is_gamble == is_gamble


def test_a_run_with_other_switches_is_said_to_have_had_them(cli):
    shown = " ".join(cli("plan", NEMOTRON, "--top", 1).stdout.split())
    assert "the hybridep dispatcher" in shown
    assert "recompute of layernorm+moe_act" in shown
    assert "8,131 tokens/s a GPU, with other switches. That is outside" in shown


def test_a_real_run_that_is_estimated_above_its_benchmark_is_warned_of(cli):
    assert "may be too high" in " ".join(cli("estimate", NEMOTRON, "--tokens", "1T").stderr.split())
    found = budget(registry.get(NEMOTRON), 1e12)
    slowest = 8131 * (1 - found.estimate.speed_error)
    assert found.days_range[1] > 1e12 / (64 * slowest * 86_400)


@pytest.mark.parametrize(
    ("share", "differences", "is_held"),
    [
        (0.4, {}, True),
        (0.4, {"switches": {"graphs": "others"}}, True),
        (0.4, {"global_batch": 8}, False),
        (2.5, {}, True),
        (2.5, {"switches": {"graphs": "others"}}, False),
        (2.5, {"global_batch": 8192}, False),
        (2.5, {"forces_balance": True}, False),
    ],
)
def test_the_range_holds_a_run_outside_the_band_unless_that_is_explained(
    share, differences, is_held
):
    config = registry.get(LLAMA_8B)
    result = estimate(config)
    speed = round(share * result.tokens_per_second_per_gpu)
    run = Measurement.of(config, speed, "a paper")._replace(**differences)
    assert contradicts(run, config, result) == is_held
    assert (speed in speed_range(run, config, result)) == is_held


def test_the_published_speed_stands_beside_the_estimate(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "llama3_70b_pretrain_64gpu_h100_fp8cs"
    published = registry.recipe(name).published.tokens_per_second_per_gpu
    estimated = estimate(registry.get(name)).tokens_per_second_per_gpu
    shown = " ".join(cli("plan", name).stdout.split())
    assert f"{estimated:,.0f} {published:,.0f}" in shown


@pytest.mark.parametrize(("published", "stays_first"), [(0, False), (1.15, True)])
def test_a_layout_must_clearly_beat_the_published_speed_too(published, stays_first):
    own = plan(registry.get(LLAMA_70B), top=1).own
    speed = own.estimate.tokens_per_second_per_gpu
    faster = attrs.evolve(own.estimate, tokens_per_second_per_gpu=1.2 * speed)
    rival = Candidate(own.config, faster)
    first, second = in_order([own, rival], own, published * speed)
    assert (first.estimate == own.estimate) == stays_first
    assert second.is_gamble == stays_first


def test_the_rows_do_not_depend_on_how_many_are_shown():
    few, many = (plan(registry.get(QWEN_30B), 64, top=top).candidates for top in (3, 12))
    assert [each.config for each in few] == [each.config for each in many[:3]]


def test_a_risk_that_the_user_has_pinned_is_named_and_adds_no_other():
    first = plan(edited(QWEN_30B, {EP: 4}), 64, fixed=[EP]).candidates[0]
    assert first.is_gamble
    assert first.support.risks == ("EP below 8 on more than 16 GPUs",)


def test_a_deep_dense_pipeline_is_a_gamble():
    deep = [
        candidate
        for candidate in plan(registry.get(LLAMA_70B), 160, top=60).candidates
        if Layout.of(candidate.config).pp > 16
    ]
    assert deep
    assert all(candidate.is_gamble for candidate in deep)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "data"), [((), None), (("--tokens", "1T", "--gpu", "h200"), "/corpus")]
)
def test_the_sweep_that_is_printed_tries_those_very_rows(cli, options, data):
    words = ("plan", QWEN_30B, f"{EP}=4", "model.seq_length=8192", "--gpus", 32, *options)
    found = json.loads(cli(*words, "--json").stdout)
    assert f"  {found['sweep']}\n" in cli(*words).stdout
    _, *sweep = (data if word == "PATH" else word for word in shlex.split(found["sweep"]))
    trials = json.loads(cli(*sweep, "--json").stdout)["trials"]
    rows = [found["candidates"][int(row) - 1] for row in sweep[-3].split(",")]
    assert len(rows) > 1
    for trial, row in zip(trials, rows, strict=True):
        assert trial["layout"] == row["layout"]
        assert trial["estimated_speed"] == row["estimate"]["tokens_per_second_per_gpu"]
    assert load("trials/trial-1/config.yaml").cluster.num_gpus == 32
    if data:
        steps = rows[0]["estimate"]["budget"]["steps"]
        assert sweep[sweep.index("--steps") + 1] == str(steps)


def test_a_users_own_run_is_evidence():
    config = edited(LLAMA_8B, {"model.num_layers": 24})
    second = plan(config).candidates[1]
    speed = 1.1 * second.estimate.tokens_per_second_per_gpu
    found = plan(config, calibration=calibrate([(second.config, speed)]))
    (measured,) = [each for each in found.candidates if each.support.level == "measured"]
    assert measured.config == second.config
    assert measured.support.measurement.tokens_per_second_per_gpu == pytest.approx(speed, abs=0.1)


def test_a_run_that_has_started_keeps_its_parallel_sizes_for_a_small_gain(cli):
    run = for_training(edited(LLAMA_8B, {"model.num_layers": 24}), "/corpus")
    first, second = plan(run, 16, top=2).candidates
    assert first.estimate.step_seconds < second.estimate.step_seconds
    assert second.estimate.step_seconds < 1.08 * first.estimate.step_seconds
    save(second.config, "run.yaml")
    cli("launch", "run.yaml", "--out", "job")
    moved = json.loads(cli("plan", "job", "--gpus", 32, "--json").stdout)["candidates"][0]
    assert moved["evidence"] == "current"
    for key in ("tensor_model_parallel_size", "pipeline_model_parallel_size"):
        assert moved["config"]["model"][key] == getattr(second.config.model, key)


@pytest.mark.slow
def test_a_run_that_contradicts_the_estimate_is_priced_at_its_own_speed(cli):
    words = ("plan", QWEN_IN_RACKS, "train.global_batch_size=8192", "--gpu", "b200", "--gpus", 256)
    words += ("--tokens", "10T", "--price", 3)
    first = json.loads(cli(*words, "--json").stdout)["candidates"][0]
    days = first["estimate"]["budget"]["days_at_measured_speed"]
    training = 10e12 / (first["measurement"]["tokens_per_second_per_gpu"] * 256) / 86_400
    assert first["estimate"]["days"] < training < days < 1.1 * training
    shown = " ".join(cli(*words, "--html", "budget.html").stdout.split())
    said = f"At the measured speed, it takes {days:.0f} days, for {days * 24 * 256 * 3 / 1e6:.3g}M."
    page = Path("budget.html").read_text()
    assert said in shown
    assert f"contradicts the estimate. {said}" in page
    assert f"measured; {days:.0f} days at that run" in page
