"""From Megatron-LM's arguments to our keys, with what its own validation derives."""

import re
from typing import Any

from perf_recipes import Count, RecipeError, convert, expand_repeats
from perf_recipes_megatron.translate.importing.leftovers import differs
from perf_recipes_megatron.translate.importing.run import Run
from perf_recipes_megatron.translate.names import (
    ACTIVATION_SWITCHES,
    DTYPES,
    GATED,
    NAMES,
    Engine,
    Name,
    flag_for,
)

Arguments = dict[str, Any]

_NEEDED = ("num_layers", "hidden_size", "num_attention_heads", "seq_length", "micro_batch_size")
_SIZES = (
    *_NEEDED, "tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size",
    "global_batch_size", "num_layers_per_virtual_pipeline_stage", "make_vocab_size_divisible_by",
    "vocab_size", "padded_vocab_size", "max_position_embeddings", "world_size",
)  # fmt: skip
# Validation derives these, or they are older spellings that Transformer Engine has made idle.
_WITHOUT_EFFECT = (
    "rank", "data_parallel_size", "batch_parallel_size", "use_dist_ckpt", "use_custom_fsdp",
    "transformer_pipeline_model_parallel_size", "encoder_num_layers", "encoder_seq_length",
    "mock_data", "use_flash_attn", "deprecated_use_mcore_models", "use_mcore_models",
    "add_position_embedding", "gtp_remat_num_sequence_shards", "params_dtype",
    "gtp_weight_remat_size", "expert_gtp_weight_remat_size", "inprocess_active_world_size",
    "async_tensor_model_parallel_allreduce", "scatter_gather_tensors_in_pipeline",
)  # fmt: skip
_STOCK_SPEC = re.compile(r"megatron\.core\.models\.\w+\.\w+ (hybrid|mamba)_stack_spec")
_ONE_OR_SEVERAL = ("cp_comm_type", "moe_router_load_balancing_type", "moe_aux_loss_coeff")
_MOST_LAYERS = 4096
_LIST_PART = re.compile(r"\[([01,]*)\]|\*(\d{1,4})|([()])|\+")


def run_of(given: Arguments, engine: Engine) -> Run:
    defaults = {name: argument.default for name, argument in engine.arguments.items()}
    args = defaults | {name: value for name, value in given.items() if name[:1] != "_"}
    _fill_older_spellings(args)
    for name in _SIZES:
        args[name] = convert(flag_for(name), Count | None, args.get(name))
    if missing := [flag_for(name) for name in _NEEDED if args[name] is None]:
        raise RecipeError(f"Megatron-LM needs {', '.join(missing)}, which it lacks")
    num_gpus = args.pop("world_size")
    derived = _model(args) | _pipeline(args) | _precision(args) | _training(args)
    values, unknown = _by_key(args, engine)
    usual, usual_unknown = _by_key(defaults, engine)
    values |= derived
    _leave_overlaps_open(values)
    return Run(
        engine=engine,
        values=values,
        defaults=usual,
        unknown={
            flag_for(name): value
            for name, value in unknown.items()
            if name not in _WITHOUT_EFFECT and differs(value, usual_unknown.get(name))
        },
        num_gpus=num_gpus,
    )


def _by_key(args: Arguments, engine: Engine) -> tuple[dict[str, Any], Arguments]:
    values, unknown = {}, {}
    for name, value in args.items():
        key = None if name in _WITHOUT_EFFECT else engine.key_of(name)
        if name in _ONE_OR_SEVERAL and isinstance(value, list) and len(value) == 1:
            value = value[0]
        elif name.endswith("dtype") and not name.startswith(("moe_", "dsa_")):  # Those are text.
            value = None if value == "auto" else DTYPES.get(str(value), value)
        if key is None:
            unknown[name] = value
        else:
            spelling = NAMES.get(key, Name())
            values[key] = not value if spelling.is_negated and name == spelling.argument else value
    return values, unknown


def _leave_overlaps_open(values: dict[str, Any]) -> None:
    """Any setting beyond these makes Bridge choose a bucket size, which rules out a count."""
    if not values.get("ddp.num_buckets"):
        return
    has_chunks = bool(values["model.virtual_pipeline_model_parallel_size"])
    for key in values:
        if key.startswith("comm_overlap.") and not key.endswith(("grad_reduce", "param_gather")):
            values[key] = values[key] or None
    overlaps = has_chunks and not values["comm_overlap.batch_p2p_comm"]
    values |= {
        "comm_overlap.overlap_p2p_comm": overlaps,
        "comm_overlap.batch_p2p_comm": not overlaps,
    }


def _fill_older_spellings(args: Arguments) -> None:
    for older, name in {
        "encoder_num_layers": "num_layers",
        "encoder_seq_length": "seq_length",
        "hybrid_override_pattern": "hybrid_layer_pattern",
        "cuda_graph_scope_deprecated": "cuda_graph_modules",
        "cuda_graph_scope": "cuda_graph_modules",
        "moe_hybridep_num_sms": "moe_flex_dispatcher_num_sms",
        "norm_epsilon": "layernorm_epsilon",
        "apply_layernorm_1p": "layernorm_zero_centered_gamma",
        "moe_router_padding_for_fp8": "moe_router_padding_for_quantization",
        "use_custom_fsdp": "use_megatron_fsdp",
    }.items():
        if value := args.pop(older, None):
            args[name] = value if older == "norm_epsilon" else args[name] or value
    for switch, (name, value) in {
        "recompute_activations": ("recompute_granularity", "selective"),
        "enable_cuda_graph": ("cuda_graph_impl", "local"),
        "external_cuda_graph": ("cuda_graph_impl", "transformer_engine"),
        "use_rotary_position_embeddings": ("position_embedding_type", "rope"),
        "moe_enable_deepep": ("moe_flex_dispatcher_backend", "deepep"),
    }.items():
        if args.pop(switch, None):
            args[name] = value
    if pattern := args["hybrid_layer_pattern"]:
        args["num_layers"] = len(str(pattern).partition("/")[0].replace("|", ""))


def _model(args: Arguments) -> dict[str, Any]:
    switches = [name for switch, name in ACTIVATION_SWITCHES.items() if args.pop(switch, None)]
    activation, hidden = switches[0] if switches else "gelu", args["hidden_size"]
    usual_width = int(4 * hidden * 2 / 3 / 64) * 64 if activation == "silu" else 4 * hidden
    args["ffn_hidden_size"] = args["ffn_hidden_size"] or usual_width
    args["num_experts"] = args["num_experts"] or None
    args["moe_ffn_hidden_size"] = args["moe_ffn_hidden_size"] or args["ffn_hidden_size"]
    if not args.pop("group_query_attention"):
        args["num_query_groups"] = args["num_attention_heads"]
    args["add_qkv_bias"] = args["add_qkv_bias"] or args["add_bias_linear"]
    args["apply_rope_fusion"] = (
        args["apply_rope_fusion"] and args["position_embedding_type"] == "rope"
    )
    fuses_swiglu, fuses_gelu = args.pop("bias_swiglu_fusion"), args.pop("bias_gelu_fusion")
    for name in ("moe_layer_freq", "linear_attention_freq", "window_attn_skip_freq"):
        args[name] = _per_layer(name, args[name])
    for name, value in args.items():
        if (
            name.endswith("_size")
            and isinstance(value, str)
            and re.fullmatch(r"\(?\d+, ?\d+\)?", value)
        ):
            args[name] = list(map(int, re.findall(r"\d+", value)))
    if not args["experimental_attention_variant"]:
        args["linear_attention_freq"] = None
    if _STOCK_SPEC.fullmatch(" ".join(map(str, args["spec"] or ()))):
        args["spec"] = None
    multiple = args.pop("make_vocab_size_divisible_by") or 1
    if args["vocab_size"] and not args["padded_vocab_size"]:
        args["padded_vocab_size"] = args["vocab_size"] + -args["vocab_size"] % multiple
    derived = {
        "model.activation_func": activation,
        "model.gated_linear_unit": activation in GATED,
        "model.bias_activation_fusion": fuses_swiglu
        if activation == "silu"
        else fuses_gelu and args["add_bias_linear"],
        "model.should_pad_vocab": True,
        "model.cpu_offloading": bool(args["cpu_offloading_num_layers"]),
        "model.max_position_embeddings": args.pop("max_position_embeddings"),
        "model.rope_type": args.pop("rope_type") or "yarn",  # Only one kind of attention reads it.
    }
    if args["position_embedding_type"] == "yarn":
        derived["model.yarn_rotary_scaling_factor"] = args.pop("rotary_scaling_factor")
    return derived


def _per_layer(name: str, value: Any) -> Any:
    """Megatron-LM evaluates text such as ([0]*3+[1]*58) as Python."""
    if not isinstance(value, str):
        return value
    text = value.replace(" ", "")
    if re.fullmatch("[0-9]{1,4}", text):
        return int(text)
    groups: list[list[list[int]]] = [[]]
    for match in _LIST_PART.finditer(text):
        items, times, bracket = match.groups()
        if items is not None:
            groups[-1].append([int(item) for item in items.split(",") if item])
        elif bracket == "(":
            groups.append([])
        elif bracket and len(groups) > 1:
            closed = [item for part in groups.pop() for item in part]
            groups[-1].append(closed)
        elif times and groups[-1] and len(groups[-1][-1]) * int(times) <= _MOST_LAYERS:
            groups[-1][-1] *= int(times)
        elif match[0] != "+":
            groups.append([])
            break
    layers = [item for part in groups[0] for item in part]
    if len(groups) > 1 or _LIST_PART.sub("", text) or not 0 < len(layers) <= _MOST_LAYERS:
        raise RecipeError(f"{flag_for(name)} takes a number or a list such as [0]*3+[1]*58")
    return layers


def _pipeline(args: Arguments) -> dict[str, Any]:
    tp, pp = args["tensor_model_parallel_size"], args["pipeline_model_parallel_size"]
    logged = args.pop("virtual_pipeline_model_parallel_size", None)
    vp = args.pop("num_virtual_stages_per_pipeline_rank") or logged
    derived: dict[str, Any] = {}
    if size := args.pop("num_layers_per_virtual_pipeline_stage"):
        ends = ("account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split")
        layers = args["num_layers"] + sum(bool(args[name]) for name in ends)
        vp = max(1, layers // (pp * size))
        if layers % (pp * size):  # The smallest count that `check` refuses for the same reason.
            vp = next(count for count in range(max(2, vp), layers + 2) if layers % (pp * count))
    split = args["pipeline_model_parallel_layout"] or args["hybrid_layer_pattern"]
    if split:
        is_pattern = not args["pipeline_model_parallel_layout"]
        chunks = (str(split) if is_pattern else expand_repeats(str(split))).count("|") + 1
        vp = chunks // pp
    derived["model.virtual_pipeline_model_parallel_size"] = vp = None if vp in (0, 1) else vp
    args["sequence_parallel"] = args["sequence_parallel"] and tp > 1
    args["expert_tensor_parallel_size"] = args["expert_tensor_parallel_size"] or tp
    # With virtual stages these are on, as in Bridge. Without, they mean nothing.
    for name in ("overlap_p2p_comm", "align_param_gather"):
        args[name] = False if vp and not args[name] else None
    derived["comm_overlap.batch_p2p_comm"] = True if args["overlap_p2p_comm"] is False else None
    return derived


def _precision(args: Arguments) -> dict[str, Any]:
    dtype = "bfloat16" if args["bf16"] else "float16" if args["fp16"] else "float32"
    if args.pop("grad_reduce_in_bf16") and args["bf16"]:
        args["accumulate_allreduce_grads_in_fp32"] = False
    elif args["bf16"] and args["main_grads_dtype"] in ("fp32", "float32"):
        args["accumulate_allreduce_grads_in_fp32"] = True
    has_blocks = args["fp8"] and args["fp8_recipe"] == "mxfp8" and not args["use_megatron_fsdp"]
    args["reuse_grad_buf_for_mxfp8_param_ag"] = bool(has_blocks and args["fp8_param_gather"])
    if not args["fp8"]:
        del args["fp8_recipe"]
    if not args["first_last_layers_bf16"]:
        del args["num_layers_at_start_in_bf16"], args["num_layers_at_end_in_bf16"]
    return {"mixed_precision.params_dtype": dtype, "mixed_precision.pipeline_dtype": dtype}


def _training(args: Arguments) -> dict[str, Any]:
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
        args[name] = args["weight_decay"] if args[name] is None else args[name]
    args["dataloader_type"] = args["dataloader_type"] or "single"
    args["split"] = args["split"] or "969, 30, 1"
    return {
        "dataset.random_seed": args["seed"],
        "ddp.check_for_nan_in_grad": args["check_for_nan_in_loss_and_grad"],
    }
