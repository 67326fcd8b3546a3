"""Vera Rubin, GH200 and H20, in every tool that looks at a GPU's type."""

import types

import attrs
import pytest

import perf_recipes_llama.plugin as llama
from perf_recipes import Gpu, Registry, find_gpu, hookimpl, registry
from perf_recipes_planner import estimate
from perf_recipes_preflight import check, move
from reference import LLAMA_8B, QWEN_30B, edited


def errors(recipe, changes):
    return [problem.code for problem in check(edited(recipe, changes)) if problem.is_error]


@pytest.mark.parametrize(
    ("gpu", "domain", "spans_nodes"),
    [("vrnvl72", "72", "1"), ("gh200", "4", "0"), ("h20", "8", "0")],
)
def test_hybridep_is_told_the_nvlink_domain(gpu, domain, spans_nodes):
    variables = move(registry.get(QWEN_30B), gpu).environment()
    assert variables["NVLINK_DOMAIN_SIZE"] == domain
    assert variables["USE_MNNVL"] == spans_nodes


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [("vrnvl72", []), ("r100", []), ("gh200", ["precision-gpu"]), ("h20", ["precision-gpu"])],
)
def test_only_rubin_runs_nvfp4(gpu, expected):
    assert errors(LLAMA_8B, {"cluster.gpu": gpu, "mixed_precision": "nvfp4"}) == expected


def test_bridge_refuses_deepep_on_rubin():
    changes = {"cluster.gpu": "vrnvl72", "model.moe_flex_dispatcher_backend": "deepep"}
    assert "dispatcher-gpu" in errors(QWEN_30B, changes)


def test_gh200_offloads_faster_than_pcie_allows():
    offloading = {
        "optimizer.use_precision_aware_optimizer": True,
        "optimizer.optimizer_cpu_offload": True,
        "optimizer.optimizer_offload_fraction": 1.0,
    }
    on_pcie = attrs.evolve(find_gpu("gh200"), name="pcie", nvlink_to_host=False)
    ours = with_gpu(on_pcie)
    seconds = {}
    for gpu in ("gh200", "pcie"):
        config = move(ours.get(LLAMA_8B), gpu)
        config.update(offloading)
        seconds[gpu] = estimate(config).time.optimizer
    assert seconds["gh200"] < seconds["pcie"]


@pytest.mark.parametrize("command", ["estimate", "plan"])
@pytest.mark.parametrize(
    ("gpu", "is_provisional"), [("vrnvl72", True), ("r100", True), ("gh200", False)]
)
def test_an_estimate_on_provisional_figures_says_so(cli, command, gpu, is_provisional):
    assert ("provisional" in cli(command, LLAMA_8B, "--gpu", gpu).stdout) == is_provisional


def test_an_estimates_summary_says_so_too():
    assert "provisional" in estimate(move(registry.get(LLAMA_8B), "vrnvl72")).summary


def with_gpu(gpu):
    plugin = types.SimpleNamespace(perf_recipes_gpus=hookimpl(lambda: [gpu]))
    return Registry({"llama": llama, "ours": plugin})


def test_a_plugin_keeps_the_h20_that_it_added_before_it_was_built_in():
    ours = with_gpu(Gpu("h20", 141, 148, 296, None, 4800, 900, 8, 400, 8, 9.0))
    assert move(ours.get(LLAMA_8B), "h20").cluster.hardware.memory_gib == 141
    assert [problem for plugin in ours.plugins for problem in plugin.problems] == []


@pytest.mark.parametrize("gpu", ["a100", "h100", "b300", "gb200", "gb300", "vrnvl72"])
def test_a_plugins_gpu_with_the_same_figures_has_the_same_speed(gpu):
    ours = with_gpu(attrs.evolve(find_gpu(gpu), name="twin"))
    built_in, twin = (estimate(move(ours.get(LLAMA_8B), name)) for name in (gpu, "twin"))
    assert twin.tokens_per_second_per_gpu == built_in.tokens_per_second_per_gpu


def test_gb200_is_about_as_fast_as_b200():
    """NVIDIA measured Llama 3 8B 3% apart on them, and their peaks are 9% apart."""
    config = registry.get("llama3_8b_pretrain_8gpu_b200_fp8cs")
    b200, gb200 = (
        estimate(move(config, gpu)).tokens_per_second_per_gpu for gpu in ("b200", "gb200")
    )
    assert 1 < gb200 / b200 < 1.1
