"""Finding one recipe among hundreds: `list`, `show MODEL` and `show --explain`."""

import json
import re

import pytest

from reference import LLAMA_8B, PUBLISHED, QWEN_30B, RECIPES

DEV = "qwen3_30b_a3b_pretrain_32gpu_h100_bf16_dev"
QWEN_ON_H100 = ("list", "qwen3_30b", "--gpu", "h100")


def paragraph(result, switch):
    (found,) = (part for part in result.stdout.split("\n\n") if part.startswith(f"{switch}\n"))
    return " ".join(found.split())


def test_list_hides_dev_recipes_and_says_so(cli):
    result = cli(*QWEN_ON_H100)
    assert DEV not in result.stdout
    assert "--all also lists 2 " in result.stderr


def test_list_hides_proxies(cli):
    assert "proxy" not in cli("list", "deepseek_v3", "--gpus", 64).stdout


@pytest.mark.parametrize(
    "words",
    [(*QWEN_ON_H100, "--all"), (*QWEN_ON_H100, "--json"), ("list", "_dev"), ("list", DEV[:-4])],
)
def test_list_has_them_when_asked_for_scripts_and_if_nothing_else_matches(cli, words):
    assert DEV in cli(*words).stdout


def test_a_models_table_labels_each_speed(cli):
    rows = [line.split() for line in cli("show", "qwen3_30b_a3b").stdout.splitlines()]
    assert ["h100", "bf16", "16", "EP=16", "DP=16", "13,011", "published"] in rows
    assert next(row for row in rows if row[:2] == ["vrnvl72", "bf16"])[-2] == "estimated"


def test_a_models_table_says_which_estimates_are_provisional(cli):
    assert "vrnvl72's figures are provisional" in cli("show", "kimi_k2").stdout
    assert "provisional" not in cli("show", "kimi_k2", "--gpu", "gb300").stdout


def test_a_models_table_for_scripts(cli):
    rows = {row["name"]: row for row in json.loads(cli("show", "kimi_k2", "--json").stdout)}
    assert rows.keys() == {name for name in RECIPES if name.startswith("kimi_k2_")}
    for name, row in rows.items():
        assert row["speed_is"] == ("published" if name in PUBLISHED else "estimated")


@pytest.mark.parametrize(
    "words",
    [
        ["--explain"],
        ["--format", "yaml"],
        ["--save", "x.yaml"],
        ["model.seq_length=8"],
        ["--gpu", "a100"],
    ],
)
def test_a_model_is_no_config(cli, words):
    result = cli("show", "kimi_k2", *words)
    assert result.exit_code == 2
    assert "kimi_k2" in result.stderr


def test_explain_says_what_a_switch_does_and_what_it_is_worth(cli):
    said = paragraph(cli("show", QWEN_30B, "--explain"), "expert-parallel overlap")
    assert "token exchange" in said
    assert "Without it: an estimated" in said
    assert "slower" in said


def test_explain_does_not_call_a_switch_worthless_that_it_does_not_model(cli):
    said = paragraph(cli("show", LLAMA_8B, "--explain"), "garbage collection in step")
    assert "does not model" in said


def test_explain_names_the_switches_that_go_with_one(cli):
    result = cli("show", "deepseek_v3_pretrain_256gpu_gb300_fp8mx", "--explain")
    assert "also turns off the whole-step CUDA graph" in paragraph(
        result, "a capacity for each rank"
    )


def test_explain_says_when_a_switch_is_what_makes_it_fit(cli):
    result = cli("show", "llama3_70b_pretrain_64gpu_b200_fp8cs", "--explain")
    assert "not to fit" in paragraph(result, "FSDP")


def test_a_models_table_has_the_band_and_marks_notes_and_other_lengths(cli):
    rows = cli("show", "deepseek_v4_pro").stdout
    assert "seq=65536" in rows
    assert re.search(r"estimated +\d+%", rows)
    assert "* has a note" in rows


def test_the_start_of_several_models_names_suggests_them(cli):
    assert "deepseek_v4_flash or deepseek_v4_pro" in " ".join(
        cli("show", "deepseek_v4").stderr.split()
    )


@pytest.mark.parametrize(
    "words",
    [
        "list rubin",
        "list --gpu Rubin",
        "check qwen3_30b_a3b_pretrain_16gpu_h100_bf16 --gpu vera-rubin",
    ],
)
def test_vera_rubins_name_leads_to_its_type(cli, words):
    assert "Vera Rubin is vrnvl72" in " ".join(cli(*words.split()).stderr.split())


@pytest.mark.parametrize("command", ["show", "list"])
@pytest.mark.parametrize(
    "name", ["mistral", "olmoe", "minimax_m2", "gemma3", "gemma-3-4b-it", "qwen2.5-7b"]
)
def test_a_model_without_recipes_is_led_to_its_config(cli, command, name):
    assert "--hf-config" in cli(command, name).stderr


@pytest.mark.parametrize(
    "words",
    [
        ("show", "mixtral"),
        ("show", "qwen2_vl"),
        ("show", "DeepSeek-V3"),
        ("list", "meg"),
        ("list", "llama", "--gpu", "h20"),
    ],
)
def test_no_other_name_is(cli, words):
    assert "--hf-config" not in cli(*words).stderr


def test_list_takes_a_name_with_dashes(cli):
    assert QWEN_30B in cli("list", "Qwen3-30B-A3B").stdout
