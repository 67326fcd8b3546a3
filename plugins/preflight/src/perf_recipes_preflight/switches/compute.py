"""The speed switches for fused kernels, low-precision formats and saving memory."""

from perf_recipes_preflight.rules.memory import NO_MODULE_OFFLOAD, NO_RECOMPUTE
from perf_recipes_preflight.switches.record import (
    EVERY_TRAIT,
    TRAINED,
    Harm,
    Switch,
    all_but,
    always_right,
)

_ROUNDS_WEIGHTS = Harm(
    ("weights", "export"), "weights would be loaded and exported through their quantized copies"
)
_TE = "core/extensions/transformer_engine.py"


SWITCHES = [
    always_right("fused RoPE", "model.apply_rope_fusion"),
    always_right("fused activations", "model.bias_activation_fusion"),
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
    ),
    Switch.of_settings(
        "the fused loss",
        {"model.cross_entropy_loss_fusion": False},
        on=(True, None),
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
    ),
    always_right("garbage collection in step", "train.manual_gc"),
    always_right("the engine's experimental code", "dist.enable_megatron_core_experimental"),
    always_right("reuse of a checkpoint's plan", "checkpoint.ckpt_assume_constant_structure"),
    always_right(
        "no cache of transposed weights",
        "model.disable_parameter_transpose_cache",
        evidence=f"{_TE}: disable_parameter_transpose_cache",
    ),
    always_right(
        "gated delta net's fused input stage",
        "model.gdn_pre_gated_delta_rule_fusion",
        evidence="core/fusions/fused_pre_gated_delta_rule.py: cu_seqlens",
    ),
    always_right(
        "routing that is padded for quantization",
        "mixed_precision.moe_router_padding_for_quantization",
        evidence="core/transformer/moe/moe_utils.py: pad_routing_map",
    ),
    Switch.of_settings(
        "Transformer Engine's loss",
        {"model.cross_entropy_fusion_impl": "native"},
        on=("te",),
        right_with=(),  # Megatron Core warns that it makes training unstable.
        evidence=TRAINED,
    ),
    Switch.of_settings(
        "the fused residual and norm",
        {"+model.fused_residual_rmsnorm": None},
        right_with=all_but("adapters"),
        evidence=f"{_TE}: fused_residual_rmsnorm",
    ),
    Switch.of_settings(
        "Transformer Engine's gated delta net",
        {"+model.gdn_kernel_backend": None},
        on=("transformer_engine",),
        right_with=all_but("packs"),
        evidence="core/ssm/gated_delta_net/gdn.py: gdn_kernel_backend",
    ),
    Switch.of_settings(
        "cuDNN's Mamba",
        {"+model.mamba_kernel_backend": None},
        on=("cudnn",),
        right_with=EVERY_TRAIT,
        evidence="core/ssm/mamba_mixer.py: mamba_kernel_backend",
    ),
    Switch.of_settings(
        "deterministic kernels",
        {"+model.deterministic_mode": None, "+model.moe_router_aux_loss_fusion": None},
        right_with=EVERY_TRAIT,
        evidence="core/ssm/mamba_mixer.py: deterministic_mode",
    ),
    Switch.of_settings(
        "FP8 attention",
        {
            "mixed_precision.fp8_dot_product_attention": False,
            "env_vars.NVTE_DPA_FP8_RECIPE": None,
            "env_vars.NVTE_DPA_FP8_FORMAT": None,
        },
        right_with=all_but("packs", "images"),
        harms=(Harm(("packs",), "Transformer Engine has no FP8 kernel for packs"),),
        evidence="core/fp8_utils.py: fp8_dot_product_attention",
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
    ),
    Switch.of_settings(
        "FP4 parameters",
        {"mixed_precision.fp4_param_gather": False},
        right_with=all_but("weights", "export"),
        harms=(_ROUNDS_WEIGHTS,),
        evidence="bridge/training/checkpointing.py: reload_model_params",
    ),
    Switch.of_settings(
        "a quantized output layer",
        {"mixed_precision.fp8_output_proj": None},
        right_with=all_but("weights", "export"),
        harms=(Harm(("weights", "export"), "the engine cannot convert such a layer"),),
        evidence="core/fp8_utils.py: fp8_output_proj",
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
    ),
    Switch.of_settings(
        "master weights in FP16",
        {"optimizer.main_params_dtype": "float32"},
        on=("float16",),
        right_with=(),  # An update below a two-thousandth of its weight is rounded away.
        evidence="core/optimizer/__init__.py: main_params_dtype",
    ),
    Switch.of_settings(
        "the optimizer on the host",
        {"optimizer.optimizer_cpu_offload": None, "optimizer.optimizer_offload_fraction": None},
        right_with=EVERY_TRAIT,
        evidence="core/optimizer/cpu_offloading/hybrid_optimizer.py: HybridDeviceOptimizer",
    ),
    Switch.of_settings(
        "full recompute", NO_RECOMPUTE, on=("full",), right_with=EVERY_TRAIT, evidence=TRAINED
    ),
    Switch(
        name="selective recompute",
        is_on=lambda cfg: cfg.model.recomputed_modules,
        off=lambda cfg: NO_RECOMPUTE,
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        keys=("model.recompute_modules",),
    ),
    Switch.of_settings(
        "offload of layers",
        {"model.cpu_offloading": False, "model.cpu_offloading_num_layers": 0},
        right_with=EVERY_TRAIT,
        evidence="core/transformer/transformer_block.py: cpu_offloading_num_layers",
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
    ),
]
