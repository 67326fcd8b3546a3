import json
import re
from pathlib import Path

import pytest

from hf_configs import HF_CONFIGS
from perf_recipes import load, registry
from perf_recipes_planner import estimate, plan, plan_smallest
from perf_recipes_planner.search.choices import configure
from perf_recipes_preflight import Layout, check
from reference import (
    DEEPSEEK,
    EP,
    GBS,
    GPUS,
    LLAMA_8B,
    LLAMA_70B,
    LORA,
    NANO,
    QWEN35,
    QWEN_30B,
    QWEN_235B,
    SUPER_B300,
    TP,
    edited,
)

PUBLISHED = [recipe.name for recipe in registry.find() if recipe.published]
MISSES_THE_GOAL = pytest.mark.xfail(strict=True, reason="docs/planning.md says why")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[MISSES_THE_GOAL] if name == QWEN_235B else [])
        for name in PUBLISHED
    ],
)
def test_nvidias_layout_is_near_the_best(name):
    found = plan(registry.get(name))
    assert found.own.config == registry.get(name)
    share = (
        found.own.estimate.tokens_per_second_per_gpu
        / found.candidates[0].estimate.tokens_per_second_per_gpu
    )
    assert share >= 0.85
    assert share <= 1 or found.own.estimate.verdict == "tight"


@pytest.mark.parametrize(
    ("name", "gpus", "gpu"),
    [(QWEN_235B, 192, "h200"), (LLAMA_70B, 40, "b200"), (QWEN35, 24, None), (LORA, 16, None), (SUPER_B300, 96, "gb200"), (NANO, 48, None)],
)  # fmt: skip
def test_candidates_are_ranked_pass_check_and_fit(name, gpus, gpu):
    config = registry.get(name)
    found = plan(config, num_gpus=gpus, gpu=gpu)
    speeds = [candidate.estimate.tokens_per_second_per_gpu for candidate in found.candidates]
    assert max(speeds) in speeds[:2]
    sound = [s for s, c in zip(speeds, found.candidates, strict=True) if not c.support.risks]
    assert speeds[0] > max(sound) / 1.1
    assert found.evaluated > len(speeds) > 2
    assert config == registry.get(name)
    for candidate in found.candidates:
        layout = Layout.of(candidate.config)
        assert not [problem for problem in check(candidate.config) if problem.is_error]
        assert candidate.estimate == estimate(candidate.config)
        assert candidate.estimate.verdict == "fits"
        assert layout.num_gpus == gpus
        assert layout.sequence_parallel == (layout.tp > 1)


@pytest.mark.parametrize("name", [QWEN_30B, QWEN35, LORA, LLAMA_70B])
def test_the_search_and_estimate_agree_on_every_kind_of_layout(name):
    config = registry.get(name)
    trials = plan(config).trials
    for trial in trials[:: len(trials) // 40]:
        result = estimate(configure(config, trial.choice)[0])
        assert trial.tokens_per_second_per_gpu == pytest.approx(result.tokens_per_second_per_gpu)
        assert trial.fullest.peak_allocated_bytes == pytest.approx(result.peak_allocated_bytes)


def test_the_search_covers_every_dimension():
    trials = plan(registry.get(QWEN_30B), 40, "h200").trials
    choices = list(map(trials.choice, range(len(trials))))
    for field in ("tp", "pp", "vp", "cp", "ep", "etp", "micro_batch", "chunks"):
        assert len({getattr(choice.layout, field) for choice in choices}) > 1, field
    assert {choice.uses_fsdp for choice in choices} == {False, True}
    assert {choice.saver["model.recompute_granularity"] for choice in choices} == {
        None,
        "selective",
        "full",
    }


@pytest.mark.parametrize(
    ("name", "gpus"), [(LLAMA_70B, 48), (QWEN_30B, 8), (QWEN_235B, 192), (DEEPSEEK, 512), (NANO, 16), (LORA, 8)]
)  # fmt: skip
def test_pruning_keeps_the_best_layout(name, gpus):
    pruned, full = (plan(registry.get(name), gpus, exhaustive=every) for every in (False, True))
    assert pruned.evaluated < full.evaluated
    assert [c.config for c in pruned.candidates[:1]] == [c.config for c in full.candidates[:1]]


@pytest.mark.slow
def test_sibling_recipes_lead_to_the_same_plan():
    siblings = (f"qwen3_235b_a22b_pretrain_{gpus}gpu_b300_fp8mx" for gpus in (64, 256))
    first, second = (plan(registry.get(name), 72, "gb200").candidates[0] for name in siblings)
    assert first.estimate == second.estimate


def test_real_data_gets_no_fp8_attention_from_a_sibling():
    config = edited("qwen3_235b_a22b_pretrain_64gpu_b300_fp8mx", {"dataset.data_path": ["/corpus"]})
    assert (
        not plan(config, 72, "gb200").candidates[0].config.mixed_precision.fp8_dot_product_attention
    )


def test_a_longer_sequence_keeps_the_tokens_of_a_step(cli):
    name = "llama3_8b_pretrain_64gpu_h100_bf16"
    best = json.loads(cli("plan", name, "model.seq_length=131072", "--json").stdout)["candidates"][
        0
    ]
    assert best["config"]["train"]["global_batch_size"] == 1024 * 8192 // 131072


def test_the_smallest_layout_is_no_larger_than_one_found_by_hand():
    recompute = {
        "recompute_granularity": "full",
        "recompute_method": "uniform",
        "recompute_num_layers": 1,
    }
    by_hand = edited(QWEN_30B, {
        GPUS: 8, GBS: 512, EP: 8, "model": recompute | {"cuda_graph_impl": "none", "cuda_graph_modules": []},
        "comm_overlap.overlap_moe_expert_parallel_comm": False,
        "ddp.use_megatron_fsdp": True, "checkpoint.ckpt_format": "fsdp_dtensor",
    })  # fmt: skip
    reserved = re.search(r"reserves an estimated (\d+) GiB", plan(registry.get(QWEN_30B), 8).reason)
    assert int(reserved[1]) <= round(estimate(by_hand).peak_reserved_bytes / 2**30)


@pytest.mark.slow
def test_when_nothing_fits_it_names_a_change_that_does(cli):
    Path("config.json").write_text(json.dumps(HF_CONFIGS["Qwen/Qwen3-32B"]))
    words = ("plan", "--hf-config", "config.json", "--task", "sft", "--gpus", 8, "--gpu", "h100")
    (change,) = [line for line in cli(*words).stderr.splitlines() if "exp_avg_dtype" in line]
    assert cli(*words, *change.split()).exit_code == 0


def test_the_tp_overlap_preset_follows_the_layout():
    candidates = plan(registry.get("llama3_70b_pretrain_64gpu_h100_bf16"), 128, top=30).candidates
    presets = {
        c.config.model.tensor_model_parallel_size: c.config.comm_overlap.tp_comm_overlap_cfg
        for c in candidates
    }
    assert presets[4] == "userbuffers_bf16_h100_h8192_tp4_mbs1_seqlen8192"
    assert presets[8] is None


def test_a_given_batch_is_kept_and_another_moves_to_the_nearest_that_works(cli):
    assert {
        c.config.train.global_batch_size
        for c in plan(registry.get(LLAMA_8B), 16, None, 40).candidates
    } == {40}
    assert plan(registry.get(LLAMA_8B), 16).global_batch_size == 256
    short = {GBS: 1009, "model.seq_length": 2048, "model.num_layers": 2}
    assert "no layout passes the checks" in plan(edited(LLAMA_8B, short), 64, None, 1009).reason
    Path("odd.json").write_text(json.dumps({"base": LLAMA_8B, "cluster.num_gpus": 64} | short))
    assert "1008, the nearest to 1009 that works" in cli("plan", "odd.json").stderr


def test_a_benchmarks_own_batch_for_evaluation_grows_with_its_gpus_unless_it_is_given():
    config, key = (
        registry.get("llama2_70b_lora_4gpu_gb200_fp8ds"),
        "validation.eval_global_batch_size",
    )
    assert config.passthrough[key] == 4
    assert plan(config, 16).own.config.passthrough[key] == 16
    pinned = plan(config, 16, fixed=[f"+{key}"])
    assert pinned.own is None
    assert {each.config.passthrough[key] for each in pinned.candidates} == {4}


def test_on_efa_the_plan_keeps_hybridep_inside_a_node():
    for candidate in plan(edited(QWEN_30B, {"cluster.fabric": "efa"}), 32, top=40).candidates:
        assert "hybridep-on-efa" not in [problem.code for problem in check(candidate.config)]


@pytest.mark.slow
def test_when_nothing_fits_it_says_why(cli):
    result = cli("plan", QWEN_235B, "--gpus", 16)
    assert result.exit_code == 1
    assert "nothing fits 16 x h100" in result.stderr
    assert "weights, gradients and optimizer state" in result.stderr
    assert "error[precision-gpu]" in cli("plan", SUPER_B300, "--gpu", "h100").stderr


@pytest.mark.parametrize(("name", "step"), [(LLAMA_8B, 1), (QWEN_235B, 8)])
def test_the_smallest_cluster_fits_and_the_next_smaller_does_not(name, step):
    found = plan_smallest(registry.get(name))
    assert found.candidates
    assert not plan(registry.get(name), found.num_gpus - step).candidates


def test_the_command_keeps_what_is_given_and_saves_what_launch_takes(cli, tmp_path):
    result = cli(
        "plan",
        QWEN_30B,
        f"{TP}=4",
        "--gpus",
        32,
        "--pick",
        2,
        "--save",
        "best.yaml",
        "--plot",
        "plan.svg",
    )
    rows = [line.split() for line in result.stdout.splitlines() if line[:1].isdigit()]
    assert [row[:2] for row in rows[:5]] == [[str(rank), "TP=4"] for rank in range(1, 6)]
    assert f"{estimate(load('best.yaml')).tokens_per_second_per_gpu:,.0f}" in rows[1]
    assert cli("launch", "best.yaml", "--out", "job").exit_code == 0
    assert "GiB reserved on the fullest stage" in (tmp_path / "plan.svg").read_text()
    shown = cli("plan", QWEN_30B, "--gpus", 32).stdout
    assert ("\nown  EP=16 " in shown) != ("is the config's own layout" in shown)


@pytest.mark.parametrize("model_id", HF_CONFIGS)
def test_a_users_own_hugging_face_config(cli, model_id):
    Path("config.json").write_bytes(json.dumps(HF_CONFIGS[model_id]).encode("utf-8-sig"))
    words = ["--hf-config", "config.json", "model.seq_length=4096", "--gpus", 128, "--gpu", "b300"]
    data = json.loads(cli("plan", *words, "--save", "best.json", "--json").stdout)
    assert data["candidates"][0]["config"] == load("best.json").to_dict()
    assert cli("launch", "best.json", "--out", "job").exit_code == 0


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"architectures": ["MixtralForCausalLM"]}, "MixtralForCausalLM"),
        ({"architectures": ["LlamaForCausalLM"]}, "lacks hidden_size"),
        (HF_CONFIGS["Qwen/Qwen3-8B"] | {"hidden_size": "wide"}, "must be a whole number"),
        ({"architectures": ["NemotronHForCausalLM"]}, "layers_block_type"),
    ],
)
def test_a_config_that_cannot_be_planned_is_refused_by_name(cli, values, cause):
    Path("config.json").write_text(json.dumps(values))
    result = cli("plan", "--hf-config", "config.json", "--gpus", 8)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert "config.json" in result.stderr
