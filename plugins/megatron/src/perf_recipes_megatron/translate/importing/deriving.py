"""What Megatron-LM derives from its arguments as it starts, in its `validate_args`."""

import re
from typing import Any

from perf_recipes import expand_repeats
from perf_recipes_megatron.translate.importing.layer_lists import parse_layer_list
from perf_recipes_megatron.translate.values import (
    ACTIVATIONS,
    ALL_FOR_TRAINING,
    GELU,
    Activation,
    round_up,
)

Arguments = dict[str, Any]
"""Values by Megatron-LM's names."""
Settings = dict[str, Any]
"""Values by our dotted keys."""

_STOCK_SPEC = re.compile(r"megatron\.core\.models\.\w+\.\w+ (hybrid|mamba)_stack_spec")
_PAIR_OF_SIZES = re.compile(r"\(?(\d+), ?(\d+)\)?")


def derive(args: Arguments) -> Settings:
    """Complete `args` in place. Return the settings that replace the arguments it removes."""
    settings = _mlp(args)
    settings |= _attention(args)
    settings |= _model(args)
    settings |= _pipeline(args)
    settings |= _precision(args)
    settings |= _training(args)
    return settings


def _mlp(args: Arguments) -> Settings:
    activation = _activation(args)
    is_swiglu = activation.function == "silu"
    usual_width = 4 * args["hidden_size"]
    if is_swiglu:  # Two thirds, to keep the number of weights, in multiples of 64.
        usual_width = int(usual_width * 2 / 3 / 64) * 64
    args["ffn_hidden_size"] = args["ffn_hidden_size"] or usual_width
    args["num_experts"] = args["num_experts"] or None
    args["moe_ffn_hidden_size"] = args["moe_ffn_hidden_size"] or args["ffn_hidden_size"]
    fuses_swiglu = args.pop("bias_swiglu_fusion")
    fuses_gelu = args.pop("bias_gelu_fusion") and args["add_bias_linear"]
    return {
        "model.activation_func": activation.function,
        "model.gated_linear_unit": activation.is_gated,
        "model.bias_activation_fusion": fuses_swiglu if is_swiglu else fuses_gelu,
    }


def _activation(args: Arguments) -> Activation:
    chosen = [each for each in ACTIVATIONS if each.switch and args.pop(each.switch, None)]
    return chosen[0] if chosen else GELU


def _attention(args: Arguments) -> Settings:
    if not args.pop("group_query_attention"):
        args["num_query_groups"] = args["num_attention_heads"]
    args["add_qkv_bias"] = args["add_qkv_bias"] or args["add_bias_linear"]
    positions = args["position_embedding_type"]
    args["apply_rope_fusion"] = args["apply_rope_fusion"] and positions == "rope"
    settings = {
        "model.max_position_embeddings": args.pop("max_position_embeddings"),
        "model.rope_type": args.pop("rope_type") or "yarn",  # Only one kind of attention reads it.
    }
    if positions == "yarn":
        settings["model.yarn_rotary_scaling_factor"] = args.pop("rotary_scaling_factor")
    return settings


def _model(args: Arguments) -> Settings:
    for name in ("moe_layer_freq", "linear_attention_freq", "window_attn_skip_freq"):
        if isinstance(args[name], str):
            args[name] = parse_layer_list(name, args[name])
    for name, value in args.items():
        is_size_in_text = name.endswith("_size") and isinstance(value, str)
        if is_size_in_text and (pair := _PAIR_OF_SIZES.fullmatch(value)):
            args[name] = [int(pair[1]), int(pair[2])]
    if not args["experimental_attention_variant"]:
        args["linear_attention_freq"] = None
    if _STOCK_SPEC.fullmatch(" ".join(map(str, args["spec"] or ()))):
        args["spec"] = None
    multiple = args.pop("make_vocab_size_divisible_by") or 1
    if args["vocab_size"] and not args["padded_vocab_size"]:
        args["padded_vocab_size"] = round_up(args["vocab_size"], multiple)
    return {
        "model.should_pad_vocab": True,
        "model.cpu_offloading": bool(args["cpu_offloading_num_layers"]),
    }


def _pipeline(args: Arguments) -> Settings:
    tp, vp = args["tensor_model_parallel_size"], _virtual_stages(args)
    args["sequence_parallel"] = args["sequence_parallel"] and tp > 1
    args["expert_tensor_parallel_size"] = args["expert_tensor_parallel_size"] or tp
    # These mean nothing without virtual stages, and Bridge turns them on with those. So only
    # turning them off needs saying.
    for name in ("overlap_p2p_comm", "align_param_gather"):
        args[name] = False if vp and not args[name] else None
    return {
        "model.virtual_pipeline_model_parallel_size": vp,
        "comm_overlap.batch_p2p_comm": True if args["overlap_p2p_comm"] is False else None,
    }


def _virtual_stages(args: Arguments) -> int | None:
    """Return the number of virtual stages on each pipeline rank, or None if there is only one."""
    pp = args["pipeline_model_parallel_size"]
    logged = args.pop("virtual_pipeline_model_parallel_size", None)
    vp = args.pop("num_virtual_stages_per_pipeline_rank") or logged
    if layers_per_chunk := args.pop("num_layers_per_virtual_pipeline_stage"):
        layers = args["num_layers"]
        if args["account_for_embedding_in_pipeline_split"]:
            layers += 1
        if args["account_for_loss_in_pipeline_split"]:
            layers += 1
        vp = max(1, layers // (pp * layers_per_chunk))
        if layers % (pp * layers_per_chunk):
            # Megatron-LM refuses this, so take the next count that `check` refuses too.
            vp = next(count for count in range(max(2, vp), layers + 2) if layers % (pp * count))
    if layout := args["pipeline_model_parallel_layout"]:
        vp = len(expand_repeats(str(layout)).split("|")) // pp
    elif pattern := args["hybrid_layer_pattern"]:
        vp = len(str(pattern).split("|")) // pp
    return None if vp in (0, 1) else vp


def _precision(args: Arguments) -> Settings:
    if args.pop("grad_reduce_in_bf16") and args["bf16"]:
        args["accumulate_allreduce_grads_in_fp32"] = False
    elif args["bf16"] and args["main_grads_dtype"] in ("fp32", "float32"):
        args["accumulate_allreduce_grads_in_fp32"] = True
    gathers_mxfp8 = args["fp8"] and args["fp8_recipe"] == "mxfp8" and args["fp8_param_gather"]
    reuses_buffer = bool(gathers_mxfp8) and not args["use_megatron_fsdp"]
    args["reuse_grad_buf_for_mxfp8_param_ag"] = reuses_buffer
    if not args["fp8"]:
        del args["fp8_recipe"]
    if not args["first_last_layers_bf16"]:
        del args["num_layers_at_start_in_bf16"], args["num_layers_at_end_in_bf16"]
    dtype = "float32"
    if args["bf16"]:
        dtype = "bfloat16"
    elif args["fp16"]:
        dtype = "float16"
    return {"mixed_precision.params_dtype": dtype, "mixed_precision.pipeline_dtype": dtype}


def _training(args: Arguments) -> Settings:
    if args["use_megatron_fsdp"]:
        args["use_distributed_optimizer"] = args.get("megatron_fsdp_version") != 2
    else:
        del args["data_parallel_sharding_strategy"]
    if not args["optimizer_cpu_offload"]:
        del args["optimizer_offload_fraction"]
    args["te_rng_tracker"] = args["te_rng_tracker"] or args["cuda_graph_impl"] != "none"
    if args["cuda_graph_modules"] in ("full", ["full"]):
        args["cuda_graph_modules"] = []
    for name in ("start_weight_decay", "end_weight_decay"):
        if args[name] is None:
            args[name] = args["weight_decay"]
    args["dataloader_type"] = args["dataloader_type"] or "single"
    if args["train_data_path"] and not args["data_path"]:
        args["data_path"], args["split"] = args.pop("train_data_path"), ALL_FOR_TRAINING
    args["split"] = args["split"] or "969, 30, 1"
    return {
        "dataset.random_seed": args["seed"],
        "ddp.check_for_nan_in_grad": args["check_for_nan_in_loss_and_grad"],
    }
