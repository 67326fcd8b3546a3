"""Which speed switches a real run keeps, and what it says of the others."""

import pytest

from perf_recipes import ConfigContainer, load, parse_overrides, registry, save
from perf_recipes_megatron.bridge import engine_settings
from perf_recipes_planner import plan
from perf_recipes_preflight import Layout, check, doubts, for_task, for_training, with_weights
from reference import DATA, DEEPSEEK, LLAMA_8B, NANO, QWEN_30B
from switch_cover import GPU_ONLY, SWITCHES, cover, distinct, pairs

OSS = "gpt_oss_120b_pretrain_64gpu_gb200_fp8mx"
FUSED = "deepseek_v3_pretrain_256gpu_gb300_fp8mx_hsdp"
SFT = "--task sft --weights /w --data /d"
LORA = "--task lora --weights /w --data /d"
# The sections' other settings say what is trained, where, and how it is logged.
OF_SPEED = ("comm_overlap", "ddp", "mixed_precision")
NO_SWITCHES = {
    "comm_overlap.bucket_size", "ddp.check_for_nan_in_grad", "ddp.data_parallel_sharding_strategy",
    *(f"mixed_precision.{name}" for name in (
        "bf16", "fp16", "params_dtype", "pipeline_dtype", "grad_reduce_in_fp32", "fp8", "fp8_recipe",
        "fp8_amax_history_len", "fp8_amax_compute_algo", "fp4", "first_last_layers_bf16",
        "num_layers_at_start_in_bf16", "num_layers_at_end_in_bf16", "quant_recipe",
    )),
    *(f"model.{name}" for name in (
        "supports_virtual_stages", "forces_sequence_parallel", "should_pad_vocab", "calculate_per_token_loss",
        "account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split", "batch_p2p_sync",
        "moe_pad_experts_for_cuda_graph_inference",
    )),
}  # fmt: skip
# These pass-throughs say what a benchmark trains, loads and logs. A real run drops them.
OF_BENCHMARKS_ONLY = {
    "+checkpoint.async_strategy", "+checkpoint.finetune", "+checkpoint.fully_parallel_load",
    "+checkpoint.load_optim", "+checkpoint.load_rng", "+dataset.max_train_samples",
    "+dataset.return_padding_mask", "+logger.logging_level", "+model.embedding_init_method_std",
    "+model.make_vocab_size_divisible_by", "+model.moe_aux_loss_coeff",
    "+model.position_embedding_type", "+model.yarn_original_max_position_embeddings",
    "+optimizer.adam_eps", "+validation.eval_global_batch_size", "+checkpoint.save_optim",
    "+model.is_hybrid_model", "+model.moe_hybridep_routing_map_mode",
    "+model.moe_router_load_balancing_type", "+scheduler.lr_warmup_init",
}  # fmt: skip


def on(config):
    return {name for name, switch in SWITCHES.items() if switch.is_on(config)}


@pytest.fixture
def adapted(cli):
    def run(recipe, words):
        result = cli("check", recipe, *words.split(), "--save", "run.yaml")
        assert result.exit_code == 0, result.output
        return load("run.yaml"), result.stderr

    return run


def test_every_switch_of_the_config_and_of_the_recipes_has_a_record():
    recorded = {key for switch in SWITCHES.values() for key in switch.keys}
    defaults = ConfigContainer().settings()
    switches = {key for key in defaults if key.startswith(OF_SPEED)}
    switches |= {k for k, v in defaults.items() if k.startswith("model.") and isinstance(v, bool)}
    switches |= {f"+{key}" for name in registry.names() for key in registry.get(name).passthrough}
    assert switches - recorded - NO_SWITCHES == OF_BENCHMARKS_ONLY


def test_every_switch_says_what_it_does_in_one_sentence():
    for name, switch in SWITCHES.items():
        assert switch.does.endswith("."), name
        assert ". " not in switch.does, name


@pytest.mark.slow
def test_every_pair_of_every_recipe_is_trained_or_needs_a_gpu():
    trained = set().union(*cover().values())
    assert {
        pair: case for found, case in distinct().items() for pair in pairs(found) - trained
    } == {}
    # No recipe overlaps its shared expert; the training tests have a case of their own for that.
    assert SWITCHES.keys() - GPU_ONLY.keys() - {name for pair in trained for name in pair} == {
        "shared-expert overlap"
    }


@pytest.mark.slow
def test_no_real_run_of_any_recipe_keeps_a_doubtful_switch():
    for case in distinct().values():
        assert not list(doubts(case.config())), case


@pytest.mark.parametrize(
    ("recipe", "words", "gone", "kept", "setting"),
    [
        (QWEN_30B, SFT, "CUDA graphs of the router", "the hybridep dispatcher", "model.cuda_graph_impl=transformer_engine model.cuda_graph_modules=[moe_router]"),
        (NANO, f"{SFT} --engine 0.6", "CUDA graphs of Mamba", "fused squared ReLU", "model.cuda_graph_impl=transformer_engine model.cuda_graph_modules=[mamba]"),
        (OSS, f"{SFT} --engine 0.6", "interleaved expert weights", "the op fuser", "model.moe_mlp_glu_interleave_size=32"),
        (OSS, f"{SFT} --engine 0.6", "expert-parallel overlap", "the op fuser", "comm_overlap.overlap_moe_expert_parallel_comm=true"),
        (OSS, SFT, "FP8 parameters", "interleaved expert weights", "mixed_precision.fp8_param_gather=true"),
        (OSS, LORA, "the op fuser", "expert-parallel overlap", "model.use_transformer_engine_op_fuser=true"),
        (OSS, LORA, "delayed weight gradients", "expert-parallel overlap", "comm_overlap.delay_wgrad_compute=true"),
        ("deepseek_v3_pretrain_256gpu_b300_fp8mx", SFT, "FP8 attention", "the fused router", "mixed_precision.fp8_dot_product_attention=true"),
        (FUSED, SFT, "fused down projections", "the op fuser", "model.mla_down_proj_fusion=true"),
        (FUSED, LORA, "FSDP", "the fused router", "ddp.use_megatron_fsdp=true"),
        (OSS, SFT, "a quantized output layer", "the op fuser", "mixed_precision.fp8_output_proj=true"),
        (FUSED, "--data /d", "forced balance of the experts", "fused down projections", "model.moe_router_force_load_balancing=true"),
        ("gpt_oss_120b_pretrain_64gpu_gb300_bf16", "--data /d", "CUDA graphs of attention with YaRN or multimodal RoPE", "CUDA graphs of the router", "model.cuda_graph_modules=[attn]"),
        ("qwen35_vl_35b_a3b_pretrain_16gpu_h100_bf16_tuned", "--data /d", "CUDA graphs of the vision tower", "CUDA graphs of the router", "model.vision_cuda_graph_impl=transformer_engine"),
    ],
)  # fmt: skip
def test_a_harmful_switch_goes_unless_it_is_set_and_then_it_is_an_error(
    cli, adapted, recipe, words, gone, kept, setting
):
    config, said = adapted(recipe, words)
    assert gone in on(registry.get(recipe)) - on(config)
    assert kept in on(config)
    (line,) = (line for line in said.splitlines() if "gives up" in line)
    assert gone in line
    refused = cli("check", recipe, *words.split(), *setting.split())
    assert refused.exit_code == 1
    assert f"error[harmful-switch]: {gone} cannot go with" in refused.stdout
    assert "fix: set" in refused.stdout


def test_a_pass_through_without_a_record_goes_unless_it_is_the_users(site):
    site.add("mine", """
        from perf_recipes import hookimpl, registry

        def mine_pretrain_8gpu_h100_bf16_config():
            cfg = registry.get("llama3_8b_pretrain_8gpu_h100_bf16")
            cfg.update({"+model.risky_kernel": True, "+model.other_kernel": True})
            return cfg

        @hookimpl
        def perf_recipes_register():
            return [mine_pretrain_8gpu_h100_bf16_config]
    """)  # fmt: skip
    (short := site.folder / "short.yaml").write_text(
        "base: mine_pretrain_8gpu_h100_bf16\n+model.mine: 1"
    )
    saved = site.folder / "run.yaml"
    done = site.cli("check", short, "--data", "/d", "+model.other_kernel=true", "--save", saved)
    assert "+model.risky_kernel." in done.stderr.partition("gives up")[2]
    assert load(saved).passthrough == {"model.other_kernel": True, "model.mine": 1}


def test_plans_keep_to_the_records():
    real = for_training(with_weights(for_task(registry.get(DEEPSEEK), "lora"), "/w"), "/d")
    candidates = plan(real, 256, "gb200").candidates
    assert candidates
    for config in (candidate.config for candidate in candidates):
        assert not list(doubts(config))
        assert Layout.of(config).expert_tp == 1
    narrow = registry.get("llama31_405b_pretrain_256gpu_gb200_nvfp4")
    sharded = [c.config for c in plan(narrow).candidates if c.config.ddp.use_megatron_fsdp]
    assert sharded
    assert not any(c.mixed_precision.fp4_param_gather or c.model.gradient_accumulation_fusion for c in sharded)  # fmt: skip


@pytest.mark.parametrize("name", ["bf16", "fp8cs"])
def test_a_real_run_keeps_its_numerics_under_another_precision(adapted, tmp_path, name):
    real, _ = adapted("llama3_8b_pretrain_8gpu_h100_fp8cs", SFT)
    save(real, "real.yaml")
    precision = adapted("real.yaml", f"mixed_precision={name}")[0].mixed_precision
    assert precision.grad_reduce_in_fp32
    assert not precision.fp8_param_gather
    real.mixed_precision = name
    assert real.mixed_precision.grad_reduce_in_fp32


def test_weight_decay_takes_effect_and_saved_files_keep_theirs(cli, tmp_path):
    def decay(config):
        scheduler = engine_settings(config)["scheduler"]
        return scheduler["start_weight_decay"], scheduler["end_weight_decay"]

    config = registry.get(LLAMA_8B)
    assert decay(config) == decay(load(DATA / "format_1.yaml")) == (0.033, 0.033)
    config.update(
        parse_overrides(["scheduler.end_weight_decay=0.2", "optimizer.weight_decay=0.01"])
    )
    assert decay(config) == (0.01, 0.2)
    flags = cli("show", LLAMA_8B, "optimizer.weight_decay=0.05", "--format", "megatron-lm").stdout
    assert "--weight-decay 0.05" in flags
    old = (DATA / "format_1.yaml").read_text().replace(" weight_decay: 0.1", " weight_decay: 0.01")
    (tmp_path / "old.yaml").write_text(old)
    assert decay(load("old.yaml")) == (0.033, 0.033)
    assert "weight-decay-ignored" in [problem.code for problem in check(load("old.yaml"))]


@pytest.mark.parametrize("task", ["sft", "lora"])
def test_fine_tuning_weighs_tokens_equally_and_leaves_the_routers_balance_alone(task):
    real = for_training(for_task(registry.get(DEEPSEEK), task), "/d")
    assert real.model.calculate_per_token_loss
    frozen = {"model.moe_router_bias_update_rate": 0, "model.moe_aux_loss_coeff": 0}
    assert engine_settings(real)["passthrough"] == frozen
    real.update({"+model.moe_aux_loss_coeff": 1e-5})
    assert engine_settings(real)["passthrough"]["model.moe_aux_loss_coeff"] == 1e-5
    assert engine_settings(for_training(registry.get(DEEPSEEK), "/d"))["passthrough"] == {}


def test_a_blend_can_be_one_text():
    paths = for_training(registry.get(LLAMA_8B), "0.6 /a 0.4 /b.bin").dataset.data_path
    assert paths == ["0.6", "/a", "0.4", "/b"]
    assert for_training(registry.get(LLAMA_8B), "/my data/a").dataset.data_path == ["/my data/a"]
