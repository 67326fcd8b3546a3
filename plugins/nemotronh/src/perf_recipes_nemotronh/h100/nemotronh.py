"""Nemotron-H 56B, Nemotron 3 Nano and Super, and Nemotron 3.5 Lightning on H100."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_nemotronh import common, models
from perf_recipes_nemotronh.common import CARDS, RESTORED, ConfigContainer

# Megatron Bridge's module has these two, and programs import them from it.
_NEMOTRON_3_5_LIGHTNING_MODEL_ID = models.LIGHTNING_MODEL_ID
_NEMOTRON_3_5_LIGHTNING_MODEL_REVISION = models.LIGHTNING_MODEL_REVISION


@recipe(note=RESTORED)
def nemotronh_56b_pretrain_64gpu_h100_fp8cs_config() -> ConfigContainer:
    """Nemotron-H 56B pretrain: 64× H100, FP8 current scaling, TP=8."""
    cfg = common.nemotronh_56b("h100")
    tuning.set_layout(cfg, tp=8, global_batch=192)
    tuning.graph_modules(cfg, "mamba")
    return cfg


def nemotron_3_nano_pretrain_16gpu_h100_bf16_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 16× H100, BF16, EP=8, experts recomputed."""
    cfg = common.nemotron_3_nano(16, "h100", "bf16")
    tuning.set_layout(cfg, ep=8, global_batch=1024)
    tuning.recompute_modules(cfg, "moe", "layernorm")
    tuning.graph_modules(cfg, "attn", "mamba")
    return cfg


def nemotron_3_nano_pretrain_16gpu_h100_fp8cs_config() -> ConfigContainer:
    """Nemotron 3 Nano pretrain: 16× H100, FP8 current scaling, EP=16."""
    cfg = common.nemotron_3_nano(16, "h100", "fp8cs")
    tuning.set_layout(cfg, ep=16, global_batch=1024)
    tuning.recompute_modules(cfg, "layernorm")
    tuning.graph_modules(cfg, "attn", "mamba")
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=2969,
        peak_allocated_bytes=59_000_000_000,
        source=f"{CARDS}/nemotron-3-super-120b-a12b/card.yaml",
    )
)
def nemotron_3_super_pretrain_64gpu_h100_bf16_config() -> ConfigContainer:
    """Nemotron 3 Super pretrain: 64× H100, BF16, PP=2 EP=32, 16-bit optimizer state."""
    cfg = common.nemotron_3_super("h100", "bf16")
    cfg.model.seq_length = 4096
    tuning.set_layout(cfg, pp=2, ep=32, global_batch=1280)
    tuning.use_hybridep(cfg, sms=32, combine_chunk=64)
    cfg.model.moe_expert_capacity_factor = 1.1
    cfg.model.moe_pad_expert_input_to_capacity = True
    tuning.recompute_modules(cfg, "layernorm", "moe_act", "moe", "core_attn")
    tuning.use_bf16_moments(cfg)
    cfg.optimizer.main_params_dtype = "float16"
    cfg.optimizer.main_grads_dtype = "bfloat16"
    tuning.overlap_data_parallel(cfg, False)
    cfg.dist.distributed_timeout_minutes = 15
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=14195,
        peak_allocated_bytes=72_066_000_000,
        source=f"{CARDS}/nemotron-3.5-lightning/card.yaml",
    )
)
def nemotron_3_5_lightning_pretrain_16gpu_h100_bf16_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 16× H100, BF16, EP=8, expert inputs offloaded."""
    cfg = common.nemotron_3_5_lightning(16, "h100", "bf16")
    tuning.set_layout(cfg, ep=8, global_batch=512)
    tuning.use_hybridep(cfg, sms=32, combine_chunk=64)
    cfg.model.moe_permute_fusion_into_hybridep = cfg.model.moe_router_fusion = True
    tuning.recompute_modules(cfg, "moe_act", "layernorm")
    cfg.model.fine_grained_activation_offloading = True
    cfg.model.offload_modules = ["expert_fc1"]
    cfg.model.delay_offload_until_cuda_graph = True
    tuning.graph_modules(cfg, "attn", "mamba")
    tuning.use_bf16_moments(cfg)
    tuning.reserve_sms_beside_norms(cfg, 10)
    return cfg


def nemotron_3_5_lightning_pretrain_16gpu_h100_fp8cs_config() -> ConfigContainer:
    """Nemotron 3.5 Lightning pretrain: 16× H100, FP8 current scaling, EP=8."""
    cfg = common.nemotron_3_5_lightning(16, "h100", "fp8cs")
    tuning.set_layout(cfg, ep=8, global_batch=1024)
    tuning.use_hybridep(cfg, sms=16)
    tuning.recompute_modules(cfg, "layernorm")
    tuning.graph_modules(cfg, "attn", "mamba")
    return cfg
