"""Llama 3 8B and 70B on B300."""

from perf_recipes import recipe, tuning
from perf_recipes_llama import common
from perf_recipes_llama.common import ConfigContainer
from perf_recipes_llama.models import llama3_8b, llama3_70b


def llama3_8b_pretrain_8gpu_b300_bf16_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× B300, BF16, the whole step in one CUDA graph."""
    return _8b_graphed("bf16")


def llama3_8b_pretrain_8gpu_b300_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× B300, FP8 current scaling, the whole step in one CUDA graph."""
    return _8b_graphed("fp8cs")


def llama3_8b_pretrain_8gpu_b300_fp8mx_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× B300, MXFP8, the whole step in one CUDA graph."""
    return _8b_graphed("fp8mx")


def llama3_8b_pretrain_8gpu_b300_nvfp4_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× B300, NVFP4."""
    return _8b("nvfp4")


def _8b(precision: str) -> ConfigContainer:
    cfg = common.pretrain(llama3_8b(), 8, "b300", precision)
    tuning.set_layout(cfg, micro_batch=4, global_batch=128)
    tuning.unpin_nccl_threads(cfg)
    return cfg


def _8b_graphed(precision: str) -> ConfigContainer:
    cfg = _8b(precision)
    tuning.graph_whole_iteration(cfg)
    return cfg


def llama3_70b_pretrain_64gpu_b300_bf16_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× B300, BF16, FSDP."""
    return _70b_sharded("bf16", "bf16_b200_h8192_tp2_mbs1_seqlen8192")


def llama3_70b_pretrain_64gpu_b300_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× B300, FP8 current scaling, FSDP."""
    return _70b_sharded("fp8cs", "fp8_b200_h8192_tp2_mbs1_seqlen8192")


def llama3_70b_pretrain_64gpu_b300_fp8mx_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× B300, MXFP8, PP=4."""
    return _70b_pipelined("fp8mx")


def llama3_70b_pretrain_64gpu_b300_nvfp4_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× B300, NVFP4, PP=4."""
    return _70b_pipelined("nvfp4")


def _70b_sharded(precision: str, overlap_preset: str) -> ConfigContainer:
    cfg = common.pretrain(llama3_70b(), 64, "b300", precision)
    tuning.set_layout(cfg, global_batch=256)
    common.fsdp(cfg)
    cfg.ddp.fsdp_double_buffer = True
    cfg.ddp.suggested_communication_unit_size = 800_000_000
    cfg.model.gradient_accumulation_fusion = False
    common.overlap_tp(cfg, overlap_preset)
    tuning.unpin_nccl_threads(cfg)
    return cfg


def _70b_pipelined(precision: str) -> ConfigContainer:
    cfg = common.pretrain(llama3_70b(), 64, "b300", precision)
    tuning.set_layout(cfg, pp=4, vp=5, global_batch=256)
    common.overlap_tp(cfg, "fp8_b200_h8192_tp2_mbs1_seqlen8192")
    common.widen_p2p_chunks(cfg)
    tuning.unpin_nccl_threads(cfg)
    return cfg


@recipe(aliases="llama3_70b_peft_8gpu_b300_bf16")
def llama3_70b_lora_8gpu_b300_bf16_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× B300, BF16."""
    return _70b_lora("bf16", pp=1)


@recipe(aliases="llama3_70b_peft_8gpu_b300_fp8cs")
def llama3_70b_lora_8gpu_b300_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× B300, FP8 current scaling, PP=2."""
    return _70b_lora("fp8cs", pp=2)


@recipe(aliases="llama3_70b_peft_8gpu_b300_fp8mx")
def llama3_70b_lora_8gpu_b300_fp8mx_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× B300, MXFP8, PP=2."""
    return _70b_lora("fp8mx", pp=2)


def _70b_lora(precision: str, *, pp: int) -> ConfigContainer:
    cfg = common.lora(llama3_70b(), 8, "b300", precision)
    tuning.set_layout(cfg, pp=pp, global_batch=32)
    tuning.graph_modules(cfg, "mlp")
    cfg.dataset.pad_cu_seqlens = True
    tuning.unpin_nccl_threads(cfg)
    return cfg


# Megatron Bridge's spelling.
llama3_70b_peft_8gpu_b300_bf16_config = llama3_70b_lora_8gpu_b300_bf16_config
llama3_70b_peft_8gpu_b300_fp8cs_config = llama3_70b_lora_8gpu_b300_fp8cs_config
llama3_70b_peft_8gpu_b300_fp8mx_config = llama3_70b_lora_8gpu_b300_fp8mx_config
