"""Facts that Megatron Bridge spells in two ways. Either spelling sets the one owner."""

_SECOND_SPELLINGS = {
    ("model", "mixed_precision"): (
        "bf16 fp16 params_dtype pipeline_dtype fp8 fp8_recipe fp4 first_last_layers_bf16 "
        "num_layers_at_start_in_bf16 num_layers_at_end_in_bf16 fp8_amax_history_len "
        "fp8_amax_compute_algo fp8_dot_product_attention quant_recipe "
        "moe_router_padding_for_quantization fp8_output_proj"
    ),
    ("ddp", "mixed_precision"): (
        "grad_reduce_in_fp32 fp8_param_gather fp4_param_gather reuse_grad_buf_for_mxfp8_param_ag"
    ),
    ("optimizer", "mixed_precision"): (
        "bf16 fp16 params_dtype fp8_recipe reuse_grad_buf_for_mxfp8_param_ag"
    ),
    ("model", "comm_overlap"): (
        "tp_comm_overlap tp_comm_overlap_cfg overlap_p2p_comm batch_p2p_comm "
        "overlap_moe_expert_parallel_comm delay_wgrad_compute defer_embedding_wgrad_compute "
        "wgrad_deferral_limit"
    ),
    ("ddp", "comm_overlap"): (
        "overlap_grad_reduce overlap_param_gather align_param_gather bucket_size"
    ),
    ("optimizer", "comm_overlap"): "overlap_param_gather overlap_param_gather_with_optimizer_step",
    ("ddp", "optimizer"): "use_distributed_optimizer",
    ("train", "validation"): "eval_iters eval_interval",
    ("dataset", "model"): "seq_length",
    ("dataset.offline_packing_specs", "dataset"): "pad_cu_seqlens",
    ("dataset.dataset_kwargs", "dataset"): "pad_to_max_length",
    ("dataset.hf_dataset", "dataset"): "dataset_name",
    ("dataset.preprocessing", "dataset"): "prompt_column completion_column separator loss_mode",
}

OWNERS = {
    f"{section}.{name}": f"{owner}.{name}"
    for (section, owner), names in _SECOND_SPELLINGS.items()
    for name in names.split()
} | {
    "model.fp8_param": "mixed_precision.fp8_param_gather",
    "model.fp4_param": "mixed_precision.fp4_param_gather",
    "mixed_precision.fp8_param": "mixed_precision.fp8_param_gather",
    "mixed_precision.fp4_param": "mixed_precision.fp4_param_gather",
    "model.use_te_rng_tracker": "rng.te_rng_tracker",
    "model.cuda_graph_scope": "model.cuda_graph_modules",
    "model.moe_hybridep_num_sms": "model.moe_flex_dispatcher_num_sms",
    "model.hybrid_override_pattern": "model.hybrid_layer_pattern",
    "dataset.sequence_length": "model.seq_length",
    "dataset.offline_packing_specs.packed_sequence_size": "model.seq_length",
}

ABBREVIATIONS = {
    "tp": "model.tensor_model_parallel_size",
    "pp": "model.pipeline_model_parallel_size",
    "vp": "model.virtual_pipeline_model_parallel_size",
    "vpp": "model.virtual_pipeline_model_parallel_size",
    "cp": "model.context_parallel_size",
    "ep": "model.expert_model_parallel_size",
    "etp": "model.expert_tensor_parallel_size",
    "sp": "model.sequence_parallel",
    "seq": "model.seq_length",
    "gbs": "train.global_batch_size",
    "mbs": "train.micro_batch_size",
    "steps": "train.train_iters",
    "epochs": "train.num_epochs",
    "fsdp": "ddp.use_megatron_fsdp",
    "gpus": "cluster.num_gpus",
    "precision": "mixed_precision",
}
"""What people call a setting. These set nothing, but an error names the setting."""
