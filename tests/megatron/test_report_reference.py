"""Which speed a run is held against, and how its own is measured."""

import json
from pathlib import Path

import pytest

from logs import step_lines
from perf_recipes import registry, tuning
from perf_recipes_megatron import report
from perf_recipes_planner import estimate
from perf_recipes_preflight import for_engine, published_for, published_match, scale, set_steps
from reference import GBS, KIMI, MBS, PUBLISHED, QWEN_30B

LLAMA = "llama3_70b_pretrain_64gpu_gb200_fp8cs"
MEASURED_OTHERWISE = [name for name, row in PUBLISHED.items() if row.get("switches")]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def published_speed(name):
    return PUBLISHED[name]["tokens_per_second_per_gpu"]


def edited(name, changes):
    config = registry.get(name)
    config.update(changes)
    return config


def run(config, speed, factor=lambda step: 1, **options):
    batch = config.train.global_batch_size
    seconds = batch * config.model.seq_length / config.cluster.num_gpus / speed
    lines = [
        step_lines(step, seconds * factor(step), batch=batch, tflops=0)[1] for step in range(1, 51)
    ]
    Path("run.log").write_text("\n".join(lines))
    return report(config, logs="run.log", **options)


@pytest.mark.parametrize(
    ("name", "gpus", "measured_on", "share", "passes"),
    [(LLAMA, 72, 64, 0.99, True), (KIMI, 512, 256, 0.79, False), (LLAMA, 32, 64, 0.9, False)],
)
def test_a_scaled_recipe_is_held_against_its_published_speed(
    cli, name, gpus, measured_on, share, passes
):
    result = run(scale(registry.get(name), gpus), share * published_speed(name), min_ratio=0.95)
    assert result.ratio == pytest.approx(share, abs=0.001)
    assert result.ok == passes
    assert result.reference.num_gpus == measured_on
    assert result.reference.recipe == name
    shown = cli("report", name, "--gpus", gpus, "--log", "run.log").stdout
    assert f"measured on {measured_on} GPUs; this run has {gpus}" in shown


@pytest.mark.parametrize("engine", ["0.6", "0.8"])
@pytest.mark.parametrize("name", PUBLISHED)
def test_every_result_holds_for_more_gpus_more_steps_and_either_engine(name, engine):
    recipe = registry.get(name)
    config = for_engine(scale(recipe, 2 * recipe.cluster.num_gpus), engine)
    set_steps(config, 200)
    assert published_match(config).published.tokens_per_second_per_gpu == published_speed(name)


@pytest.mark.parametrize(
    "change",
    [
        {"train.train_iters": 200},
        {"rng.seed": 7},
        {"logger.log_interval": 5, "logger.wandb_project": "mine"},
        {"optimizer.lr": 1e-4, "optimizer.weight_decay": 0.01},
        {"env_vars.NCCL_DEBUG": "INFO"},
    ],
)
def test_a_setting_that_cannot_change_the_speed_keeps_the_result(change):
    assert published_for(edited(QWEN_30B, change)).tokens_per_second_per_gpu == 13011


@pytest.mark.parametrize(
    "change",
    [
        {"cluster.num_gpus": 32},
        {GBS: 2048},
        {"cluster.num_gpus": 32, GBS: 2048, MBS: 2},
        {"optimizer.clip_grad": 0},
        {"rng.te_rng_tracker": False},
        {"+logger.timing_log_level": 2},
        {"+checkpoint.save_rng": False},
        {"env_vars.NCCL_DEBUG_SUBSYS": "COLL"},
        {"model.moe_router_force_load_balancing": False},
    ],
)
def test_any_other_setting_loses_it(change):
    assert published_match(edited(QWEN_30B, change)) is None


@pytest.mark.parametrize("name", MEASURED_OTHERWISE)
def test_the_config_that_was_measured_keeps_the_result(name):
    config = edited(name, PUBLISHED[name]["switches"])
    assert registry.published_for(config).tokens_per_second_per_gpu == published_speed(name)
    assert published_for(for_engine(config, "0.6")) == registry.published_for(config)


def test_the_measured_dispatcher_is_named_and_may_bring_its_own_settings(cli):
    assert "measured with model.moe_flex_dispatcher_backend=hybridep" in cli("show", KIMI).stdout
    config = registry.get(KIMI)
    tuning.use_hybridep(config, sms=32)
    assert published_for(config).tokens_per_second_per_gpu == 5372


def test_the_gate_is_tokens_over_time():
    result = run(registry.get(QWEN_30B), 13011, lambda step: 1 if step % 3 else 2, min_ratio=0.95)
    assert result.ratio == pytest.approx(10 / 13, abs=0.001)
    assert not result.ok


def test_a_window_leaves_out_the_step_that_compiles():
    result = run(registry.get(QWEN_30B), 13011, lambda step: 20 if step == 1 else 1, window=(1, 50))
    assert result.ratio == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize(("errors", "place"), [(0.9, "within"), (1.1, "below")])
def test_an_estimate_comes_with_its_band(cli, errors, place):
    config = edited(QWEN_30B, {GBS: 512})
    expected = estimate(config)
    speed, error = expected.tokens_per_second_per_gpu, expected.speed_error
    result = run(config, speed * (1 - errors * error))
    assert result.reference.band == pytest.approx((speed * (1 - error), speed * (1 + error)))
    assert result.is_below_band == (place == "below")
    words = ("report", QWEN_30B, f"{GBS}=512", "--log", "run.log")
    assert f"{place} its band of " in cli(*words).stdout
    assert json.loads(cli(*words, "--json").stdout)["is_below_band"] == (place == "below")


def test_a_band_that_is_wider_on_one_side_is_the_one_that_estimate_gives():
    config = registry.get("deepseek_v4_flash_pretrain_128gpu_b300_fp8mx")
    expected = estimate(config)
    lowest, highest = expected.speed_range
    speed = expected.tokens_per_second_per_gpu
    assert speed - lowest > 1.5 * (highest - speed)
    assert run(config, speed).reference.band == pytest.approx((lowest, highest))
