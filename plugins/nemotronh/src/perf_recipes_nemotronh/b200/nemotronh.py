"""Nemotron-H 56B, Nemotron 3 Nano, Super and Ultra, and Nemotron 3.5 Lightning on B200."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_nemotronh import common
from perf_recipes_nemotronh.b300 import nemotronh as b300
from perf_recipes_nemotronh.common import ARCHIVE, RESTORED, ConfigContainer
from perf_recipes_nemotronh.gb200 import nemotronh as gb200


@recipe(note=RESTORED)
def nemotronh_56b_pretrain_64gpu_b200_fp8cs_config() -> ConfigContainer:
    """Nemotron-H 56B pretrain: 64× B200, FP8 current scaling, TP=2."""
    return tuning.variant(b300.nemotronh_56b_pretrain_64gpu_b300_fp8cs_config(), "b200")


def nemotron_3_nano_pretrain_8gpu_b200_bf16_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× B200, BF16, EP=8."""
    return tuning.variant(gb200.nemotron_3_nano_pretrain_8gpu_gb200_bf16_config(), "b200")


@recipe(
    published=Published(
        tokens_per_second_per_gpu=32768,
        model_tflops_per_gpu=726,
        container="26.04.01",
        source=ARCHIVE,
    )
)
def nemotron_3_nano_pretrain_8gpu_b200_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× B200, MXFP8, EP=8."""
    cfg = tuning.variant(nemotron_3_nano_pretrain_8gpu_b200_bf16_config(), precision="fp8mx")
    cfg.model.moe_flex_dispatcher_num_sms = 32
    return cfg


def nemotron_3_nano_pretrain_8gpu_b200_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 8× B200, NVFP4, EP=8."""
    return tuning.variant(gb200.nemotron_3_nano_pretrain_8gpu_gb200_nvfp4_config(), "b200")


def nemotron_3_5_lightning_pretrain_8gpu_b200_bf16_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× B200, BF16, EP=8."""
    cfg = tuning.variant(b300.nemotron_3_5_lightning_pretrain_8gpu_b300_bf16_config(), "b200")
    cfg.train.micro_batch_size = 2
    return cfg


def nemotron_3_5_lightning_pretrain_8gpu_b200_fp8mx_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× B200, MXFP8, EP=8."""
    cfg = tuning.variant(b300.nemotron_3_5_lightning_pretrain_8gpu_b300_fp8mx_config(), "b200")
    cfg.train.micro_batch_size = 2
    cfg.model.moe_flex_dispatcher_num_sms = 32
    return cfg


def nemotron_3_5_lightning_pretrain_8gpu_b200_nvfp4_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 8× B200, NVFP4, EP=8."""
    return tuning.variant(gb200.nemotron_3_5_lightning_pretrain_8gpu_gb200_nvfp4_config(), "b200")


def nemotron_3_super_pretrain_64gpu_b200_bf16_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× B200, BF16, TP=2 EP=8."""
    cfg = tuning.variant(gb200.nemotron_3_super_pretrain_64gpu_gb200_bf16_config(), "b200")
    cfg.model.expert_model_parallel_size = 8
    tuning.graph_modules(cfg, "mamba", "attn", "moe_router", "moe_preprocess")
    tuning.recompute_modules(cfg, "moe_act", "layernorm", "core_attn")
    return cfg


def nemotron_3_super_pretrain_64gpu_b200_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× B200, MXFP8, TP=2 EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb200.nemotron_3_super_pretrain_64gpu_gb200_fp8mx_config(), "b200")
    cfg.model.expert_model_parallel_size = 8
    return cfg


def nemotron_3_super_pretrain_64gpu_b200_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× B200, NVFP4, TP=2 EP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb200.nemotron_3_super_pretrain_64gpu_gb200_nvfp4_config(), "b200")
    cfg.model.expert_model_parallel_size = 8
    cfg.mixed_precision.fp4_param_gather = True
    cfg.model.moe_expert_rank_capacity_factor = 1.2
    tuning.recompute_modules(cfg, "moe_act", "layernorm")
    return cfg


def nemotron_3_ultra_pretrain_256gpu_b200_fp8mx_config() -> ConfigContainer:
    """Nemotron 3 Ultra pretrain: 256× B200, MXFP8, TP=4 PP=4 EP=32."""
    return _ultra("fp8mx")


def nemotron_3_ultra_pretrain_256gpu_b200_nvfp4_config() -> ConfigContainer:
    """Nemotron 3 Ultra pretrain: 256× B200, NVFP4, TP=4 PP=4 EP=32."""
    return _ultra("nvfp4")


def _ultra(precision: str) -> ConfigContainer:
    cfg = common.nemotron_3_ultra("b200", precision)
    tuning.set_layout(cfg, tp=4, pp=4, vp=2, ep=32, global_batch=256)
    cfg.model.hybrid_layer_pattern = (
        "MEMEMEM*EMEME|M*EMEMEMEM*EME|MEMEM*EMEMEM*E|MEMEMEM*EMEMEM|"
        "EM*EMEMEM*EMEM|EMEM*EMEMEMEM*|EMEMEM*EMEMEME|M*EMEMEMEME"
    )
    tuning.graph_modules(cfg, "attn", "mamba", "moe_router")
    cfg.comm_overlap.overlap_p2p_comm, cfg.comm_overlap.batch_p2p_comm = True, False
    common.offload_more(cfg)
    cfg.env_vars["NCCL_EP_HT_EM_PULL_PUSH"] = 0
    return cfg
