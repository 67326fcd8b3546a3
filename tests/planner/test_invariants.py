"""What holds for every recipe, under seeded random settings."""

import random

import pytest

from perf_recipes import RecipeError, registry
from perf_recipes_planner import estimate, plan
from perf_recipes_preflight import ConfigError, Layout, chunk_sizes
from random_edits import random_edit
from reference import CP, EP, ETP, GBS, GPUS, LLAMA_8B, MBS, PP, SFT, TP, VP, edited

PINS = {
    TP: [1, 2, 4], PP: [1, 2, 4], VP: [None, 2], CP: [1, 2], EP: [1, 8], ETP: [None, 1, 2],
    MBS: [1, 2], GBS: [256, 1024],
    "model.sequence_parallel": [False, True],
    "model.num_layers_in_last_pipeline_stage": [None, 4],
    "model.account_for_loss_in_pipeline_split": [False, True],
    "model.recompute_granularity": [None, "selective"],
    "model.cuda_graph_impl": ["none"],
    "model.init_model_with_meta_device": [False],
    "model.tp_comm_overlap": [False, True],
    "ddp.use_megatron_fsdp": [False, True],
    "ddp.average_in_collective": [True],
    "comm_overlap.overlap_moe_expert_parallel_comm": [False, True],
    "env_vars.CUDA_DEVICE_MAX_CONNECTIONS": [1, 32],
}  # fmt: skip


def assert_is_possible(config, result):
    gpu, precision = config.cluster.hardware, config.mixed_precision
    peak = gpu.fp4_tflops if precision.fp4 else gpu.fp8_tflops if precision.fp8 else gpu.bf16_tflops
    assert sum(chunk_sizes(config.model, Layout.of(config))) == config.model.num_layers
    assert 0 < result.model_tflops_per_gpu < peak
    assert 0 < result.mfu < 1
    assert result.active_parameters <= result.parameters or config.model.mtp_num_layers
    if not (config.peft or config.model.freeze_language_model):
        # Six FLOPs a parameter, apart from the embedding, which is only looked up.
        multiplied = result.active_parameters - config.vocab_size * config.model.hidden_size
        assert result.tokens_per_second_per_gpu * 6 * multiplied < peak * 1e12


@pytest.mark.parametrize("name", registry.names())
def test_a_plan_builds_every_layer_and_keeps_or_refuses_every_pin(name):
    rng = random.Random(name)
    # Two pins of the grid keep each search short.
    keys = {*rng.sample([TP, PP, CP], 2), *rng.sample(sorted(PINS), 2)}
    pins = {key: rng.choice(PINS[key]) for key in sorted(keys)}
    config = edited(name, pins)
    found = plan(config, fixed=pins, top=3)
    assert found.candidates or "error[" in found.reason or "nothing fits" in found.reason
    for candidate in filter(None, (*found.candidates, found.own)):
        again = candidate.config.copy()
        again.update(pins)
        assert again.diff(candidate.config) == {}
        assert_is_possible(candidate.config, candidate.estimate)


@pytest.mark.parametrize("name", registry.names())
def test_no_estimate_is_beyond_the_hardware(name):
    rng = random.Random(name)
    for _ in range(6):
        config = registry.get(name)
        config.update(random_edit(config, rng))
        config.model.seq_length *= rng.choice([1, 1, 32])
        try:
            result = estimate(config)
        except ConfigError:
            continue
        assert_is_possible(config, result)


def test_short_packed_samples_do_not_count_as_attention_over_the_whole_pack():
    config = edited(SFT, {"model.seq_length": 2**18})
    assert_is_possible(config, estimate(config))


def test_a_plan_clears_the_split_of_another_pipeline(cli):
    recipe = "qwen3_vl_235b_a22b_pretrain_256gpu_h100_bf16"
    assert "builds 11 layers in place of 94" in cli("check", recipe, f"{PP}=1").stdout
    found = plan(edited(recipe, {PP: 1}), fixed=[PP])
    assert found.own is None
    assert found.candidates
    for candidate in found.candidates:
        assert_is_possible(candidate.config, candidate.estimate)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["llama3_70b_lora_8gpu_b300_fp8cs", f"{MBS}=2"], "error[packed-micro-batch]"),
        ([LLAMA_8B, f"{EP}=8"], "error[experts-per-rank]"),
        ([LLAMA_8B, f"{GPUS}=16", "--gpus", 32], f"{GPUS} is fixed"),
        ([LLAMA_8B, f"{GPUS}=16", "--smallest"], f"{GPUS} is given"),
    ],
)
def test_a_pin_that_cannot_be_kept_is_refused_with_the_reason(cli, words, reason):
    result = cli("plan", *words)
    assert result.exit_code, result.output
    assert reason in result.stderr, result.output


def test_a_fixed_name_that_is_no_setting_is_refused():
    with pytest.raises(RecipeError, match=TP):
        plan(registry.get(LLAMA_8B), fixed=["tp"])
