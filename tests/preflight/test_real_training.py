"""What `--data`, `--engine` and a rack's segments do to a config."""

import json

import pytest

from perf_recipes import load, registry
from perf_recipes_planner import estimate
from perf_recipes_preflight import Layout, check, for_engine, for_training, move, nvlink_gpus, scale
from reference import EP, GBS, GPUS, LLAMA_8B, LLAMA_70B, QWEN35, QWEN_30B, edited, new_codes

VL = "qwen3_vl_30b_a3b_pretrain_16gpu_h100_bf16"


@pytest.fixture
def trained(cli):
    def run(recipe, *words):
        result = cli("check", recipe, "--data", "/data/corpus", *words, "--save", "run.yaml")
        assert result.exit_code == 0, result.output
        return load("run.yaml")

    return run


@pytest.mark.parametrize("words", [[LLAMA_70B], [LLAMA_8B, "mixed_precision=fp8cs"]])
def test_training_has_bridges_training_numerics(trained, words):
    config = trained(*words)
    precision = config.mixed_precision
    assert (precision.grad_reduce_in_fp32) is True
    assert (precision.first_last_layers_bf16) is True
    assert (precision.num_layers_at_start_in_bf16, precision.num_layers_at_end_in_bf16) == (1, 1)
    assert (config.dataset.split, config.model.cross_entropy_fusion_impl) == ("999,1,0", "native")


def test_what_is_typed_wins_and_the_rest_follows_it(trained):
    config = trained(
        LLAMA_8B,
        "ddp.grad_reduce_in_fp32=false",
        "train.train_iters=300",
        "ddp.use_megatron_fsdp=true",
    )
    assert (config.mixed_precision.grad_reduce_in_fp32) is False
    assert (config.scheduler.lr_decay_iters) == (300)
    assert config.checkpoint.ckpt_format == "fsdp_dtensor"


def test_memory_is_judged_again(cli):
    recipe = "llama3_8b_pretrain_8gpu_h100_fp8cs"
    assert estimate(registry.get(recipe)).fits
    assert "warning[does-not-fit]" in cli("check", recipe, "--data", "/data/corpus").stdout


def test_frozen_parts_have_weights_or_are_trained(trained, cli):
    assert not trained(VL).model.freeze_language_model
    kept = trained(VL, "checkpoint.pretrained_checkpoint=/weights").model
    assert kept.freeze_language_model is kept.freeze_vision_model is True
    assert (
        "error[frozen-without-weights]"
        in cli("check", VL, "--data", "/d", "model.freeze_vision_model=true").stdout
    )


def test_a_local_tokenizer_is_a_vision_models_processor_too():
    assert (
        for_training(registry.get(VL), "/d", tokenizer="/local").dataset.hf_processor_path
        == "/local"
    )


def test_a_saved_plans_steps_follow_the_tokens(cli):
    words = ["plan", LLAMA_8B, "--gpus", 16, "--data", "/d", "--tokens", "2T", "--save", "run.yaml"]
    assert cli(*words, "scheduler.lr_warmup_iters=7").exit_code == 0
    config = load("run.yaml")
    assert (config.train.global_batch_size, config.model.seq_length) == (256, 8192)
    assert (
        config.train.train_iters,
        config.scheduler.lr_decay_iters,
        config.scheduler.lr_warmup_iters,
    ) == (953_675, 953_675, 7)
    assert cli(*words, "--steps", 5).exit_code == 2


@pytest.mark.parametrize("name", registry.names())
def test_every_recipe_moves_to_bridge_0_6_with_its_layout(name):
    config = registry.get(name)
    moved = for_engine(config, "0.6.2")
    assert (Layout.of(moved), moved.cluster.engine) == (Layout.of(config), "0.6")
    needs_0_8 = name.endswith(("_hsdp", "_mfsdpv2")) or (
        config.model.hybrid_layer_pattern and config.model.virtual_pipeline_model_parallel_size
    )
    expected = {"engine-lacks"} if needs_0_8 else set()
    expected |= {"compressed-engine"} if config.model.csa_compress_ratios else set()
    assert new_codes(moved, name) == expected


def test_check_follows_the_release(cli):
    data = json.loads(cli("check", QWEN35, "--engine", "0.6", "--json").stdout)
    assert (data["ok"]) is True
    assert "0.6.2" in data["rules"]
    words = ["model.recompute_granularity=selective", "model.recompute_modules=[gdn,layernorm]"]
    assert (
        "fix: set model.recompute_modules=[layernorm]"
        in cli("check", QWEN35, *words, "--engine", "0.6").stdout
    )


@pytest.mark.parametrize(
    ("gpus", "ep", "joined"),
    [(80, 16, 16), (288, 16, 48), (288, 8, 72), (256, 128, 64), (72, 8, 72)],
)
def test_a_segment_holds_whole_expert_groups(gpus, ep, joined):
    config = edited(QWEN_30B, {"cluster.gpu": "gb300", GPUS: gpus, EP: ep, GBS: gpus})
    assert nvlink_gpus(config.cluster, Layout.of(config)) == joined


def test_rules_and_costs_see_the_segment():
    racks = move(registry.get(QWEN_30B), "gb200")
    # 76 GPUs are 19 nodes, which no segment but a single node divides.
    assert [
        problem.code
        for problem in check(edited(LLAMA_8B, {"cluster.gpu": "gb200", GPUS: 76, GBS: 152}))
    ] == []
    racks.update({"model.num_moe_experts": 114, EP: 38, GPUS: 76, GBS: 76})
    assert [problem.code for problem in check(racks)] == ["hybridep-domain"]
    dense = move(edited(LLAMA_8B, {"ddp.overlap_grad_reduce": False}), "gb200")
    seconds = {gpus: estimate(scale(dense, gpus)).time.dp for gpus in (76, 80)}
    assert seconds[76] > 1.5 * seconds[80]


@pytest.mark.parametrize(("release", "codes"), [("0.6", {"setting-ignored"}), ("0.8", set())])
def test_only_a_release_that_retains_checkpoints_may_be_asked_to(release, codes):
    retention = {"+checkpoint.save_retain_interval": 1000, "checkpoint.most_recent_k": None}
    run = for_training(registry.get(LLAMA_8B), "/corpus", overrides=retention)
    run.cluster.engine = release
    assert {problem.code for problem in check(run) if problem.is_error} == codes
