"""What holds in every supported release. tox runs this file once in each."""

import importlib.metadata
import re
import warnings
from pathlib import Path

import pytest
from megatron.bridge.training import comm_overlap

import container
from driver import ANY_FOLDER, job, start
from perf_recipes import RecipeError, registry
from perf_recipes_megatron import to_bridge
from perf_recipes_megatron.in_job import handoff
from perf_recipes_preflight import RELEASES, check, for_engine, for_training
from perf_recipes_preflight.engine.presets import PRESETS
from perf_recipes_preflight.layers.attention import attention_backend
from reference import LLAMA_8B, QWEN35, SUPER_B300, edited, one_recipe_per_model
from tiny_models import TINY_MODELS

VERSION = container.bridge_version()
RELEASE = VERSION.rpartition(".")[0]
in_0_6 = pytest.mark.skipif(RELEASE != "0.6", reason="about what Bridge 0.6 lacks")


def test_this_is_the_release_of_the_record():
    assert importlib.metadata.version("megatron-bridge") == VERSION
    assert VERSION in RELEASES[RELEASE].bridge_versions
    assert importlib.metadata.version("megatron-core").startswith(RELEASES[RELEASE].core)
    assert {name for name in vars(comm_overlap) if name.startswith("userbuffers_")} == PRESETS


@pytest.mark.skipif(RELEASE == "0.8", reason="test_recipes.py holds them against Bridge's own")
@pytest.mark.parametrize("name", registry.names())
def test_every_recipe_starts_with_its_layout_and_depth(name):
    config = for_engine(registry.get(name), RELEASE)
    if config.model.csa_compress_ratios:
        assert "compressed-engine" in {problem.code for problem in check(config)}
        return
    if errors := {problem.code for problem in check(config) if problem.is_error}:
        assert (errors) == ({"engine-lacks"})
        assert bool(re.search("ultra.*_b200|_hsdp|_mfsdpv2", name))
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*Megatron Bridge", UserWarning)
        model = start(config).model
    for key in ("num_layers", "hidden_size", "pipeline_model_parallel_size", "seq_length"):
        assert getattr(model, key) == getattr(config.model, key)
    assert model.moe_grouped_gemm or not config.model.has_experts


@pytest.mark.parametrize("name", one_recipe_per_model())
def test_every_model_starts_as_a_real_training_run(name):
    if RELEASE != "0.8" and registry.get(name).model.csa_compress_ratios:
        pytest.skip("only Bridge 0.8 has compressed attention")
    config = for_engine(for_training(registry.get(name), f"{ANY_FOLDER}/on-the-cluster"), RELEASE)
    resolved = start(config)
    assert resolved.train.exit_signal_handler is resolved.ddp.grad_reduce_in_fp32 is True


@in_0_6
def test_a_config_for_another_release_is_refused_in_the_words_of_check():
    (problem,) = check(edited(QWEN35, {"cluster.engine": "0.6"}))
    with pytest.raises(RecipeError, match=f"for Megatron Bridge 0.8, and {VERSION}") as refusal:
        to_bridge(registry.get(QWEN35))
    assert str(problem) in str(refusal.value)
    with pytest.warns(UserWarning, match="can run it too"):
        start(registry.get(LLAMA_8B))


@in_0_6
def test_an_unknown_release_is_tried_by_what_it_has(monkeypatch):
    monkeypatch.setattr(handoff, "_engine_version", lambda needed: "0.7.0")
    with pytest.warns(UserWarning, match=r"0\.7\.0 is untested"):
        assert start(registry.get(LLAMA_8B)).model.num_layers == 32
    fix = "fix: set model.gdn_pre_gated_delta_rule_fusion=false"
    with pytest.warns(UserWarning, match="untested"), pytest.raises(RecipeError, match=fix):
        to_bridge(registry.get(QWEN35))


@in_0_6
def test_nccl_ep_with_a_capacity_keeps_its_fixed_shapes():
    changes = {
        "model.moe_flex_dispatcher_backend": "ncclep",
        "model.moe_expert_rank_capacity_factor": 1.5,
    }
    model = start(for_engine(edited(SUPER_B300, changes), "0.6")).model
    assert (model.moe_flex_dispatcher_backend) == ("ncclep")
    assert (model.moe_ncclep_static_shape) is True


@pytest.mark.parametrize(
    "name", [name for name in TINY_MODELS if (name, RELEASE) != ("deepseek_v4", "0.6")]
)
def test_check_knows_the_attention_backend_that_null_means(name):
    config = for_engine(registry.from_hf(TINY_MODELS[name]), RELEASE)
    config.model.attention_backend = None
    with job(config):
        assert attention_backend(config) == to_bridge(config).model.attention_backend.name


@pytest.mark.parametrize("retained", [250, 1000])
def test_retention_is_refused_where_the_engine_refuses_or_ignores_it(retained):
    run = for_engine(for_training(registry.get(LLAMA_8B), f"{ANY_FOLDER}/on-the-cluster"), RELEASE)
    run.update({"+checkpoint.save_retain_interval": retained, "checkpoint.most_recent_k": None})
    errors = {problem.code for problem in check(run) if problem.is_error}
    training = Path(comm_overlap.__file__).parent.glob("*.py")
    is_read = any("save_retain_interval" in file.read_text() for file in training)
    assert ("setting-ignored" in errors) is not is_read
    if is_read and "retained-step-unsaved" in errors:
        with pytest.raises(Exception, match="must be divisible"):
            start(run)
    elif is_read:
        assert start(run).checkpoint.save_retain_interval == retained
