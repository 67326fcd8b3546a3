"""Qwen3.5-VL 35B-A3B, 122B-A10B and 397B-A17B on B200."""

from perf_recipes import recipe, tuning
from perf_recipes_qwen_vl import common
from perf_recipes_qwen_vl.b300 import qwen35_vl as b300
from perf_recipes_qwen_vl.common import ConfigContainer

_NO_OVERLAP = (
    "Differs from NVIDIA's recipe, which fails at start-up: the token exchange is not overlapped, "
    "which the engine refuses beside this model's multi-token prediction."
)
_NOTE_122B = f"{_NO_OVERLAP} {common.UNMEASURED}"
_NOTE_397B = (
    f"{_NO_OVERLAP} PP=8 x VP=4 chunks cannot share 60 layers evenly, so the split is written out. "
    f"{common.UNMEASURED}"
)


def qwen35_vl_35b_a3b_pretrain_8gpu_b200_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× B200, BF16, EP=8."""
    cfg = tuning.variant(b300.qwen35_vl_35b_a3b_pretrain_8gpu_b300_bf16_config(), "b200")
    cfg.train.micro_batch_size = 1
    tuning.use_alltoall(cfg)
    return cfg


def qwen35_vl_35b_a3b_pretrain_8gpu_b200_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× B200, FP8 current scaling, EP=8."""
    return tuning.variant(qwen35_vl_35b_a3b_pretrain_8gpu_b200_bf16_config(), precision="fp8cs")


def qwen35_vl_35b_a3b_pretrain_8gpu_b200_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× B200, MXFP8, EP=8."""
    return tuning.variant(qwen35_vl_35b_a3b_pretrain_8gpu_b200_bf16_config(), precision="fp8mx")


@recipe(note=_NOTE_122B)
def qwen35_vl_122b_a10b_pretrain_32gpu_b200_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× B200, BF16, PP=4 EP=8."""
    cfg = tuning.variant(b300.qwen35_vl_122b_a10b_pretrain_32gpu_b300_bf16_config(), "b200")
    _interleave(cfg, pp=4)
    return cfg


@recipe(note=_NOTE_122B)
def qwen35_vl_122b_a10b_pretrain_32gpu_b200_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× B200, FP8 current scaling, PP=4 EP=8."""
    return tuning.variant(qwen35_vl_122b_a10b_pretrain_32gpu_b200_bf16_config(), precision="fp8cs")


@recipe(note=_NOTE_122B)
def qwen35_vl_122b_a10b_pretrain_32gpu_b200_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× B200, MXFP8, PP=4 EP=8."""
    return tuning.variant(qwen35_vl_122b_a10b_pretrain_32gpu_b200_bf16_config(), precision="fp8mx")


@recipe(note=_NOTE_397B)
def qwen35_vl_397b_a17b_pretrain_64gpu_b200_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× B200, BF16, PP=8 EP=8."""
    cfg = tuning.variant(b300.qwen35_vl_397b_a17b_pretrain_64gpu_b300_bf16_config(), "b200")
    _interleave(cfg, pp=8)
    cfg.model.pipeline_model_parallel_layout = "E(t|)*2,(tt|)*28,t|tmL"
    return cfg


@recipe(note=_NOTE_397B)
def qwen35_vl_397b_a17b_pretrain_64gpu_b200_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× B200, FP8 current scaling, PP=8 EP=8."""
    return tuning.variant(qwen35_vl_397b_a17b_pretrain_64gpu_b200_bf16_config(), precision="fp8cs")


@recipe(note=_NOTE_397B)
def qwen35_vl_397b_a17b_pretrain_64gpu_b200_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× B200, MXFP8, PP=8 EP=8."""
    return tuning.variant(qwen35_vl_397b_a17b_pretrain_64gpu_b200_bf16_config(), precision="fp8mx")


def _interleave(cfg: ConfigContainer, *, pp: int) -> None:
    tuning.set_layout(cfg, pp=pp, vp=4, ep=8, global_batch=1024)
    tuning.use_alltoall(cfg)
    common.expose_token_exchange(cfg)
    cfg.rng.te_rng_tracker = False
