"""Qwen3-VL 30B-A3B and 235B-A22B on GB300."""

from perf_recipes import Model, tuning
from perf_recipes_qwen_vl import common, models
from perf_recipes_qwen_vl.common import ConfigContainer


def qwen3_vl_30b_a3b_pretrain_8gpu_gb300_bf16_config() -> ConfigContainer:
    """Qwen3-VL 30B-A3B pretrain: 8× GB300, BF16, EP=8."""
    cfg = _projection_only(models.qwen3_vl_30b_a3b(), 8)
    tuning.set_layout(cfg, ep=8, micro_batch=8, global_batch=512)
    return cfg


def qwen3_vl_30b_a3b_pretrain_8gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Qwen3-VL 30B-A3B pretrain: 8× GB300, FP8 current scaling, EP=8."""
    return tuning.variant(qwen3_vl_30b_a3b_pretrain_8gpu_gb300_bf16_config(), precision="fp8cs")


def qwen3_vl_30b_a3b_pretrain_8gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Qwen3-VL 30B-A3B pretrain: 8× GB300, MXFP8, EP=8."""
    return tuning.variant(qwen3_vl_30b_a3b_pretrain_8gpu_gb300_bf16_config(), precision="fp8mx")


def qwen3_vl_235b_a22b_pretrain_64gpu_gb300_bf16_config() -> ConfigContainer:
    """Qwen3-VL 235B-A22B pretrain: 64× GB300, BF16, EP=64."""
    cfg = _projection_only(models.qwen3_vl_235b_a22b(), 64)
    tuning.set_layout(cfg, ep=64, global_batch=1024)
    common.weigh_tokens_equally(cfg)
    return cfg


def qwen3_vl_235b_a22b_pretrain_64gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Qwen3-VL 235B-A22B pretrain: 64× GB300, FP8 current scaling, EP=64."""
    return tuning.variant(qwen3_vl_235b_a22b_pretrain_64gpu_gb300_bf16_config(), precision="fp8cs")


def qwen3_vl_235b_a22b_pretrain_64gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Qwen3-VL 235B-A22B pretrain: 64× GB300, MXFP8, EP=64."""
    return tuning.variant(qwen3_vl_235b_a22b_pretrain_64gpu_gb300_bf16_config(), precision="fp8mx")


def _projection_only(model: Model, num_gpus: int) -> ConfigContainer:
    cfg = common.pretrain(model, num_gpus, "gb300", "bf16")
    cfg.model.hf_config["text_config"]["norm_topk_prob"] = True
    cfg.model.freeze_language_model = cfg.model.freeze_vision_model = True
    cfg.comm_overlap.tp_comm_overlap = True
    tuning.use_hybridep(cfg, sms=32)
    tuning.graph_modules(cfg, "moe_router", "moe_preprocess")
    return cfg
