"""The speed switches for fused kernels, low-precision formats and saving memory."""

from perf_recipes_preflight.rules.memory import NO_MODULE_OFFLOAD, NO_RECOMPUTE
from perf_recipes_preflight.switches.record import (
    EVERY_TRAIT,
    TRAINED,
    Harm,
    Switch,
    all_but,
    always_right,
    unproven,
)

_ROUNDS_WEIGHTS = Harm(
    ("weights", "export"), "weights would be loaded and exported through their quantized copies"
)
_TE = "core/extensions/transformer_engine.py"


SWITCHES = [
    always_right(
        "fused RoPE", "model.apply_rope_fusion", does="Applies the rotary embedding in one kernel."
    ),
    always_right(
        "fused activations",
        "model.bias_activation_fusion",
        does="Runs the MLP's bias, activation and gate in one kernel.",
    ),
    Switch.of_settings(
        "fused gradient accumulation",
        {"model.gradient_accumulation_fusion": False},
        on=(True, None),
        right_with=EVERY_TRAIT,
        harms=(
            Harm(
                ("adapters",),
                "under EP, each rank would train an experts' adapter of its own",
                releases=("0.6",),
                when=lambda cfg: cfg.model.expert_model_parallel_size > 1,
            ),
        ),
        evidence=TRAINED,
        does="Adds each weight gradient to its buffer inside the matmul that computes it.",
    ),
    Switch.of_settings(
        "the fused loss",
        {"model.cross_entropy_loss_fusion": False},
        on=(True, None),
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        does="Computes the cross entropy in fewer passes over the logits.",
    ),
    always_right(
        "garbage collection in step",
        "train.manual_gc",
        does="Collects Python's garbage at the same step on all ranks, so that none stalls the "
        "others.",
    ),
    always_right(
        "the engine's experimental code",
        "dist.enable_megatron_core_experimental",
        does="Allows the code that Megatron Core marks as experimental, which some fusions need.",
    ),
    always_right(
        "reuse of a checkpoint's plan",
        "checkpoint.ckpt_assume_constant_structure",
        does="Plans a checkpoint's files once, and reuses that for later saves.",
    ),
    always_right(
        "no cache of transposed weights",
        "model.disable_parameter_transpose_cache",
        evidence=f"{_TE}: disable_parameter_transpose_cache",
        does="Keeps no transposed copy of the quantized weights, which saves memory.",
    ),
    always_right(
        "gated delta net's fused input stage",
        "model.gdn_pre_gated_delta_rule_fusion",
        evidence="core/fusions/fused_pre_gated_delta_rule.py: cu_seqlens",
        does="Runs the convolution, norms and gates before the delta rule in one kernel.",
    ),
    always_right(
        "routing that is padded for quantization",
        "mixed_precision.moe_router_padding_for_quantization",
        evidence="core/transformer/moe/moe_utils.py: pad_routing_map",
        does="Pads each expert's token count in the router, which saves a copy before its matmuls.",
    ),
    Switch.of_settings(
        "Transformer Engine's loss",
        {"model.cross_entropy_fusion_impl": "native"},
        on=("te",),
        right_with=(),  # Megatron Core warns that it makes training unstable.
        evidence=TRAINED,
        does="Computes the cross entropy with Transformer Engine's kernel, in place on the logits.",
    ),
    Switch.of_settings(
        "the fused residual and norm",
        {"+model.fused_residual_rmsnorm": None},
        right_with=all_but("adapters"),
        evidence=f"{_TE}: fused_residual_rmsnorm",
        does="Adds the residual's gradient inside the backward kernel of RMSNorm.",
    ),
    unproven(
        "RoPE on the unsplit QKV tensor",
        "+model.fused_single_qkv_rope",
        evidence="core/transformer/attention.py: fused_single_qkv_rope",
        does="Rotates queries and keys without first splitting them from the values.",
    ),
    unproven(
        "Transformer Engine's activations",
        "+model.use_te_activation_func",
        evidence="core/transformer/mlp.py: use_te_activation_func",
        does="Takes Transformer Engine's activation kernels over PyTorch's.",
    ),
    unproven(
        "scales that only TP agrees on",
        "+model.tp_only_amax_red",
        evidence="core/fp8_utils.py: tp_only_amax_red",
        does="Reduces the maxima for quantization only within the TP and CP ranks, not over all "
        "replicas.",
    ),
    unproven(
        "no check of the optimizer's step",
        "+train.check_optimizer_step_success",
        evidence="bridge/training/train.py: check_optimizer_step_success",
        on_when_false=True,
        does="Skips the collective that asks whether every rank's update succeeded.",
    ),
    unproven(
        "an unsynchronized gradient norm",
        "+train.skip_sync_grad_norm_across_mp",
        evidence="bridge/training/train.py: skip_sync_grad_norm_across_mp",
        does="Skips the collective that makes the logged gradient norm the same on all model-"
        "parallel ranks.",
    ),
    unproven(
        "no attention mask from the data loader",
        "+dataset.create_attention_mask",
        evidence="core/datasets/gpt_dataset.py: create_attention_mask",
        on_when_false=True,
        does="Leaves the causal mask to the attention kernel, so the host builds none.",
    ),
    unproven(
        "deeper prefetching of data",
        "+dataset.prefetch_factor",
        evidence="bridge/data/loaders.py: prefetch_factor",
        does="Has each data worker keep more batches ready.",
    ),
    Switch.of_settings(
        "Transformer Engine's gated delta net",
        {"+model.gdn_kernel_backend": None},
        on=("transformer_engine",),
        right_with=all_but("packs"),
        evidence="core/ssm/gated_delta_net/gdn.py: gdn_kernel_backend",
        does="Runs the delta rule with Transformer Engine's kernel.",
    ),
    Switch.of_settings(
        "cuDNN's Mamba",
        {"+model.mamba_kernel_backend": None},
        on=("cudnn",),
        right_with=EVERY_TRAIT,
        evidence="core/ssm/mamba_mixer.py: mamba_kernel_backend",
        does="Runs Mamba's scan with cuDNN's kernel.",
    ),
    Switch.of_settings(
        "deterministic kernels",
        {"+model.deterministic_mode": None, "+model.moe_router_aux_loss_fusion": None},
        right_with=EVERY_TRAIT,
        evidence="core/ssm/mamba_mixer.py: deterministic_mode",
        does="Takes slower kernels that give the same bits in every run.",
    ),
    Switch.of_settings(
        "FP8 attention",
        {
            "mixed_precision.fp8_dot_product_attention": False,
            "env_vars.NVTE_DPA_FP8_RECIPE": None,
            "env_vars.NVTE_DPA_FP8_FORMAT": None,
        },
        right_with=all_but("packs", "images"),
        harms=(
            # NVIDIA's own recipes have it with delayed scaling, so there it is only unproven.
            Harm(
                ("packs",),
                "Transformer Engine has no FP8 kernel for packs",
                when=lambda cfg: cfg.mixed_precision.name != "fp8ds",
            ),
        ),
        evidence="core/fp8_utils.py: fp8_dot_product_attention",
        does="Runs attention's two matmuls in FP8.",
    ),
    Switch.of_settings(
        "FP8 parameters",
        {
            "mixed_precision.fp8_param_gather": False,
            "mixed_precision.reuse_grad_buf_for_mxfp8_param_ag": False,
        },
        right_with=all_but("weights", "export"),
        harms=(_ROUNDS_WEIGHTS,),
        evidence="bridge/training/checkpointing.py: reload_model_params",
        does="Keeps and gathers the weights in FP8, which halves that traffic.",
    ),
    Switch.of_settings(
        "FP4 parameters",
        {"mixed_precision.fp4_param_gather": False},
        right_with=all_but("weights", "export"),
        harms=(_ROUNDS_WEIGHTS,),
        evidence="bridge/training/checkpointing.py: reload_model_params",
        does="Keeps and gathers the weights in FP4, which cuts that traffic to about a quarter.",
    ),
    Switch.of_settings(
        "a quantized output layer",
        {"mixed_precision.fp8_output_proj": None},
        right_with=all_but("weights", "export"),
        harms=(Harm(("weights", "export"), "the engine cannot convert such a layer"),),
        evidence="core/fp8_utils.py: fp8_output_proj",
        does="Runs the output layer's matmul in MXFP8 too.",
    ),
    Switch.of_settings(
        "the precision-aware optimizer",
        {
            "optimizer.use_precision_aware_optimizer": False,
            "optimizer.main_params_dtype": "float32",
            "optimizer.main_grads_dtype": "float32",
            "optimizer.exp_avg_dtype": "float32",
            "optimizer.exp_avg_sq_dtype": "float32",
            "+optimizer.store_param_remainders": None,
        },
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        does="Keeps the optimizer's state in the formats that are set for it, which saves memory.",
    ),
    Switch.of_settings(
        "master weights in FP16",
        {"optimizer.main_params_dtype": "float32"},
        on=("float16",),
        right_with=(),  # An update below a two-thousandth of its weight is rounded away.
        evidence="core/optimizer/__init__.py: main_params_dtype",
        does="Keeps the optimizer's copy of the weights in 16 bits.",
    ),
    Switch.of_settings(
        "the optimizer on the host",
        {"optimizer.optimizer_cpu_offload": None, "optimizer.optimizer_offload_fraction": None},
        right_with=EVERY_TRAIT,
        evidence="core/optimizer/cpu_offloading/hybrid_optimizer.py: HybridDeviceOptimizer",
        does="Keeps the optimizer's state in host memory, and updates it on the CPU.",
    ),
    Switch.of_settings(
        "full recompute",
        NO_RECOMPUTE,
        on=("full",),
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        does="Saves memory by running whole layers again in the backward pass.",
    ),
    Switch(
        name="selective recompute",
        is_on=lambda cfg: cfg.model.recomputed_modules,
        off=lambda cfg: NO_RECOMPUTE,
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        keys=("model.recompute_modules",),
        does="Saves memory by running the named modules again in the backward pass.",
    ),
    Switch.of_settings(
        "offload of layers",
        {"model.cpu_offloading": False, "model.cpu_offloading_num_layers": 0},
        right_with=EVERY_TRAIT,
        evidence="core/transformer/transformer_block.py: cpu_offloading_num_layers",
        does="Moves whole layers' activations to host memory until the backward pass.",
    ),
    Switch.of_settings(
        "offload of modules",
        {
            **NO_MODULE_OFFLOAD,
            "model.delay_offload_until_cuda_graph": False,
            "model.fine_grained_offloading_max_inflight_offloads": None,
            "+model.min_offloaded_tensor_size": None,
        },
        right_with=EVERY_TRAIT,
        evidence="core/activation_policy/offload/fine_grained_activation_offload.py: "
        "ChunkOffloadHandler",
        does="Moves the named modules' activations to host memory until the backward pass.",
    ),
]
