"""Days, cost and storage are those of a real run."""

import json
import random
import re
from pathlib import Path

import pytest

from perf_recipes import RecipeError, load, registry, save
from perf_recipes_planner import Assumptions, budget, estimate
from perf_recipes_planner.checkpoint_size import checkpoint_bytes
from perf_recipes_planner.real_run import as_real_run
from perf_recipes_preflight import check, for_training
from reference import GBS, GPUS, LLAMA_8B, LLAMA_70B, LORA, QWEN35, QWEN_30B, edited
from tiny_models import TINY_MODELS

DEEPSEEK = "deepseek_v3_pretrain_256gpu_gb200_fp8mx"
SAVE, EVALUATE = "checkpoint.save_interval", "validation.eval_interval"
DAY = 86_400
BF16_MOMENTS = {
    "optimizer.use_precision_aware_optimizer": True,
    "optimizer.exp_avg_dtype": "bfloat16",
    "optimizer.exp_avg_sq_dtype": "bfloat16",
}


def as_json(cli, *words):
    return json.loads(cli(*words, "--json").stdout)


@pytest.mark.parametrize("name", [DEEPSEEK, LLAMA_70B, LORA, QWEN35])
def test_a_benchmark_takes_the_days_that_it_takes_with_data(cli, name):
    words = ("estimate", name, "--tokens", "1T")
    assert as_json(cli, *words)["days"] == as_json(cli, *words, "--data", "/d")["days"]


def test_a_real_run_takes_longer_than_its_steps_and_than_the_benchmark():
    config = registry.get(DEEPSEEK)
    steps_alone = estimate(for_training(config, "/d")).days(14.8e12)
    assert estimate(config).days(14.8e12) < steps_alone < budget(config, 14.8e12).days


def test_the_range_holds_the_speeds_band_and_the_cost_follows_the_days():
    found = budget(registry.get(LLAMA_70B), 1e12, 4)
    band, training = found.estimate.speed_error, found.days_by_part.training
    assert found.days_range[0] < found.days < found.days_range[1]
    assert found.days_range[1] > training / (1 - band)
    assert found.cost == pytest.approx(found.days * 24 * 64 * 4)
    assert found.cost_range == pytest.approx([days * 24 * 64 * 4 for days in found.days_range])


def test_saving_and_evaluating_every_ten_steps_cost_what_they_cost():
    config = edited(LLAMA_70B, {SAVE: 10, EVALUATE: 10})
    assumptions = Assumptions(failures_per_gpu_day=0, checkpoint_gb_per_second=10)
    found = budget(config, 1000 * 256 * 8192, assumptions=assumptions)
    # 70.55 B parameters of 14 bytes at 10 GB/s, and the pause of 5 s.
    assert found.days_by_part.saving * DAY == pytest.approx(100 * (98.8 + 5), rel=0.001)
    # 32 forward passes, each a third of a step.
    assert found.days_by_part.evaluating == pytest.approx(found.days_by_part.training * 32 / 30)


def test_the_intervals_count_from_a_file_and_from_overrides(cli):
    save(edited(LLAMA_8B, {SAVE: 10, EVALUATE: 10}), "often.yaml")
    usual = as_json(cli, "estimate", LLAMA_8B, "--tokens", "1T")["days"]
    typed = as_json(cli, "estimate", LLAMA_8B, f"{SAVE}=10", f"{EVALUATE}=10", "--tokens", "1T")
    assert typed["days"] > 2 * usual
    assert as_json(cli, "estimate", "often.yaml", "--tokens", "1T")["days"] == typed["days"]


def test_an_asynchronous_save_only_pauses_the_run():
    config = edited(LLAMA_70B, {"checkpoint.async_save": True})
    assert budget(config, 1e12).seconds_per_save == pytest.approx(5)


def test_failures_cost_what_they_do_in_a_simulated_run():
    run = for_training(edited(LLAMA_70B, {GPUS: 4096, GBS: 16384}), "/d")
    known = {"restart_minutes": 30, "checkpoint_gb_per_second": 20}
    found = budget(run, 1e14, assumptions=Assumptions(failures_per_gpu_day=0.001, **known))
    stretch = budget(run, 1e14, assumptions=Assumptions(failures_per_gpu_day=0, **known)).days
    stretch /= found.saves
    restart = (30 * 60 + found.checkpoint_bytes / 20e9) / DAY
    seeded, days, failures = random.Random(0), 0.0, 0
    for _ in range(10 * found.saves):
        while (lasts := seeded.expovariate(4096 * 0.001)) < stretch:
            days, failures = days + lasts + restart, failures + 1
        days += stretch
    assert found.days == pytest.approx(days / 10, rel=0.02)
    assert found.failures == pytest.approx(failures / 10, rel=0.03)


def test_a_checkpoint_is_as_large_as_blooms_for_each_parameter():
    """BLOOM's 176 B parameters made checkpoints of 2.3 TiB."""
    found = budget(registry.get(LLAMA_70B), 1e12)
    assert found.checkpoint_bytes / 70.55e9 == pytest.approx(2.3 * 2**40 / 176e9, rel=0.03)
    assert found.storage_bytes == 3 * found.checkpoint_bytes


@pytest.mark.parametrize(
    ("settings", "bytes_a_parameter"),
    [
        (BF16_MOMENTS, 14),
        ({"+checkpoint.save_optim": False}, 2),
        ({"ddp.use_megatron_fsdp": True}, 12),
        # The two embedding tables are 1.05 B of the 8.03 B parameters, and stay with Adam.
        ({"optimizer.optimizer": "muon"}, 10 + 4 * 1.05 / 8.03),
    ],
)
def test_the_optimizers_state_is_saved_in_fp32(settings, bytes_a_parameter):
    size = checkpoint_bytes(edited(LLAMA_8B, settings))
    assert size / 8.03e9 == pytest.approx(bytes_a_parameter, rel=0.001)


def test_an_evaluation_costs_what_its_own_batch_does():
    usual = budget(registry.get(LLAMA_70B), 1e12).days_by_part
    large = budget(edited(LLAMA_70B, {"+validation.eval_global_batch_size": 32 * 256}), 1e12)
    assert large.days_by_part.evaluating == pytest.approx(32 * usual.evaluating)


def test_short_steps_are_saved_more_rarely_unless_the_user_has_chosen():
    config = edited(LLAMA_8B, {GPUS: 128})
    assert budget(config, 1e12).save_interval > 500
    assert budget(config, 1e12, fixed=[SAVE]).save_interval == (config.checkpoint.save_interval)


def test_the_interval_that_is_counted_on_divides_that_of_retention():
    retention = {"+checkpoint.save_retain_interval": 6000, "checkpoint.most_recent_k": None}
    config, steady = edited(LLAMA_8B, {GPUS: 128} | retention), Assumptions(failures_per_gpu_day=0)
    assert budget(config, 1e12, assumptions=steady, fixed=retention).save_interval == 2000


def test_a_batch_beyond_any_known_run_is_warned_of(cli):
    words = ("estimate", LLAMA_70B, "--tokens", "15T", "--gpus")
    said = " ".join(cli(*words, 8192).stderr.split())
    assert "268M tokens a step" in said
    assert f"{GBS}=2048" in said
    assert "tokens a step" not in cli(*words, 1024).stderr


def test_a_run_that_keeps_every_checkpoint_needs_room_for_all():
    run = for_training(registry.get(LLAMA_70B), "/d", overrides={"checkpoint.most_recent_k": None})
    assert budget(run, 10_000 * 256 * 8192).kept_checkpoints == 20


def test_lora_saves_only_its_adapters():
    assert budget(registry.get(LORA), 1e9).checkpoint_bytes < 0.01 * 70e9 * 14


def test_a_large_new_run_saves_sooner_and_a_saved_one_is_told_to(cli):
    words = (LLAMA_70B, "--gpus", 8192, "--tokens", "15T", "--data", "/d")
    planned = as_json(cli, "plan", *words, "--save", "run.yaml")["candidates"][0]["estimate"]
    assert load("run.yaml").checkpoint.save_interval == planned["budget"]["save_interval"] < 500
    assert as_json(cli, "estimate", "run.yaml", "--tokens", "15T")["days"] == planned["days"]
    rarely = cli("estimate", "run.yaml", f"{SAVE}=500", "--tokens", "15T").stdout
    assert f"With {SAVE}={planned['budget']['save_interval']}, it would take" in rarely


def test_a_profile_sets_the_assumptions(cli):
    keys = {"failures_per_gpu_day": 0.01, "restart_minutes": 90, "checkpoint_gb_per_second": 2}
    Path("clusters.json").write_text(json.dumps({"clusters": {"old": keys}}))
    words, profile = ("estimate", LLAMA_70B, "--tokens", "1T"), ("--profiles", "clusters.json")
    on_profile = as_json(cli, *words, *profile)
    assert on_profile["budget"]["assumptions"]["slow"] == keys
    assert on_profile["days"] > 1.1 * as_json(cli, *words)["days"]
    assert "restart_minutes: 90: your cluster profile" in cli(*words, *profile).stdout
    assert cli("launch", LLAMA_70B, *profile, "--out", "job").exit_code == 0


@pytest.mark.parametrize(
    "values", [{"failures_per_gpu_day": -1}, {"checkpoint_gb_per_second": 0}, {"restart_minutes": float("nan")}]
)  # fmt: skip
def test_an_impossible_assumption_is_refused_by_name(cli, values):
    (key,) = values
    with pytest.raises(RecipeError, match=key):
        Assumptions(**values)
    Path("clusters.yaml").write_text(f"clusters:\n  old:\n    {key}: {values[key]}\n")
    result = cli("estimate", LLAMA_8B, "--tokens", "1T", "--profiles", "clusters.yaml")
    assert f"clusters.yaml: old.{key} must be" in result.stderr


@pytest.mark.parametrize(
    ("tokens", "price", "name"),
    [(1e12, -2, "price"), (1e12, "2", "price"), ("1T", 2, "tokens"), (0, 2, "tokens")],
)
def test_impossible_tokens_and_prices_are_refused_by_name(tokens, price, name):
    with pytest.raises(RecipeError, match=name):
        budget(registry.get(LLAMA_8B), tokens, price)


def test_a_vision_models_budget_says_what_images_it_assumes(cli):
    cli("plan", QWEN35, "--tokens", "10B", "--top", 1, "--html", "budget.html")
    assert "one image of 256 x 256 pixels" in Path("budget.html").read_text()


def test_a_plan_for_tokens_saves_a_real_runs_layout_on_the_benchmarks_data(cli):
    words = ("plan", QWEN_30B, "--tokens", "1T")
    first = as_json(cli, *words, "--save", "best.yaml")["candidates"][0]
    with_data = as_json(cli, *words, "--data", "/d")["candidates"][0]
    assert first["estimate"]["days"] == with_data["estimate"]["days"]
    assert "PATH" not in Path("best.yaml").read_text()
    assert not [problem for problem in check(load("best.yaml")) if problem.is_error]
    again = as_json(cli, "estimate", "best.yaml", "--tokens", "1T")
    assert again["days"] == first["estimate"]["days"]


def test_a_real_run_that_would_not_fit_is_warned_of(cli):
    words = ("estimate", LLAMA_70B, "train.micro_batch_size=4", "--tokens", "1T")
    assert "the real run does not fit" in cli(*words).stderr


def test_a_benchmark_whose_tuning_is_slow_in_a_real_run_says_so_beside_its_days(cli):
    *_, note = as_json(cli, "estimate", DEEPSEEK, "--tokens", "1T")["notes"]
    with_data = as_json(cli, "estimate", DEEPSEEK, "--tokens", "1T", "--data", "/d")
    assert f"real run {with_data['speedups'][0]['gain']:.0%} faster" in note
    assert as_json(cli, "estimate", LLAMA_70B, "--tokens", "1T")["notes"] == []


def test_a_run_takes_at_least_one_whole_step():
    found = budget(registry.get(LLAMA_70B), 1000)
    assert found.days_by_part.training * DAY == pytest.approx(found.estimate.step_seconds)


@pytest.mark.parametrize(("tokens", "is_said"), [("25000", True), ("1B", False)])
def test_a_budget_says_that_launch_changes_a_run_on_small_data(cli, tokens, is_said):
    notes = as_json(cli, "estimate", LORA, "--data", "/d", "--tokens", tokens)["notes"]
    assert any("`launch` lowers the batch" in note for note in notes) == is_said


@pytest.mark.parametrize("name", TINY_MODELS)
def test_a_familys_intervals_are_not_taken_for_the_users(name):
    config = registry.from_hf(TINY_MODELS[name])
    real = as_real_run(config)
    assert (real.checkpoint.save_interval, real.validation.eval_interval) == (500, 500)
    assert Assumptions().for_config(config, ()).may_change_save_interval


def test_a_saved_benchmark_says_which_intervals_data_would_replace(cli):
    saved = cli("plan", LLAMA_8B, f"{SAVE}=200", "--tokens", "1T", "--save", "mine.yaml")
    assert "still a benchmark" in saved.stderr
    notes = as_json(cli, "estimate", "mine.yaml", "--tokens", "1T")["notes"]
    assert f"this file's {SAVE}=200. --data sets its own" in notes[0]
    cli("launch", "mine.yaml", "--data", "/d", f"{SAVE}=200", "--out", "job")
    assert load("job/config.yaml").checkpoint.save_interval == 200


def test_a_benchmark_that_fits_is_told_what_limits_its_real_run(cli):
    words = ("estimate", "deepseek_v4_flash_pretrain_128gpu_gb200_fp8mx", "--tokens", "1T")
    found, with_data = as_json(cli, *words), as_json(cli, *words, "--data", "/d")
    assert (found["verdict"], with_data["verdict"]) == ("fits", "tight")
    assert "the real run is tight" in found["caveats"][0]
    assert with_data["remarks"]
    for remark in with_data["remarks"]:
        assert remark in " ".join([*found["notes"], *found["remarks"]])


def test_a_measured_layout_is_budgeted_at_its_measured_speed_too(cli):
    """NVIDIA's card has 267 tokens/s a GPU for this layout, with real routing."""
    notes = as_json(cli, "estimate", "glm52_sft_192gpu_gb200_bf16", "--tokens", "1T")["notes"]
    days = re.search(r"measured at 267 .* it takes (\d+) days", " ".join(notes))[1]
    assert 1 < int(days) / (1e12 / (267 * 192 * DAY)) < 1.1


@pytest.mark.parametrize(
    ("name", "task"), [(LORA, "pretrain"), (LLAMA_70B, "sft"), (LLAMA_70B, "lora")]
)
def test_another_task_takes_the_days_that_it_takes_with_data(cli, name, task):
    words = ("estimate", name, "--task", task, "--tokens", "1T")
    assert as_json(cli, *words)["days"] == as_json(cli, *words, "--data", "/d")["days"]
