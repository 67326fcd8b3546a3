"""GLM, DeepSeek V4, and the kinds of layer that they add."""

import pytest

from perf_recipes import RecipeError, parse_overrides, registry
from perf_recipes_megatron.bridge import engine_settings
from perf_recipes_planner import budget, estimate, plan
from perf_recipes_preflight import (
    Layout,
    check,
    chunk_sizes,
    for_engine,
    for_task,
    for_training,
    move,
    with_weights,
)
from reference import CHUNKS, CP, DEEPSEEK, MODELS, PP, TP, edited

GLM = "glm52_sft_192gpu_gb200_bf16"
FLASH = "deepseek_v4_flash_pretrain_128gpu_b200_fp8mx"
PRO = "deepseek_v4_pro_pretrain_256gpu_gb300_bf16"
LONG_PRO = "deepseek_v4_pro_pretrain_256gpu_gb300_fp8mx"
# Transformers' counts, which leave out multi-token prediction.
PARAMETERS = {
    "zai-org/GLM-4.5-Air": 106_852_245_504,
    "zai-org/GLM-4.7-Flash": 29_943_390_976,
    "zai-org/GLM-5.1": 743_911_199_232,
    "zai-org/GLM-5.2": 743_377_000_704,
    "deepseek-ai/DeepSeek-V4-Flash": 284_332_230_231,
    "deepseek-ai/DeepSeek-V4-Pro": 1_572_997_179_491,
}
SELECTIVE = "model.recompute_granularity=selective model.recompute_num_layers=null"
UP_PROJ = f"{SELECTIVE} model.recompute_modules=[mla_up_proj]"
OLD = "cluster.engine=0.6"
REAL = "dataset.data_path=/corpus checkpoint.save=/run"
DENSE_LOSS = "model.dsa_indexer_use_sparse_loss=false"


def codes(config):
    return {problem.code for problem in check(config)}


def from_hf(model_id, **changes):
    return registry.from_hf(MODELS[model_id] | changes)


@pytest.mark.parametrize("model_id", PARAMETERS)
def test_parameters_are_transformers(model_id):
    config = from_hf(model_id, num_nextn_predict_layers=0)
    assert estimate(config).parameters == pytest.approx(PARAMETERS[model_id], rel=1e-5)


def test_the_prediction_layer_completes_the_count_of_a_checkpoint():
    repeated = 2 * 154_880 * 2048  # The files repeat the embedding and the head for that layer.
    parameters = estimate(from_hf("zai-org/GLM-4.7-Flash")).parameters
    assert parameters == pytest.approx(31_221_488_576 - repeated, rel=1e-5)


@pytest.mark.parametrize("model_id", PARAMETERS)
def test_a_published_config_has_no_problem(model_id):
    assert check(from_hf(model_id)) == []


@pytest.mark.parametrize(
    ("model_id", "trait"),
    [
        ("zai-org/GLM-5.1", "sparse attention"),
        ("deepseek-ai/DeepSeek-V4-Flash", "compressed attention with real routing"),
    ],
)
def test_an_estimate_says_that_these_kinds_rest_on_one_source_and_have_missed(model_id, trait):
    config = from_hf(model_id)
    config.model.moe_router_force_load_balancing = False
    result = estimate(config)
    assert trait in result.from_one_source
    assert result.speed_error > 0.65  # The furthest that a fitted run is from its estimate.
    assert f"estimates with {trait} missed" in result.remarks[0]


def test_misses_that_were_all_too_fast_widen_only_the_slow_end():
    config = from_hf("deepseek-ai/DeepSeek-V4-Flash")
    config.model.moe_router_force_load_balancing = False
    result = estimate(config)
    lowest, highest = (end / result.tokens_per_second_per_gpu for end in result.speed_range)
    assert lowest < 1 / 2.47  # The furthest miss was 147% too fast.
    assert 1 < highest < 1.65
    assert "only the slow end" in result.remarks[0]
    real_run = budget(config, 1e12)
    assert real_run.days_range[0] > real_run.days_by_part.training / 1.65


@pytest.mark.parametrize("name", ["glm51_sft_416gpu_h100_bf16", "glm52_sft_416gpu_h100_bf16"])
def test_the_glm_recipes_that_nvidia_ships_for_h100_fit(name):
    assert estimate(registry.get(name)).fits


@pytest.mark.parametrize(
    ("model_id", "dense_width", "layers"),
    [("zai-org/GLM-5.1", 64 * 256, 78), ("deepseek-ai/DeepSeek-V4-Flash", 64 * 512, 43)],
)
def test_attention_to_128k_tokens_costs_a_fraction_of_the_dense_form(model_id, dense_width, layers):
    short, long = from_hf(model_id), from_hf(model_id)
    long.model.seq_length = 131_072
    added_by_dense_attention = 6 * dense_width * layers * (131_072 - 4096)
    before, after = estimate(short), estimate(long)
    assert 0 < after.flops_per_token - before.flops_per_token < added_by_dense_attention / 10
    # Dense attention would need several times the rest of the step.
    assert after.tokens_per_second_per_gpu > before.tokens_per_second_per_gpu / 2


def test_the_indexers_are_read_from_a_list_of_layers():
    types = ["full"] * 2 + ["shared", "shared", "full"] * 2
    model = from_hf("zai-org/GLM-5.1", num_hidden_layers=8, indexer_types=types).model
    assert ["indexer" in layer for layer in model.layers] == [name == "full" for name in types]


@pytest.mark.parametrize(
    ("model_id", "changes", "cause"),
    [
        ("zai-org/GLM-5.1", {"indexer_types": ["full", "shared", "full", "full"]}, "even intervals"),
        ("zai-org/GLM-5.1", {"mlp_layer_types": ["sparse", "dense"]}, "dense layers first"),
        ("deepseek-ai/DeepSeek-V4-Flash", {"compress_ratios": None}, "needs compress_ratios"),
        ("deepseek-ai/DeepSeek-V4-Flash", {"layer_types": ["full_attention"]}, "full_attention"),
    ],
)  # fmt: skip
def test_layers_that_cannot_be_built_are_refused(model_id, changes, cause):
    with pytest.raises(RecipeError, match=cause):
        from_hf(model_id, **changes)


def test_deepseek_v4_is_read_in_the_keys_that_transformers_saves():
    published = MODELS["deepseek-ai/DeepSeek-V4-Flash"]
    dropped = ("compress_ratios", "num_hash_layers", "qk_rope_head_dim", "rope_scaling")
    names = {0: "sliding", 4: "compressed_sparse", 128: "heavily_compressed"}
    saved = {key: value for key, value in published.items() if key not in dropped} | {
        "layer_types": [f"{names[ratio]}_attention" for ratio in published["compress_ratios"][:43]],
        "mlp_layer_types": ["hash_moe"] * 3 + ["moe"] * 40,
        "partial_rotary_factor": 0.125,
        "rope_parameters": {
            "main": {"rope_type": "default", "rope_theta": 10000},
            "compress": published["rope_scaling"] | {"rope_theta": 160000},
        },
    }
    model, expected = registry.from_hf(saved).model, registry.from_hf(published).model
    assert model.layers == expected.layers
    assert model.qk_pos_emb_head_dim == 64
    assert model.hf_config["rope_scaling"] == published["rope_scaling"]


@pytest.mark.parametrize(
    ("recipe", "words", "code"),
    [
        (GLM, f"{CHUNKS}=null", "chunk-start"),
        (GLM, f"{CHUNKS}=Et*14|(t*16|)*4,mL", "sparse-stages"),
        (GLM, "model.dsa_indexer_n_heads=null", "sparse-settings"),
        (GLM, "model.apply_rope_fusion=true", "sparse-switches"),
        (GLM, "model.cp_comm_type=p2p", "sparse-switches"),
        (GLM, "mixed_precision=fp8mx", "sparse-precision"),
        (GLM, f"{SELECTIVE} model.recompute_modules=[core_attn]", "sparse-recompute"),
        (GLM, "model.dsa_kernel_backend=none", "sparse-kernel"),
        (GLM, "cluster.gpu=a100", "sparse-gpu"),
        (GLM, f"{OLD} {UP_PROJ} mixed_precision=fp8cs", "sparse-recompute"),
        (GLM, f"{OLD} {UP_PROJ} mixed_precision=nvfp4", "sparse-recompute"),
        (GLM, f"{OLD} {TP}=2 peft=lora peft.target_modules=[linear_kv_up_proj]", "sparse-lora"),
        (GLM, f"{OLD} {TP}=2 peft=lora peft.target_modules=['*.1.*_up_proj']", "sparse-lora"),
        (GLM, f"{REAL} model.dsa_indexer_loss_coeff=0", "indexer-untrained"),
        (PRO, f"{REAL} model.dsa_indexer_loss_coeff=null", "indexer-untrained"),
        (PRO, "cluster.gpu=a100", "sparse-gpu"),
        (PRO, f"cluster.gpu=h20 {DENSE_LOSS}", "compressed-indexer-loss"),
        (FLASH, f"{TP}=2 model.sequence_parallel=true", "compressed-with-tp"),
        (FLASH, f"{CP}=2", "compressed-with-cp"),
        (LONG_PRO, "model.attention_cp_layout=zigzag", "compressed-with-cp"),
        (LONG_PRO, "model.dsa_kernel_backend=none", "compressed-packs"),
        (FLASH, "model.output_projection_groups=7", "compressed-shapes"),
        (FLASH, "model.mla_down_proj_fusion=true", "compressed-switches"),
        (FLASH, "model.recompute_modules=[mhc]", "hyper-graphs"),
        (LONG_PRO, "model.recompute_modules=[mla_up_proj]", "hyper-graph-split"),
        (LONG_PRO, "model.cpu_offloading=true", "hyper-graph-offload"),
        (PRO, "model.cuda_graph_impl=transformer_engine", "hyper-graph-experts"),
        (LONG_PRO, "+model.sequence_packing_scheduler=null", "compressed-graphs"),
        (PRO, "model.recompute_modules=[mhc,mlp]", "hyper-recompute"),
        (PRO, "model.use_fused_mhc=true", "hyper-fusion"),
        (FLASH, "model.moe_num_hash_layers=12", "chunk-start"),
        (FLASH, "model.vocab_size=131072", "hash-table"),
        (FLASH, "model.moe_num_hash_layers=44", "hash-layers"),
        (FLASH, f"{CHUNKS}=E|t*15|t*14|t*14mL", "hash-stage"),
        (PRO, "comm_overlap.overlap_moe_expert_parallel_comm=true", "hash-overlap"),
    ],
)
def test_their_rules_fire_and_their_fixes_work(recipe, words, code):
    config = edited(recipe, parse_overrides(words.split()))
    (problem,) = [problem for problem in check(config) if problem.code == code]
    config.update(problem.remedies[0])
    assert code not in codes(config)


@pytest.mark.parametrize(
    ("recipe", "words", "code"),
    [
        (GLM, f"{OLD} {UP_PROJ}", "sparse-recompute"),
        (GLM, f"{TP}=2 peft=lora peft.target_modules=[linear_kv_up_proj]", "sparse-lora"),
        (GLM, f"{OLD} {TP}=2 peft=lora peft.target_modules=[linear_q_up_proj]", "sparse-lora"),
        (GLM, REAL, "indexer-untrained"),  # Bridge gives GLM-5's indexer a loss.
        (PRO, "model.dsa_indexer_loss_coeff=0", "indexer-untrained"),
        (PRO, f"{REAL} model.dsa_indexer_loss_coeff=0 checkpoint.pretrained_checkpoint=/w", "indexer-untrained"),
        (PRO, DENSE_LOSS, "compressed-indexer-loss"),
    ],
)  # fmt: skip
def test_their_rules_spare_what_the_engine_does_right(recipe, words, code):
    assert code not in codes(edited(recipe, parse_overrides(words.split())))


def test_deepseek_v4_from_its_config_teaches_its_indexer_as_the_recipes_do():
    model = from_hf("deepseek-ai/DeepSeek-V4-Flash").model
    assert model.dsa_indexer_loss_coeff == 0.01
    assert model.dsa_indexer_use_sparse_loss


@pytest.mark.parametrize("task", ["pretrain", "sft"])
@pytest.mark.parametrize("model_id", ["zai-org/GLM-5.1", "deepseek-ai/DeepSeek-V4-Flash"])
def test_on_ampere_attention_is_unfused_and_no_fix_names_cudnn(model_id, task):
    (problem,) = check(for_task(move(from_hf(model_id), "a100"), task))
    assert problem.code == "sparse-kernel"
    assert not problem.remedies


@pytest.mark.slow
def test_a_plan_for_lora_on_bridge_0_6_has_no_tp_and_keeps_its_targets():
    config = for_task(for_engine(from_hf("zai-org/GLM-5.1"), "0.6"), "lora")
    candidates = plan(config, 64, "gb300", top=20).candidates
    assert {Layout.of(each.config).tp for each in candidates} == {1}
    assert all(each.config.peft == config.peft for each in candidates)


def test_bridge_0_6_lacks_compressed_attention():
    assert "compressed-engine" in codes(edited(PRO, {"cluster.engine": "0.6"}))


@pytest.mark.slow
def test_a_plan_begins_each_stage_at_a_layer_with_an_indexer():
    config = from_hf("zai-org/GLM-5.2")
    config.update({"cluster.gpu": "gb300", "cluster.num_gpus": 256, "train.global_batch_size": 512})
    config.update({PP: 8})
    candidates = plan(config, top=5).candidates
    assert candidates
    for candidate in candidates:
        sizes = chunk_sizes(candidate.config.model, Layout.of(candidate.config))
        starts = {sum(sizes[:number]) for number in range(len(sizes))}
        assert starts <= {0, 1, *range(2, 78, 4)}


@pytest.mark.parametrize("name", [LONG_PRO, "deepseek_v4_flash_pretrain_128gpu_vrnvl72_fp8mx"])
def test_fine_tuning_a_benchmark_trains_the_published_model(name):
    config = for_training(with_weights(for_task(registry.get(name), "sft"), "/weights"), "/data")
    passed = engine_settings(config)["passthrough"]
    assert config.model.csa_compress_rotary_base == 160_000
    assert passed.get("model.activation_func_clamp_value", 10.0) == 10.0
    assert not {"model.rotary_scaling_factor", "dataset.provider"} & passed.keys()
    assert "checkpoint.save_optim" not in passed


@pytest.mark.slow
def test_a_plan_whose_long_sequences_cannot_be_split_names_a_length_that_fits(cli):
    words = ("plan", LONG_PRO, "--data", "/corpus")
    refusal = cli(*words).stderr
    assert "nothing fits" in refusal
    assert "compressed-with-cp" not in refusal
    assert refusal.split()[-1].startswith("model.seq_length=")
    assert cli(*words, refusal.split()[-1]).exit_code == 0


@pytest.mark.parametrize(("recipe", "is_said"), [(FLASH, True), (DEEPSEEK, False)])
def test_an_estimate_says_if_no_run_has_measured_the_memory_of_its_layers(recipe, is_said):
    remarks = estimate(registry.get(recipe)).remarks
    assert any("memory's band may not hold" in remark for remark in remarks) == is_said


def test_recomputed_chunks_are_activations_and_only_the_last_stage_has_logits():
    *others, last = estimate(registry.get("glm52_sft_416gpu_h100_bf16")).stages
    assert {stage.logit_bytes for stage in others} == {0}
    assert last.logit_bytes > 0
