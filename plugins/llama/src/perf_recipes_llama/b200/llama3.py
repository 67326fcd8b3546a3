"""Llama 3 8B and 70B on B200."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_llama import common
from perf_recipes_llama.b300 import llama3 as b300
from perf_recipes_llama.common import ARCHIVE, ConfigContainer
from perf_recipes_llama.gb200 import llama3 as gb200
from perf_recipes_llama.h100 import llama3 as h100


def llama3_8b_pretrain_8gpu_b200_bf16_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× B200, BF16, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.llama3_8b_pretrain_8gpu_b300_bf16_config(), "b200")
    cfg.train.micro_batch_size = 2
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=30624,
        model_tflops_per_gpu=1576,
        container="25.11",
        source=ARCHIVE,
    )
)
def llama3_8b_pretrain_8gpu_b200_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× B200, FP8 current scaling, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_8gpu_b200_bf16_config(), precision="fp8cs")


def llama3_8b_pretrain_8gpu_b200_fp8mx_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× B200, MXFP8, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_8gpu_b200_bf16_config(), precision="fp8mx")


def llama3_8b_pretrain_8gpu_b200_nvfp4_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× B200, NVFP4."""
    return tuning.variant(b300.llama3_8b_pretrain_8gpu_b300_nvfp4_config(), "b200")


def llama3_8b_pretrain_64gpu_b200_bf16_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 64× B200, BF16, the whole step in one CUDA graph."""
    return tuning.resized(llama3_8b_pretrain_8gpu_b200_bf16_config(), 64, global_batch=1024)


def llama3_8b_pretrain_64gpu_b200_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 64× B200, FP8 current scaling, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_64gpu_b200_bf16_config(), precision="fp8cs")


def llama3_70b_pretrain_64gpu_b200_bf16_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× B200, BF16, TP=2 PP=4 CP=2, the whole step in one CUDA graph."""
    cfg = tuning.variant(h100.llama3_70b_pretrain_64gpu_h100_bf16_config(), "b200")
    cfg.model.tensor_model_parallel_size = 2
    common.overlap_tp(cfg, "bf16_b200_h8192_tp2_mbs1_seqlen8192")
    tuning.graph_whole_iteration(cfg)
    return cfg


def llama3_70b_pretrain_64gpu_b200_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× B200, FP8 current scaling, FSDP, 5 layers offloaded."""
    cfg = tuning.variant(b300.llama3_70b_pretrain_64gpu_b300_fp8cs_config(), "b200")
    cfg.model.cpu_offloading = True
    cfg.model.cpu_offloading_num_layers = 5
    return cfg


def llama3_70b_pretrain_64gpu_b200_fp8mx_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× B200, MXFP8, TP=2 PP=4."""
    return tuning.variant(gb200.llama3_70b_pretrain_64gpu_gb200_fp8mx_config(), "b200")


def llama3_70b_pretrain_64gpu_b200_nvfp4_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× B200, NVFP4, TP=2 PP=4."""
    return tuning.variant(llama3_70b_pretrain_64gpu_b200_fp8mx_config(), precision="nvfp4")


@recipe(aliases="llama3_70b_peft_8gpu_b200_bf16")
def llama3_70b_lora_8gpu_b200_bf16_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× B200, BF16, PP=2."""
    return tuning.variant(llama3_70b_lora_8gpu_b200_fp8mx_config(), precision="bf16")


@recipe(aliases="llama3_70b_peft_8gpu_b200_fp8cs")
def llama3_70b_lora_8gpu_b200_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× B200, FP8 current scaling, PP=2."""
    cfg = tuning.variant(b300.llama3_70b_lora_8gpu_b300_fp8cs_config(), "b200")
    cfg.model.virtual_pipeline_model_parallel_size = 20
    return cfg


@recipe(aliases="llama3_70b_peft_8gpu_b200_fp8mx")
def llama3_70b_lora_8gpu_b200_fp8mx_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× B200, MXFP8, PP=2."""
    return tuning.variant(b300.llama3_70b_lora_8gpu_b300_fp8mx_config(), "b200")


# Megatron Bridge's spelling.
llama3_70b_peft_8gpu_b200_bf16_config = llama3_70b_lora_8gpu_b200_bf16_config
llama3_70b_peft_8gpu_b200_fp8cs_config = llama3_70b_lora_8gpu_b200_fp8cs_config
llama3_70b_peft_8gpu_b200_fp8mx_config = llama3_70b_lora_8gpu_b200_fp8mx_config
