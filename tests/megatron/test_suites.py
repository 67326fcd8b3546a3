"""The suites that the families bring."""

import pytest

from perf_recipes import RecipeError
from perf_recipes_megatron.accepting.suites import DEFAULT_SUITES, recipes_for

# exemplar.yaml of NVIDIA/dgxc-benchmarking, at 841f546.
ON_ALL = {"gpt_oss_120b bf16", "nemotronh_56b fp8cs", "qwen3_235b_a22b bf16"}
ON_BLACKWELL = ON_ALL | {
    "deepseek_v3 bf16", "deepseek_v3 fp8mx", "kimi_k2 fp8mx", "llama31_405b fp8cs",
    "llama31_405b nvfp4", "llama3_70b nvfp4", "nemotron_3_super bf16",
}  # fmt: skip
EXEMPLAR = {
    "h100": ON_ALL | {"llama3_70b bf16", "llama3_70b fp8cs"},
    "b200": ON_BLACKWELL | {"llama3_70b fp8mx", "nemotron_3_super fp8mx"},
    "b300": ON_BLACKWELL | {"llama3_70b fp8mx", "deepseek_v3 nvfp4"},
    "gb200": ON_BLACKWELL | {"llama3_70b fp8cs", "deepseek_v3 nvfp4"},
    "gb300": ON_BLACKWELL | {"llama3_70b fp8cs", "deepseek_v3 nvfp4", "nemotron_3_super fp8mx"},
}


@pytest.mark.parametrize("gpu", EXEMPLAR)
def test_the_exemplar_suite_has_nvidias_workloads(gpu):
    names = [recipe.parts for recipe in recipes_for(gpu, ["exemplar"])]
    assert sorted(f"{name.model} {name.precision}" for name in names) == sorted(EXEMPLAR[gpu])


@pytest.mark.parametrize("gpu", EXEMPLAR)
def test_the_default_has_enough_published_results_for_a_verdict(gpu):
    assert all(recipe.published for recipe in recipes_for(gpu, ["published"]))
    assert sum(bool(recipe.published) for recipe in recipes_for(gpu, DEFAULT_SUITES)) >= 4


def test_a_gpu_without_recipes_takes_those_of_its_generation():
    assert recipes_for("h200", DEFAULT_SUITES) == recipes_for("h100", DEFAULT_SUITES)


def test_a_gpu_without_any_is_told_to_name_them():
    with pytest.raises(RecipeError, match=r"no recipe for a100.*name the recipes"):
        recipes_for("a100", DEFAULT_SUITES)


def test_an_unknown_suite_is_refused():
    with pytest.raises(RecipeError, match="exemplar, published or small"):
        recipes_for("h100", ["exemplary"])
