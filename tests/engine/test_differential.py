"""`check` against the engine, on seeded random edits that no rule was written from."""

import pytest

import container
from driver import start
from engine_errors import codes_for
from gpu_refusals import refusals_on_a_gpu
from perf_recipes import registry
from perf_recipes_preflight import check, for_engine
from random_edits import seeded_edit

RELEASE = container.bridge_version().rpartition(".")[0]
# Recipes for other GPUs mostly repeat those for H100.
ON_H100, ELSEWHERE = (6, 1) if RELEASE == "0.8" else (3, 0)
CASES = [
    (recipe.name, number)
    for recipe in registry.find()
    for number in range(ON_H100 if recipe.parts.gpu == "h100" else ELSEWHERE)
]


@pytest.mark.parametrize(("name", "number"), CASES)
def test_check_and_engine_agree(name, number):
    config = for_engine(registry.get(name), RELEASE)
    assert_they_agree(config, seeded_edit(config, number))


@pytest.mark.skipif(RELEASE != "0.8", reason="older releases lack compressed attention")
@pytest.mark.parametrize("number", range(1, 9))
@pytest.mark.parametrize(
    "name",
    [
        "deepseek_v4_flash_pretrain_128gpu_b200_fp8mx",
        "deepseek_v4_pro_pretrain_64gpu_gb300_fp8mx_proxy",
    ],
)
def test_they_agree_on_kinds_that_no_recipe_for_h100_has(name, number):
    config = registry.get(name)
    assert_they_agree(config, seeded_edit(config, number))


@pytest.mark.parametrize("module", ["mlp", "moe", "moe_router", "moe_preprocess"])
def test_a_pattern_without_experts_is_graphed_as_a_dense_model(module):
    config = for_engine(registry.get("nemotronh_56b_pretrain_64gpu_b300_fp8cs"), RELEASE)
    assert_they_agree(config, {"model.cuda_graph_modules": [module]})


def assert_they_agree(config, changes):
    config.update(changes)
    errors = {problem.code for problem in check(config) if problem.is_error}
    try:
        resolved = start(config)
    except Exception as refusal:
        refused = f"{type(refusal).__name__}: {refusal}"
        assert errors & codes_for(refused), (changes, errors, refused)
    else:
        assert errors == refusals_on_a_gpu(resolved, config.cluster.gpu), changes
