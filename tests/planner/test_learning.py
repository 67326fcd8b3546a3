"""Measuring layouts with `sweep`, and learning a cluster from its runs. The logs are made up."""

import json
import math
from pathlib import Path

import pytest

from logs import run_lines
from perf_recipes import RecipeError, load, registry
from perf_recipes_planner import Calibration, calibrate, estimate, plan
from perf_recipes_preflight import Layout, check
from reference import GBS, LLAMA_8B, LLAMA_70B, QWEN_30B, QWEN_235B, edited

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."


def speed_of(config, calibration=None):
    return estimate(config, calibration=calibration).tokens_per_second_per_gpu


def at(share, name):
    return registry.get(name), share * speed_of(registry.get(name))


def log_of(config, speed, last_step=None):
    total, seconds = config.train.train_iters, Layout.of(config).tokens_per_gpu / speed
    steps = range(1, (last_step or total) + 1)
    return (
        "\n".join(run_lines(seconds, steps, batch=config.train.global_batch_size, total=total))
        + "\n"
    )


@pytest.fixture
def trials(cli):
    """Four, of which the second is the fastest, the third fails and the fourth has not run."""
    result = cli("sweep", LLAMA_8B, "--gpus", 16, "--data", "/corpus", "train.train_iters=7000", "--top", 4, "--out", "trials", "--json")  # fmt: skip
    assert result.exit_code == 0, result.output
    configs = [load(f"trials/trial-{n}/config.yaml") for n in range(1, 5)]
    logs = [
        log_of(configs[0], 7000),
        log_of(configs[1], 7500),
        log_of(configs[2], 9000, 9) + OUT_OF_MEMORY,
    ]
    for number, log in enumerate(logs, 1):
        Path(f"trials/trial-{number}/logs/slurm.1.log").write_text(log)
    return configs


def test_trials_are_short_differ_and_save_nothing(trials):
    assert len({(Layout.of(c), c.ddp.use_megatron_fsdp) for c in trials}) == 4
    for config in trials:
        assert config.train.train_iters == 32
        assert config.checkpoint.save is None
        assert config.dataset.data_path == ["/corpus"]
        assert not [problem for problem in check(config) if problem.is_error]


def test_report_ranks_what_was_measured_and_saves_the_winner_whole(cli, trials):
    rows = json.loads(cli("report", "trials", "--json").stdout)["trials"]
    assert [row["trial"] for row in rows] == ["trial-2", "trial-1", "trial-3", "trial-4"]
    assert [row["measured_speed"] for row in rows] == [
        pytest.approx(7500, rel=1e-3),
        pytest.approx(7000, rel=1e-3),
        None,
        None,
    ]
    assert rows[0]["estimated_speed"] == pytest.approx(speed_of(trials[1]))
    shown = cli("report", "trials", "--save", "best.yaml").stdout
    assert "trial-3: failed (out-of-memory)" in shown
    assert "trial-4: has not run" in shown
    best = load("best.yaml")
    assert Layout.of(best) == Layout.of(trials[1])
    assert best.train.train_iters == 7000
    assert best.checkpoint.save == "checkpoints"


def test_a_sweep_that_has_not_run_has_no_winner_and_is_not_replaced(cli):
    words = ("sweep", LLAMA_8B, "--top", 2, "--out", "trials")
    assert cli(*words).exit_code == 0
    assert cli(*words).exit_code == 2
    assert cli("report", "trials", "--save", "best.yaml").exit_code == 1
    assert cli("calibrate", "trials", "--save", "site.json").exit_code == 1
    assert not [*Path().glob("best.yaml"), *Path().glob("site.json")]


def test_every_command_takes_the_calibration_and_says_so(cli, trials):
    result = cli("calibrate", "trials", "--save", "site.json")
    assert "Left out trials/trial-3: failed (out-of-memory)" in result.stderr
    site = Calibration.load("site.json")
    assert site.runs == 2
    assert speed_of(trials[0], site) == pytest.approx(7000, rel=0.08)
    Path("clusters.yaml").write_text("clusters: {mine: {calibration: site.json}}")
    for way in (("--calibration", "site.json"), ("--profiles", "clusters.yaml")):
        for words in (
            ("estimate", "trials/trial-1/config.yaml"),
            ("report", "trials/trial-1"),
            ("plan", LLAMA_8B),
        ):
            result = cli(*words, *way)
            assert "Using the calibration site.json" in result.stderr
            config = (
                plan(registry.get(LLAMA_8B), calibration=site).candidates[0].config
                if "plan" in words
                else trials[0]
            )
            assert f"{speed_of(config, site):,.0f}" in result.stdout


def test_a_config_with_its_log_teaches_too_and_only_about_its_gpu(cli):
    config, speed = at(0.8, LLAMA_8B)
    Path("run.log").write_text(log_of(config, speed))
    assert cli("calibrate", LLAMA_8B, "--log", "run.log", "--save", "site.json").exit_code == 0
    assert speed_of(config, Calibration.load("site.json")) == pytest.approx(speed, rel=0.02)
    words = ("estimate", LLAMA_8B, "--gpu", "b200")
    elsewhere = cli(*words, "--calibration", "site.json")
    assert "has no run on b200" in elsewhere.stderr
    assert elsewhere.stdout == cli(*words).stdout


def test_one_run_helps_with_others_and_changes_nothing_global():
    other, before = at(1, LLAMA_70B)
    assert 0.78 < speed_of(other, calibrate([at(0.8, LLAMA_8B)])) / before < 0.9
    assert speed_of(other) == before


def test_a_few_odd_runs_do_not_make_it_wild():
    site = calibrate([at(0.95, LLAMA_8B), at(0.9, LLAMA_70B), at(0.1, QWEN_30B)])
    other, before = at(1, QWEN_235B)
    assert site.outliers == (2,)
    assert speed_of(other, site) == pytest.approx(0.92 * before, rel=0.08)
    assert speed_of(other, calibrate([at(100, LLAMA_8B)])) <= 2.5 * before * 1.001


@pytest.mark.parametrize("speed", [0, -1, math.nan, math.inf, "fast"])
def test_a_speed_must_be_a_number_above_zero(speed):
    with pytest.raises(RecipeError, match="above 0"):
        calibrate([(registry.get(LLAMA_8B), speed)])


def test_no_runs_and_broken_configs_are_refused():
    for runs in ([], [(edited(LLAMA_8B, {GBS: 3}), 1000.0)]):
        with pytest.raises(RecipeError):
            calibrate(runs)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{}", "no file from"), ('{"calibration_version": 2}', "too new"), ('{"calibration_version": 1, "factors": {"all": 0}}', "from 0.01 to 100")],
)  # fmt: skip
def test_a_bad_calibration_file_is_named(cli, text, cause):
    Path("site.json").write_text(text)
    result = cli("estimate", LLAMA_8B, "--calibration", "site.json")
    assert result.exit_code == 2
    assert "site.json" in result.stderr
    assert cause in result.stderr


def test_a_profile_sets_the_nics_speed(cli):
    Path("clusters.yaml").write_text(
        "clusters: {slow: {fabric: roce, nic_gbit_per_second: 100, partition: batch}}"
    )
    data = json.loads(cli("estimate", QWEN_235B, "--profiles", "clusters.yaml", "--json").stdout)
    config = edited(QWEN_235B, {"cluster.fabric": "roce", "cluster.nic_gbit_per_second": 100})
    assert data["tokens_per_second_per_gpu"] == speed_of(config) < speed_of(registry.get(QWEN_235B))
