"""Edits, pass-through settings and other people's models reach the engine."""

import re

import pytest
import torch

import cpu_engine
import manual
from driver import ANY_FOLDER, flatten, job, start
from hf_edits import HF_EDITS, IGNORED, REFUSED
from perf_recipes import (
    RecipeError,
    load,
    parse_overrides,
    registry,
)
from perf_recipes_megatron import to_bridge
from perf_recipes_preflight import check, for_training
from reference import CHUNKS, LLAMA_8B, PP, QWEN35, QWEN_30B, SFT, SUPER_B300, TP, VP, edited
from reference import one_recipe_per_model as recipes

NEXT = "qwen3_next_80b_a3b_pretrain_64gpu_b300_bf16"


@pytest.mark.parametrize("name", recipes())
def test_architecture_edits_reach_the_engine(name):
    config = registry.get(name)
    model = config.model
    edits = {
        "hidden_size": 3072,
        "num_attention_heads": 48,
        "num_query_groups": 8,
        "kv_channels": 64,
    }
    if model.has_experts:
        edits |= {"num_moe_experts": 256, "moe_router_topk": 4, "moe_ffn_hidden_size": 640}
    if model.has_mamba:
        edits |= {"mamba_num_heads": 32, "mamba_state_dim": 64}
    config.update({"model": edits})
    resolved = start(config).model
    assert {key: getattr(resolved, key) for key in edits} == edits
    if model.has_vision:
        assert resolved.vision_config.out_hidden_size == 3072


def test_layers_count_as_on_the_model_card():
    changes = {"model.num_layers": 8, VP: None, CHUNKS: "Et*3|t*5mL"}
    resolved = start(edited(QWEN35, changes)).model
    assert resolved.num_layers == 16
    assert resolved.hybrid_layer_pattern.startswith("GEGEGE*EGEGEGE*E/")
    assert resolved.pipeline_model_parallel_layout.input_data == f"E{'t' * 6}|{'t' * 10}mL"


def test_counting_the_ends_works_on_a_model_with_paired_positions():
    changes = {"model.num_layers": 10, PP: 2, VP: 2, CHUNKS: None}
    changes |= {f"model.account_for_{end}_in_pipeline_split": True for end in ("embedding", "loss")}
    layout = start(edited(QWEN35, changes)).model.pipeline_model_parallel_layout
    assert layout.input_data == "Etttt|tttttt|tttttt|ttttmL"


def test_fewer_layers_shorten_the_linear_attention_schedule():
    assert (
        start(edited(NEXT, {"model.num_layers": 8})).model.linear_attention_freq == [1, 1, 1, 0] * 2
    )


def test_a_second_spelling_takes_effect():
    resolved = start(
        edited(LLAMA_8B, {"ddp.grad_reduce_in_fp32": True, "dataset.seq_length": 2048})
    )
    assert resolved.ddp.grad_reduce_in_fp32 is True
    assert resolved.model.seq_length == resolved.dataset.seq_length == 2048
    assert (
        start(edited(QWEN_30B, {"ddp.overlap_grad_reduce": False})).ddp.overlap_grad_reduce is False
    )


def test_fsdp_shards_unless_told_otherwise():
    resolved = start(edited(LLAMA_8B, {"ddp.use_megatron_fsdp": True}))
    assert resolved.ddp.data_parallel_sharding_strategy == "optim_grads_params"


def test_tp_overlap_is_dropped_where_the_engine_would_refuse_it():
    from megatron.core.models.hybrid.hybrid_model import layer_utils

    name = "nemotron_3_5_lightning_pretrain_16gpu_h100_bf16"
    config = edited(name, {TP: 2, "model.sequence_parallel": True})
    assert [problem.code for problem in check(config)] == ["tp-overlap-dropped"]
    model = start(config).model
    assert model.tp_comm_overlap is False
    model.tp_comm_overlap = True
    with pytest.raises(ValueError, match="MTP"):
        layer_utils.validate_tp_comm_overlap(model, "", has_mtp=True)


def test_pass_through_reaches_any_section():
    words = [
        "+model.moe_z_loss_coeff=1e-3",
        "+mixed_precision.autocast_dtype=float16",
        "+profiling.use_nsys_profiler=true",
        "+straggler.log_straggler=true",
        "+comm_overlap.tp_comm_bootstrap_backend=gloo",
    ]
    resolved = start(edited(SUPER_B300, parse_overrides(words)))
    assert resolved.model.moe_z_loss_coeff == 0.001
    assert resolved.profiling.use_nsys_profiler is resolved.straggler.log_straggler is True
    assert resolved.comm_overlap.tp_comm_bootstrap_backend == "gloo"
    assert resolved.model.autocast_dtype is torch.float16
    nested = edited(SFT, {"+dataset.offline_packing_specs.num_tokenizer_workers": 4})
    assert start(nested).dataset.offline_packing_specs.num_tokenizer_workers == 4


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("+model.moe_z_loss_coef", "no such setting; did you mean moe_z_loss_coeff"),
        ("+nowhere.thing", "no section nowhere"),
        ("+model.fp8_margin", "overwritten at start-up by mixed_precision.fp8_margin"),
        ("+optimizer.loss_scale", "overwritten at start-up by mixed_precision.loss_scale"),
        ("+model.tp_comm_bootstrap_backend", "overwritten at start-up by comm_overlap"),
        ("+scheduler.lr_warmup_steps", "a value that Bridge computes"),
    ],
)
def test_pass_through_is_refused_when_it_would_not_take_effect(key, message):
    with pytest.raises(RecipeError, match=re.escape(message)):
        to_bridge(edited(QWEN_30B, {key: 1}))


@pytest.mark.parametrize(
    "name", [r.name for gpu in ("h100", "gb300") for r in registry.find(gpu=gpu)]
)
def test_recipes_start_as_real_training_runs(name):
    config = for_training(
        registry.get(name), f"{ANY_FOLDER}/on-the-cluster", steps=2000, checkpoint_dir=ANY_FOLDER
    )
    resolved = start(config)
    assert resolved.train.train_iters == resolved.scheduler.lr_decay_iters == 2000
    assert resolved.checkpoint.save == resolved.checkpoint.load == ANY_FOLDER
    assert resolved.rerun_state_machine.check_for_nan_in_loss
    assert not resolved.model.moe_router_force_load_balancing
    assert "Mock" not in type(resolved.dataset).__name__
    assert ANY_FOLDER in repr(resolved.dataset)


def test_the_tutorials_model_of_no_shipped_family_starts():
    module = {"__name__": "tutorial"}
    exec(manual.files_of("docs/plugins.md")["perf_recipes_exaone.py"], module)
    resolved = start(module["exaone_1b_pretrain_8gpu_h100_bf16_config"]())
    assert (resolved.model.num_layers, resolved.model.ffn_hidden_size) == (30, 4096)


@pytest.mark.parametrize("depth", [0, None])
def test_multi_token_prediction_can_be_switched_off(depth):
    model = start(edited(SUPER_B300, {"model.mtp_num_layers": depth})).model
    assert not (bool(model.mtp_num_layers))
    assert "/" not in model.hybrid_layer_pattern


def test_a_null_dimension_does_not_become_hugging_faces_default():
    assert start(edited(QWEN_30B, {"model.num_query_groups": None})).model.num_query_groups == 32
    with pytest.raises(RecipeError, match="linear_attention_freq cannot be null"):
        to_bridge(edited(NEXT, {"model.linear_attention_freq": None}))


@pytest.mark.parametrize("name", [LLAMA_8B, QWEN_30B])
def test_a_vocabulary_that_tp_does_not_divide_builds_once_it_is_padded(name):
    changes = {TP: 4, "model.sequence_parallel": True, "model.should_pad_vocab": False}
    config = edited(name, changes | {"model.vocab_size": 32001, "tokenizer.vocab_size": 32001})
    with pytest.raises(AssertionError, match="32001 is not divisible by 4"):
        start(config)
    (problem,) = [problem for problem in check(config) if problem.is_error]
    config.update(problem.remedies[0])
    assert start(config).model.vocab_size == 32256


@pytest.mark.parametrize(("recipe", "key", "value", "code"), HF_EDITS)
def test_the_engine_refuses_or_ignores_the_hugging_face_values_that_check_says(
    recipe, key, value, code
):
    def built(config):
        with job(config):
            values = flatten(to_bridge(config).model)
        return {name: str(setting) for name, setting in values.items() if "hf_text" not in name}

    config = edited(recipe, {f"model.hf_config.{key}": value})
    if code == REFUSED:
        with pytest.raises((RecipeError, ValueError), match=r"(?i)cannot build|unsupported"):
            built(config)
    elif code == IGNORED:
        assert built(config) == built(registry.get(recipe))
    else:
        assert start(config)


@pytest.mark.parametrize(
    "name",
    {tuple(registry.get(n).passthrough) or n.split("_")[0]: n for n in registry.names()}.values(),
)
def test_a_rehearsal_starts(cli, name):
    words = (name, "checkpoint.pretrained_checkpoint=/weights", "--rehearse", "--out", "job")
    assert cli("launch", *words).exit_code == 0
    config = load("job/config.yaml")
    config.checkpoint.pretrained_checkpoint = None
    assert start(config).model.num_layers == 4 * config.model.positions_per_layer


@pytest.mark.parametrize(
    ("values", "changes", "expected"),
    [
        ({"sliding_window": 1024}, {}, (1023, 0)),
        ({"sliding_window": 1024}, {"model.window_size": None}, None),
        ({"sliding_window": None}, {}, None),
        ({}, {}, (4095, 0)),  # Transformers' default.
    ],
)
def test_the_engine_builds_the_window_that_the_config_has(values, changes, expected):
    shape = {
        "architectures": ["MistralForCausalLM"],
        "model_type": "mistral",
        "dtype": "bfloat16",
        "num_hidden_layers": 2,
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_attention_heads": 8,
        "num_key_value_heads": 8,
        "vocab_size": 32000,
    }
    config = registry.from_hf(shape | values)
    config.update(changes)
    window = start(config).model.window_size
    assert (window and tuple(window)) == expected


def test_the_engine_pads_hybrideps_scheduled_packs_by_itself_only_without_graphs():
    config = registry.get("deepseek_v4_pro_pretrain_256gpu_gb300_fp8mx")
    config.model.moe_megakernel_backend = None
    (leftover,) = [problem for problem in check(config) if problem.code == "expert-megakernel"]
    config.update(leftover.remedies[0])
    padded = config.copy()
    padded.update({"+model.moe_hybridep_pad_uneven_dispatch_inputs": True})
    with job(padded):
        unpadded = to_bridge(padded)  # The hand-off itself refuses the config without it.
        unpadded.model.moe_hybridep_pad_uneven_dispatch_inputs = False
        with pytest.raises(ValueError, match="sequence_packing with HybridEP"):
            cpu_engine.start(unpadded, config.cluster.num_gpus)
    config.model.cuda_graph_impl, config.model.cuda_graph_modules = "none", []
    config.model.mhc_recompute_attn_cuda_graph_split = False
    assert start(config).model.moe_hybridep_pad_uneven_dispatch_inputs
