import itertools

import pytest

from perf_recipes import RecipeError, known_gpus, registry
from perf_recipes_preflight import (
    ConfigError,
    Layout,
    balanced_split,
    check,
    chunk_sizes,
    for_task,
    for_training,
    layout_is_valid,
    move,
    scale,
    settle,
)
from reference import (
    CP,
    GPT_OSS,
    LLAMA_8B,
    LLAMA_70B,
    LORA,
    QWEN_30B,
    QWEN_235B,
    SUPER_B300,
    edited,
    new_codes,
    one_recipe_per_model,
)


@pytest.mark.parametrize("name", registry.names())
def test_scaling_keeps_the_samples_per_replica(name):
    config = registry.get(name)
    scaled = scale(config, 3 * config.cluster.num_gpus)
    assert Layout.of(scaled).micro_batches == Layout.of(config).micro_batches
    changed = {"cluster.num_gpus", "train.global_batch_size"}
    if "validation.eval_global_batch_size" in config.passthrough:
        changed.add("+validation.eval_global_batch_size")
    assert set(config.diff(scaled)) == changed
    assert (new_codes(scaled, name), config) == (set(), registry.get(name))


@pytest.mark.parametrize(
    ("name", "count", "nearest"),
    [
        (QWEN_235B, 384, "256, 512"),
        (QWEN_235B, 64, "256"),
        (LLAMA_8B, 12, "8, 16"),
        (LLAMA_8B, 5, "4, 6, 8"),
    ],
)
def test_a_count_that_the_layout_cannot_use_names_the_nearest(name, count, nearest):
    with pytest.raises(ConfigError, match=f"The nearest that it can use: {nearest}\\."):
        scale(registry.get(name), count)
    for usable in map(int, nearest.split(", ")):
        assert check(scale(registry.get(name), usable)) == []


@pytest.mark.parametrize("gpu", known_gpus())
@pytest.mark.slow
def test_every_recipe_moves_to_every_gpu_that_has_its_precision(gpu):
    lacking = {"a": ("fp8", "nvfp4"), "h": ("fp8mx", "nvfp4")}  # Ampere and Hopper.
    generation = gpu.removeprefix("g")[0]
    pinned_to_a_domain_of_8 = (
        "deepseek_v3_pretrain_256gpu_b300_fp8mx_large_scale",
        "deepseek_v4_flash_pretrain_128gpu_b200_fp8mx",
    )
    for name in registry.names():
        config = registry.get(name)
        codes, expected = new_codes(move(config, gpu), name), set()
        if any(precision in name for precision in lacking.get(generation, ())):
            expected.add("precision-gpu")
        if generation == "a" and name.startswith(("deepseek_v4", "glm5")):
            expected.add("sparse-kernel")  # Ampere has no fused kernel for their attention.
            if "dataset.provider" in config.passthrough:
                expected.add("compressed-packs")
        if gpu == "gh200":  # Its NVLink joins only four GPUs.
            if config.model.tensor_model_parallel_size > 4:
                expected.add("tp-across-nodes")
            if name in pinned_to_a_domain_of_8:
                expected.add("hybridep-environment")
        assert codes == expected, name


def test_moving_replaces_what_the_new_gpu_cannot_use_unless_it_is_kept():
    config = registry.get("qwen3_next_80b_a3b_pretrain_64gpu_b300_bf16")
    assert move(config, "gb200").model.dispatcher == "hybridep"
    assert (
        move(config, "gb200", keep=["model.moe_flex_dispatcher_backend"]).model.dispatcher
        == "deepep"
    )
    large = registry.get("llama3_70b_pretrain_64gpu_h100_bf16")
    assert move(large, "h200").comm_overlap == large.comm_overlap
    assert move(large, "b200").comm_overlap.tp_comm_overlap_cfg is None


@pytest.mark.parametrize("name", registry.names())
def test_a_real_training_run_has_no_problem_left(name):
    config = registry.get(name)
    # Only packs let compressed attention use CP, and pretraining on real text has none.
    left = {"compressed-with-cp"} if "dataset.provider" in config.passthrough else set()
    assert new_codes(for_training(config, "/data/text"), name) == left


def test_a_real_training_run_drops_what_suits_only_a_benchmark():
    config = for_training(registry.get(SUPER_B300), ["0.7", "/a.bin", "0.3", "/b"], steps=5000)
    assert config.dataset.data_path == ["0.7", "/a", "0.3", "/b"]
    assert (config.scheduler.lr_warmup_iters, config.scheduler.lr_wsd_decay_iters) == (50, 1000)
    assert config.rerun_state_machine.check_for_nan_in_loss
    assert (config.model.graphs_whole_iteration) is False
    assert (config.model.moe_paged_stash) is False
    assert (
        for_training(registry.get(LLAMA_70B), "/a").tokenizer.tokenizer_model
        == "meta-llama/Meta-Llama-3-70B"
    )
    assert (
        for_training(registry.get(QWEN_30B), "/a", tokenizer="/t").tokenizer.hf_tokenizer_kwargs
        == {}
    )
    with pytest.raises(RecipeError, match="one folder"):
        for_training(registry.get(LORA), ["/a", "/b"])
    with pytest.raises(RecipeError, match="--tokenizer"):
        for_training(edited(LLAMA_8B, {"model.hf_model_id": None}), "/a")


@pytest.mark.parametrize("name", one_recipe_per_model())
def test_a_balanced_split_is_valid_and_loses_no_layer(name):
    config = registry.get(name)
    own, model = Layout.of(config), config.model
    virtual = [None, 2, 3] if model.supports_virtual_stages else [None]
    for pp, vp, relief in itertools.product((2, 3, 5, 7), virtual, (0, 2)):
        split = balanced_split(model, pp, vp, relief=relief)
        layout = own._replace(
            num_gpus=pp * 256, global_batch=pp * 4096 * own.micro_batch, pp=pp, vp=vp, **split
        )
        sizes = chunk_sizes(model, layout)
        assert layout_is_valid(model, layout)
        assert (sum(sizes), len(sizes)) == (model.num_layers, pp * (vp or 1))
        # Layers that share an indexer stay together. Otherwise this allows a difference of 1.
        assert (
            max(sizes) - min(sizes[:-1] if relief else sizes) <= 2 * model.dsa_indexer_topk_freq - 1
        )


def test_a_benchmarks_own_batch_for_evaluation_grows_with_its_gpus():
    scaled = scale(registry.get("llama2_70b_lora_4gpu_gb200_fp8ds"), 16)
    assert scaled.passthrough["validation.eval_global_batch_size"] == 16
    assert not [problem for problem in check(scaled) if problem.is_error]


@pytest.mark.parametrize("before", ["p2p", "a2a"])
@pytest.mark.parametrize(("name", "kind"), [(LLAMA_8B, "p2p"), (GPT_OSS, "a2a")])
def test_packs_leave_all_to_all_cp_unless_the_model_needs_it(name, kind, before):
    config = for_task(registry.get(name), "sft")
    config.update({CP: 2, "model.cp_comm_type": before})
    settle(config)
    assert config.model.cp_comm_type == kind
    assert [problem.code for problem in check(config) if problem.is_error] == []
