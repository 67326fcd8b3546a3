"""`diff` shows every real difference, and little else."""

import json
from pathlib import Path

import pytest

from reference import GBS, LLAMA_8B, QWEN_30B, ROOT

DEEPSEEK = "deepseek_v3_pretrain_256gpu_gb200_fp8mx"
NEMOTRON = "nemotron_3_super_pretrain_64gpu_b300_bf16"


def rows_of(result):
    assert result.exit_code == 0, result.output
    return {key: values for key, *values in map(str.split, result.stdout.splitlines()[1:])}


@pytest.fixture
def imported(cli):
    """Megatron Bridge's own record of QWEN_30B, with each of the engine's defaults written out."""
    record = ROOT / "tests/data/run_config.yaml"
    cli("import", record, "--gpu", "h100", "--gpus", 16, "--save", "mine.yaml")
    return "mine.yaml"


def test_two_recipes(cli):
    wider = QWEN_30B.replace("16gpu", "64gpu")
    assert json.loads(cli("diff", QWEN_30B, wider, "--json").stdout)[GBS] == {"a": 1024, "b": 4096}
    assert rows_of(cli("diff", QWEN_30B, QWEN_30B, f"{GBS}=8")) == {GBS: ["1024", "8"]}
    assert "the same" in cli("diff", QWEN_30B, QWEN_30B).stderr


def test_one_config_is_compared_with_itself_changed(cli):
    assert rows_of(cli("diff", QWEN_30B, f"{GBS}=8")) == {GBS: ["1024", "8"]}
    assert rows_of(cli("diff", LLAMA_8B, "--gpus", 16))[GBS] == ["128", "256"]
    assert cli("diff", QWEN_30B).exit_code == 2


def test_a_file_with_an_equals_sign_in_its_name_is_a_config(cli):
    Path("gbs=8.yaml").write_text(f"base: {QWEN_30B}\n{GBS}: 8\n")
    assert rows_of(cli("diff", QWEN_30B, "gbs=8.yaml")) == {GBS: ["1024", "8"]}


def test_an_import_differs_from_its_recipe_only_in_hugging_face_values(cli, imported):
    rows = rows_of(cli("diff", imported, QWEN_30B))
    assert [key for key in rows if not key.startswith("model.hf_config.")] == []
    assert rows["model.hf_config.max_position_embeddings"] == ["4096", "40960"]
    assert "model.hf_config.vocab_size" not in rows


def test_explain_and_json_leave_nothing_out(cli, imported):
    rows = rows_of(cli("diff", imported, QWEN_30B, "--explain"))
    assert rows["optimizer.optimizer"] == ["adam", "adam", "(default)"]
    data = json.loads(cli("diff", imported, QWEN_30B, "--json").stdout)
    assert data["optimizer.optimizer"] == {"a": "adam", "b": None}
    assert data["model.hf_config"]["b"]["max_position_embeddings"] == 40960


# In Megatron Bridge's source, null gives each of these another value than the one on the right.
@pytest.mark.parametrize(
    ("recipe", "key", "value", "with_it"),
    [
        (QWEN_30B, "model.moe_permute_fusion", "false", ""),
        (QWEN_30B, "model.qk_layernorm", "false", ""),
        (QWEN_30B, "model.moe_router_pre_softmax", "false", "model.hf_config.norm_topk_prob: false"),
        (QWEN_30B, "model.init_method_std", "0.02", "model.hf_config.initializer_range: 0.01"),
        (QWEN_30B, "comm_overlap.overlap_grad_reduce", "false", ""),
        (QWEN_30B, "dataset.mmap_bin_files", "false", ""),
        (DEEPSEEK, "model.apply_rope_fusion", "true", ""),
        (DEEPSEEK, "model.moe_shared_expert_overlap", "false", ""),
        (DEEPSEEK, "model.moe_router_score_function", "softmax", ""),
        (NEMOTRON, "model.attention_backend", "auto", ""),
        (NEMOTRON, "model.moe_shared_expert_overlap", "false", ""),
    ],
)  # fmt: skip
def test_null_is_shown_against_a_value_that_it_does_not_mean(cli, recipe, key, value, with_it):
    Path("null.yaml").write_text(f"base: {recipe}\n{key}: null\n{with_it}\n")
    assert rows_of(cli("diff", "null.yaml", f"{key}={value}"))[key][-1] == value


def test_a_null_that_is_passed_through_differs_from_no_setting(cli):
    assert rows_of(cli("diff", QWEN_30B, "+model.x=null")) == {"+model.x": ["(absent)", "null"]}


def test_nested_hugging_face_values_are_compared_by_key(cli):
    key = "model.hf_config.vision_config.patch_size"
    recipe = "qwen35_vl_35b_a3b_pretrain_8gpu_b300_bf16"
    assert rows_of(cli("diff", recipe, f"{key}=14")) == {key: ["16", "14"]}


def test_a_number_in_place_of_a_field_is_compared_with_the_fields_value(cli):
    key = "model.hf_config.num_hidden_layers"
    assert rows_of(cli("diff", LLAMA_8B, f"{key}=16")) == {key: ["${num_layers}", "16"]}
