"""Measuring layouts with `sweep`, and learning a cluster from its runs. The logs are made up."""

import json
import math
from pathlib import Path

import attrs
import numpy as np
import pytest

from logs import run_lines
from perf_recipes import RecipeError, load, registry
from perf_recipes_planner import Calibration, Candidate, StepTime, calibrate, estimate, plan
from perf_recipes_planner.learning import Sketch, most_telling
from perf_recipes_planner.search.variety import varied
from perf_recipes_preflight import Layout, check, scale
from reference import CP, DATA, GBS, LLAMA_8B, LLAMA_70B, MBS, PP, QWEN_30B, QWEN_235B, TP, edited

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
    [("{}", "no file from"), ('{"calibration_version": 3}', "too new"), ('{"calibration_version": 1, "factors": {"all": 0}}', "from 0.01 to 100")],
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


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (LLAMA_8B, [1.13774, 1.67498, 1.24499, 1.06688, 1.11205, 1.09332, 1.09439, 1.13774, 1.13774]),
        (QWEN_30B, [1.14756, 1.68944, 1.25574, 1.07609, 1.12165, 1.10276, 1.10384, 1.14756, 1.14756]),
    ],
)  # fmt: skip
def test_a_file_of_version_1_corrects_as_the_release_that_wrote_it_did(name, expected):
    site = Calibration.load(DATA / "calibration_1.json")
    assert site.corrected(registry.get(name), StepTime(*[1.0] * 9)) == pytest.approx(expected, 1e-5)


def test_a_file_of_version_1_opens_whole_and_says_that_it_is_old(cli):
    site = Calibration.load(DATA / "calibration_1.json")
    assert site.factors == json.loads((DATA / "calibration_1.json").read_text())["factors"]
    site.save("again.json")
    assert Calibration.load("again.json") == site
    result = cli("estimate", LLAMA_8B, "--calibration", DATA / "calibration_1.json")
    assert "calibrated on 3 runs" in result.stdout
    assert "earlier release" in result.stderr


def test_a_file_of_version_2_opens_whole(tmp_path):
    Calibration.load(DATA / "calibration_2.json").save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (DATA / "calibration_2.json").read_text()


def test_a_saved_calibration_is_the_one_that_was_learnt(tmp_path):
    site = calibrate([at(0.8, LLAMA_8B), at(0.7, QWEN_30B)])
    site.save(tmp_path / "site.json")
    assert Calibration.load(tmp_path / "site.json") == site
    assert [one.num_gpus for one in site.measurements] == [8, 16]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data.pop("sketches"), "sketches"),
        (lambda data: data["sketches"][0]["labels"].pop("mixer"), "labels must be gpu, mixer"),
        (lambda data: data["sketches"][0]["labels"].update(task="Pretrain"), "'Pretrain'"),
        (lambda data: data["sketches"][0]["shares"].pop("tp"), "shares must be those of"),
        (lambda data: data["sketches"][0]["shares"].update(host=5), "add up to 1"),
        (lambda data: data["sketches"][0].update(weight=1e300), "weight"),
        (lambda data: data["sketches"][0].update(slowdown=0), "slowdown"),
        (lambda data: data["sketches"][0].update(misfit=1e9), "misfit"),
        (lambda data: data["sketches"][0].pop("network"), "network"),
        (lambda data: data["measurements"][0].update(tp=0), "tp must be above 0"),
    ],
)
def test_a_spoilt_record_of_a_run_is_named(tmp_path, spoil, cause):
    data = json.loads((DATA / "calibration_2.json").read_text())
    spoil(data)
    (tmp_path / "site.json").write_text(json.dumps(data))
    with pytest.raises(RecipeError, match=cause):
        Calibration.load(tmp_path / "site.json")


def test_the_band_narrows_for_runs_like_those_measured_and_hardly_for_others():
    site = calibrate([at(0.9, LLAMA_8B)])

    def band_left(name):
        config = registry.get(name)
        return estimate(config, calibration=site).speed_error / estimate(config).speed_error

    assert band_left(LLAMA_8B) < 0.5
    assert 0.9 < band_left(QWEN_235B) <= 1


L70 = "llama3_70b_pretrain_64gpu_h100_bf16"
ON_THE_HOST = {
    "optimizer.use_precision_aware_optimizer": True,
    "optimizer.optimizer_cpu_offload": True,
    "optimizer.optimizer_offload_fraction": 1.0,
}


def learnt_from(config, shares=(0.97, 0.98, 0.99)):
    return calibrate((config, share * speed_of(config)) for share in shares)


@pytest.mark.parametrize(
    ("changes", "gpus"),
    [({"cluster.fabric": "efa"}, 64), ({"cluster.nic_gbit_per_second": 100}, 64), ({}, 512), ({}, 16_384)],
)  # fmt: skip
def test_runs_do_not_narrow_the_band_on_another_network_or_at_a_far_larger_size(changes, gpus):
    config = scale(edited(L70, changes), gpus)
    result = estimate(config, calibration=learnt_from(registry.get(L70)))
    assert result.speed_error == pytest.approx(estimate(config).speed_error)
    assert "do not narrow the band" in result.remarks[0]


def test_runs_narrow_the_band_at_a_somewhat_larger_size():
    result = estimate(scale(registry.get(L70), 256), calibration=learnt_from(registry.get(L70)))
    assert result.speed_error < 0.08
    assert result.remarks == []


def test_runs_on_one_node_show_nothing_of_the_network():
    config = scale(registry.get(LLAMA_8B), 16)
    result = estimate(config, calibration=learnt_from(registry.get(LLAMA_8B)))
    assert result.speed_error == pytest.approx(estimate(config).speed_error)


@pytest.mark.parametrize("changes", [{"+model.deterministic_mode": True}, ON_THE_HOST])
def test_a_thin_trait_keeps_its_band_until_a_run_has_it(changes):
    config = edited(L70, changes)
    without = estimate(config, calibration=learnt_from(registry.get(L70)))
    with_it = estimate(config, calibration=learnt_from(config))
    assert without.speed_error > 0.15
    assert without.uncalibrated == estimate(config).uncalibrated != []
    assert with_it.speed_error < 0.1
    assert with_it.uncalibrated == []


def test_a_trait_that_has_missed_keeps_that_band_until_a_run_has_it():
    eager = {"model.cuda_graph_impl": "none", "model.calculate_per_token_loss": True, "ddp.average_in_collective": False}  # fmt: skip
    plain, config = (edited("llama3_70b_sft_32gpu_h100_bf16", eager | {CP: cp}) for cp in (1, 2))
    assert "packs with CP" in estimate(config).uncalibrated
    result = estimate(config, calibration=learnt_from(plain))
    assert result.speed_error == pytest.approx(estimate(config).speed_error)


@pytest.mark.parametrize(
    ("shares", "remark"),
    [
        ((0.3, 0.3, 0.3), "3.3 times slower than estimated"),
        ((3, 3, 3), "3.0 times faster than estimated"),
        ((0.65, 1, 1.3), "miss a run of yours"),
    ],
)
def test_the_band_holds_the_runs_that_were_learnt_from_and_says_why_it_is_wide(shares, remark):
    config = registry.get(L70)
    result = estimate(config, calibration=learnt_from(config, shares))
    errors = [result.tokens_per_second_per_gpu / (share * speed_of(config)) - 1 for share in shares]
    assert max(map(abs, errors)) <= result.speed_error + 1e-3
    assert remark in result.remarks[0]


def test_layouts_that_disagree_leave_a_wide_band_for_another():
    layouts = [edited(LLAMA_8B, {CP: 1, TP: tp}) for tp in (1, 2, 8, 4)]
    runs = zip(layouts, (1.3, 0.65, 1.0), strict=False)
    site = calibrate((config, share * speed_of(config)) for config, share in runs)
    assert estimate(layouts[-1], calibration=site).speed_error > 0.25


def test_calibrate_and_its_file_say_that_a_run_was_beyond_what_is_counted(cli):
    config, speed = at(0.25, LLAMA_8B)
    seconds, tflops = Layout.of(config).tokens_per_gpu / speed, estimate(config).model_tflops_per_gpu / 4  # fmt: skip
    Path("run.log").write_text("\n".join(run_lines(seconds, batch=config.train.global_batch_size, tflops=tflops)))  # fmt: skip
    result = cli("calibrate", LLAMA_8B, "--log", "run.log", "--save", "site.json")
    assert "warning: A run of yours on h100 was 4.0 times slower" in result.stderr
    for command in ("estimate", "plan"):
        shown = cli(command, LLAMA_8B, "--calibration", "site.json").stdout
        assert "4.0 times slower" in " ".join(shown.split())


def test_a_slow_network_is_learnt_as_the_networks():
    def on_slow_network(changes):
        config = edited(LLAMA_8B, {CP: 1} | changes)
        time = estimate(config).time
        return config, Layout.of(config).tokens_per_gpu / (sum(time) + time.tp)

    site = calibrate(on_slow_network({TP: tp}) for tp in (1, 2, 8))
    config, speed = on_slow_network({TP: 4, MBS: 2})
    assert speed_of(config) > 1.1 * speed
    assert speed_of(config, site) == pytest.approx(speed, rel=0.04)


def test_a_calibrated_plan_ranks_by_the_speeds_that_estimate_gives():
    site = calibrate([at(0.8, LLAMA_8B), (edited(LLAMA_8B, {TP: 2}), 6000)])
    trials = plan(registry.get(LLAMA_8B), calibration=site)
    fitting = trials.trials.column("speed")[trials.trials.column("has_headroom") > 0]
    best = max(one.estimate.tokens_per_second_per_gpu for one in trials.candidates)
    assert best == pytest.approx(fitting.max(), rel=0.01)


def test_a_sweep_spends_no_trial_on_a_twin_or_on_what_is_known():
    def candidate(changes):
        config = edited(LLAMA_8B, changes)
        return Candidate(config, estimate(config))

    first, twin, unlike = candidate({}), candidate({GBS: 64}), candidate({TP: 2, MBS: 2})
    assert varied([first, twin, unlike], 2) == [first, unlike]
    site = calibrate([(unlike.config, 9000.0)] * 3)
    piped = candidate({PP: 2})
    assert varied([first, unlike, piped], 2, site) == [first, piped]


def test_a_sweep_tries_the_rows_of_the_plan_that_are_picked(cli):
    assert cli("sweep", LLAMA_8B, "--pick", "3,1", "--out", "trials").exit_code == 0
    rows = plan(registry.get(LLAMA_8B)).candidates
    tried = [Layout.of(load(f"trials/trial-{number}/config.yaml")) for number in (1, 2)]
    assert tried == [Layout.of(rows[2].config), Layout.of(rows[0].config)]


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["0"], "such as 1,3"), (["1,"], "such as 1,3"), (["999"], "ends at row"), (["1", "--top", 2], "not both")],
)  # fmt: skip
def test_a_pick_that_names_no_row_is_refused(cli, words, cause):
    result = cli("sweep", LLAMA_8B, "--out", "trials", "--pick", *words)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_the_trials_of_a_real_run_are_not_blamed_for_saving_nothing(cli):
    words = ["--data", "/data/corpus", "--top", 1, "--no-container", "--out", "trials"]
    result = cli("sweep", "llama3_8b_pretrain_8gpu_h100_bf16", *words)
    assert result.exit_code == 0
    assert "benchmark-settings" not in result.output


def test_rounding_does_not_choose_between_runs_that_teach_as_much():
    config = registry.get(LLAMA_8B)
    one = Sketch.of(config, estimate(config).time)
    pool = [one, attrs.evolve(one, labels={**one.labels, "precision": "other"})]
    assert most_telling(pool, np.array([1, 1 + 1e-9]), 1) == [0]
    assert most_telling(pool, np.array([1, 1.1]), 1) == [1]
