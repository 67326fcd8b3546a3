"""The changes that would make a config faster, in `estimate` and in `report`."""

import json
from pathlib import Path

import pytest

from logs import run_lines
from perf_recipes import registry
from perf_recipes_planner import estimate
from perf_recipes_planner.speedups import speedups
from perf_recipes_preflight import check, doubts, for_training
from reference import DEEPSEEK, GPT_OSS, LLAMA_8B, LORA, MBS, QWEN_30B, TP

LLAMA_70B = "llama3_70b_pretrain_64gpu_h100_bf16"
UNTUNED = {TP: 8, "model.sequence_parallel": False, "comm_overlap.tp_comm_overlap": False}
FULL_RECOMPUTE = {
    "model.recompute_granularity": "full",
    "model.recompute_method": "uniform",
    "model.recompute_num_layers": 1,
    "model.cuda_graph_impl": "none",
}


def edited(name, changes):
    config = registry.get(name)
    config.update(changes)
    return config


def test_a_config_without_an_origin_is_compared_with_its_models_recipe():
    config = edited(LLAMA_70B, UNTUNED)
    config.origin = None
    found = speedups(config)
    assert found[0].recipe == LLAMA_70B
    assert found[0].changes[TP] == 4
    assert {"model.sequence_parallel": True} in [speedup.changes for speedup in found]


def test_a_model_without_a_recipe_gets_the_usual_changes():
    found = speedups(edited(LLAMA_70B, UNTUNED | {"model.num_layers": 40}))
    assert not any(speedup.recipe for speedup in found)
    assert {"model.sequence_parallel": True} in [speedup.changes for speedup in found]


@pytest.mark.parametrize("name", [LLAMA_8B, QWEN_30B, DEEPSEEK, GPT_OSS, LORA])
def test_no_estimate_claims_to_improve_on_a_recipe(name):
    assert speedups(registry.get(name)) == []


@pytest.mark.parametrize("name", [QWEN_30B, LLAMA_70B, "deepseek_v3_pretrain_256gpu_gb200_fp8mx"])
def test_each_change_passes_fits_and_keeps_a_real_runs_training(name):
    config = for_training(registry.get(name), "/corpus")
    config.update(
        FULL_RECOMPUTE
        | {
            "comm_overlap.overlap_moe_expert_parallel_comm": None,
            "comm_overlap.delay_wgrad_compute": None,
        }
    )
    found = speedups(config)
    gains = [speedup.gain for speedup in found if speedup.gain]
    assert gains
    assert gains == sorted(gains, reverse=True)
    for speedup in found:
        changed = config.copy()
        changed.update(speedup.changes)
        assert not [problem for problem in check(changed) if problem.is_error]
        assert estimate(changed).fits
        assert not list(doubts(changed))
        for section in ("optimizer", "mixed_precision", "rerun_state_machine"):
            assert getattr(changed, section) == getattr(config, section)
        assert not changed.model.moe_router_force_load_balancing
        assert changed.train.global_batch_size == config.train.global_batch_size


def test_a_change_that_would_not_fit_is_not_offered():
    config = edited(LLAMA_8B, FULL_RECOMPUTE | {MBS: 4})
    assert estimate(config).fits
    for speedup in speedups(config):
        turns_recompute_off = speedup.changes.get("model.recompute_granularity", "full") is None
        assert not turns_recompute_off or speedup.changes.get(MBS) == 1


def test_estimate_names_them(cli):
    words = ("estimate", LLAMA_70B, *(f"{key}={value}" for key, value in UNTUNED.items()))
    assert "model.sequence_parallel=true" in cli(*words).stdout
    assert json.loads(cli(*words, "--json").stdout)["speedups"][0]["changes"][TP] == 4


@pytest.mark.parametrize(("seconds", "is_slow"), [(22, False), (40, True)])
def test_report_adds_the_differences_of_unknown_cost_for_a_slow_run(cli, seconds, is_slow):
    Path("run.log").write_text("\n".join(run_lines(seconds)))
    edits = ("model.cuda_graph_impl=none", "train.manual_gc=false")
    shown = cli("report", QWEN_30B, *edits, "--log", "run.log").stdout
    assert "model.cuda_graph_impl=transformer_engine" in shown
    assert "estimate" in shown
    assert ("train.manual_gc=true" in shown) == is_slow


@pytest.mark.slow
def test_estimate_names_a_whole_layout_where_a_real_run_is_clearly_faster_in_it(cli):
    words = ("qwen3_235b_a22b_pretrain_256gpu_gb200_fp8mx", "--data", "/d", "--json")
    own = json.loads(cli("estimate", *words).stdout)
    planned = json.loads(cli("plan", *words).stdout)["candidates"][0]["estimate"]
    gain = planned["tokens_per_second_per_gpu"] / own["tokens_per_second_per_gpu"] - 1
    assert own["speedups"][0]["gain"] >= gain - 0.02 > 0.08


def test_no_change_leads_to_a_layout_that_measured_runs_do_not_support():
    config = edited("qwen3_30b_a3b_pretrain_64gpu_b200_fp8cs", FULL_RECOMPUTE | {MBS: 1})
    found = speedups(config, searches=True)
    assert found
    for speedup in found:
        assert speedup.changes.get("model.expert_model_parallel_size", 8) >= 8
        assert not speedup.changes.get("ddp.use_megatron_fsdp")
