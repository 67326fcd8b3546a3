"""`check` refuses what the engine would in a Hugging Face config, and says what it has not judged."""

import json

import pytest

from hf_edits import HF_EDITS
from perf_recipes import Model, Registry, hookimpl, registry, tuning
from perf_recipes_planner import estimate
from perf_recipes_preflight import Problem, check
from reference import LLAMA_8B, MODELS, NANO, edited


def codes(config, **options):
    return [problem.code for problem in check(config, **options)]


@pytest.mark.parametrize(("recipe", "key", "value", "code"), HF_EDITS)
def test_hugging_face_values(recipe, key, value, code):
    assert codes(edited(recipe, {f"model.hf_config.{key}": value})) == ([code] if code else [])


@pytest.mark.parametrize(
    "model", [m for m, v in MODELS.items() if v["architectures"][0] in registry.architectures]
)
def test_nothing_in_a_published_config_of_a_known_architecture_is_left_over(model):
    config = registry.from_hf(MODELS[model])
    assert not [code for code in codes(config) if code.startswith(("architecture", "hf-"))]


def test_an_architecture_that_no_family_knows_is_said_to_be_unchecked():
    values = MODELS["mistralai/Mixtral-8x7B-v0.1"] | {"sliding_window": 4096}
    config = tuning.benchmark(Model.from_hf(values), 8, "h100", "bf16")
    assert codes(config) == ["architecture-unchecked", "architecture-key"]
    assert estimate(config).unaccounted == ["the architecture mixtral", "sliding_window"]


def test_a_pass_through_is_named_by_check_estimate_and_plan(cli):
    words = (LLAMA_8B, "+model.moe_z_loss_coeff=0.1")
    assert cli("check", *words, "--strict").exit_code == 1
    for command in ("check", "estimate", "plan"):
        assert "+model.moe_z_loss_coeff" in cli(command, *words).stdout
    assert json.loads(cli("estimate", *words, "--json").stdout)["unaccounted"] == [
        "+model.moe_z_loss_coeff"
    ]


@pytest.mark.parametrize(
    ("recipe", "rope", "length", "warns"),
    [
        (LLAMA_8B, None, 8192, False),
        (LLAMA_8B, None, 16384, True),
        (LLAMA_8B, {"type": "linear", "factor": 2.0}, 16384, False),
        (LLAMA_8B, {"type": "linear", "factor": 2.0}, 32768, True),
        (NANO, None, 2**19, False),
    ],
)
def test_a_sequence_beyond_the_models_positions(recipe, rope, length, warns):
    config = edited(recipe, {"model.seq_length": length, "model.hf_config.rope_scaling": rope})
    assert codes(config) == (["beyond-positions"] if warns else [])


def test_a_rule_that_crashes_keeps_what_it_found_and_is_a_warning():
    class Rules:
        @hookimpl
        def perf_recipes_check(self, config):
            yield Problem("error", "site-budget", "too large.")
            raise KeyError("quota")

    with pytest.warns(UserWarning, match="quota"):
        found = codes(registry.get(LLAMA_8B), registry=Registry({"rules": Rules()}))
    assert found == ["site-budget", "plugin-failed"]
