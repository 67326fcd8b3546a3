"""What becomes of an imported setting that has no field."""

import re
from typing import Any

from perf_recipes import ConfigContainer
from perf_recipes_megatron.in_job.handoff import COMPUTED_AT_START
from perf_recipes_megatron.launching.secrets import is_secret
from perf_recipes_megatron.translate.importing.run import Run
from perf_recipes_preflight import spell

# The engine derives these from other settings, or they are in the model's Hugging Face values.
_DERIVED = re.compile(
    r"model\.(.*_token_id|.*init_method|.*_spec|.*_spec_transform|(expert_)?gtp_weight_remat_size"
    r"|(vision|hf_text)_config|dist_train|deallocate_pipeline_outputs|hetereogenous_dist_checkpoint"
    r"|inference_cuda_graph_scope|is_hybrid_model|make_vocab_size_divisible_by|autocast_dtype"
    r"|max_position_embeddings|scatter_embedding_sequence_parallel|head_dim"
    r"|in_channels|num_position_embeddings|out_hidden_size"
    r"|patch_size|deepstack_visual_indexes|moe_ncclep_static_shape|variable_seq_lengths)"
    r"|dataset\.(mock|split_matrix|offline_packing_specs\.pad_seq_to_mult)|dist\.(local_rank|use_megatron_fsdp)"
    r"|optimizer\.layer_wise_param_layout|tokenizer\.(padded_vocab_size|pad_vocab_size)"
    r"|mixed_precision\.autocast_dtype|ddp\.use_custom_fsdp|optimizer_config_override_provider.*"
    r"|train\.exit_signal_handler_for_dataloader|checkpoint\.stream_ckpt_dequant"
)
_DEFAULTS_TO = {
    "model.microbatch_group_size_per_vp_stage": "model.pipeline_model_parallel_size",
    "model.moe_router_aux_loss_fusion": "model.moe_router_fusion",
    "model.embedding_init_method_std": "model.init_method_std",
    "model.attention_latent_norm_epsilon": "model.layernorm_epsilon",
    "model.tensor_parallel_num_sequence_shards": "model.tensor_model_parallel_size",
    "model.expert_tensor_parallel_num_weight_shards": "model.expert_tensor_parallel_size",
    "ddp.expert_data_parallel_sharding_strategy": "ddp.data_parallel_sharding_strategy",
    "ddp.expert_num_distributed_optimizer_instances": "ddp.num_distributed_optimizer_instances",
    "ddp.expert_outer_dp_sharding_strategy": "ddp.outer_dp_sharding_strategy",
    "validation.eval_global_batch_size": "train.global_batch_size",
    "validation.eval_micro_batch_size": "train.micro_batch_size",
}
# These are read only while their switch is on, or have one usual value.
_IDLE_WITHOUT = {"model.rope_scaling_factor": "model.rope_scaling"}
_AS_USUAL = {
    "model.mamba_chunk_size": (128,),
    "model.dsa_kernel_backend": ("none",),
    "model.vision_recompute_granularity": ("inherit",),
    "model.experimental_attention_variant": ("gdn", "gated_delta_net"),
    "model.tensor_parallel_num_sequence_shards": (1,),
    "train.exit_signal": ("15", "SIGTERM"),
    "checkpoint.async_strategy": ("mcore", "nvrx"),
}
_BOOKKEEPING = re.compile(
    r"(--)?(no-)?(log|tensorboard|wandb|one-logger|app-tag|timing|eval|exit|ckpt|dist-ckpt"
    r"|(save|load)-(interval|optim|rng|dir)"
    r"|adlr|inference|mamba-inference|retro|dino|biencoder|ict|indexer|retriever|img|swin|vision-(back|pre)"
    r"|consumed|skipped|straggler|bert|rl|grpo|query-in|num-classes|iter-per)\b|(logger|checkpoint)\."
)
_OTHER_KERNELS = re.compile("local|modelopt|quantization|full_layer")
"""In the names of Bridge's own layer specs that are not the usual one."""
_MOMENTUM = "optimizer.muon_momentum"  # Megatron-LM's default is not Bridge's.
_LONGEST_VALUE = 60


def differs(value: Any, default: Any) -> bool:
    """None, False and an empty list all mean off."""
    return value != default and bool(value or default)


def sort(
    config: ConfigContainer, run: Run, rest: dict[str, Any], built: dict[str, Any]
) -> list[str]:
    """Passes through what Bridge takes, notes what may matter, and returns the remainder."""
    lost, fields = dict(run.unknown), config.settings()
    if "muon" in (config.optimizer.optimizer or ""):
        built = built | {_MOMENTUM: run.engine.defaults[_MOMENTUM]}
    for key, value in rest.items():
        if key not in fields and not _matters(key, value, run, built):
            continue
        is_known = key in run.engine.defaults or key.startswith(("ft.", "straggler.", "nvrx_"))
        is_data = _is_plain(value) and not key.endswith("_spec")
        if is_known and is_data and key not in fields and not is_secret(key, str(value)):
            config.passthrough[key] = value
        else:
            lost[key] = value
    left_out: list[str] = []
    for name, value in lost.items():
        is_hidden = is_secret(f".{name.replace('-', '_')}", str(value))
        text = name if value is True or is_hidden else f"{name} {_short(value)}"
        (left_out if _BOOKKEEPING.match(name) else config.model.not_imported).append(text)
    return left_out


def _matters(key: str, value: Any, run: Run, built: dict[str, Any]) -> bool:
    """Whether the engine would do something else without it."""
    if value is None or key in COMPUTED_AT_START or value in _AS_USUAL.get(key, ()):
        return False
    if _DERIVED.fullmatch(key):
        return key.endswith("_spec") and bool(
            isinstance(value, dict) or _OTHER_KERNELS.search(str(value))
        )
    if key in _IDLE_WITHOUT and not run.values.get(_IDLE_WITHOUT[key]):
        return False
    if other := _DEFAULTS_TO.get(key):
        usual = run.values.get(other, run.engine.defaults.get(other))
        return differs(value, usual) and value != run.defaults.get(key)
    if key in built:
        return differs(value, built[key])
    return differs(value, run.defaults.get(key)) and differs(value, run.engine.defaults.get(key))


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return "_target_" not in value and all(map(_is_plain, value.values()))
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return value is None or (isinstance(value, str | int | float) and value == value)


def _short(value: Any) -> str:
    text = str(value.get("_target_", value)) if isinstance(value, dict) else spell(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
