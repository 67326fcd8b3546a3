"""Mistakes from public bug reports, each found only after its job had started."""

import pytest

from perf_recipes import RecipeError
from perf_recipes_preflight import check
from reference import (
    CHUNKS,
    EP,
    ETP,
    GBS,
    GPUS,
    LLAMA_70B,
    PP,
    QWEN35,
    QWEN_30B,
    QWEN_235B,
    TP,
    VP,
    edited,
)

CONNECTIONS = "env_vars.CUDA_DEVICE_MAX_CONNECTIONS"
RANKS = "NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN"


def problem_of(recipe, changes, code):
    (problem,) = [problem for problem in check(edited(recipe, changes)) if problem.code == code]
    return problem


def test_more_gpus_with_the_old_batch():
    problem = problem_of(
        "nemotronh_56b_pretrain_64gpu_h100_fp8cs", {GPUS: 256, TP: 2}, "global-batch"
    )
    assert "192 is no multiple of MBS x DP = 1 x 128 = 128" in problem.message
    assert problem.fix.startswith(
        f"set {GBS} to 768, which keeps the samples per replica of 64 GPUs"
    )


def test_virtual_stages_that_do_not_divide_a_stage():
    problem = problem_of(QWEN35, {CHUNKS: None}, "layers-per-chunk")
    assert problem.message == "40 layers over PP=2 is 20 a stage, which VP=12 does not divide."
    assert f"set {VP} to 2, 4, 5, 10 or 20" in problem.fix


def test_layers_that_the_stages_do_not_divide():
    recipe, changes = "qwen35_vl_397b_a17b_pretrain_256gpu_h100_bf16", {CHUNKS: None, VP: None}
    problem = problem_of(recipe, changes, "layers-per-stage")
    assert problem.message == "60 layers is no multiple of PP=8."
    assert problem.remedies[0] == {CHUNKS: "E(t*7|)*2,(t*8|)*4,t*7|t*7mL"}
    assert check(edited(recipe, changes | problem.remedies[0])) == []


def test_an_expert_grid_beyond_the_cluster():
    problem = problem_of(QWEN_235B, {GPUS: 64}, "expert-grid")
    assert "ETP x EP x PP = 1 x 32 x 8 = 256 does not divide 64" in problem.message
    assert f"set {EP} to 1, 2, 4 or 8; or set {PP} to 2" in problem.fix


def test_an_unset_etp_is_named_with_the_value_that_the_engine_uses():
    problem = problem_of(QWEN_235B, {GPUS: 64, ETP: None}, "expert-grid")
    assert "1 x 32 x 8 = 256" in problem.message
    assert "ETP is unset, so the engine uses 1" in problem.message


@pytest.mark.parametrize("recipe", [LLAMA_70B, QWEN35])
@pytest.mark.parametrize("change", [{PP: 4, EP: 1}, {VP: 4}])
def test_an_explicit_split_left_behind(recipe, change):
    problem = problem_of(recipe, change, "split-chunks")
    assert "the layout string has" in problem.message
    assert not [p for p in check(edited(recipe, change | problem.remedies[0])) if p.is_error]


def test_fp32_gradient_reduction_is_owned_by_the_precision():
    assert edited(LLAMA_70B, {"ddp.grad_reduce_in_fp32": True}).mixed_precision.grad_reduce_in_fp32


def test_a_misspelt_architecture_key_names_the_nearest():
    with pytest.raises(RecipeError, match=r"did you mean model\.hidden_size"):
        edited(LLAMA_70B, {"model.hiden_size": 15360})


def test_hybridep_follows_ep_and_a_stale_pin_warns():
    assert edited(QWEN_30B, {EP: 4}).environment()[RANKS] == "4"
    problem = problem_of(QWEN_30B, {EP: 4, f"env_vars.{RANKS}": 8}, "hybridep-environment")
    assert (problem.severity, problem.message) == (
        "warning",
        f"{RANKS} is pinned to 8, but EP=4 on h100 needs 4.",
    )


def test_one_connection_defeats_overlap_and_fsdp_refuses_it():
    recipe = "llama3_8b_pretrain_8gpu_h100_fp8cs"
    problem = problem_of(recipe, {CONNECTIONS: "1"}, "connections-defeat-overlap")
    assert (problem.severity) == ("warning")
    assert "nothing will overlap" in problem.message
    assert problem_of(
        recipe, {CONNECTIONS: 1, "ddp.use_megatron_fsdp": True}, "fsdp-connections"
    ).is_error


def test_hybridep_beyond_a_node_on_efa():
    problem = problem_of(QWEN_30B, {"cluster.fabric": "efa"}, "hybridep-on-efa")
    assert (
        "EP=16 leaves the NVLink domain of 8 GPUs, and hybridep then needs Mellanox"
        in problem.message
    )
    assert "alltoall" in problem.fix
    assert f"{EP} to 8" in problem.fix
