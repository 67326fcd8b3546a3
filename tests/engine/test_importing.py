"""Every recipe goes out through Bridge's file and Megatron-LM's flags, and comes back."""

import argparse
import contextlib
import copy
import io
import json
import os
import sys
from pathlib import Path
from unittest import mock

import pytest
from megatron.bridge.training.config import runtime_config_update
from megatron.training import arguments
from megatron.training.argument_utils import core_transformer_config_from_args

import engine_facts
from driver import flatten, job, start, with_checkpoint
from hf_configs import HF_CONFIGS
from importing import GPT3, HYBRID, MIXTRAL, assert_same_run, imported
from perf_recipes import registry
from perf_recipes_megatron import to_bridge
from perf_recipes_megatron.translate.flags import export
from perf_recipes_preflight import check, for_engine, release_of
from reference import one_recipe_per_model

RELEASE = engine_facts.RELEASE
PARSER = arguments.add_megatron_arguments(argparse.ArgumentParser(allow_abbrev=False))
NAMES = registry.names() if RELEASE == "0.8" else one_recipe_per_model()
# `import` names a dataset provider without keeping it, and 0.6 has no compressed attention.
NAMES = [
    name
    for name, config in zip(NAMES, map(registry.get, NAMES), strict=True)
    if "dataset.provider" not in config.passthrough
    and (RELEASE == "0.8" or not config.model.csa_compress_ratios)
]
# Our own bookkeeping, Hugging Face values that build nothing, and what the file has no values for.
NOT_IN_THE_FILE = (
    "comm_overlap.", "train.eval_", "train.manual_gc_eval", "model.hf_text_config.", "model.quant_recipe",
    "model.language_max_sequence_length", "model.vocab_size", "model.expert_tensor_parallel_num_weight_shards", "model.make_vocab_size_divisible_by",
    "checkpoint.async_strategy",
)  # fmt: skip
# One of the two sets these later in its start-up, or to a value that means the same.
NOT_COMPARABLE = (
    "__class__", "init_method", "autocast_dtype", "deallocate_pipeline_outputs", "inference_", "hash_moe_vocab_size",
    "max_seq_length_per_sample", "cp_comm_type", "hetereogenous_dist_checkpoint", "batch_p2p_comm", "wgrad_deferral_limit",
    "use_te_rng_tracker", "_num_weight_shards", "_num_sequence_shards", "num_layers_at_", "recompute_modules", "offload_modules",
)  # fmt: skip


def parsed(flags):
    """Its parser takes a fifth of a second to make, so all calls share one."""
    with (
        mock.patch.object(sys, "argv", ["pretrain.py", *flags]),
        mock.patch.object(arguments, "add_megatron_arguments", return_value=PARSER),
    ):
        return arguments.validate_args(copy.deepcopy(arguments.parse_args()))


def resolved(config):
    with job(config):
        runtime_config_update(bridge_config := with_checkpoint(to_bridge(config)))
    return bridge_config


def differences(ours, theirs, ignored):
    pairs = {
        key: (ours[key], theirs[key]) for key in ours.keys() & theirs.keys() if not ignored(key)
    }
    assert len(pairs) > 150
    if all(windows := pairs.get("model.window_size", [None])) and not isinstance(windows[0], int):
        pairs["model.window_size"] = tuple(map(tuple, windows))  # One bridge makes it a list.
    return {
        key: (a, b)
        for key, (a, b) in pairs.items()
        if getattr(a, "name", a) != getattr(b, "name", b) and (a or b)
    }


def through_bridges_file(config, folder):
    (original := resolved(config)).to_yaml(str(folder / "run_config.yaml"))
    again = imported(
        folder, config.cluster.gpu, None if original.comm_overlap else config.cluster.num_gpus
    )
    assert_same_run(config, again)
    if RELEASE == "0.6" and config.model.dsa_indexer_topk:  # It has other defaults for GLM-5.
        again.passthrough.pop("model.bias_dropout_fusion", None)
        assert again.passthrough.pop("model.moe_router_bias_update_rate") == 1e-3
    # Bridge turns this on by itself for packs, and its file does not say who did.
    again.passthrough.pop("model.moe_hybridep_pad_uneven_dispatch_inputs", None)
    assert again.passthrough.keys() <= config.passthrough.keys()
    assert bool(again.model.not_imported) == bool(config.mixed_precision.quant_recipe)
    again.env_vars.update(
        {name: value for name, value in config.env_vars.items() if value == "UNSET"}
    )
    again.mixed_precision.quant_recipe = config.mixed_precision.quant_recipe
    assert (
        differences(
            flatten(original), flatten(resolved(again)), lambda key: key.startswith(NOT_IN_THE_FILE)
        )
        == {}
    )
    return original


def through_megatron_lm(config, bridge_config, folder):
    exported, printed = export(config), io.StringIO()
    with job(config):
        os.environ.update(exported.data["environment"])
        with contextlib.redirect_stdout(printed):
            args = parsed(exported.data["flags"])
        theirs = flatten(core_transformer_config_from_args(args), "model")

    lacking = {entry.partition("=")[0].rpartition(".")[2] for entry in exported.lacking}
    model = config.model
    idle = [] if model.has_experts else ["moe_"]
    idle += [] if model.moe_token_dispatcher_type == "flex" else ["moe_flex_dispatcher_backend"]
    idle += [] if args.position_embedding_type == "rope" else ["apply_rope_fusion"]
    idle += [] if model.recomputed_modules or model.recompute_method else ["recompute_granularity"]
    idle += [] if config.mixed_precision.fp8 else ["fp8_recipe"]
    idle += ["kv_channels"] if "latent_attention" in model.kinds else []
    idle += [
        "mtp_hybrid_override_pattern",
        "linear_attention_freq",
    ]  # In the pattern, or as a list.
    idle += [] if model.graphs_by_layer else ["cuda_graph_modules", "cuda_graph_scope"]
    idle += [] if model.cpu_offloading else ["cpu_offloading_num_layers"]
    idle += [] if model.pipeline_model_parallel_size > 1 else ["overlap_p2p_comm"]
    # Megatron-LM has no flag for PyTorch's name, and gets the FP32 that NVIDIA's recipe meant.
    idle += ["moe_router_dtype"] * (config.passthrough.get("model.moe_router_dtype") == "float32")
    ignored = (*NOT_COMPARABLE, *lacking, *idle)
    assert (
        differences(
            flatten(bridge_config.model, "model"),
            theirs,
            lambda key: any(part in key for part in ignored),
        )
        == {}
    )

    expressed = release_of(config).for_megatron_lm(config)
    if "fp8_dot_product_attention" in lacking:
        expressed.mixed_precision.fp8_dot_product_attention = False
    if config.model.apply_rope_fusion is not False and args.position_embedding_type == "yarn":
        expressed.model.apply_rope_fusion = args.apply_rope_fusion  # Megatron-LM turns it off.
    (folder / "command.sh").write_text(exported.text)
    (folder / "run.log").write_text(printed.getvalue())
    for name in ("command.sh", "run.log"):
        again = imported(
            folder / name, config.cluster.gpu, engine=None if name == "run.log" else RELEASE
        )
        if name == "run.log":
            again.env_vars.update(config.env_vars)
        assert_same_run(expressed, again)
        again.passthrough.pop(
            "dist.high_priority_stream_groups", None
        )  # Megatron-LM adds some under FSDP.
        assert (again.model.not_imported, again.passthrough.keys() - config.passthrough.keys()) == (
            [],
            set(),
        )


def test_our_copy_of_the_names_and_defaults_is_the_engines():
    assert json.loads((engine_facts.FOLDER / f"{RELEASE}.json").read_text()) == engine_facts.facts()


@pytest.mark.parametrize("name", [*NAMES, *HF_CONFIGS])
def test_out_and_back(name, tmp_path):
    config = for_engine(
        registry.from_hf(HF_CONFIGS[name]) if name in HF_CONFIGS else registry.get(name), RELEASE
    )
    # With MLPerf's plain RoPE, GPT-OSS 20B is rightly imported as a model of no family.
    config.passthrough.pop("model.position_embedding_type", None)
    bridge_config = through_bridges_file(config, tmp_path)
    known = config.model.architecture
    has_flags = not (config.model.has_vision or known.has_own_layers) and known.split_by == "layout"
    if config.task == "pretrain" and has_flags:
        through_megatron_lm(config, bridge_config, tmp_path)


@pytest.mark.parametrize("command", [GPT3, MIXTRAL, HYBRID], ids=["gpt3", "mixtral", "hybrid"])
def test_a_model_with_no_family_starts_in_bridge_as_megatron_lm_has_it(command, tmp_path):
    Path(tmp_path / "own.sh").write_text(command)
    config = for_engine(imported(tmp_path / "own.sh", "h100", engine=RELEASE), RELEASE)
    assert (config.model.hf_config["model_type"], [p for p in check(config) if p.is_error]) == (
        "megatron",
        [],
    )
    start(config)
    through_megatron_lm(config, through_bridges_file(config, tmp_path), tmp_path)
    with job(config), contextlib.redirect_stdout(io.StringIO()):
        os.environ.update(config.environment())
        own = command.partition(".py")[2].replace("\\", "").split()
        models = [
            flatten(core_transformer_config_from_args(parsed(flags)))
            for flags in (own, export(config).data["flags"])
        ]
    assert differences(*models, lambda key: "init_method" in key or "vocab" in key) == {}
