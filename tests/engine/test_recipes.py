"""Every recipe starts, and is what Megatron Bridge ships."""

import functools
import importlib
import json

import pytest
from megatron.bridge.training.config import runtime_config_update

from driver import flatten, job, start, with_checkpoint
from perf_recipes import registry
from reference import MODELS, RECIPES

# Bridge's wheel lacks the quantization file of this one and its kin.
UNBUILDABLE = "nemotron_3_super_pretrain_64gpu_b300_nvfp4"
COMPARED = [
    name for name, row in RECIPES.items() if row["parity"] == "exact" or "corrections" in row
]
NOT_ACTED_ON = (
    "comm_overlap.",
    "train.eval_",
    "model.moe_hybridep_num_sms",
    "model.extra_checkpoint_metadata",
    "tokenizer.make_vocab_size_divisible_by",
)
# Bridge writes DeepSeek V4 Pro's MXFP8 model by hand, in another class. These are the fields that
# only one of the classes has, and the defaults of those that this model does not use.
UNUSED_BY_A_HAND_BUILT_MODEL = {
    f"model.{name}"
    for name in (
        "__class__", "attention_softmax_in_fp32", "cp_partition_mode", "dense_grouped_gemm",
        "ffn_hidden_size", "keep_mtp_spec_in_bf16", "kv_channels", "make_vocab_size_divisible_by",
        "masked_softmax_fusion", "mtp_enabled", "num_query_groups", "persist_layer_norm",
        "post_wrap_hooks", "pre_wrap_hooks", "rope_scaling", "rope_scaling_factor",
        "scatter_embedding_sequence_parallel", "transformer_layer_spec",
        "use_transformer_engine_full_layer_spec",
    )
}  # fmt: skip


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Where Bridge's own recipes find `<org>/<model>/config.json` offline."""
    folder = tmp_path_factory.mktemp("hub")
    for model, values in MODELS.items():
        (folder / model).mkdir(parents=True)
        (folder / model / "config.json").write_text(
            json.dumps(values).replace("kimi_k2", "deepseek_v3")
        )
    return folder


def acted_on(bridge_config):
    bridge_config.env_vars = {name: str(value) for name, value in bridge_config.env_vars.items()}
    flat = flatten(bridge_config)
    backend = flat["model.attention_backend"]  # The engine takes it by name too.
    flat["model.attention_backend"] = getattr(backend, "name", backend)
    return {key: value for key, value in flat.items() if not key.startswith(NOT_ACTED_ON)}


def correct(bridge_config, corrections):
    """Make the changes with which Bridge's own recipe starts."""
    for key, value in corrections.items():
        *path, name = key.split(".")
        if path == ["env_vars"]:
            bridge_config.env_vars[name] = value
        else:
            setattr(functools.reduce(getattr, path, bridge_config), name, value)


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_starts_and_equals_bridges_own(name, hub, monkeypatch):
    config = registry.get(name)
    ours = start(config)
    assert ours.data_parallel_size >= 1
    if name not in COMPARED:
        return
    module = registry.recipe(name).function.__module__.replace("perf_recipes_", "")
    module = module.replace("glm.", "glm_moe_dsa.")
    recipes = importlib.import_module(f"megatron.bridge.perf_recipes.{module}")
    monkeypatch.chdir(hub)
    quantization = ours.model.quant_recipe
    # Vera Rubin's recipe calls GB300's, which reads the file.
    parent = importlib.import_module(
        recipes.__name__.replace("nemotronh.vrnvl72", "nemotronh.gb300")
    )
    for user in (recipes, parent):
        monkeypatch.setattr(user, "load_quantization_recipe", lambda _: quantization, raising=False)
    with job(config):
        theirs = getattr(recipes, RECIPES[name].get("bridge_name", name) + "_config")()
        correct(theirs, RECIPES[name].get("corrections", {}))
        runtime_config_update(with_checkpoint(theirs))
    ours, theirs = acted_on(ours), acted_on(theirs)
    assert len(ours) > 700
    differences = {
        key: (ours.get(key), theirs.get(key))
        for key in ours | theirs
        if ours.get(key) != theirs.get(key) and key not in RECIPES[name].get("not_compared", ())
    }
    if theirs["model.__class__"] == "DeepSeekV4HybridModelProvider":
        differences = {
            k: v for k, v in differences.items() if k not in UNUSED_BY_A_HAND_BUILT_MODEL
        }
    assert differences == {}


@pytest.mark.parametrize("name", [name for name in RECIPES if name not in COMPARED])
def test_recipe_that_bridge_cannot_vouch_for_equals_the_reference(name):
    resolved = start(registry.get(name))
    expected = dict(RECIPES[name]["settings"])
    expected.pop("model.quant_recipe", None)
    for key in ("eval_iters", "eval_interval"):
        if (older := expected.pop(f"train.{key}", None)) is not None:
            expected[f"validation.{key}"] = older
    if "model.cuda_graph_scope" in expected:
        expected["model.cuda_graph_modules"] = expected.pop("model.cuda_graph_scope")
    if "model.moe_hybridep_num_sms" in expected:
        expected["model.moe_flex_dispatcher_num_sms"] = expected.pop("model.moe_hybridep_num_sms")
    for key, value in expected.items():
        section, field = key.split(".")
        actual = getattr(getattr(resolved, section), field)
        actual = getattr(actual, "input_data", actual)
        if isinstance(actual, list):
            actual = [getattr(item, "name", item) for item in actual]
        elif isinstance(value, str):
            actual = getattr(actual, "name", str(actual).removeprefix("torch."))
        assert actual == value or (value is False and actual is None), key


def test_nvfp4_super_keeps_sensitive_modules_in_wider_formats():
    from megatron.core.quantization.quant_config import MatchContext

    recipe = start(registry.get(UNBUILDABLE)).model.quant_recipe

    def training_recipe(path):
        match = recipe.match(MatchContext(module_path=path, layer_number=1))
        return match and match.config["training_recipe"]

    assert training_recipe("decoder.layers.7.self_attention.linear_qkv") == {}
    assert training_recipe("decoder.layers.1.mlp.fc2_latent_proj") == {}
    assert training_recipe("mtp.layers.0.mixer.out_proj") == {}
    assert training_recipe("decoder.layers.0.mixer.out_proj") == {
        "fp8_quantization_recipe": "mxfp8"
    }
    assert training_recipe("decoder.layers.1.mlp.experts.linear_fc1") is None
