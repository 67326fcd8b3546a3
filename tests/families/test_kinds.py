"""Kinds of layer that plugins bring, and registries that own their plugins."""

import json
import types

import pytest

from perf_recipes import (
    Gpu,
    Model,
    Precision,
    RecipeError,
    Registry,
    hookimpl,
    load,
    parse_overrides,
    registry,
    save,
    tuning,
)
from perf_recipes_llama import plugin as llama
from perf_recipes_planner import estimate, plan
from perf_recipes_preflight import Problem, check, move
from reference import (
    CP,
    DEEPSEEK,
    GPT_OSS,
    KIMI,
    LLAMA_8B,
    MODELS,
    QWEN_30B,
    TP,
    edited,
    trained_parameters,
)

MEGAKERNEL = "qwen35_vl_397b_a17b_pretrain_64gpu_gb300_fp8mx"


def codes(config):
    return {problem.code for problem in check(config)}


def test_layers_differ():
    dense, routed = ("latent_attention", "mlp"), ("latent_attention", "experts")
    assert registry.get(DEEPSEEK).model.layers == (dense,) * 3 + (routed,) * 58
    mixers = [layer[0] for layer in registry.get(GPT_OSS).model.layers]
    assert mixers == ["window_attention", "attention"] * 18
    assert edited(
        DEEPSEEK, {"model.num_layers": 3, "model.moe_layer_freq": [1, 0, 1]}
    ).model.layers == (routed, dense, routed)


def test_a_model_that_another_plugin_reads_gets_its_kinds():
    model_id = "deepseek-ai/DeepSeek-V3"
    config = tuning.benchmark(Model.from_hf(MODELS[model_id]), 8, "h100", "bf16")
    assert estimate(config).parameters == pytest.approx(trained_parameters(model_id), rel=1e-4)


def test_kimi_k2_has_the_parameters_of_its_model_card():
    config = registry.from_hf(MODELS["moonshotai/Kimi-K2-Instruct"])
    assert config.model.layers == registry.get(KIMI).model.layers
    result = estimate(config)
    assert (round(result.parameters / 1e12), round(result.active_parameters / 1e9)) == (1, 33)


def test_a_kinds_fields_are_typed_and_join_a_model_only_when_they_are_set():
    config = registry.get(LLAMA_8B)
    assert (config.model.window_size) is None
    assert "model.window_size" not in config.settings()
    with pytest.raises(RecipeError, match="window_size must be a list of"):
        config.model.window_size = [1, 2, 3]
    config.update(parse_overrides(["model.window_size=127,0", f"{CP}=1"]))
    assert (config.model.layer_kinds, config.model.kinds) == (
        ["window_attention"],
        {"window_attention", "mlp"},
    )
    assert estimate(config).flops_per_token < estimate(registry.get(LLAMA_8B)).flops_per_token


@pytest.mark.parametrize(
    ("recipe", "words", "code"),
    [
        (DEEPSEEK, "model.multi_latent_attention=false", "latent-settings"),
        (DEEPSEEK, "model.qk_pos_emb_head_dim=66 model.qk_head_dim=126", "latent-rope"),
        (DEEPSEEK, "model.v_head_dim=100", "unfused-attention"),
        (DEEPSEEK, "mixed_precision=fp8cs model.kv_lora_rank=520", "fp8-alignment"),
        (DEEPSEEK, "model.num_moe_experts=320 model.moe_router_num_groups=3", "router-groups"),
        (QWEN_30B, "model.recompute_granularity=selective model.recompute_modules=[mla_up_proj]", "recompute-modules"),
        (MEGAKERNEL, f"{TP}=2 model.sequence_parallel=true", "expert-megakernel"),
        (GPT_OSS, "model.window_attn_skip_freq=[1,0]", "window-layers"),
        (GPT_OSS, f"{CP}=2 model.cp_comm_type=p2p", "window-with-cp"),
        (GPT_OSS, f"{CP}=2 model.cp_comm_type=all_gather", "sink-kernel"),
        (GPT_OSS, "model.attention_backend=flash", "sink-kernel"),
        (GPT_OSS, f"{CP}=4 {TP}=4 model.sequence_parallel=true", "cp-exchange"),
        (GPT_OSS, "model.expert_tensor_parallel_size=2", "expert-bias"),
    ],
)  # fmt: skip
def test_their_rules_fire_and_their_fixes_work(recipe, words, code):
    config = edited(recipe, parse_overrides(words.split()))
    (problem,) = [problem for problem in check(config) if problem.code == code]
    config.update(problem.remedies[0])
    assert code not in codes(config)


def test_latent_attention_cannot_be_switched_on_in_another_architecture():
    changes = {"model.multi_latent_attention": True, "model.kv_lora_rank": 512}
    assert codes(edited(LLAMA_8B, changes)) == {"latent-settings"}


@pytest.mark.parametrize("name", [DEEPSEEK, GPT_OSS])
@pytest.mark.slow
def test_a_file_opens_without_its_family_and_the_tools_say_that_they_cannot_judge(
    site, tmp_path, name
):
    save(registry.get(name), path := tmp_path / "job.yaml")
    save(load(path, registry=Registry({})), again := tmp_path / "again.yaml")
    assert again.read_text() == path.read_text()
    blocked = {"PERF_RECIPES_BLOCK_PLUGINS": "deepseek,kimi,glm,gpt_oss"}
    problems = json.loads(site.cli("check", path, "--json", **blocked).stdout)["problems"]
    assert {problem["code"] for problem in problems} >= {"architecture-unchecked", "layer-unjudged"}
    assert {problem["severity"] for problem in problems} == {"warning"}
    for command in ("estimate", "plan"):
        done = site.cli(command, path, **blocked)
        assert (done.returncode) == (1), done.stderr
        assert "cannot be estimated" in done.stderr, done.stderr
    assert site.cli("launch", path, "--out", tmp_path / "job", **blocked).returncode == 0


def with_llama(**hooks):
    plugin = types.SimpleNamespace(**{f"perf_recipes_{n}": hookimpl(f) for n, f in hooks.items()})
    return Registry({"llama": llama, "ours": plugin})


def test_a_registry_has_its_own_gpus_and_precisions():
    ours = with_llama(
        gpus=lambda: [Gpu("h30", 95, 148, 296, None, 4000, 900, 8, 400, 8, 9.0)],
        precisions=lambda: [Precision("fp8xx", {"fp8": "e4m3", "fp8_recipe": "custom"})],
    )
    config = move(ours.get(LLAMA_8B), "h30")
    config.mixed_precision = "fp8xx"
    assert (check(config), config.mixed_precision.name, estimate(config).capacity_bytes) == (
        [],
        "fp8xx",
        95 * 2**30,
    )
    with pytest.raises(RecipeError, match="unknown GPU"):
        move(registry.get(LLAMA_8B), "h30")
    assert codes(edited(LLAMA_8B, {"model.fp8": "e4m3", "model.fp8_recipe": "custom"})) == {
        "precision-gpu"
    }


def test_moving_and_planning_apply_a_plugins_remedy_and_obey_its_limit():
    def rules(config):
        if config.cluster.gpu == "h200" and config.model.cuda_graph_impl != "none":
            yield Problem(
                "error", "no-graphs", "not here.", remedies=({"model.cuda_graph_impl": "none"},)
            )
        if config.model.tensor_model_parallel_size == 2:
            yield Problem("error", "no-pairs", "not TP=2.")

    config = with_llama(check=rules).get("llama3_8b_pretrain_8gpu_b300_bf16")
    assert move(config, "h200").model.cuda_graph_impl == "none"
    config.cluster.gpu = "h200"
    models = [candidate.config.model for candidate in plan(config, top=20).candidates]
    assert {model.cuda_graph_impl for model in models} == {"none"}
    assert {model.tensor_model_parallel_size for model in models} == {1, 4, 8}
