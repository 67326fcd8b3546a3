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
    RecipeError,
    Registry,
    hookimpl,
    registry,
)
from perf_recipes_deepseek import plugin as deepseek
from perf_recipes_gpt_oss import plugin as gpt_oss
from perf_recipes_llama import plugin as llama
from perf_recipes_megatron.translate.hugging_face import exported_values
from perf_recipes_planner import Block, LayerCost, Saved, estimate
from perf_recipes_preflight import LayerRules, Matmul, check
from reference import DEEPSEEK, GPT_OSS, LLAMA_8B, MODELS, NANO, edited, one_recipe_per_model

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


class Rival:
    @hookimpl
    def perf_recipes_architectures(self):
        return [Architecture("DeepseekV3ForCausalLM", "deepseek_v3")]

    @hookimpl
    def perf_recipes_layer_rules(self):
        return [LayerRules("latent_attention", lambda model: [])]

    @hookimpl
    def perf_recipes_layer_costs(self):
        return [LayerCost("latent_attention", lambda model, matmuls: Block(kind="attn"))]


@pytest.mark.parametrize("order", [1, -1])
def test_a_family_keeps_its_architecture_and_its_kind_against_a_rival(order):
    plugins = dict([("deepseek", deepseek), ("rival", Rival())][::order])
    with pytest.warns(PluginWarning, match="plugin rival: .* belongs to plugin deepseek") as warned:
        result = estimate(Registry(plugins).get(DEEPSEEK))
    assert len(warned) == 3
    assert result == estimate(registry.get(DEEPSEEK))


def test_an_export_says_that_a_window_was_turned_off():
    config = Registry({"acme": plugin_with(architectures=[acme("window_attention")])}).from_hf(ACME)
    assert exported_values(config)["sliding_window"] == 256
    config.model.window_size = None
    assert exported_values(config)["sliding_window"] is None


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


def kind_plugin(kind, matmuls=(), block=None, **architecture):
    class Plugin:
        @hookimpl
        def perf_recipes_layer_kinds(self):
            return [kind]

        @hookimpl
        def perf_recipes_architectures(self):
            return [acme(kind.name)._replace(**architecture)]

        @hookimpl
        def perf_recipes_layer_rules(self):
            return [LayerRules(kind.name, lambda model: matmuls)]

        @hookimpl
        def perf_recipes_layer_costs(self):
            fields = {"kind": kind.name, **(block or {})}
            return [LayerCost(kind.name, lambda model, matmuls: Block(matmuls=matmuls, **fields))]

    return Registry({"acme": Plugin()})


GATE = LayerKind("gate", Span, places=lambda model: [True])


@pytest.mark.parametrize(
    ("make_config", "reason"),
    [
        (lambda: kind_plugin(GATE._replace(replaces="atention")).from_hf(ACME), "gate replaces atention"),
        (lambda: edited(DEEPSEEK, {"model.window_size": [127, 0]}), "window_attention replaces attention"),
        (lambda: edited(NANO, {"model.window_size": [127, 0]}), "the hybrid pattern has no letter"),
    ],
)  # fmt: skip
def test_a_kind_that_has_no_place_is_not_dropped_in_silence(make_config, reason):
    config = make_config()
    (problem,) = [problem for problem in check(config) if problem.code == "layer-unplaced"]
    assert reason in problem.message
    with pytest.raises(RecipeError, match=reason):
        estimate(config)


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"matmuls": [Matmul("up", -8, 8, "outputs")]}, "inputs=-8"),
        ({"matmuls": [Matmul("up", None, 8, "outputs")]}, "inputs=None"),
        ({"matmuls": [Matmul("up", 8, 8, "output")]}, "split is outputs, inputs or tokens"),
        ({"block": {"saved": (Saved(float("nan"), "split"),)}}, "width=nan"),
        ({"block": {"saved": (Saved(-1, "split"),)}}, "width=-1"),
        ({"block": {"saved": (Saved(1, "splat"),)}}, "splat"),
        ({"block": {"saved": (Saved(1, "split", feeds="up"),)}}, "feeds up"),
        ({"block": {"kernels": "six"}}, "kernels='six'"),
    ],
)
def test_no_estimate_is_made_from_nonsense(wrong, named):
    with pytest.raises(RecipeError, match=f"the cost of gate failed.*{named}"):
        estimate(kind_plugin(GATE, **wrong).from_hf(ACME))


def test_a_field_that_a_plugin_misspells_is_blamed_on_the_plugin():
    with pytest.raises(PluginError, match=r"plugin acme: .* sets model\.qk_layernom"):
        kind_plugin(GATE, implies={"qk_layernom": True}).from_hf(ACME)
    with pytest.raises(PluginError, match=r"plugin acme: .* sets model\.spam"):
        kind_plugin(GATE._replace(read_hf=lambda values: {"spam": 1})).from_hf(ACME)


def test_a_plugins_tower_is_counted_once_and_accounts_for_its_section():
    tower = LayerKind(
        "audio",
        Span,
        hf_section="audio_config",
        hf_keys={"depth": "span"},
        precedes_layers=lambda model: bool(model.span),
    )
    own = kind_plugin(tower, [Matmul("up", 64, 32, "outputs", 3)], {"tokens_per_sample": 100})
    values = ACME | {"sliding_window": None}
    plain, heard = own.from_hf(values), own.from_hf(values | {"audio_config": {"depth": 3}})
    assert estimate(heard).parameters - estimate(plain).parameters == 3 * 64 * 32
    assert not estimate(heard).unaccounted


@pytest.mark.parametrize(
    ("recipe", "key", "value", "field"),
    [
        (LLAMA_8B, "num_hidden_layers", 4, "model.num_layers"),
        (GPT_OSS, "sliding_window", 64, "model.window_size"),
        (GPT_OSS, "sliding_window", None, "model.window_size"),
    ],
)
def test_a_hugging_face_value_that_a_field_overrules_names_the_field(recipe, key, value, field):
    problems = check(edited(recipe, {f"model.hf_config.{key}": value}))
    fixes = {problem.code: problem.fix for problem in problems}
    assert field in fixes["hf-value-overruled"]
    assert "architecture-key" not in fixes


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
