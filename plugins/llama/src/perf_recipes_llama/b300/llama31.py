"""Llama 3.1 405B on B300."""

from perf_recipes import tuning
from perf_recipes_llama import common
from perf_recipes_llama.common import ConfigContainer
from perf_recipes_llama.models import llama31_405b


def llama31_405b_pretrain_128gpu_b300_bf16_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× B300, BF16, TP=2, FSDP, 40 layers offloaded."""
    cfg = common.pretrain(llama31_405b(), 128, "b300", "bf16")
    tuning.set_layout(cfg, tp=2, global_batch=768)
    tuning.count_ends_as_layers(cfg)
    common.fsdp(cfg)
    cfg.model.cpu_offloading = True
    cfg.model.cpu_offloading_num_layers = 40
    common.overlap_tp(cfg, "bf16_b200_h16384_tp4_cp2_mbs1_seqlen8192")
    tuning.unpin_nccl_threads(cfg)
    return cfg


def llama31_405b_pretrain_128gpu_b300_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× B300, FP8 current scaling, TP=4 PP=8."""
    return _halved(_pipelined("fp8cs", tp=4))


def llama31_405b_pretrain_128gpu_b300_fp8mx_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× B300, MXFP8, TP=2 PP=8 CP=2."""
    return _halved(llama31_405b_pretrain_256gpu_b300_fp8mx_config())


def llama31_405b_pretrain_128gpu_b300_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 128× B300, NVFP4, TP=4 PP=8."""
    return _halved(llama31_405b_pretrain_256gpu_b300_nvfp4_config())


def llama31_405b_pretrain_256gpu_b300_bf16_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× B300, BF16, TP=2, FSDP, 40 layers offloaded."""
    return tuning.resized(llama31_405b_pretrain_128gpu_b300_bf16_config(), 256, global_batch=1536)


def llama31_405b_pretrain_256gpu_b300_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× B300, FP8 current scaling, TP=4 PP=8."""
    cfg = _pipelined("fp8cs", tp=4)
    tuning.use_cudnn_norms(cfg)
    return cfg


def llama31_405b_pretrain_256gpu_b300_fp8mx_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× B300, MXFP8, TP=2 PP=8 CP=2."""
    return _pipelined("fp8mx", tp=2, cp=2)


def llama31_405b_pretrain_256gpu_b300_nvfp4_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 256× B300, NVFP4, TP=4 PP=8."""
    return _pipelined("nvfp4", tp=4)


def _pipelined(precision: str, *, tp: int, cp: int = 1) -> ConfigContainer:
    cfg = common.pretrain(llama31_405b(), 256, "b300", precision)
    tuning.set_layout(cfg, tp=tp, pp=8, vp=4, cp=cp, global_batch=1536)
    tuning.count_ends_as_layers(cfg)
    common.overlap_tp(cfg, "bf16_b200_h6144_tp2_mbs1_seqlen4096")
    common.widen_p2p_chunks(cfg)
    return cfg


def _halved(cfg: ConfigContainer) -> ConfigContainer:
    tuning.unpin_nccl_threads(cfg)
    return tuning.resized(cfg, 128, global_batch=768)
