import importlib

import attrs
import pytest

from perf_recipes import RecipeError, registry
from perf_recipes.testing import assert_recipes_match_names
from perf_recipes_megatron.in_job.handoff_model import hf_values
from perf_recipes_preflight import check, for_engine
from reference import MODELS, PUBLISHED, QWEN35, RECIPES, one_recipe_per_model, recipes_of

# Settings that are constants of the hand-off, or that count Qwen3.5's layers twice.
# tests/engine holds them against Bridge.
TRANSLATED = (
    "dataset.dataset_kwargs",
    "dataset.hf_dataset._",
    "dataset.offline_packing_specs.",
    "dataset.preprocessing.",
    "model.quant_recipe",
    "validation.eval_iters",
)
# Two references spell these out. Ours leave them to Bridge, which turns them on.
ON_BY_DEFAULT = {"model.apply_rope_fusion": True, "model.cross_entropy_loss_fusion": True}
# The published files say these in another way, or leave them to Transformers' defaults.
UNPUBLISHED = {"head_dim", "full_attention_interval"}
DOUBLED = ("model.pipeline_model_parallel_layout", "model.num_layers_in_")


@pytest.mark.parametrize("family", sorted({row["family"] for row in RECIPES.values()}))
def test_a_family_has_its_recipes_and_each_matches_its_name(family):
    plugin = importlib.import_module(f"perf_recipes_{family}.plugin")
    assert assert_recipes_match_names(plugin) == recipes_of(family)
    assert registry.find(family=family)[0].family == family
    assert importlib.import_module(f"perf_recipes_{family}.common").ConfigContainer


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_has_the_reference_settings_and_environment(name):
    row, config = RECIPES[name], registry.get(name)
    assert config.environment() == {key: str(value) for key, value in row["env_vars"].items()}
    assert config.model.hf_model_id == row["model"]
    skipped = TRANSLATED + DOUBLED * (config.model.positions_per_layer == 2)
    settings = {key: value for key, value in row["settings"].items() if not key.startswith(skipped)}
    if settings.get("model.cuda_graph_scope") == ["full_iteration"]:
        settings |= {"model.cuda_graph_impl": "full_iteration", "model.cuda_graph_scope": []}
    applied = config.copy()
    applied.update(settings)
    differing = config.diff(applied)
    assert {k: pair for k, pair in differing.items() if pair != (None, ON_BY_DEFAULT.get(k))} == {}


@pytest.mark.parametrize("name", one_recipe_per_model())
def test_a_model_has_its_published_values(name):
    model = registry.get(name).model
    published = leaves(MODELS[model.hf_model_id])
    published["model_type"] = published["model_type"].replace("kimi_k2", "deepseek_v3")
    ours = leaves(hf_values(model.to_dict()))
    if model.hybrid_layer_pattern:
        ours["hybrid_override_pattern"] = model.hybrid_layer_pattern.replace("|", "")
    if "model.rotary_scaling_factor" in registry.get(name).passthrough:
        del ours["compress_rope_theta"]  # NVIDIA's benchmark has another RoPE.
    assert len(ours) > 10
    given = {key: value for key, value in ours.items() if key in published}
    assert given == {key: published[key] for key in given}
    assert ours.keys() - given.keys() <= UNPUBLISHED


def leaves(values, prefix=""):
    flat = {}
    for key, value in values.items():
        key = prefix + key.removeprefix("torch_")
        flat |= leaves(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return flat


def test_published_results_are_the_reference_runs_of_the_same_layout():
    published = {recipe.name: recipe.published for recipe in registry.find() if recipe.published}
    assert published.keys() == PUBLISHED.keys()
    for name, result in published.items():
        stated = {key: value for key, value in attrs.asdict(result).items() if value is not None}
        assert stated == {"switches": result.switches} | PUBLISHED[name]
        registry.get(name).update(result.switches)


def test_a_corrected_recipe_says_why_and_that_it_is_unmeasured():
    for name, row in RECIPES.items():
        note = registry.recipe(name).note
        assert (
            ("Differs from NVIDIA's" in note)
            == ("not been measured" in note)
            == (row["parity"] == "corrected")
        )
    assert f"{QWEN35}_tuned" in registry.recipe(QWEN35).note


def test_imports_differ_from_bridges_only_in_their_prefix():
    from perf_recipes_llama.b300.llama3 import llama3_70b_peft_8gpu_b300_bf16_config
    from perf_recipes_nemotronh.h100 import nemotronh

    assert llama3_70b_peft_8gpu_b300_bf16_config() == registry.get("llama3_70b_lora_8gpu_b300_bf16")
    tokenizer = nemotronh.nemotron_3_5_lightning_pretrain_16gpu_h100_bf16_config().tokenizer
    assert tokenizer.tokenizer_model == nemotronh._NEMOTRON_3_5_LIGHTNING_MODEL_ID
    assert (
        tokenizer.hf_tokenizer_kwargs["revision"]
        == nemotronh._NEMOTRON_3_5_LIGHTNING_MODEL_REVISION
    )
    assert (
        nemotronh._NEMOTRON_3_5_LIGHTNING_MODEL_REVISION
        == "b3caaabed0263651a17dc1f2d4ce97e794f76c44"
    )


def test_an_unknown_architecture_is_refused_by_name():
    with pytest.raises(RecipeError, match="MixtralForCausalLM"):
        registry.from_hf({"architectures": ["MixtralForCausalLM"], "model_type": "mixtral"})


def test_moving_to_bridge_0_6_turns_off_a_fusion_that_it_lacks():
    config = registry.get("deepseek_v3_pretrain_256gpu_vrnvl72_fp8mx")
    assert for_engine(config, "0.6").passthrough.get("model.use_fused_mla_kv_rope_quant") is None
    config.cluster.engine = "0.6"
    assert "latent-fusion-release" in {problem.code for problem in check(config)}


def test_moving_to_bridge_0_6_sets_the_variable_that_its_fused_experts_need():
    moved = for_engine(registry.get("gpt_oss_20b_pretrain_8gpu_gb200_fp8mx"), "0.6")
    assert moved.environment()["NVTE_CUTEDSL_FUSED_GROUPED_MLP"] == "1"
