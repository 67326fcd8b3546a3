"""Which settings make a real run what it is, and which only say how it runs."""

from typing import Any

from perf_recipes import ConfigContainer
from perf_recipes_preflight.layout import KEYS
from perf_recipes_preflight.rules.optimizer import keeps_remainders
from perf_recipes_preflight.switches.judging import known_switches

# Any setting that is neither here nor part of a speed switch counts as changing the training.
_HOW_IT_RUNS = (
    "cluster.", "comm_overlap.", "ddp.", "dist.", "env_vars.", "logger.", "validation.",
    "checkpoint.", "rerun_state_machine.", "mixed_precision.", "profiling.", "ft.", "straggler.",
    "nvrx_straggler.", "inprocess_restart.", "tensor_inspect.", "train.manual_gc", "train.exit_",
    "train.fit_batch_to_data", "train.empty_unused_memory_level", "train.train_sync_interval",
    "train.check_weight_hash", "optimizer.weight_decay", "dataset.num_workers",
    "dataset.persistent_workers", "dataset.pin_memory", "dataset.prefetch_factor",
    "dataset.mmap_bin_files", "dataset.path_to_cache", "dataset.num_dataset_builder_threads",
    "dataset.pad_", "dataset.do_test", "dataset.hf_processor_path", "tokenizer.hf_tokenizer_kwargs",
    "model.hf_model_id", "model.not_imported", "model.should_pad_vocab", "model.attention_backend",
    "model.transformer_impl", "model.cp_comm_type", "model.batch_p2p_sync", "model.offload_modules",
    "model.moe_paged_stash", "model.moe_pad_experts_for_cuda_graph_inference",
    "scheduler.override_opt_param_scheduler",
)  # fmt: skip
# Speed switches that change what is learnt, or how a checkpoint holds the optimizer's state.
_SWITCHES_THAT_STAY = (
    "model.moe_router_force_load_balancing", "model.moe_expert_capacity_factor",
    "model.moe_mlp_glu_interleave_size", "optimizer.use_precision_aware_optimizer",
    "optimizer.exp_avg_dtype", "optimizer.exp_avg_sq_dtype", "optimizer.main_params_dtype",
    "optimizer.optimizer_cpu_offload", "+optimizer.store_param_remainders",
)  # fmt: skip
_OF_THE_TRAINING = ("global_batch", "seq_length", "pattern")


def training_of(config: ConfigContainer) -> dict[str, Any]:
    """Return the settings that decide what a run learns, by dotted key. A move keeps them all."""
    free = {key for switch in known_switches(config) for key in switch.keys}
    free |= {key for name, key in KEYS.items() if name not in _OF_THE_TRAINING}
    free -= set(_SWITCHES_THAT_STAY)
    training = {
        key: value
        for key, value in config.settings().items()
        if key not in free and not key.removeprefix("+").startswith(_HOW_IT_RUNS)
    }
    for name, value in training.pop("model.hf_config").items():
        training[f"model.hf_config.{name}"] = value
    if pattern := config.model.hybrid_layer_pattern:
        training[KEYS["pattern"]] = pattern.replace("|", "")  # Those only mark pipeline stages.
    return training | {
        "mixed_precision": config.mixed_precision.name,
        "checkpoint.pretrained_checkpoint": config.checkpoint.pretrained_checkpoint,
    }


def can_reshard(config: ConfigContainer) -> bool:
    """Return whether the engine is known to save this optimizer's state for any layout."""
    optimizer = config.optimizer
    shards = config.model.tensor_parallel_num_weight_shards
    has_weight_shards = shards not in (None, config.model.tensor_model_parallel_size)
    return (
        optimizer.use_distributed_optimizer
        and optimizer.optimizer in (None, "adam")
        and not (keeps_remainders(config) or optimizer.optimizer_cpu_offload)
        and not (config.ddp.use_megatron_fsdp or has_weight_shards)
        and not config.passthrough.get("model.moe_single_grouped_weight")
    )
