"""How our settings are named and treated in Megatron Bridge and Megatron-LM.

`NAMES` has a record for each setting that needs one; any other has the same name everywhere.
`SPECIAL_ARGUMENTS` has the arguments of Megatron-LM that do not map to one setting as they are.
The hand-off, `import` and `show --format megatron-lm` all read these records.
"""

from typing import Any, NamedTuple


class Name(NamedTuple):
    """One setting."""

    key: str
    """Our dotted key. For a setting that we have no field for, that is Bridge's."""
    argument: str | None = None
    """Megatron-LM's name, as its logs print it, if that is not the key's last part."""
    is_negated: bool = False
    """Whether that argument is true when the setting is false."""
    copy_to: str | None = None
    """A further key under which Bridge needs the value."""
    move_to: str | None = None
    """Bridge's key, if it has none like ours."""
    needs_no_flag: bool = False
    """Megatron-LM derives it from other flags, or has no use for it."""
    is_derived: bool = False
    """Bridge derives it from other settings or Hugging Face values, so an import drops it."""
    defaults_to: str | None = None
    """The setting whose value it takes when it is not given."""
    read_only_with: str | None = None
    """The switch without which the engine does not read it."""
    usual_values: tuple[Any, ...] = ()
    """Values that do the same as leaving it out."""


_NAMES = (
    # Bridge needs these under another key.
    Name("mixed_precision.quant_recipe", move_to="model.quant_recipe"),
    Name("mixed_precision.fp8_output_proj", move_to="model.fp8_output_proj"),
    Name(
        "mixed_precision.moe_router_padding_for_quantization",
        move_to="model.moe_router_padding_for_quantization",
    ),
    Name("comm_overlap.overlap_p2p_comm", copy_to="model.overlap_p2p_comm"),
    Name("comm_overlap.batch_p2p_comm", copy_to="model.batch_p2p_comm", needs_no_flag=True),
    Name("mixed_precision.bf16", copy_to="optimizer.bf16"),
    Name("mixed_precision.fp16", copy_to="optimizer.fp16"),
    Name("optimizer.use_distributed_optimizer", copy_to="ddp.use_distributed_optimizer"),
    Name("comm_overlap.overlap_grad_reduce", copy_to="ddp.overlap_grad_reduce"),
    Name("comm_overlap.overlap_param_gather", copy_to="ddp.overlap_param_gather"),
    Name("rng.te_rng_tracker", copy_to="model.use_te_rng_tracker"),
    Name("comm_overlap.bucket_size", "ddp_bucket_size", copy_to="ddp.bucket_size"),
    # Megatron-LM names these differently.
    Name(
        "model.share_embeddings_and_output_weights",
        "untie_embeddings_and_output_weights",
        is_negated=True,
    ),
    Name("model.persist_layer_norm", "no_persist_layer_norm", is_negated=True),
    Name("checkpoint.save_optim", "no_save_optim", is_negated=True),
    Name("checkpoint.save_rng", "no_save_rng", is_negated=True),
    Name("checkpoint.load_optim", "no_load_optim", is_negated=True),
    Name("checkpoint.load_rng", "no_load_rng", is_negated=True),
    Name("ddp.average_in_collective", "ddp_average_in_collective"),
    Name("ddp.num_buckets", "ddp_num_buckets"),
    Name("ddp.pad_buckets_for_high_nccl_busbw", "ddp_pad_buckets_for_high_nccl_busbw"),
    Name("ddp.reduce_scatter_with_fp32_accumulation", "ddp_reduce_scatter_with_fp32_accumulation"),
    Name(
        "ddp.param_name_patterns_for_fp32_local_accumulation",
        "ddp_param_name_patterns_for_fp32_local_accumulation",
    ),
    Name("model.num_moe_experts", "num_experts"),
    Name("model.num_layers_in_first_pipeline_stage", "decoder_first_pipeline_num_layers"),
    Name("model.num_layers_in_last_pipeline_stage", "decoder_last_pipeline_num_layers"),
    Name("model.virtual_pipeline_model_parallel_size", "num_virtual_stages_per_pipeline_rank"),
    Name("model.vocab_size", "padded_vocab_size"),
    Name("model.rope_scaling", "use_rope_scaling"),
    Name("model.seq_len_interpolation_factor", "rotary_seq_len_interpolation_factor"),
    Name("tokenizer.vocab_size", "vocab_size"),
    Name("mixed_precision.grad_reduce_in_fp32", "accumulate_allreduce_grads_in_fp32"),
    Name("rerun_state_machine.check_for_nan_in_loss", "check_for_nan_in_loss_and_grad"),
    Name("checkpoint.fully_parallel_save", "ckpt_fully_parallel_save"),
    Name("checkpoint.fully_parallel_load", "ckpt_fully_parallel_load"),
    Name("dataset.path_to_cache", "data_cache_path"),
    Name("dataset.create_attention_mask", "create_attention_mask_in_dataloader"),
    Name("dataset.inter_document_masking", "dataloader_inter_document_masking"),
    Name("dataset.fast_cache_load", "dataloader_fast_cache_load"),
    Name("dataset.defer_npy_index_mmap", "dataloader_defer_npy_index_mmap"),
    Name("dist.enable_megatron_core_experimental", "enable_experimental"),
    # An export leaves these out.
    Name("model.should_pad_vocab", needs_no_flag=True),
    Name("model.cpu_offloading", needs_no_flag=True),
    Name("mixed_precision.params_dtype", needs_no_flag=True),
    Name("mixed_precision.pipeline_dtype", needs_no_flag=True),
    Name("mixed_precision.reuse_grad_buf_for_mxfp8_param_ag", needs_no_flag=True),
    Name("dataset.kind", needs_no_flag=True),
    Name("train.fit_batch_to_data", needs_no_flag=True),
    # An import leaves these out while they change nothing.
    Name(
        "model.microbatch_group_size_per_vp_stage", defaults_to="model.pipeline_model_parallel_size"
    ),
    Name("model.moe_router_aux_loss_fusion", defaults_to="model.moe_router_fusion"),
    Name("model.embedding_init_method_std", defaults_to="model.init_method_std"),
    Name("model.attention_latent_norm_epsilon", defaults_to="model.layernorm_epsilon"),
    Name(
        "model.tensor_parallel_num_sequence_shards",
        defaults_to="model.tensor_model_parallel_size",
        usual_values=(1,),
    ),
    Name(
        "model.expert_tensor_parallel_num_weight_shards",
        defaults_to="model.expert_tensor_parallel_size",
    ),
    Name(
        "ddp.expert_data_parallel_sharding_strategy",
        defaults_to="ddp.data_parallel_sharding_strategy",
    ),
    Name(
        "ddp.expert_num_distributed_optimizer_instances",
        defaults_to="ddp.num_distributed_optimizer_instances",
    ),
    Name("ddp.expert_outer_dp_sharding_strategy", defaults_to="ddp.outer_dp_sharding_strategy"),
    Name("validation.eval_global_batch_size", defaults_to="train.global_batch_size"),
    Name("validation.eval_micro_batch_size", defaults_to="train.micro_batch_size"),
    Name("model.rope_scaling_factor", read_only_with="model.rope_scaling"),
    Name("model.mamba_chunk_size", usual_values=(128,)),
    Name("model.dsa_kernel_backend", usual_values=("none",)),
    Name("model.vision_recompute_granularity", usual_values=("inherit",)),
    Name("model.experimental_attention_variant", usual_values=("gdn", "gated_delta_net")),
    Name("train.exit_signal", usual_values=("15", "SIGTERM")),
    Name("checkpoint.async_strategy", usual_values=("mcore", "nvrx")),
    # An import always leaves these out.
    Name("model.autocast_dtype", is_derived=True),
    Name("model.deallocate_pipeline_outputs", is_derived=True),
    Name("model.deepstack_visual_indexes", is_derived=True),
    Name("model.dist_train", is_derived=True),
    Name("model.expert_gtp_weight_remat_size", is_derived=True),
    Name("model.gtp_weight_remat_size", is_derived=True),
    Name("model.head_dim", is_derived=True),
    Name("model.hetereogenous_dist_checkpoint", is_derived=True),  # The engine's spelling.
    Name("model.hf_text_config", is_derived=True),
    Name("model.in_channels", is_derived=True),
    Name("model.inference_cuda_graph_scope", is_derived=True),
    Name("model.is_hybrid_model", is_derived=True),
    Name("model.make_vocab_size_divisible_by", is_derived=True),
    Name("model.max_position_embeddings", is_derived=True),
    Name("model.mm_tokens_per_image", is_derived=True),
    Name("model.moe_ncclep_static_shape", is_derived=True),
    Name("model.num_position_embeddings", is_derived=True),
    Name("model.out_hidden_size", is_derived=True),
    Name("model.patch_size", is_derived=True),
    Name("model.return_dict", is_derived=True),
    Name("model.scatter_embedding_sequence_parallel", is_derived=True),
    Name("model.variable_seq_lengths", is_derived=True),
    Name("model.vision_config", is_derived=True),
    Name("model.vision_projector_config", is_derived=True),
    Name("checkpoint.stream_ckpt_dequant", is_derived=True),
    Name("dataset.mock", is_derived=True),
    Name("dataset.offline_packing_specs.pad_seq_to_mult", is_derived=True),
    Name("dataset.split_matrix", is_derived=True),
    Name("ddp.use_custom_fsdp", is_derived=True),
    Name("dist.local_rank", is_derived=True),
    Name("dist.use_megatron_fsdp", is_derived=True),
    Name("mixed_precision.autocast_dtype", is_derived=True),
    Name("optimizer.layer_wise_param_layout", is_derived=True),
    Name("tokenizer.pad_vocab_size", is_derived=True),
    Name("tokenizer.padded_vocab_size", is_derived=True),
    Name("train.exit_signal_handler_for_dataloader", is_derived=True),
)
NAMES = {name.key: name for name in _NAMES}


class SpecialArgument(NamedTuple):
    """One argument of Megatron-LM."""

    name: str
    replaced_by: str | None = None
    """For an older spelling, the argument of today."""
    stands_for: str | None = None
    """For an older switch, the value that it gives that argument."""
    wins: bool = False
    """Whether the older spelling's value counts even when the newer argument has one."""
    is_ignored: bool = False
    """Megatron-LM derives it, or it has no effect with Transformer Engine."""
    may_be_single: bool = False
    """It is parsed as a list, and a list of one means that one value."""


_SPECIAL_ARGUMENTS = (
    SpecialArgument("encoder_num_layers", "num_layers", is_ignored=True),
    SpecialArgument("encoder_seq_length", "seq_length", is_ignored=True),
    SpecialArgument("hybrid_override_pattern", "hybrid_layer_pattern"),
    SpecialArgument("cuda_graph_scope_deprecated", "cuda_graph_modules"),
    SpecialArgument("cuda_graph_scope", "cuda_graph_modules"),
    SpecialArgument("moe_hybridep_num_sms", "moe_flex_dispatcher_num_sms"),
    SpecialArgument("norm_epsilon", "layernorm_epsilon", wins=True),
    SpecialArgument("apply_layernorm_1p", "layernorm_zero_centered_gamma"),
    SpecialArgument("moe_router_padding_for_fp8", "moe_router_padding_for_quantization"),
    SpecialArgument("use_custom_fsdp", "use_megatron_fsdp", is_ignored=True),
    SpecialArgument("recompute_activations", "recompute_granularity", stands_for="selective"),
    SpecialArgument("enable_cuda_graph", "cuda_graph_impl", stands_for="local"),
    SpecialArgument("external_cuda_graph", "cuda_graph_impl", stands_for="transformer_engine"),
    SpecialArgument("use_rotary_position_embeddings", "position_embedding_type", stands_for="rope"),
    SpecialArgument("moe_enable_deepep", "moe_flex_dispatcher_backend", stands_for="deepep"),
    SpecialArgument("cp_comm_type", may_be_single=True),
    SpecialArgument("moe_aux_loss_coeff", may_be_single=True),
    SpecialArgument("moe_router_load_balancing_type", may_be_single=True),
    SpecialArgument("add_position_embedding", is_ignored=True),
    SpecialArgument("async_tensor_model_parallel_allreduce", is_ignored=True),
    SpecialArgument("batch_parallel_size", is_ignored=True),
    SpecialArgument("data_parallel_size", is_ignored=True),
    SpecialArgument("deprecated_use_mcore_models", is_ignored=True),
    SpecialArgument("expert_gtp_weight_remat_size", is_ignored=True),
    SpecialArgument("gtp_remat_num_sequence_shards", is_ignored=True),
    SpecialArgument("gtp_weight_remat_size", is_ignored=True),
    SpecialArgument("inprocess_active_world_size", is_ignored=True),
    SpecialArgument("mock_data", is_ignored=True),
    SpecialArgument("params_dtype", is_ignored=True),
    SpecialArgument("rank", is_ignored=True),
    SpecialArgument("scatter_gather_tensors_in_pipeline", is_ignored=True),
    SpecialArgument("transformer_pipeline_model_parallel_size", is_ignored=True),
    SpecialArgument("use_dist_ckpt", is_ignored=True),
    SpecialArgument("use_flash_attn", is_ignored=True),
    SpecialArgument("use_mcore_models", is_ignored=True),
)
SPECIAL_ARGUMENTS = {argument.name: argument for argument in _SPECIAL_ARGUMENTS}


def name_of(key: str) -> Name:
    return NAMES.get(key) or Name(key)


def special_argument(name: str) -> SpecialArgument:
    return SPECIAL_ARGUMENTS.get(name) or SpecialArgument(name)


def flag_for(argument: str) -> str:
    return "--" + argument.replace("_", "-")
