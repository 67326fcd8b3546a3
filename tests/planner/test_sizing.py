"""`--smallest` and `--days` against a plan for every size."""

import itertools
import json
import random
import re

import pytest

from perf_recipes import registry, save
from perf_recipes_planner import budget, calibrate, plan, plan_deadline, plan_smallest
from perf_recipes_preflight import for_training
from reference import CP, EP, GBS, GPUS, LLAMA_8B, LLAMA_70B, MBS, PP, QWEN_30B, TP, edited

TOKENS = 1e11
IN_RACKS = "llama3_8b_pretrain_8gpu_gb200_fp8cs"
TP_OF_THREE = {
    "model.num_attention_heads": 24,
    "model.num_query_groups": 6,
    "model.hidden_size": 3072,
    "model.ffn_hidden_size": 12288,
}
EP_OF_SIX = {"model.num_moe_experts": 48, "model.num_layers": 12}
# A recipe, its edits, and the settings that are pinned.
CASES = [
    (LLAMA_8B, {}, {GBS: 1536}),
    (LLAMA_8B, {}, {PP: 5}),
    (LLAMA_8B, TP_OF_THREE, {TP: 3}),
    (LLAMA_8B, {GBS: 11}, {MBS: 2}),
    (QWEN_30B, EP_OF_SIX, {EP: 6}),
    (QWEN_30B, EP_OF_SIX, {GBS: 120}),
    (IN_RACKS, {}, {}),
]


def sizes_of(config):
    node = config.cluster.gpus_per_node
    return itertools.chain(range(1, node), itertools.count(node, node))


def first_layouts(config, count, **options):
    """The first candidate on each of the smallest sizes that have one."""
    plans = (plan(config, size, top=1, **options) for size in sizes_of(config))
    return list(itertools.islice((p.candidates[0] for p in plans if p.candidates), count))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "edits", "pinned"), CASES)
def test_the_fewest_gpus_are_those_that_trying_every_size_finds(name, edits, pinned):
    run = for_training(edited(name, edits | pinned), "/corpus")
    options = {"fixed": pinned, "keep_batch": False}
    firsts = first_layouts(run, 6 if PP in pinned or EP in pinned else 11, **options)
    assert plan_smallest(run, top=1, **options).num_gpus == firsts[0].estimate.num_gpus

    days_on = {
        first.estimate.num_gpus: budget(first.config, TOKENS).days
        for first in firsts
        if not first.support.is_avoidable
    }
    seeded = random.Random(repr(pinned))
    for days in seeded.sample(sorted(days_on.values()), 3):
        deadline = days * seeded.uniform(1.001, 1.05)
        fewest = min(size for size in days_on if days_on[size] <= deadline)
        assert plan_deadline(run, TOKENS, deadline, top=1, **options).num_gpus == fewest


@pytest.mark.slow
def test_that_holds_with_a_calibration_that_favours_some_layouts():
    run = for_training(registry.get(LLAMA_8B), "/corpus")
    layouts = zip(plan(run, top=4).candidates, (0.8, 0.9, 1.3, 1.2), strict=True)
    site = calibrate(
        (each.config, factor * each.estimate.tokens_per_second_per_gpu) for each, factor in layouts
    )
    options = {"calibration": site, "keep_batch": False}
    days_on = {
        first.estimate.num_gpus: budget(first.config, TOKENS, calibration=site).days
        for first in first_layouts(run, 12, **options)
    }
    deadline = min(days_on.values()) * 1.001
    fewest = min(size for size in days_on if days_on[size] <= deadline)
    assert plan_deadline(run, TOKENS, deadline, top=1, **options).num_gpus == fewest


@pytest.mark.slow
def test_a_real_run_keeps_its_batch_on_the_fewest_gpus():
    run = for_training(edited(LLAMA_8B, {GBS: 88}), "/corpus")
    on_88 = plan(run, 88, top=1).candidates[0]
    deadline = budget(on_88.config, TOKENS).days * 1.001
    found = plan_deadline(run, TOKENS, deadline, top=1)
    assert found.global_batch_size == 88
    assert found.num_gpus <= 88
    for size in range(8, found.num_gpus, 8):
        for first in plan(run, size, top=1).candidates:
            assert budget(first.config, TOKENS).days > deadline


@pytest.mark.slow
def test_a_layout_counts_where_full_recompute_is_faster_than_selective():
    pinned = {TP: 1, CP: 1}
    run = for_training(edited("qwen35_vl_397b_a17b_pretrain_256gpu_h100_bf16", pinned), "/images")
    options = {"fixed": pinned, "keep_batch": False, "top": 1}
    deadline = budget(plan(run, 192, **options).candidates[0].config, 1e12).days * 1.0001
    assert plan_deadline(run, 1e12, deadline, **options).num_gpus <= 192


def test_five_stages_fit_on_forty_gpus(cli):
    """Five stages fill no node of eight until there are five nodes."""
    found = json.loads(cli("plan", LLAMA_70B, f"{PP}=5", "--smallest", "--json").stdout)
    assert found["num_gpus"] == 40


def test_a_benchmarks_deadline_is_planned_with_real_routing_and_no_stand_in_for_the_data():
    config = edited(QWEN_30B, EP_OF_SIX)
    first = plan_deadline(config, TOKENS, 10, top=1).candidates[0]
    assert not first.config.model.moe_router_force_load_balancing
    assert first.config.dataset == config.dataset
    assert first.config.checkpoint.save is None
    assert budget(first.config, TOKENS).days <= 10


def test_the_command_says_which_end_of_the_range_it_plans_for(cli):
    words = ("plan", LLAMA_8B, "--tokens", "100B", "--days", 2)
    assert "the middle of the range, not its slow end" in cli(*words).stdout
    first = json.loads(cli(*words, "--json").stdout)["candidates"][0]["estimate"]
    assert first["days"] <= 2 < first["days_range"][1]


def test_a_deadline_that_cannot_be_met_is_an_error(cli):
    result = cli("plan", LLAMA_8B, "--tokens", "900T", "--days", 1)
    assert result.exit_code == 1
    assert "16,384 GPUs are the fastest" in result.stderr
    assert cli("plan", LLAMA_8B, "--days", 1).exit_code == 2


@pytest.mark.slow
def test_a_kept_batch_is_told_of_a_cheap_near_miss_and_of_a_deadline_that_can_be_met(cli):
    words = ("plan", QWEN_30B, f"{GBS}=1536", "--tokens", "15T", "--top", 1, "--days")
    shown = " ".join(cli(*words, 14).stdout.split())
    assert "3072 x h100 are the fewest" in shown
    assert "with --gpus 1536 in place of --days, the run takes" in shown

    refusal = " ".join(cli(*words, 5).stderr.split())
    assert "12,288 GPUs are the fastest" in refusal
    assert cli(*words, re.search(r"meet --days ([\d.]+\d)", refusal)[1]).exit_code == 0


def test_the_size_that_is_named_for_the_slow_end_is_in_time(cli):
    words = ("plan", LLAMA_8B, "--tokens", "100B", "--top", 1)
    size = re.search(r"With\s+--gpus\s+(\d+)", cli(*words, "--days", 2).stdout)[1]
    first = json.loads(cli(*words, "--gpus", size, "--json").stdout)["candidates"][0]
    assert first["estimate"]["days_range"][1] <= 2


def test_a_pin_that_no_size_allows_is_named():
    config = registry.get(LLAMA_8B)
    config.update({TP: 3})
    heading, cause, *_ = plan_smallest(config, fixed=[TP]).reason.splitlines()
    assert heading.startswith("no cluster of up to 16,384 GPUs")
    assert "TP=3" in cause


@pytest.mark.slow
def test_a_size_that_suits_the_batch_badly_is_pointed_out(cli):
    """On 17 nodes, a batch of 128 needs 17 pipeline stages for 32 layers."""
    save(for_training(registry.get(LLAMA_8B), "/corpus"), "run.yaml")
    said = cli("plan", "run.yaml", "--gpus", 136).stderr
    assert "the fastest that keeps the batch is --gpus 128" in " ".join(said.split())
    assert "the fastest that" not in cli("plan", "run.yaml", "--gpus", 128).stderr


@pytest.mark.slow
def test_a_run_that_has_lost_a_node_is_told_the_fastest_size_that_resumes(cli):
    run = for_training(edited(LLAMA_8B, {GPUS: 64, GBS: 128, PP: 1}), "/corpus")
    save(run, "run.yaml")
    cli("launch", "run.yaml", "--out", "job")
    steps = {
        size: first.estimate.step_seconds
        for size in range(32, 56, 8)
        for first in plan(run, size, top=1, fixed=[PP]).candidates
    }
    refusal = " ".join(cli("plan", "job", f"{PP}=1", "--gpus", 56).stderr.split())
    assert f"can resume the run is --gpus {min(steps, key=steps.get)}," in refusal
    assert "fix:" not in refusal

    other_batch = cli("plan", "job", f"{GBS}=112", "--gpus", 56).stderr
    assert "other training, which cannot resume" in " ".join(other_batch.split())


@pytest.mark.slow
def test_where_nothing_has_headroom_a_tight_layout_is_shown(cli):
    result = cli("plan", "glm52_sft_416gpu_h100_bf16", "--json")
    (only,) = json.loads(result.stdout)["candidates"]
    assert only["estimate"]["verdict"] == "tight"
    assert "Row 1 is tight" in result.stderr
