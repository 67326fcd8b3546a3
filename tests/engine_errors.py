"""Which of `check`'s codes each of the engine's errors stands for."""

import re

_CODES = {
    "starts on a DSA reuse layer|DSA top-k sharing|[Hh]ash MoE layers must|cross-pipeline|Cross-layer": "chunk-start hash-stage",
    "GLM Hybrid training currently requires": "sparse-precision",
    "GLM Hybrid selective core_attn": "sparse-recompute",
    "moe_num_hash_layers=.* exceeds": "hash-layers",
    "core attention is not supported in DSv4": "recompute-modules",
    "Layer-wise optimizers do not support overlap_param_gather_with": "optimizer-step-overlap",
    "nonempty pattern segment|preserve complete attention|with get_gpt_decoder_layer_specs, but got .*dsa": "sparse-stages",
    "non-VPP execution": "virtual-stages",
    "not supported for DSAttention|cp_comm_type=allgather only|only works with YARN": "sparse-switches",
    "requires SM90": "sparse-gpu",
    "dense indexer loss is not supported on SM90": "compressed-indexer-loss",
    "only supports TP size 1": "compressed-with-tp",
    "DSv4 context parallelism": "compressed-with-cp",
    "disabled for DSv4|dsv4_hybrid does not support": "compressed-switches",
    "divisible by output_projection_groups": "compressed-shapes",
    "'mhc' and 'mlp'|'mhc' in recompute_modules \\+": "hyper-recompute",
    "'mhc' in recompute_modules requires": "recompute-modules",
    "mHC (CUDA|TE) graphs|mhc_recompute_attn_cuda_graph_split": (
        "hyper-graphs hyper-graph-split hyper-graph-offload hyper-graph-experts hash-overlap"
    ),
    "use_fused_mhc does not": "hyper-fusion",
    "mHC pipeline parallelism|does not support hash MoE": "hash-overlap",
    "both num_buckets and bucket_size": "bucket-count",
    "sequence_packing with HybridEP": "hybridep-with-scheduled-packs",
    "^ValueError: MOK |requires moe_megakernel_backend": "expert-megakernel",
    "world size .* total_model_size": "dense-grid",
    "expert_tensor_model_pipeline_parallel": "expert-grid",
    "eval_global_batch_size .* divisible": "evaluation-batch global-batch",
    "global.batch.size .* divisible": "global-batch",
    "^ValueError: interleaved schedule": "interleaved-micro-batches",
    "greater than 1 with interleaved|vp_stage must be (passed|provided)": "virtual-stages",
    "number of model chunks is the same|layers on each pipeline rank": "layers-per-chunk virtual-stages",
    "config.pipeline_model_parallel_size=|divisible by vp_size|after enable|number of middle layers|whole mixer": "layers-per-stage layers-per-chunk",
    "middle layers remaining|layers at (first|middle|last) stage": "end-stages",
    "cannot beset at the same time|other pipeline layout arguments": "split-conflict",
    "conflicts with pipeline_model_parallel_layout|has no pipe|must be divisible by pipeline_model": "split-chunks",
    "Number of (mtp|decoder) layers": "layout-string",
    "no MTP template": "mtp-pattern",
    "num_attention_heads|num_query_groups": "attention-heads",
    "ngroups must be|nheads": "mamba-heads",
    "linear_num_(key|value)_heads": "delta-net-heads",
    "-parallel weight is not divisible": "mlp-width vision-heads",
    "need sequence parallelism": "experts-need-sequence-parallel",
    "Number of experts should be|num_moe_experts must be non None": "experts-per-rank",
    "Invalid length of moe_layer|moe_layer_freq": "expert-layers",
    "moe_router_num_groups|moe_router_group_topk": "router-groups",
    "Bias in Moe": "expert-bias",
    "list index out of range": "window-layers",
    "weight_shards|gtp_remat|GTP": "weight-shards",
    "fp8_output_proj": "precision-settings",
    "[Ll]ayer.?[Ww]ise|only supported with adam": "layer-wise-optimizer",
    "moe_ffn_hidden_size is set": "expert-width",
    "Sequence length must be|seq_length must be divisible|does not split into": "sequence-shards",
    "When finetuning with CP": "per-token-loss",
    "Micro batch size should be 1": "packed-micro-batch",
    "Packed attention CUDA graphs|pad_to_max_length": "packed-padding",
    "so recompute_method must be|recompute_num_layers must be between": "recompute-settings",
    "in recompute_modules is only supported|Delayed scaling does not support|shared_experts recompute": "recompute-modules engine-lacks",
    "CPU offloading|with cpu_offloading": "layer-offload",
    "Cannot offload|attn_proj cannot be set": "module-offload",
    "^AssertionError: $": "module-offload experts-per-rank",
    "moe_paged_stash": "paged-stash",
    "moe_expert_rank_capacity_factor requires|ncclep.*capacity": "rank-capacity",
    "requires moe_token_dispatcher_type='flex'|'flex' requires moe_flex": "dispatcher",
    "(DeepEP|HybridEP|NCCL EP) is supported for": "dispatcher-gpu",
    "required for delay_wgrad_compute": "delayed-wgrad",
    "EP A2A overlap|enabling overlap_moe_expert|overlap_moe_expert_parallel_comm is": "expert-overlap",
    "moe_shared_expert_overlap|[Ss]hared expert overlap": "shared-expert-overlap expert-overlap",
    "overlap.param.gather.with.optimizer.step": "optimizer-step-overlap",
    "Cannot defer embedding": "deferred-embedding-wgrad",
    "cuda_graph_modules must be empty|only for full-iteration CUDA graphs": "graph-scope",
    "cuda graph is only supported|both moe and moe_router": "graph-modules",
    "full recompute is only supported|moe recompute is not supported": "graphs-with-recompute",
    "max_inflight_offloads|Token-drop MoE|[Ff]ine-grained.*(CUDA|cuda)": "graphs-with-offload",
    "check_for_nan_in_loss must be": "graph-with-nan-check",
    "FSDP requires CUDA_DEVICE": "fsdp-connections",
    "use_precision_aware_optimizer|precision-aware": "optimizer-dtypes",
}  # fmt: skip


def codes_for(error):
    """One of these must be among the errors. None for an error that nobody has classified."""
    if own := re.findall(r"error\[([\w-]+)\]", error):  # The hand-off repeats `check`.
        return set(own)
    text = " ".join(error.split()) + " " * error.endswith(" ")
    return next(
        (set(c.split()) for pattern, c in _CODES.items() if re.search(pattern, text)), set()
    )
