"""The values that Megatron-LM needs in order to run a config as Megatron Bridge would."""

from typing import Any

from perf_recipes import ConfigContainer, Model
from perf_recipes_megatron.in_job.handoff_model import DESCRIPTIVE
from perf_recipes_megatron.translate.built_model import model_settings
from perf_recipes_megatron.translate.engine import Engine
from perf_recipes_megatron.translate.names import name_of
from perf_recipes_megatron.translate.values import ACTIVATIONS, HYBRID_SPEC, vocabulary_for_tp
from perf_recipes_preflight import Layout, overlaps_tp, text_values

Settings = dict[str, Any]

_BRIDGE_BUCKET_SIZE = 2**27
_DESCRIPTIVE_KEYS = frozenset(f"model.{name}" for name in DESCRIPTIVE)
# Megatron-LM has one flag for both settings of each pair.
_SET_TOGETHER = (
    ("dataset.random_seed", "rng.seed"),
    ("ddp.check_for_nan_in_grad", "rerun_state_machine.check_for_nan_in_loss"),
)


def effective_settings(config: ConfigContainer) -> Settings:
    """Return the settings that Bridge would act on, by our keys. The order is that of the flags."""
    layout = Layout.of(config)
    settings = {f"model.{name}": value for name, value in model_settings(config).items()}
    for key, value in config.settings().items():
        if value is not None:
            settings[key.lstrip("+")] = value
    settings["model.vocab_size"] = vocabulary_for_tp(config.vocab_size, layout.tp)
    has_experts = config.model.has_experts
    settings["model.expert_tensor_parallel_size"] = layout.expert_tp if has_experts else None
    _resolve_modules(settings, config.model)
    _resolve_layers(settings, config.model, layout)
    _resolve_sharding(settings, config, layout)
    _resolve_training(settings, config, layout)
    unused = _unused_prefixes(config)
    return {
        key: value
        for key, value in settings.items()
        if value is not None and _needs_flag(key) and not key.startswith(unused)
    }


def _resolve_modules(settings: Settings, model: Model) -> None:
    """Say which modules are recomputed, offloaded and captured in CUDA graphs."""
    settings["model.recompute_modules"] = model.recomputed_modules
    settings["model.offload_modules"] = model.offloaded_modules
    settings["model.cuda_graph_modules"] = model.graphed_modules
    if model.graphs_whole_iteration:
        settings["model.cuda_graph_impl"] = "full_iteration"
    if not model.cpu_offloading:
        settings["model.cpu_offloading_num_layers"] = None
    if model.recompute_granularity == "selective" and not model.recomputed_modules:
        settings["model.recompute_granularity"] = None


def _resolve_layers(settings: Settings, model: Model, layout: Layout) -> None:
    if layout.chunks or layout.pattern:  # Either one says how many virtual stages there are.
        settings["model.virtual_pipeline_model_parallel_size"] = None
    if pattern := model.hybrid_layer_pattern:
        # Megatron-LM takes each depth of multi-token prediction after a slash.
        prediction_pattern = settings.pop("model.mtp_hybrid_override_pattern", "")
        if "/" not in pattern:
            pattern += f"/{prediction_pattern}" * (model.mtp_num_layers or 0)
        settings["model.hybrid_layer_pattern"] = pattern
    elif "delta_net" in model.kinds:
        settings["model.experimental_attention_variant"] = "gated_delta_net"
    if (dense := model.num_leading_dense_layers) and not model.moe_layer_freq:
        settings["model.moe_layer_freq"] = f"([0]*{dense}+[1]*{model.num_layers - dense})"


def _resolve_sharding(settings: Settings, config: ConfigContainer, layout: Layout) -> None:
    settings["comm_overlap.tp_comm_overlap"] = overlaps_tp(config, layout)
    if not settings["comm_overlap.tp_comm_overlap"]:
        settings["comm_overlap.tp_comm_overlap_cfg"] = None
    ddp = config.ddp
    strategy = ddp.sharding_strategy if ddp.use_megatron_fsdp else None
    settings["ddp.data_parallel_sharding_strategy"] = strategy
    settings["checkpoint.ckpt_format"] = "fsdp_dtensor" if ddp.use_megatron_fsdp else None


def _resolve_training(settings: Settings, config: ConfigContainer, layout: Layout) -> None:
    if settings.get("scheduler.weight_decay_incr_style", "constant") == "constant":
        # In Bridge the scheduler's value is the one that counts.
        settings["optimizer.weight_decay"] = settings.pop("scheduler.end_weight_decay")
        del settings["scheduler.start_weight_decay"]
    if config.checkpoint.async_save:  # Bridge has it on anyway.
        settings["checkpoint.use_persistent_ckpt_worker"] = True
    settings["train.manual_gc_eval"] = config.train.manual_gc_eval != 0
    if config.optimizer.use_distributed_optimizer and layout.dp > 1:  # As Bridge would set them.
        settings.setdefault("comm_overlap.overlap_grad_reduce", True)
        settings.setdefault("comm_overlap.overlap_param_gather", True)
        if "ddp.num_buckets" not in settings:
            settings.setdefault("comm_overlap.bucket_size", _BRIDGE_BUCKET_SIZE)


def _needs_flag(key: str) -> bool:
    return key not in _DESCRIPTIVE_KEYS and not name_of(key).needs_no_flag


def _unused_prefixes(config: ConfigContainer) -> tuple[str, ...]:
    """Return the beginnings of the keys that mean nothing for this config."""
    prefixes = ["cluster.", "env_vars."]
    if not config.model.has_experts:
        prefixes += ["model.moe_", "model.num_moe_experts"]
    if "muon" not in (config.optimizer.optimizer or ""):
        prefixes.append("optimizer.muon_")
    if not config.mixed_precision.fp8:
        prefixes.append("mixed_precision.fp8_recipe")
    if not config.mixed_precision.first_last_layers_bf16:
        prefixes.append("mixed_precision.num_layers_at_")
    return tuple(prefixes)


def combined_arguments(config: ConfigContainer, settings: Settings, engine: Engine) -> Settings:
    """Return the arguments that combine several settings, and remove those from `settings`."""
    model, precision = config.model, config.mixed_precision
    positions = text_values(model).get("max_position_embeddings")
    arguments: Settings = {
        "max_position_embeddings": max(
            model.seq_length, positions if isinstance(positions, int) else 0
        ),
        "mock_data": config.task == "pretrain" and not config.dataset.data_path,
        "grad_reduce_in_bf16": precision.bf16 and not precision.grad_reduce_in_fp32,
        "spec": model.hybrid_layer_pattern and HYBRID_SPEC,
    }
    arguments |= _activation_arguments(settings)
    groups = settings.pop("model.num_query_groups", model.num_attention_heads)
    if groups != model.num_attention_heads:
        arguments |= {"group_query_attention": True, "num_query_groups": groups}
    if factor := settings.pop("model.yarn_rotary_scaling_factor", None):
        arguments["rotary_scaling_factor"] = factor
    arguments |= _optimizer_arguments(config, settings, engine)
    for key, partner in _SET_TOGETHER:
        if settings.get(key) == settings[partner]:
            del settings[key]
    return arguments


def _activation_arguments(settings: Settings) -> Settings:
    function, is_gated = settings["model.activation_func"], settings["model.gated_linear_unit"]
    arguments: Settings = {}
    if any(known.function == function and known.is_gated == is_gated for known in ACTIVATIONS):
        del settings["model.activation_func"], settings["model.gated_linear_unit"]
        arguments = {each.switch: each.function == function for each in ACTIVATIONS if each.switch}
    fusion = "bias_swiglu_fusion" if function == "silu" else "bias_gelu_fusion"
    arguments[fusion] = settings.pop("model.bias_activation_fusion")
    return arguments


def _optimizer_arguments(config: ConfigContainer, settings: Settings, engine: Engine) -> Settings:
    optimizer = config.optimizer.optimizer or ""
    if settings.get("ddp.megatron_fsdp_version") == 2:  # Bridge turns it off by itself.
        settings["optimizer.use_distributed_optimizer"] = False
    if optimizer.startswith("dist_"):  # Megatron-LM requires both flags.
        settings["optimizer.use_distributed_optimizer"] = True
    if config.optimizer.optimizer_cpu_offload:
        settings.setdefault("optimizer.optimizer_offload_fraction", 0.0)
    if "muon" in optimizer:  # Megatron-LM's default is not Bridge's.
        return {"muon_momentum": engine.defaults["optimizer.muon_momentum"]}
    return {}
