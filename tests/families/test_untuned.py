"""The architectures that have no tuned recipes, and the refusal of those that no family has."""

import json
from pathlib import Path

import pytest

from perf_recipes import RecipeError, load, registry
from perf_recipes_megatron.translate.flags import export
from perf_recipes_megatron.translate.hugging_face import hf_shape
from perf_recipes_planner import estimate
from perf_recipes_preflight import check, for_training, move
from reference import CP, MODELS, PARAMETERS, TP

MISTRAL, WINDOWED = "mistralai/Mistral-7B-Instruct-v0.3", "mistralai/Mistral-7B-v0.1"
GEMMA, WITH_TOWER = "google/gemma-3-1b-it", "google/gemma-3-27b-it"
MINIMAX, OLMOE = "MiniMaxAI/MiniMax-M2.5", "allenai/OLMoE-1B-7B-0924"
QWEN35 = "Qwen/Qwen3.5-35B-A3B (text)"
YARN = {"rope_type": "yarn", "factor": 4.0}


def config_of(model_id, values=None, changes=None):
    config = registry.from_hf(MODELS[model_id] | (values or {}))
    config.update(changes or {})
    return config


def layers_without_a_window(model):
    return [number for number, layer in enumerate(model.layers, 1) if "attention" in layer]


@pytest.mark.parametrize("model_id", [MISTRAL, WINDOWED, GEMMA, WITH_TOWER, MINIMAX, OLMOE])
def test_the_parameters_are_those_that_transformers_builds(model_id):
    assert estimate(config_of(model_id)).parameters == sum(PARAMETERS[model_id].values())


def test_text_only_qwen35_lacks_just_the_tower():
    parts = PARAMETERS["Qwen/Qwen3.5-35B-A3B"]
    expected = parts["language_model"] + parts["mtp"]
    assert estimate(config_of(QWEN35)).parameters == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("model_id", [WINDOWED, GEMMA, WITH_TOWER, MINIMAX, OLMOE, QWEN35])
def test_a_plan_is_saved_whole_and_launches(cli, model_id):
    Path("config.json").write_text(json.dumps(MODELS[model_id]))
    planned = cli("plan", "--hf-config", "config.json", "--gpus", 256, "--save", "planned.yaml")
    assert planned.exit_code == 0, planned.output
    assert load("planned.yaml").model.layers == config_of(model_id).model.layers
    launched = cli("launch", "planned.yaml", "--container", "/nemo.sqsh", "--out", "job")
    assert launched.exit_code == 0, launched.output


def test_what_gemmas_config_leaves_out_has_transformers_defaults():
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024}  # fmt: skip
    model = config_of(WITH_TOWER, {"text_config": text}).model
    assert model.num_attention_heads == 8
    assert model.num_query_groups == 4
    assert model.head_size == 256
    assert model.vocab_size == 262_208
    assert model.share_embeddings_and_output_weights
    assert layers_without_a_window(model) == [6, 12, 18, 24, 30]


def test_gemma_is_read_as_transformers_5_saves_it():
    old = ("rope_theta", "rope_local_base_freq", "rope_scaling", "sliding_window_pattern")
    values = {key: value for key, value in MODELS[GEMMA].items() if key not in old}
    values["_sliding_window_pattern"] = 6
    values["layer_types"] = (["sliding_attention"] * 3 + ["full_attention"]) * 6 + ["sliding_attention"] * 2  # fmt: skip
    values["rope_parameters"] = {
        "sliding_attention": {"rope_type": "default", "rope_theta": 20_000},
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500_000},
    }
    config = registry.from_hf(values)
    assert not check(config)
    assert layers_without_a_window(config.model) == [4, 8, 12, 16, 20, 24]
    assert config.model.hf_config["rope_local_base_freq"] == 20_000
    assert config.model.hf_config["rope_theta"] == 500_000
    assert config.model.hf_config["rope_scaling"] == {"rope_type": "linear", "factor": 8.0}


@pytest.mark.parametrize(
    ("model_id", "values", "changes", "code"),
    [
        (MINIMAX, {}, {TP: 2, "model.sequence_parallel": True}, "projection-norm-split"),
        (OLMOE, {}, {TP: 2, "model.sequence_parallel": True}, "projection-norm-split"),
        (OLMOE, {"num_key_value_heads": 4}, {}, "projection-norm-keys"),
        (OLMOE, {"clip_qkv": 8.0}, {}, "hf-value-ignored"),
        (OLMOE, {"norm_topk_prob": True}, {}, "hf-value-ignored"),
        (GEMMA, {"final_logit_softcapping": 30.0}, {}, "hf-value-ignored"),
        (GEMMA, {"rope_scaling": YARN}, {}, "hf-value-ignored"),
        (GEMMA, {"sliding_window": None}, {}, "gemma-windows"),
        (GEMMA, {"layer_types": ["full_attention"] + ["sliding_attention"] * 25}, {}, "gemma-windows"),
        (GEMMA, {"tie_word_embeddings": False}, {}, "gemma-weights"),
        (GEMMA, {}, {"model.bias_activation_fusion": True}, "gemma-fusions"),
        (WITH_TOWER, {}, {CP: 2}, "image-mask-split"),
        (WITH_TOWER, {}, {"model.attention_backend": "flash"}, "image-mask-kernel"),
        (WITH_TOWER, {}, {"model.cuda_graph_impl": "transformer_engine"}, "image-mask-graphs"),
        (MISTRAL, {"rope_scaling": YARN}, {"cluster.engine": "0.6"}, "engine-lacks"),
        (MISTRAL, {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}, {}, "hf-value-ignored"),
    ],
)  # fmt: skip
def test_what_the_engine_would_build_wrongly_is_named(model_id, values, changes, code):
    assert code in [problem.code for problem in check(config_of(model_id, values, changes))]


@pytest.mark.parametrize("model_id", [GEMMA, WINDOWED, QWEN35])
def test_layer_types_that_are_no_list_are_refused(model_id):
    with pytest.raises(RecipeError, match="layer_types must be a list"):
        config_of(model_id, {"layer_types": 1.5})


@pytest.mark.parametrize("model_id", [GEMMA, MINIMAX, OLMOE, QWEN35])
def test_megatron_lms_flags_do_not_pass_for_bridges_own_layers(model_id):
    with pytest.raises(RecipeError, match="code of its own"):
        export(config_of(model_id))


@pytest.mark.parametrize(
    ("architectures", "model_type", "reason"),
    [
        (["MixtralForCausalLM"], "mixtral", "Megatron Bridge itself lacks it, in 0.6 and 0.8"),
        (["Phi3ForCausalLM"], "phi3", "Megatron Bridge itself lacks it"),
        (["Exaone4ForCausalLM"], "exaone4", "has it, in 0.6 and 0.8; only perf-recipes lacks it"),
        (["LLaDAModelLM"], "llada", "has it, in 0.6 and 0.8; only perf-recipes lacks it"),
        (["Gemma2ForCausalLM"], "gemma2", r"(?s)has it in 0.6, .* not in 0.8.*--engine 0.6"),
        (["Qwen4ExpForCausalLM"], "qwen4_exp", r"has it in 0.8, .* not in 0.6"),
        (["MistralForCausalLM"], "other", '"model_type": "mistral"'),
        (None, "mixtral", "names no architecture, and no installed family .* 'mixtral'"),
        (None, None, 'neither "architectures" nor "model_type"'),
    ],
)
def test_a_refusal_says_who_lacks_the_model(architectures, model_type, reason):
    with pytest.raises(RecipeError, match=reason):
        registry.from_hf({"architectures": architectures, "model_type": model_type})


@pytest.mark.parametrize("model_id", ["Qwen/Qwen3.5-27B (text)", "allenai/OLMoE-1B-7B-0924"])
def test_a_config_without_architectures_is_known_by_its_model_type(model_id):
    values = {key: value for key, value in MODELS[model_id].items() if key != "architectures"}
    assert registry.from_hf(values) == registry.from_hf(MODELS[model_id])


def test_tp_leaves_each_rank_the_whole_of_gemmas_tower():
    """Two more layers in the tower cost the same on four ranks of TP as on two."""

    def added_bytes(tp):
        changes = {TP: tp, "model.freeze_vision_model": False, "train.micro_batch_size": 1}
        config = config_of(WITH_TOWER, changes=changes)
        before = estimate(config).stages[0].activation_bytes
        config.model.vision_num_layers += 2
        return estimate(config).stages[0].activation_bytes - before

    assert added_bytes(2) > 0
    assert added_bytes(4) == pytest.approx(added_bytes(2))


def codes_on(gpu, model_id, changes):
    config = move(config_of(model_id), gpu)
    config.update(changes)
    return {problem.code for problem in check(config)}


@pytest.mark.parametrize(
    ("gpu", "backend", "codes"),
    [
        ("h100", None, set()),
        ("b200", "flash", set()),
        ("b300", None, {"attention-kernel"}),
        ("gb300", "flash", {"attention-kernel"}),
        ("vrnvl72", "flash", {"attention-kernel"}),
        ("b300", "auto", {"unfused-attention"}),
    ],
)
def test_flash_attention_lacks_gemmas_heads_with_a_window_on_some_gpus(gpu, backend, codes):
    assert codes_on(gpu, GEMMA, {"model.attention_backend": backend}) == codes


def test_gemma_leaves_the_choice_of_kernel_to_transformer_engine():
    assert config_of(GEMMA).model.attention_backend == "auto"


@pytest.mark.parametrize(
    ("gpu", "backend", "is_refused"),
    [("h100", "auto", True), ("b200", None, True), ("b200", "auto", False)],
)
def test_fp8_attention_with_a_window_needs_cudnn_on_blackwell(gpu, backend, is_refused):
    changes = {"mixed_precision": "fp8cs", "mixed_precision.fp8_dot_product_attention": True}
    codes = codes_on(gpu, GEMMA, changes | {"model.attention_backend": backend})
    assert ("fp8-attention" in codes) == is_refused


@pytest.mark.parametrize("tp", [1, 4])
def test_every_rank_builds_the_whole_masks_for_images(tp):
    """PyTorch on a CPU peaks at 21 bytes for each pair of tokens as it runs the engine's code."""
    changes = {TP: tp, "model.seq_length": 131_072, "train.micro_batch_size": 1}
    changes |= {"model.recompute_granularity": "full", "model.recompute_method": "uniform"}
    found = estimate(config_of(WITH_TOWER, changes=changes | {"model.recompute_num_layers": 1}))
    stage = found.stages[0]
    assert stage.activation_bytes + stage.logit_bytes == pytest.approx(21 * 131_072**2)
    assert any("only if cuDNN has a kernel" in remark for remark in found.remarks)


@pytest.mark.parametrize("window", [None, 4096])
def test_graphs_of_attention_drop_yarn_with_or_without_a_window(window):
    changes = {"model.cuda_graph_impl": "transformer_engine", "model.cuda_graph_modules": ["attn"]}
    config = config_of(WINDOWED, {"rope_scaling": YARN, "sliding_window": window})
    config = for_training(config, data=["/corpus"], tokenizer="/tokenizer")
    config.update(changes)
    assert any("without positions" in problem.message for problem in check(config))


def test_weights_must_have_the_heads_of_a_model_whose_layers_all_have_a_window():
    expected = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    assert expected.items() <= hf_shape(config_of(WINDOWED)).items()


def test_weights_alone_name_the_model(cli):
    Path("model").mkdir()
    assert "add --hf-config" in cli("check", "--weights", "model").stderr
    Path("model/config.json").write_text(json.dumps(MODELS[MISTRAL]))
    words = ["--weights", "model", "train.global_batch_size=16"]
    assert cli("show", *words).stdout == cli("show", "--hf-config", "model", *words).stdout != ""


def test_weights_that_launch_cannot_see_give_the_image_processor(cli):
    Path("config.json").write_text(json.dumps(MODELS[WITH_TOWER]))
    words = ["--hf-config", "config.json", "--task", "lora", "--weights", "/models/gemma"]
    words += ["--data", "/data/alpaca.json", "--container", "/nemo.sqsh", "--out", "job"]
    launched = cli("launch", *words, "--gpus", 8, f"{TP}=8")
    assert launched.exit_code == 0, launched.output
    job = json.loads(Path("job/job.json").read_text())
    assert job["settings"]["dataset"]["hf_processor_path"] == "/models/gemma"
    assert job["downloads"] == []
    assert job["own_processor"] == "google/gemma-3-4b-it"
