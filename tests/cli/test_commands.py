import json

import pytest

from perf_recipes import load, registry
from reference import (
    EP,
    GBS,
    LLAMA_8B,
    QWEN35,
    QWEN_30B,
    RECIPES,
    SUPER_B300,
    TP,
    edited,
)


@pytest.mark.slow
def test_list_shows_layout_and_published_result(cli):
    lines = cli("list", "--family", "qwen", "--gpu", "H100", "--gpus", 16).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:]] == [
        QWEN_30B[:-4] + p for p in ("bf16", "fp8cs", "fp8ds")
    ]
    assert lines[1].split()[1:] == ["EP=16", "DP=16", "1024", "13,011"]
    assert len(json.loads(cli("list", "--json").stdout)) == len(RECIPES)
    assert len(json.loads(cli("list", "super", "--published", "--json").stdout)) == 3
    assert (
        "whose gpu is b200, b300, gb200, gb300, h100, r100 or vrnvl72"
        in cli("list", "--gpu", "h200").stderr
    )


def test_list_shows_fsdp_in_a_layout(cli):
    name = "llama3_70b_pretrain_64gpu_gb200_fp8cs"
    assert cli("list", name).stdout.splitlines()[1].split()[1:3] == ["DP=64", "FSDP"]
    assert json.loads(cli("list", name, "--json").stdout)[0]["uses_fsdp"] is True


def test_show_gives_a_published_result_with_its_source_until_the_config_is_edited(cli):
    shown = cli("show", SUPER_B300).stdout
    for fact in (
        "7,867 tokens/s",
        "performance-summary-archive.md",
        "container 26.06",
        "backend=hybridep",
    ):
        assert fact in shown
    assert "Published" not in cli("show", SUPER_B300, f"{GBS}=1024").stdout


def test_show_says_why_a_recipe_was_corrected(cli):
    shown = " ".join(cli("show", QWEN35).stdout.split())
    assert "has not been measured" in shown
    assert f"{QWEN35}_tuned" in shown


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_show_prints_a_file_that_opens(cli, tmp_path, form):
    (tmp_path / f"job.{form}").write_text(cli("show", QWEN_30B, f"{EP}=8", "--format", form).stdout)
    assert load(f"job.{form}") == edited(QWEN_30B, {EP: 8})


def test_show_prints_the_environment_for_a_shell(cli):
    lines = cli("show", QWEN_30B, "env_vars.A=b $c", "--format", "env").stdout.splitlines()
    assert {"A='b $c'", "CUDA_DEVICE_MAX_CONNECTIONS=32"} <= set(lines)


def test_explain_says_where_each_value_came_from(cli, tmp_path):
    (tmp_path / "job.yaml").write_text(f"base: {QWEN_30B}\nmodel.seq_length: 8192\n")
    changes = json.loads(
        cli("show", "job.yaml", f"{EP}=4", "--gpus", 32, "--explain", "--json").stdout
    )
    assert {change["key"]: change["source"] for change in changes} == {
        "model.seq_length": "file",
        EP: "command line",
        "cluster.num_gpus": "command line",
        GBS: "derived",
        "env_vars.NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN": "derived",
    }
    assert "4096    8192  file" in cli("show", "job.yaml", "--explain").stdout


def test_a_given_batch_is_not_rescaled(cli):
    shown = json.loads(cli("show", LLAMA_8B, f"{GBS}=128", "--gpus", 32, "--json").stdout)
    assert shown["cluster"]["num_gpus"] == 32
    assert shown["train"]["global_batch_size"] == 128


def test_an_override_wins_over_the_training_defaults(cli):
    words = ["--data", "/d", "--steps", 900, "scheduler.lr_warmup_iters=77", "--json"]
    scheduler = json.loads(cli("show", LLAMA_8B, *words).stdout)["scheduler"]
    assert scheduler["lr_decay_iters"] == 900
    assert scheduler["lr_warmup_iters"] == 77


def test_check_names_its_rules_and_saves_only_what_passes(cli, tmp_path):
    assert "Megatron Bridge 0.8.0 and Megatron Core 0.21.0" in cli("check", QWEN_30B).stdout
    data = json.loads(cli("check", QWEN_30B, f"{GBS}=1000", "--json", "--save", "job.yaml").stdout)
    assert data.keys() == {"ok", "rules", "problems"}
    assert data["ok"] is False
    assert data["problems"][0]["remedies"][0] == {GBS: 1008}
    assert not (tmp_path / "job.yaml").exists()


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["--version"], 0),
        (["check", QWEN_30B, "cluster.fabric=efa"], 0),
        (["check", QWEN_30B, "cluster.fabric=efa", "--strict"], 1),
        (["check", QWEN_30B, f"{TP}=3"], 1),
        (["show", QWEN_30B, "--gpus", 24], 1),
        (["check", QWEN_30B, f"{TP}=three"], 2),
        (["check", QWEN_30B, "stray"], 2),
        (["check", QWEN_30B, "--gpu", "v100"], 2),
        (["check", QWEN_30B, "--gpus", 32, "cluster.num_gpus=64"], 2),
        (["check", QWEN_30B, "--steps", 5], 2),
        (["check", "missing.yaml"], 2),
        (["check", "."], 2),
        (["check", "x" * 5000], 2),
        (["show", QWEN_30B, "--save", "no/folder/job.yaml"], 2),
        (["show", QWEN_30B, "--save", "job.txt"], 2),
    ],
)
def test_exit_status(cli, words, status):
    assert cli(*words).exit_code == status


@pytest.mark.slow
def test_the_shell_completes_recipe_names(site):
    words = {"COMP_WORDS": "perf-recipes estimate nemotronh_", "COMP_CWORD": "2"}
    done = site.cli(_PERF_RECIPES_COMPLETE="bash_complete", **words)
    assert done.stdout.split() == [
        f"plain,nemotronh_56b_pretrain_64gpu_{gpu}_fp8cs"
        for gpu in ("b200", "b300", "gb200", "gb300", "h100")
    ]


def test_without_a_filter_list_shows_a_row_for_each_model(cli):
    rows = {
        line.split()[0]: line.split()[1:] for line in cli("list", "--all").stdout.splitlines()[1:]
    }
    assert rows.keys() == {recipe.parts.model for recipe in registry.find()}
    assert sum(int(row[0]) for row in rows.values()) == len(RECIPES)
    assert rows["llama3_70b"][1:5] == ["pretrain", "sft", "lora", "b200"]


def test_a_recipe_that_is_estimated_not_to_fit_is_marked(cli):
    name = "qwen35_vl_35b_a3b_pretrain_8gpu_b300_bf16"
    assert cli("list", name).stdout.split()[-1] == "!"
    assert "needs an estimated" in cli("show", name).stdout
    assert "!" not in cli("list", QWEN_30B).output


def test_moving_names_the_recipe_that_is_tuned_for_that_gpu(cli):
    said = cli("check", "qwen3_235b_a22b_pretrain_256gpu_b300_fp8mx", "--gpu", "gb200").stderr
    assert "faster: qwen3_235b_a22b_pretrain_256gpu_gb200_fp8mx\n" in said
    assert "tuned" not in cli("check", QWEN_30B, "--gpu", "h200").stderr
