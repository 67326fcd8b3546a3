"""What the engine refuses only in code that the CPU skips, restated on Bridge's resolved config.

Nothing here reads our config or our rules. Each entry names the source that it restates.
"""

import importlib.metadata

import cpu_engine


def refusals_on_a_gpu(config, gpu):
    """The codes that `check` owes a config that `cpu_engine.start` has just started."""
    model, is_blackwell = config.model, cpu_engine.GPUS[gpu][1] >= 10
    recipe = "nvfp4" if model.fp4 else model.fp8 and model.fp8_recipe
    own, whole, width = {"mxfp8": (32, 32, 32), "nvfp4": (16, 32, 32)}.get(recipe, (8, 16, 16))
    own = 128 if recipe == "mxfp8" and model.tp_comm_overlap else own
    whole = own if config.peft or (is_blackwell and recipe != "nvfp4") else whole
    tokens = config.train.micro_batch_size * model.seq_length / model.context_parallel_size
    shards = model.tensor_model_parallel_size if model.sequence_parallel else 1
    pattern = getattr(model, "hybrid_layer_pattern", None)
    has_experts = model.num_moe_experts and "E" in (pattern or "E")
    flex = has_experts and model.moe_token_dispatcher_type == "flex"
    backend = flex and model.moe_flex_dispatcher_backend
    etp = model.expert_tensor_parallel_size
    vision = getattr(model, "vision_config", None)
    vision_width = vision and vision.hidden_size // model.tensor_model_parallel_size
    sides = [
        side
        for shape in cpu_engine.SHAPES
        for side in shape
        if not (vision and {vision.hidden_size, vision_width, 4 * vision.hidden_size} & {*shape})
    ]
    cp, exchange = model.context_parallel_size, model.cp_comm_type
    allocator = config.env_vars.get("PYTORCH_CUDA_ALLOC_CONF", "")
    is_0_6 = importlib.metadata.version("megatron-bridge").startswith("0.6")
    is_sparse = getattr(model, "experimental_attention_variant", None) == "dsa"
    refusals = {
        # Transformer Engine: check_recipe_support, assert_dim_for_fp8_exec, the quantizers,
        # fill_userbuffers_buffer_for_all_gather, and attention's combine_and_quantize.
        "precision-gpu": recipe in ("mxfp8", "nvfp4") and not is_blackwell,
        "quantized-tokens": recipe and (tokens / shards % own or tokens % whole),
        "fp8-alignment": recipe and any(side % width for side in sides),
        "fp8-attention": model.fp8
        and model.fp8_dot_product_attention
        and (
            (recipe == "mxfp8" and model.seq_length // cp % 128)
            # Transformer Engine: get_attention_backend.
            or getattr(model.attention_backend, "name", model.attention_backend) == "flash"
            or (model.window_size and not is_blackwell)
        ),
        # Transformer Engine: attn_forward_func_with_cp, and AttnFuncWithCPAndQKVOA2A.
        "window-with-cp": cp > 1 and model.window_size and exchange not in ("a2a", "all_gather"),
        "sink-kernel": cp > 1 and model.softmax_type != "vanilla" and exchange != "a2a",
        "cp-exchange": exchange == "a2a"
        and not getattr(model, "csa_compress_ratios", None)  # It has an exchange of its own.
        and max(1, model.num_query_groups // model.tensor_model_parallel_size) % cp,
        # Megatron Core: get_layer_static_inputs, and CompressedSparseAttention.forward.
        "compressed-graphs": getattr(model, "csa_compress_ratios", None)
        and model.cuda_graph_impl == "transformer_engine"
        and not model.sequence_packing_scheduler
        and "attn" in ([module.name for module in model.cuda_graph_modules] or ["attn"]),
        # Megatron Core: MoEFlexTokenDispatcher, TEGroupedMLP._is_fused_impl_supported,
        # MultiTokenPredictionLayer._checkpointed_forward and TECudaGraphHelper.
        "dispatcher": flex
        and (
            not backend or (backend != "hybridep" and etp * model.expert_model_parallel_size == 1)
        ),
        "dispatcher-gpu": backend == "ncclep"
        and model.moe_expert_rank_capacity_factor
        and recipe
        and not is_blackwell,
        "fused-experts": has_experts
        and model.use_transformer_engine_op_fuser
        and (etp > 1 or not (model.gated_linear_unit or model.use_fused_weighted_squared_relu)),
        "engine-lacks": is_0_6
        and has_experts
        and model.use_transformer_engine_op_fuser
        and model.gated_linear_unit
        and config.env_vars.get("NVTE_CUTEDSL_FUSED_GROUPED_MLP", "0") == "0",
        "recompute-depth": model.mtp_num_layers
        and not pattern
        and (model.recompute_granularity, model.recompute_method) == ("full", "uniform")
        and model.recompute_num_layers > 1,
        "graph-registration": model.cuda_graph_impl == "transformer_engine"
        and "expandable_segments:True" in allocator
        and config.env_vars.get("NCCL_GRAPH_REGISTER") != "0",
        # Megatron Core: csa_utils/cp_utils.py.
        "compressed-packs": getattr(model, "csa_compress_ratios", None)
        and getattr(config.dataset, "enable_offline_packing", False)
        and model.dsa_kernel_backend != "cudnn",
        # Megatron Core: dsa_cudnn_kernels.py, _get_topk_alignment and _flash_mla_head_padding.
        "sparse-gpu": is_sparse
        and model.dsa_kernel_backend == "cudnn"
        and cpu_engine.GPUS[gpu][1] < 9,
        # Megatron Core of Bridge 0.6: AbsorbedMLASelfAttention.get_query_key_value_tensors.
        "sparse-recompute": is_0_6
        and is_sparse
        and recipe
        and model.recompute_granularity == "selective"
        and "mla_up_proj" in model.recompute_modules,
        # Bridge 0.6: LoRAMerge.merge gathers a half of the adapter outside autograd.
        "sparse-lora": is_0_6
        and is_sparse
        and model.tensor_model_parallel_size > 1
        and config.peft
        and "linear_kv_up_proj" in config.peft.target_modules,
        # A model whose experts are in no layer starts, and is not the model that was meant.
        "expert-layers": has_experts
        and isinstance(model.moe_layer_freq, list)
        and not any(model.moe_layer_freq),
        # Bridge 0.6 starts this one, and builds no prediction layer.
        "mtp-pattern": pattern and model.mtp_num_layers and "/" not in pattern,
    }
    return {code for code, is_refused in refusals.items() if is_refused}
