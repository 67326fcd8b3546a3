import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from perf_recipes import (
    ConfigContainer,
    PluginWarning,
    Published,
    RecipeError,
    Registry,
    hookimpl,
    recipe,
    registry,
)
from perf_recipes.testing import assert_recipes_match_names
from reference import GBS, LORA, QWEN_30B, edited

TOY = "toy_pretrain_8gpu_h100_bf16"


def function_named(name, build=ConfigContainer):
    def function():
        """A toy."""
        return build()

    function.__name__ = name
    return function


def plugin_of(*functions):
    return types.SimpleNamespace(perf_recipes_register=hookimpl(lambda: functions))


def test_a_recipe_has_one_listed_name_and_several_spellings():
    expected = registry.recipe(LORA).function()
    for spelling in (LORA, f"{LORA}_config", LORA.replace("lora", "peft"), f" {LORA.upper()} "):
        assert registry.get(spelling) == expected
    assert registry.get(LORA) is not registry.get(LORA)
    assert registry.names() == sorted(registry.names())
    assert not [name for name in registry.names() if "peft" in name or name.endswith("_config")]


def test_find_applies_every_filter():
    found = registry.find(
        family="qwen", model="qwen3_30b_a3b", gpu="H100", num_gpus=16, precision="bf16"
    )
    assert [recipe.name for recipe in found] == [QWEN_30B]
    assert len(registry.find(task="lora")) == len(registry.find(task="peft")) > 0


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("mixtral_pretrain_8gpu_h100_bf16", "llama, nemotronh, qwen, qwen_vl; others install as perf-recipes-<family>"),
        ("qwen3_30b_pretrain_16gpu_h100_bf16", "did you mean qwen3_30b_a3b"),
        ("qwen3_30b_a3b_sft_16gpu_h100_bf16", "no task 'sft'; it has pretrain"),
        ("qwen3_30b_a3b_pretrain_24gpu_h100_bf16", "no GPU count 24; it has 8, 16, 32 or 64"),
        ("qwen3_30b_a3b_pretrain_16gpu_b300_bf16", "no GPU 'b300'; it has gb200 or h100"),
        ("qwen3_30b_a3b_pretrain_16gpu_h100_nvfp4", "no precision 'nvfp4'; it has bf16, fp8cs or fp8ds"),
        (f"{QWEN_30B}_fast", "no variant 'fast'"),
        ("llama3_70b_peft_8gpu_h100_nvfp4", "no precision 'nvfp4'"),
        ("nemotronh_56b", "nemotronh_56b_pretrain_64gpu_gb300_fp8cs or"),
        ("", "unknown model"),
    ],
)  # fmt: skip
def test_a_failed_lookup_says_which_part_is_wrong(name, reason):
    with pytest.raises(LookupError) as caught:
        registry.get(name)
    assert isinstance(caught.value, RecipeError)
    assert reason in str(caught.value)


def test_only_an_unedited_config_claims_a_published_result():
    assert (
        registry.published_for(registry.recipe(QWEN_30B).function()).tokens_per_second_per_gpu
        == 13011
    )
    assert registry.published_for(edited(LORA, {"checkpoint.pretrained_checkpoint": "/weights"}))
    for change in ({GBS: 512}, {"env_vars.A": 1}, {"+model.x": None}, {"cluster.gpus_per_node": 4}):
        assert registry.published_for(edited(QWEN_30B, change)) is None


def test_threads_that_race_for_a_fresh_registry_all_see_it_whole():
    fresh = Registry()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: fresh.names(), range(8))) == [registry.names()] * 8


def test_the_decorator_adds_details_and_leaves_the_function_callable():
    function = recipe(aliases=["short"], note="why")(function_named(f"{TOY}_config"))
    fresh = Registry({"toys": plugin_of(function)})
    assert fresh.get("short") == function()
    assert (fresh.names(), fresh.recipe(TOY).note, fresh.recipe(TOY).family) == (
        [TOY],
        "why",
        "toys",
    )


@pytest.mark.parametrize(
    "bad",
    [
        function_named("toy_config"),
        function_named(TOY),
        function_named("toy_dream_8gpu_h100_bf16_config"),
        7,
    ],
)
def test_a_badly_named_recipe_spares_its_neighbours(bad):
    fresh = Registry({"toys": plugin_of(bad, function_named(f"{TOY}_config"))})
    with pytest.warns(PluginWarning, match="plugin toys: recipe"):
        assert fresh.names() == [TOY]


def test_a_name_that_two_plugins_claim_is_an_error_that_names_both():
    other = "toy_sft_8gpu_h100_bf16"
    first = plugin_of(function_named(f"{TOY}_config"), function_named(f"{other}_config"))
    fresh = Registry({"first": first, "second": plugin_of(function_named(f"{TOY}_config"))})
    with pytest.warns(PluginWarning):
        assert fresh.names() == [other]
    with pytest.raises(RecipeError, match="claimed by first and second"):
        fresh.get(TOY)


@pytest.mark.parametrize(
    ("build", "cause"), [(lambda: 1 / 0, "ZeroDivisionError"), (dict, "not a ConfigContainer")]
)
def test_a_recipe_that_fails_is_named(build, cause):
    with pytest.raises(RecipeError, match=f"recipe {TOY} .*{cause}"):
        Registry({"toys": plugin_of(function_named(f"{TOY}_config", build))}).get(TOY)


def test_the_test_helper_holds_a_recipe_against_its_name():
    assert assert_recipes_match_names(plugin_of(function_named(f"{TOY}_config"))) == [TOY]
    with pytest.raises(AssertionError) as caught:
        assert_recipes_match_names(plugin_of(function_named("toy_lora_16gpu_b300_fp8mx_config")))
    for part in ("task lora", "num_gpus 16", "gpu b300", "precision fp8mx"):
        assert f"its name says {part}" in str(caught.value)
    shared = ConfigContainer()
    with pytest.raises(AssertionError, match="separate configs"):
        assert_recipes_match_names(plugin_of(function_named(f"{TOY}_config", lambda: shared)))
    with pytest.raises(AssertionError, match="registers no recipe"):
        assert_recipes_match_names(plugin_of())


def test_a_broken_recipe_does_not_hide_anothers_published_result():
    published = Published(tokens_per_second_per_gpu=1, source="a test")
    broken = recipe(published=published)(function_named(f"a{TOY}_config", lambda: 1 / 0))
    sound = recipe(published=published)(function_named(f"{TOY}_config"))
    assert Registry({"toys": plugin_of(broken, sound)}).published_for(sound()) == published
