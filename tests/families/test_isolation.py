"""No plugin changes another's recipes, and a plugin that fails is named."""

import importlib.metadata
import json

import pytest

from perf_recipes import (
    Architecture,
    Count,
    LayerKind,
    Model,
    PluginError,
    PluginWarning,
    Registry,
    hookimpl,
    registry,
)
from perf_recipes_gpt_oss import plugin as gpt_oss
from perf_recipes_llama import plugin as llama
from perf_recipes_planner import estimate
from reference import GPT_OSS, LLAMA_8B, MODELS, one_recipe_per_model

ACME = {
    "architectures": ["AcmeForCausalLM"],
    "model_type": "acme",
    "num_hidden_layers": 4,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
    "sliding_window": 256,
}


def plugin_with(*kinds, architectures=()):
    class Plugin:
        @hookimpl
        def perf_recipes_layer_kinds(self):
            return kinds

        @hookimpl
        def perf_recipes_architectures(self):
            return architectures

    return Plugin()


def acme(*kinds):
    return Architecture("AcmeForCausalLM", "acme", kinds=("attention", "mlp", *kinds))


class Span:
    span: Count | None = None


def greedy_kind():
    """It would take a value that every model has, and then replace the attention."""
    return LayerKind(
        "greedy",
        Span,
        hf_keys={"sliding_window": "span", "num_attention_heads": "span"},
        read_hf=lambda values: {"span": 7},
        places=lambda model: [bool(model.span)],
        replaces="attention",
    )


@pytest.mark.parametrize("name", one_recipe_per_model())
def test_a_kind_reads_no_architecture_that_does_not_list_it(name):
    points = importlib.metadata.entry_points(group="perf_recipes")
    plugins = {point.name: point.load() for point in points}
    crowded = Registry(plugins | {"acme": plugin_with(greedy_kind())})
    assert crowded.get(name).to_dict() == registry.get(name).to_dict()


def test_a_kind_reads_the_architecture_that_lists_it():
    own = Registry({"acme": plugin_with(greedy_kind(), architectures=[acme("greedy")])})
    assert own.from_hf(ACME).model.layers == (("greedy", "mlp"),) * 4


def test_two_kinds_that_claim_one_field_are_an_error_that_names_both():
    plugins = {
        "llama": llama,
        "first": plugin_with(LayerKind("narrow", Span)),
        "second": plugin_with(LayerKind("wide", Span)),
    }
    both = r"model\.span is claimed by .*narrow of plugin first and wide of plugin second"
    with pytest.warns(PluginWarning, match=both), pytest.raises(PluginError, match=both):
        Registry(plugins).get(LLAMA_8B).model.span = 4


class CopiedWindow:
    window_size: tuple[int, int] | None = None


def test_a_copy_of_the_windows_is_named_and_leaves_gpt_oss_alone():
    copied = LayerKind("my_window", CopiedWindow, places=lambda model: [1], replaces="attention")
    crowded = Registry({"gpt_oss": gpt_oss, "acme": plugin_with(copied)})
    with pytest.warns(PluginWarning, match=r"my_window of plugin acme and window_attention"):
        config = crowded.get(GPT_OSS)
    assert config.model.layers == registry.get(GPT_OSS).model.layers
    assert estimate(config) == estimate(registry.get(GPT_OSS))


def test_two_plugins_that_vouch_differently_for_one_architecture_are_both_named():
    plugins = {
        "first": plugin_with(architectures=[acme()]),
        "second": plugin_with(architectures=[acme("window_attention")]),
    }
    both = "AcmeForCausalLM is defined by both first and second"
    with pytest.warns(PluginWarning, match=both), pytest.raises(PluginError, match=both):
        Registry(plugins).from_hf(ACME)


def test_any_architecture_can_list_windows_without_another_family():
    plain = Registry({"acme": plugin_with(architectures=[acme()])}).from_hf(ACME)
    windowed = Registry({"acme": plugin_with(architectures=[acme("window_attention")])}).from_hf(
        ACME
    )
    assert windowed.model.window_size == [255, 0]
    assert windowed.model.layers == (("window_attention", "mlp"),) * 4
    assert estimate(plain).unaccounted == ["sliding_window"]
    assert not estimate(windowed).unaccounted
    # Each query sees 256 tokens at most, against a mean of 2,048.5. Both passes take 12 FLOPs for
    # each of them and each unit of width.
    seen = (256 * 257 / 2 + (4096 - 256) * 256) / 4096
    saved = estimate(plain).flops_per_token - estimate(windowed).flops_per_token
    assert saved == pytest.approx(4 * 12 * 1024 * (2048.5 - seen), rel=1e-3)


def test_a_vision_tower_is_read_only_where_it_is_listed():
    values = ACME | {"vision_config": MODELS["Qwen/Qwen3-VL-8B-Instruct"]["vision_config"]}
    listed = Registry({"acme": plugin_with(architectures=[acme("vision")])}).from_hf(values)
    unlisted = Registry({"acme": plugin_with(architectures=[acme()])}).from_hf(values)
    assert listed.model.kinds == {"vision", "attention", "mlp"}
    assert listed.model.vision_num_layers == 27
    assert "vision" not in unlisted.model.kinds
    assert any("vision_config" in key for key in estimate(unlisted).unaccounted)


def test_an_unvouched_architecture_gets_no_plugins_kind():
    values = MODELS["deepseek-ai/DeepSeek-V3"] | {"architectures": ["Other"], "model_type": "other"}
    assert "latent_attention" not in Model.from_hf(values).kinds


VOUCHING = """
    from perf_recipes import Architecture, hookimpl

    @hookimpl
    def perf_recipes_architectures():
        return [Architecture("AcmeForCausalLM", "acme", kinds=("window_attention",))]
"""


def test_vouching_is_enough_for_hf_config(site, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(ACME))
    assert site.cli("estimate", "--hf-config", tmp_path).returncode == 2
    site.add("acme", VOUCHING)
    result = site.cli("estimate", "--hf-config", tmp_path, "--json")
    assert result.returncode == 0, result.stderr
    attention, mlp, ends = 4 * 1024**2, 3 * 1024 * 4096, 2 * 32000 * 1024
    parameters = 4 * (attention + mlp) + ends
    assert json.loads(result.stdout)["parameters"] == pytest.approx(parameters, rel=1e-3)


FAILING = """
    import os
    from perf_recipes import Architecture, Count, LayerKind, hookimpl

    def part(name, works):
        def call(*arguments):
            broken, how = os.environ["BROKEN"].split()
            if name != broken:
                return works(*arguments)
            return {"raises": lambda: 1 / 0, "misanswers": lambda: 42}[how]()
        return call

    class Settings:
        gate_width: Count = 16

    @hookimpl
    def perf_recipes_architectures():
        return [Architecture("AcmeForCausalLM", "acme", kinds=("gate",))]

    @hookimpl
    def perf_recipes_layer_kinds():
        yield LayerKind(
            "gate",
            Settings,
            describe=part("describe", lambda model: "a gate"),
            places=part("places", lambda model: [1]),
            read_hf=part("read_hf", lambda values: {}),
            write_hf=part("write_hf", lambda model: {}),
        )

    @hookimpl
    def perf_recipes_layer_rules():
        from perf_recipes_preflight import LayerRules
        yield LayerRules(
            "gate",
            part("matmuls", lambda model: []),
            refused_recompute=part("refused_recompute", lambda model: {}),
            with_few_layers=part("with_few_layers", lambda model: {}),
        )

    @hookimpl
    def perf_recipes_layer_costs():
        from perf_recipes_planner import Block, LayerCost
        yield LayerCost("gate", part("block", lambda model, matmuls: Block(kind="gate")))
"""
RECOMPUTING = ("check", "model.recompute_granularity=selective")
REHEARSING = ("launch", "--rehearse", "--out", "job")


@pytest.mark.parametrize("how", ["raises", "misanswers"])
@pytest.mark.parametrize(
    ("broken", "command"),
    [
        ("describe", ("show",)),
        ("places", ("check",)),
        ("read_hf", ("check",)),
        (
            "write_hf",
            (
                "launch",
                "--data",
                "corpus",
                "--tokenizer",
                "a/b",
                "--export",
                "model",
                "--out",
                "job",
            ),
        ),
        ("matmuls", ("estimate",)),
        ("matmuls", ("check", "mixed_precision=fp8cs")),
        ("matmuls", REHEARSING),
        ("refused_recompute", RECOMPUTING),
        ("with_few_layers", REHEARSING),
        ("block", ("plan",)),
    ],
)
def test_a_function_of_a_kind_that_fails_is_named(
    site, tmp_path, monkeypatch, broken, command, how
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(ACME))
    site.add("acme", FAILING)
    result = site.cli(*command, "--hf-config", "config.json", BROKEN=f"{broken} {how}")
    text = " ".join((result.stdout + result.stderr).split())
    assert "Traceback" not in text
    assert "gate" in text
    assert broken in text.lower()
    assert ("ZeroDivisionError" in text) == (how == "raises")
