"""A config as the flags and environment of Megatron-LM."""

from typing import Any

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_cli import Export, Exporter, shell_word
from perf_recipes_megatron.in_job.handoff import DESCRIPTIVE
from perf_recipes_megatron.translate.built_model import is_plain, model_settings
from perf_recipes_megatron.translate.names import (
    ACTIVATION_SWITCHES,
    DTYPES,
    GATED,
    HYBRID_SPEC,
    NAMES,
    Engine,
    Name,
    engine_of,
)
from perf_recipes_preflight import (
    RELEASES,
    Layout,
    architecture_of,
    as_overrides,
    overlaps_tp,
    release_of,
    rope_of,
    text_values,
    unaccounted_keys,
)

Settings = dict[str, Any]

# Megatron-LM derives these from other flags, as Bridge does.
_FOLLOW = (
    *(f"model.{name}" for name in (*DESCRIPTIVE, "should_pad_vocab", "cpu_offloading")),
    "mixed_precision.params_dtype", "mixed_precision.pipeline_dtype", "dataset.kind",
    "mixed_precision.reuse_grad_buf_for_mxfp8_param_ag", "comm_overlap.batch_p2p_comm",
    "train.fit_batch_to_data",
)  # fmt: skip
_SHORT_DTYPES = {long: short for short, long in DTYPES.items()}
_BRIDGE_BUCKET_SIZE = 2**27
_VOCABULARY_MULTIPLE = 128


def export(wanted: ConfigContainer) -> Export:
    config = release_of(wanted).for_megatron_lm(wanted)
    if config.model.has_vision:
        raise RecipeError("Megatron-LM's flags describe only text models")
    engine, settings = engine_of(config.cluster.engine), _settings(config)
    arguments, lacking = _irregular_arguments(config, settings, engine), _untranslated(config)
    lacking += [as_overrides({key: old}) for key, (old, _) in wanted.diff(config).items() if old]
    for key, value in settings.items():
        if name := engine.argument_of(key):
            arguments[name] = not value if NAMES.get(key, Name()).is_negated else value
        elif value != engine.defaults.get(key) and (value or engine.defaults.get(key)):
            lacking.append(as_overrides({key: value}))
    flags = []
    for name, value in arguments.items():
        if (words := _words(engine, name, value)) is None:
            lacking.append(as_overrides({engine.key_of(name) or name: value}))
        elif words:
            flags.append(words)
    cluster = config.cluster
    # torchrun takes its own options from these, so every flag below is Megatron-LM's.
    environment = config.environment() | {
        "PET_NNODES": str(cluster.num_nodes),
        "PET_NPROC_PER_NODE": str(min(cluster.gpus_per_node, cluster.num_gpus)),
    }
    if config.model.tensor_parallel_num_weight_shards and config.model.cuda_graph_impl != "none":
        environment.setdefault("CUDA_GRAPHS_USE_NODE_PRIORITY", "1")  # Megatron-LM insists.
    script = "pretrain_hybrid.py" if config.model.hybrid_layer_pattern else "pretrain_gpt.py"
    lines = [f"torchrun {script}", *(" ".join(map(shell_word, words)) for words in flags)]
    exports = [f"export {name}={shell_word(value)}" for name, value in environment.items()]
    return Export(
        "\n".join([*exports, " \\\n  ".join(lines)]),
        {
            "script": script,
            "flags": [w for words in flags for w in words],
            "environment": environment,
        },
        lacking,
    )


def _settings(config: ConfigContainer) -> Settings:
    """What the engine would act on, by our keys. None is left to Megatron-LM."""
    model, layout, precision = config.model, Layout.of(config), config.mixed_precision
    settings = {f"model.{name}": value for name, value in model_settings(config).items()}
    settings |= {k.lstrip("+"): v for k, v in config.settings().items() if v is not None}
    settings["model.vocab_size"] = config.vocab_size
    if config.vocab_size % layout.tp:
        settings["model.vocab_size"] += -config.vocab_size % (_VOCABULARY_MULTIPLE * layout.tp)
    settings["model.expert_tensor_parallel_size"] = layout.expert_tp if model.has_experts else None
    settings["model.recompute_modules"] = model.recomputed_modules
    settings["model.offload_modules"] = model.offloaded_modules
    settings["model.cuda_graph_modules"] = model.graphed_modules
    if model.graphs_whole_iteration:
        settings["model.cuda_graph_impl"] = "full_iteration"
    if not model.cpu_offloading:
        settings["model.cpu_offloading_num_layers"] = None
    if model.recompute_granularity == "selective" and not model.recomputed_modules:
        settings["model.recompute_granularity"] = None
    if layout.chunks or layout.pattern:  # Either one says how many virtual stages there are.
        settings["model.virtual_pipeline_model_parallel_size"] = None
    if pattern := model.hybrid_layer_pattern:
        predicting = f"/{settings.pop('model.mtp_hybrid_override_pattern', '')}"
        depths = 0 if "/" in pattern else model.mtp_num_layers or 0
        settings["model.hybrid_layer_pattern"] = pattern + predicting * depths
    if (dense := model.num_leading_dense_layers) and not model.moe_layer_freq:
        settings["model.moe_layer_freq"] = f"([0]*{dense}+[1]*{model.num_layers - dense})"
    if "delta_net" in model.kinds and not pattern:
        settings["model.experimental_attention_variant"] = "gated_delta_net"
    settings["comm_overlap.tp_comm_overlap"] = overlaps_tp(config, layout)
    if not overlaps_tp(config, layout):
        settings["comm_overlap.tp_comm_overlap_cfg"] = None
    settings["ddp.data_parallel_sharding_strategy"] = (
        config.ddp.sharding_strategy if config.ddp.use_megatron_fsdp else None
    )
    settings["checkpoint.ckpt_format"] = "fsdp_dtensor" if config.ddp.use_megatron_fsdp else None
    if settings.get("scheduler.weight_decay_incr_style", "constant") == "constant":
        # In Bridge the scheduler's value is the one that counts.
        settings["optimizer.weight_decay"] = settings.pop("scheduler.end_weight_decay")
        del settings["scheduler.start_weight_decay"]
    settings["train.manual_gc_eval"] = config.train.manual_gc_eval != 0
    if config.optimizer.use_distributed_optimizer and layout.dp > 1:  # As Bridge would set them.
        settings.setdefault("comm_overlap.overlap_grad_reduce", True)
        settings.setdefault("comm_overlap.overlap_param_gather", True)
        if "ddp.num_buckets" not in settings:
            settings.setdefault("comm_overlap.bucket_size", _BRIDGE_BUCKET_SIZE)
    unused = ["cluster.", "env_vars."]
    unused += [] if model.has_experts else ["model.moe_", "model.num_moe_experts"]
    unused += [] if "muon" in (config.optimizer.optimizer or "") else ["optimizer.muon_"]
    unused += [] if precision.fp8 else ["mixed_precision.fp8_recipe"]
    unused += [] if precision.first_last_layers_bf16 else ["mixed_precision.num_layers_at_"]
    return {
        key: value
        for key, value in settings.items()
        if value is not None and key not in _FOLLOW and not key.startswith(tuple(unused))
    }


def _irregular_arguments(config: ConfigContainer, settings: Settings, engine: Engine) -> Settings:
    """Those that are no one setting. It takes what they express out of `settings`."""
    model, length = config.model, config.model.seq_length
    positions = text_values(model).get("max_position_embeddings")
    arguments: Settings = {
        "max_position_embeddings": max(length, positions if isinstance(positions, int) else 0),
        "mock_data": config.task == "pretrain" and not config.dataset.data_path,
        "grad_reduce_in_bf16": config.mixed_precision.bf16
        and not config.mixed_precision.grad_reduce_in_fp32,
        "spec": model.hybrid_layer_pattern and HYBRID_SPEC,
    }
    activation = settings["model.activation_func"]
    is_known = activation in ("gelu", *ACTIVATION_SWITCHES.values())
    if is_known and settings["model.gated_linear_unit"] == (activation in GATED):
        del settings["model.activation_func"], settings["model.gated_linear_unit"]
        arguments |= {switch: name == activation for switch, name in ACTIVATION_SWITCHES.items()}
    fusion = "bias_swiglu_fusion" if activation == "silu" else "bias_gelu_fusion"
    arguments[fusion] = settings.pop("model.bias_activation_fusion")
    groups = settings.pop("model.num_query_groups", model.num_attention_heads)
    if groups != model.num_attention_heads:
        arguments |= {"group_query_attention": True, "num_query_groups": groups}
    if factor := settings.pop("model.yarn_rotary_scaling_factor", None):
        arguments["rotary_scaling_factor"] = factor
    if "muon" in (config.optimizer.optimizer or ""):
        arguments["muon_momentum"] = engine.defaults["optimizer.muon_momentum"]
    if settings.get("ddp.megatron_fsdp_version") == 2:  # Bridge turns it off by itself.
        settings["optimizer.use_distributed_optimizer"] = False
    if (config.optimizer.optimizer or "").startswith("dist_"):  # Its flags insist on both.
        settings["optimizer.use_distributed_optimizer"] = True
    for key, other in {
        "dataset.random_seed": "rng.seed",
        "ddp.check_for_nan_in_grad": "rerun_state_machine.check_for_nan_in_loss",
    }.items():
        if settings.get(key) == settings[other]:
            del settings[key]
    if config.optimizer.optimizer_cpu_offload:
        settings.setdefault("optimizer.optimizer_offload_fraction", 0.0)
    return arguments


def _untranslated(config: ConfigContainer) -> list[str]:
    model, known = config.model, architecture_of(config)
    found = [*model.not_imported, *(f"model.hf_config.{key}" for key in unaccounted_keys(config))]
    if not (is_plain(model) or (known and known.kinds)):
        found.append("the architecture itself: RMSNorm, a gated SiLU and RoPE are assumed")
    rope_type = rope_of(text_values(model)).get("rope_type", "default")
    types = ("default", model_settings(config)["position_embedding_type"])
    if rope_type not in (*types, *(known.ropes if known else ())):
        found.append(f"{rope_type} RoPE scaling")
    if config.task != "pretrain":
        found.append(f"the task {config.task}: these flags pretrain every weight")
    return found


def _words(engine: Engine, name: str, value: Any) -> list[str] | None:
    """Nothing if every release has this by default. None if no flag sets it."""
    argument = engine.arguments[name]
    if name.endswith("dtype"):
        value = _SHORT_DTYPES.get(value, value)
    defaults = [engine_of(r).arguments.get(name, argument).default for r in RELEASES]
    if value in (None, []) or all(default in (value, [value]) for default in defaults):
        return []
    if argument.takes == "switch":
        flag = next((flag for flag, sets in argument.flags.items() if sets == bool(value)), None)
        return [flag] if flag else [] if bool(value) == bool(argument.default) else None
    if name == "tp_comm_overlap_cfg" or isinstance(value, bool | dict):  # That flag takes a file.
        return None
    flag, items = next(iter(argument.flags)), value if isinstance(value, list) else [value]
    texts = [
        str(int(v) if argument.takes.startswith("int") and type(v) is float else v) for v in items
    ]
    if not set(texts) <= set(engine.choices.get(name, texts)):
        return None
    if isinstance(value, list) and not argument.takes.endswith("s"):
        texts = [",".join(texts) if name.endswith("size") else f"[{','.join(texts)}]"]
    return [f"{flag}={texts[0]}"] if texts[0].startswith("-") else [flag, *texts]


EXPORTER = Exporter("megatron-lm", export)
