"""Nemotron-H 56B, Nemotron 3 Nano and Super, and Nemotron 3.5 Lightning on B300."""

from typing import Any

from perf_recipes import Published, recipe, tuning
from perf_recipes_nemotronh import common
from perf_recipes_nemotronh.common import ARCHIVE, RESTORED, ConfigContainer

_SUPER_SWITCHES_AS_MEASURED: dict[str, Any] = {
    "model.moe_flex_dispatcher_backend": "hybridep",
    "model.cuda_graph_impl": "transformer_engine",
    "model.cuda_graph_modules": ["attn", "mamba", "moe_router", "moe_preprocess"],
    "model.use_transformer_engine_op_fuser": False,
    "model.moe_paged_stash": False,
    "model.moe_expert_rank_capacity_factor": None,
}


@recipe(note=RESTORED)
def nemotronh_56b_pretrain_64gpu_b300_fp8cs_config() -> ConfigContainer:
    """Nemotron-H 56B pretrain: 64× B300, FP8 current scaling, TP=2."""
    cfg = common.nemotronh_56b("b300")
    tuning.set_layout(cfg, tp=2, global_batch=192)
    tuning.graph_modules(cfg, "mamba", "attn")
    tuning.unpin_nccl_threads(cfg)
    return cfg


def nemotron_3_nano_pretrain_8gpu_b300_bf16_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× B300, BF16, EP=8."""
    return _on_one_node(common.nemotron_3_nano(8, "b300", "bf16"))


@recipe(
    published=Published(
        tokens_per_second_per_gpu=37316,
        model_tflops_per_gpu=831,
        container="26.06",
        source=ARCHIVE,
    )
)
def nemotron_3_nano_pretrain_8gpu_b300_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× B300, MXFP8, EP=8."""
    return _on_one_node(common.nemotron_3_nano(8, "b300", "fp8mx"))


def nemotron_3_nano_pretrain_8gpu_b300_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× B300, NVFP4, EP=8."""
    return _on_one_node(common.nemotron_3_nano(8, "b300", "nvfp4"))


def nemotron_3_5_lightning_pretrain_8gpu_b300_bf16_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× B300, BF16, EP=8."""
    cfg = _on_one_node(common.nemotron_3_5_lightning(8, "b300", "bf16"))
    tuning.use_ncclep(cfg, sms=16)
    return cfg


def nemotron_3_5_lightning_pretrain_8gpu_b300_fp8mx_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× B300, MXFP8, EP=8."""
    cfg = _on_one_node(common.nemotron_3_5_lightning(8, "b300", "fp8mx"))
    tuning.use_ncclep(cfg, sms=16)
    tuning.use_fused_expert_mlp(cfg)
    cfg.mixed_precision.fp8_dot_product_attention = True
    return cfg


def nemotron_3_5_lightning_pretrain_8gpu_b300_nvfp4_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× B300, NVFP4, EP=8."""
    cfg = _on_one_node(common.nemotron_3_5_lightning(8, "b300", "nvfp4"))
    tuning.use_hybridep(cfg, sms=16)
    return cfg


def _on_one_node(cfg: ConfigContainer) -> ConfigContainer:
    tuning.set_layout(cfg, ep=8, micro_batch=4, global_batch=512)
    tuning.graph_modules(cfg, "attn", "mamba", "moe_router", "moe_preprocess")
    tuning.unpin_nccl_threads(cfg)
    return cfg


def nemotron_3_super_pretrain_64gpu_b300_bf16_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× B300, BF16, EP=8."""
    cfg = _super("bf16")
    tuning.graph_modules(cfg, "attn", "mamba", "moe_router", "moe_preprocess")
    tuning.recompute_modules(cfg, "moe_act", "layernorm")
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=7867,
        model_tflops_per_gpu=667,
        container="26.06",
        source=ARCHIVE,
        switches=_SUPER_SWITCHES_AS_MEASURED,
    )
)
def nemotron_3_super_pretrain_64gpu_b300_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× B300, MXFP8, EP=8, the whole step in one CUDA graph."""
    cfg = _super_graphed("fp8mx")
    cfg.mixed_precision.fp8_dot_product_attention = True
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=8131,
        model_tflops_per_gpu=689,
        container="26.06",
        source=ARCHIVE,
        switches={
            **_SUPER_SWITCHES_AS_MEASURED,
            "model.recompute_granularity": "selective",
            "model.recompute_modules": ["moe_act", "layernorm"],
        },
    )
)
def nemotron_3_super_pretrain_64gpu_b300_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× B300, NVFP4, EP=8, the whole step in one CUDA graph."""
    cfg = _super_graphed("nvfp4")
    precision = cfg.mixed_precision
    precision.fp4_param_gather = False
    # The last layers and these modules keep a wider format.
    precision.first_last_layers_bf16 = True
    precision.num_layers_at_end_in_bf16 = 14
    precision.quant_recipe = {
        "*.linear_qkv": "bf16",
        "*.linear_proj": "bf16",
        "*mlp.fc[12]_latent_proj": "bf16",
        "mtp.*": "bf16",
        "*mixer.out_proj": "mxfp8",
    }
    return cfg


def _super(precision: str) -> ConfigContainer:
    cfg = common.nemotron_3_super("b300", precision)
    tuning.set_layout(cfg, ep=8, global_batch=512)
    tuning.use_ncclep(cfg, sms=32)
    tuning.overlap_data_parallel(cfg)
    tuning.unpin_nccl_threads(cfg)
    cfg.env_vars.update(NVTE_TENSOR_HANDLE_POOL_SIZE_MB=128, TORCHINDUCTOR_COMPILE_THREADS=1)
    return cfg


def _super_graphed(precision: str) -> ConfigContainer:
    cfg = _super(precision)
    tuning.use_static_expert_buffers(cfg)
    tuning.graph_whole_iteration(cfg)
    cfg.mixed_precision.moe_router_padding_for_quantization = True
    return cfg
