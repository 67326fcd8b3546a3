"""Qwen3.5-VL 35B-A3B, 122B-A10B and 397B-A17B on B300."""

from perf_recipes import Model, tuning
from perf_recipes_qwen_vl import common, models
from perf_recipes_qwen_vl.common import ConfigContainer


def qwen35_vl_35b_a3b_pretrain_8gpu_b300_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× B300, BF16, EP=8."""
    return _35b("bf16")


def qwen35_vl_35b_a3b_pretrain_8gpu_b300_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× B300, FP8 current scaling, EP=8."""
    return _35b("fp8cs")


def qwen35_vl_35b_a3b_pretrain_8gpu_b300_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× B300, MXFP8, EP=8."""
    return _35b("fp8mx")


def qwen35_vl_122b_a10b_pretrain_32gpu_b300_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× B300, BF16, EP=32."""
    return _122b("bf16")


def qwen35_vl_122b_a10b_pretrain_32gpu_b300_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× B300, FP8 current scaling, EP=32."""
    return _122b("fp8cs")


def qwen35_vl_122b_a10b_pretrain_32gpu_b300_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× B300, MXFP8, EP=32."""
    return _122b("fp8mx")


def qwen35_vl_397b_a17b_pretrain_64gpu_b300_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× B300, BF16, EP=64."""
    return _397b("bf16")


def qwen35_vl_397b_a17b_pretrain_64gpu_b300_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× B300, FP8 current scaling, EP=64."""
    return _397b("fp8cs")


def qwen35_vl_397b_a17b_pretrain_64gpu_b300_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× B300, MXFP8, EP=64."""
    return _397b("fp8mx")


def _35b(precision: str) -> ConfigContainer:
    cfg = _hybridep(models.qwen35_vl_35b_a3b(), 8, precision)
    tuning.set_layout(cfg, ep=8, micro_batch=8, global_batch=512)
    return cfg


def _122b(precision: str) -> ConfigContainer:
    cfg = _hybridep(models.qwen35_vl_122b_a10b(), 32, precision)
    tuning.set_layout(cfg, ep=32, micro_batch=2, global_batch=1024)
    common.weigh_tokens_equally(cfg)
    return cfg


def _397b(precision: str) -> ConfigContainer:
    cfg = _hybridep(models.qwen35_vl_397b_a17b(), 64, precision)
    tuning.set_layout(cfg, ep=64, global_batch=1024)
    common.weigh_tokens_equally(cfg)
    return cfg


def _hybridep(model: Model, num_gpus: int, precision: str) -> ConfigContainer:
    cfg = common.qwen35_vl(model, num_gpus, "b300", precision)
    tuning.use_hybridep(cfg, sms=32)
    cfg.model.apply_rope_fusion = True
    cfg.comm_overlap.tp_comm_overlap = True
    cfg.rng.te_rng_tracker = True
    tuning.unpin_nccl_threads(cfg)
    return cfg
