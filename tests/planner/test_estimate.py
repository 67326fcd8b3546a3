import json
import re

import pytest

from hf_configs import HF_CONFIGS
from perf_recipes import registry
from perf_recipes_planner import estimate, ways_to_fit
from perf_recipes_planner.cost.schedule import Stage, micro_batches_in_flight
from perf_recipes_planner.coverage import thin_traits
from perf_recipes_preflight import ConfigError, check, for_task
from reference import (
    EP,
    ETP,
    GBS,
    GPUS,
    LLAMA_8B,
    LLAMA_70B,
    LORA,
    MBS,
    NANO,
    PARAMETERS,
    PP,
    QWEN35,
    QWEN_30B,
    QWEN_235B,
    RECIPES,
    TP,
    edited,
    trained_parameters,
)

TOO_LARGE = "qwen35_vl_35b_a3b_pretrain_8gpu_b300_bf16"


@pytest.mark.parametrize("name", RECIPES)
def test_parameters_and_flops(name):
    config, row = registry.get(name), RECIPES[name]
    result, model = estimate(config), config.model
    # Some recipes train a smaller vocabulary than their model card has.
    card_vocabulary = model.hf_config.get("text_config", model.hf_config)["vocab_size"]
    unused = 2 * (card_vocabulary - config.vocab_size) * model.hidden_size
    if row["model"] in PARAMETERS and not name.endswith("_proxy"):
        stated = trained_parameters(row["model"])
        assert result.parameters == pytest.approx(stated - unused, rel=1e-3)
    assert result.language_flops_per_token == pytest.approx(
        row.get("language_flops_per_token", 278e9), rel=0.01
    )
    assert (result.flops_per_token > result.language_flops_per_token) == model.has_vision
    assert (result.active_parameters < result.parameters) == model.has_experts
    assert sum(result.time) == pytest.approx(result.step_seconds)
    # That one gives a GPU half a sequence a step, without a whole-step graph, at 35 PFLOP/s.
    assert result.mfu > 0.02 or name == "gpt_oss_20b_pretrain_64gpu_vrnvl72_nvfp4"
    assert result.mfu < 0.8


@pytest.mark.parametrize(
    ("model_id", "billions"),
    [("Qwen/Qwen3-Coder-480B-A35B-Instruct", 480), ("Qwen/Qwen3.5-27B", 27.8), ("Qwen/Qwen3-VL-8B-Instruct", 8.8)],
)  # fmt: skip
def test_parameters_of_models_that_state_only_their_size(model_id, billions):
    result = estimate(registry.from_hf(HF_CONFIGS[model_id]))
    assert result.parameters == pytest.approx(billions * 1e9, rel=0.01)


@pytest.mark.parametrize("model_id", sorted(HF_CONFIGS.keys() & PARAMETERS.keys()))
def test_parameters_of_a_users_own_config(model_id):
    result = estimate(registry.from_hf(HF_CONFIGS[model_id]))
    assert result.parameters == pytest.approx(trained_parameters(model_id), rel=1e-3)


def test_experts_are_sharded_by_ep_and_etp_and_ep_does_not_shrink_their_activations():
    def stage(changes):
        return estimate(
            edited(QWEN_30B, {GPUS: 64, "model.sequence_parallel": True} | changes)
        ).stages[0]

    base = stage({})
    assert base.expert_weight_bytes == 2 * 48 * 8 * 3 * 2048 * 768
    assert stage({TP: 2}).expert_weight_bytes == base.expert_weight_bytes
    assert (
        stage({EP: 32}).expert_weight_bytes
        == stage({ETP: 2}).expert_weight_bytes
        == base.expert_weight_bytes / 2
    )
    assert stage({EP: 32}).activation_bytes == base.activation_bytes


@pytest.mark.parametrize(
    ("changes", "gradient", "optimizer"),
    [
        ({}, 2, 12 / 8),
        ({"optimizer.use_precision_aware_optimizer": True}, 2, 12 / 8),
        ({"optimizer": {"use_precision_aware_optimizer": True, "exp_avg_dtype": "bfloat16", "exp_avg_sq_dtype": "bfloat16"}}, 2, 8 / 8),
        ({"ddp.grad_reduce_in_fp32": True}, 4, 12 / 8),
        ({"optimizer.use_distributed_optimizer": False}, 2, 12),
        ({"ddp.use_megatron_fsdp": True}, 2 / 8, 12 / 8),
    ],
)  # fmt: skip
def test_bytes_a_parameter(changes, gradient, optimizer):
    result = estimate(edited(LLAMA_8B, changes))
    assert result.stages[0].dense_gradient_bytes == pytest.approx(gradient * result.parameters)
    assert result.stages[0].dense_optimizer_bytes == pytest.approx(optimizer * result.parameters)


@pytest.mark.parametrize(
    "saver",
    [
        {"model.recompute_granularity": "selective", "model.recompute_modules": ["mlp"]},
        {
            "model": {
                "recompute_granularity": "full",
                "recompute_method": "block",
                "recompute_num_layers": 16,
            }
        },
        {"model.cpu_offloading": True, "model.cpu_offloading_num_layers": 31},
    ],
)
def test_recompute_and_offload_trade_time_for_memory(saver):
    base, saved = estimate(registry.get(LLAMA_8B)), estimate(edited(LLAMA_8B, saver))
    assert saved.stages[0].activation_bytes < 0.8 * base.stages[0].activation_bytes
    assert saved.step_seconds > base.step_seconds


def test_lora_keeps_state_only_for_its_adapters():
    stage = estimate(registry.get(LORA)).stages[1]
    assert stage.dense_optimizer_bytes == 12 * 20 * 16 * (8192 + 10240) / 2


@pytest.mark.parametrize(
    ("number", "chunks", "micro_batches", "expected"),
    [(0, (8,), 16, 4), (3, (8,), 16, 1), (0, (8,), 2, 2), (0, (2, 2), 16, 11 / 2), (3, (2, 2), 16, 5 / 2), (0, (2, 2), 4, 4)],
)  # fmt: skip
def test_micro_batches_in_flight_follow_the_schedule(number, chunks, micro_batches, expected):
    assert micro_batches_in_flight(Stage(number, (), chunks), 4, micro_batches, False) == expected


def test_a_config_with_errors_is_not_estimated(cli):
    with pytest.raises(ConfigError, match="global-batch"):
        estimate(edited(LLAMA_8B, {MBS: 3}))
    assert cli("estimate", LLAMA_8B, f"{MBS}=3").exit_code == 1


def test_the_band_widens_with_what_no_run_covers():
    known = estimate(registry.get(LLAMA_70B))
    unknown = estimate(edited(LLAMA_70B, {"cluster.fabric": "roce"}))
    assert known.uncalibrated == []
    assert unknown.uncalibrated == ["RoCE"]
    assert known.speed_error < unknown.speed_error


def test_a_trait_with_one_source_is_said_to_be_thin(cli):
    shown = cli("estimate", "llama3_8b_pretrain_8gpu_gb300_bf16").stdout
    assert re.search(r"Thinly calibrated[^.]*bf16 on\sgb300", shown)


@pytest.mark.parametrize(
    ("name", "changes", "trait"),
    [
        (LLAMA_70B, {PP: 20}, "PP above 16 with dense layers"),
        (QWEN_235B, {PP: 47}, "PP above 32"),
        (QWEN_235B, {"model.expert_model_parallel_size": 128}, "EP above 64"),
        (LLAMA_70B, {TP: 16}, "TP above 8"),
    ],
)  # fmt: skip
def test_a_parallel_size_beyond_the_measured_runs_is_a_thin_trait(name, changes, trait):
    assert trait in thin_traits(edited(name, changes))


def test_a_deep_pipeline_has_a_wider_band():
    changes = {"cluster.num_gpus": 128, "model.virtual_pipeline_model_parallel_size": None, "model.pipeline_model_parallel_layout": None}  # fmt: skip
    usual, deep = (estimate(edited(LLAMA_70B, changes | {PP: pp})) for pp in (8, 16))
    assert deep.speed_error > usual.speed_error + 0.03


def test_fine_tuning_without_graphs_has_a_wider_band_than_pretraining():
    pretraining = edited(
        QWEN_30B, {"model.cuda_graph_impl": "none", "model.cuda_graph_modules": []}
    )
    assert estimate(for_task(pretraining, "sft")).speed_error > estimate(pretraining).speed_error


def test_fp8_that_is_slower_than_bf16_is_explained():
    in_bf16, in_fp8 = (
        estimate(registry.get(f"qwen35_vl_35b_a3b_pretrain_8gpu_b200_{precision}"))
        for precision in ("bf16", "fp8mx")
    )
    assert in_fp8.tokens_per_second_per_gpu < in_bf16.tokens_per_second_per_gpu
    assert "BF16 may be faster" in " ".join(in_fp8.remarks)
    assert "BF16 may be faster" not in " ".join(in_bf16.remarks)
    assert estimate(registry.get(LLAMA_70B)).remarks == []


def test_the_network_is_costed_as_the_cluster_has_it():
    def exposed(changes):
        return estimate(edited(QWEN_235B, changes)).time.ep

    assert exposed({"cluster.nic_gbit_per_second": 100}) > 2 * exposed({})
    assert exposed({"cluster.nic_gbit_per_second": 400}) == exposed({})
    assert exposed({"cluster.fabric": "efa"}) > exposed({})
    tensor_parallel = [
        estimate(edited(LLAMA_70B, {"cluster.gpu": gpu})).time.tp for gpu in ("h100", "h800")
    ]
    assert tensor_parallel[1] > 1.3 * tensor_parallel[0]  # NVLink has 400 GB/s in place of 900.


def test_an_offloaded_optimizer_is_counted_on_the_host():
    on_gpu = {GPUS: 8, EP: 8}
    offload = {
        "+optimizer.optimizer_cpu_offload": True,
        "+optimizer.optimizer_offload_fraction": 1.0,
    }
    before, after = (estimate(edited(QWEN_30B, changes)) for changes in (on_gpu, on_gpu | offload))
    assert before.peak_allocated_bytes - after.peak_allocated_bytes == pytest.approx(
        12 * before.parameters / 8, rel=0.01
    )
    assert before.host_bytes == 0
    assert after.host_bytes == pytest.approx(16 * before.parameters / 8, rel=0.01)
    assert after.step_seconds > before.step_seconds


def test_real_routing_takes_more_time_and_memory():
    balanced = estimate(registry.get(QWEN_30B))
    real = estimate(edited(QWEN_30B, {"model.moe_router_force_load_balancing": False}))
    assert real.step_seconds > 1.03 * balanced.step_seconds
    assert real.peak_allocated_bytes > 1.03 * balanced.peak_allocated_bytes


@pytest.mark.parametrize(
    ("name", "changes", "key"),
    [
        (TOO_LARGE, {}, MBS),
        (NANO, {MBS: 2, "model.recompute_modules": []}, "model.recompute_granularity"),
        (LLAMA_70B, {"model.num_layers": 800, "model.pipeline_model_parallel_layout": None}, GPUS),
    ],
)
def test_the_ways_to_fit_do_fit(name, changes, key):
    config = edited(name, changes)
    ways = ways_to_fit(config)
    assert not estimate(config).fits
    assert key in config.diff(ways[0].config)
    for way in ways:
        assert estimate(way.config).verdict == "fits"
        assert [p for p in check(way.config) if p.is_error] == []


def test_the_command_labels_its_estimate_and_prices_a_run(cli, tmp_path):
    data = json.loads(cli("estimate", QWEN_235B, "--tokens", "1.5T", "--price", 2, "--json").stdout)
    assert data["days"] > 1.5e12 / data["tokens_per_second_per_gpu"] / 256 / 86400
    assert data["cost"] == pytest.approx(data["days"] * 24 * 256 * 2)
    shown = cli("estimate", TOO_LARGE, "--plot", "estimate.png").stdout
    for fact in (
        "An estimate, not a measurement: speed +/-",
        "does not fit",
        "stage 0",
        f"To make it fit:\n  {MBS}=4",
    ):
        assert fact in shown
    assert (tmp_path / "estimate.png").read_bytes().startswith(b"\x89PNG")
    assert cli("estimate", QWEN_30B, f"{GBS}=512", "--tokens", "many").exit_code == 2
    assert cli("estimate", QWEN_30B, "--price", 2).exit_code == 2


@pytest.mark.parametrize("key", ["vision_config", "vision_config.patch_size"])
def test_odd_vision_values_are_left_for_the_engine_to_refuse(key):
    result = estimate(edited(QWEN35, {f"model.hf_config.{key}": "odd"}))
    assert result.parameters == pytest.approx(estimate(registry.get(QWEN35)).parameters, rel=1e-3)


def test_rope_that_an_architecture_leaves_unfused_costs_as_if_it_were_set_so():
    config = registry.get("qwen3_vl_30b_a3b_pretrain_16gpu_h100_bf16")
    assert config.model.apply_rope_fusion is None
    unset = estimate(config).step_seconds
    config.model.apply_rope_fusion = False
    assert estimate(config).step_seconds == unset
