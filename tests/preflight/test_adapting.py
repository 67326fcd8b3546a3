import itertools

import pytest

from perf_recipes import RecipeError, known_gpus, registry
from perf_recipes_preflight import (
    ConfigError,
    Layout,
    balanced_split,
    check,
    chunk_sizes,
    for_training,
    layout_is_valid,
    move,
    scale,
)
from reference import (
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
    assert set(config.diff(scaled)) == {"cluster.num_gpus", "train.global_batch_size"}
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
    for name in registry.names():
        codes = new_codes(move(registry.get(name), gpu), name)
        lacks_precision = any(precision in name for precision in lacking.get(gpu[0], ()))
        assert codes == ({"precision-gpu"} if lacks_precision else set()), name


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
    assert not new_codes(for_training(registry.get(name), "/data/text"), name)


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
        layout = own._replace(num_gpus=pp * 256, global_batch=pp * 4096, pp=pp, vp=vp, **split)
        sizes = chunk_sizes(model, layout)
        assert layout_is_valid(model, layout)
        assert (sum(sizes), len(sizes)) == (model.num_layers, pp * (vp or 1))
        assert max(sizes) - min(sizes[:-1] if relief else sizes) <= 1
