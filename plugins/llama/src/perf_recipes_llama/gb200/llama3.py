"""Llama 3 8B and 70B on GB200."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_llama import common
from perf_recipes_llama.b300 import llama3 as b300
from perf_recipes_llama.common import ARCHIVE, ConfigContainer
from perf_recipes_llama.gb300 import llama3 as gb300
from perf_recipes_llama.h100 import llama3 as h100


def llama3_8b_pretrain_8gpu_gb200_bf16_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× GB200, BF16, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.llama3_8b_pretrain_8gpu_b300_bf16_config(), "gb200")
    cfg.train.micro_batch_size = 2
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=31508,
        model_tflops_per_gpu=1622,
        container="25.11",
        source=ARCHIVE,
    )
)
def llama3_8b_pretrain_8gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× GB200, FP8 current scaling, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_8gpu_gb200_bf16_config(), precision="fp8cs")


def llama3_8b_pretrain_8gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× GB200, MXFP8, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_8gpu_gb200_bf16_config(), precision="fp8mx")


def llama3_8b_pretrain_8gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× GB200, NVFP4."""
    cfg = tuning.variant(b300.llama3_8b_pretrain_8gpu_b300_nvfp4_config(), "gb200")
    cfg.mixed_precision.fp8_dot_product_attention = True
    cfg.env_vars["NVTE_DPA_FP8_RECIPE"] = "Float8CurrentScaling"
    return cfg


def llama3_8b_pretrain_32gpu_gb200_bf16_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 32× GB200, BF16, the whole step in one CUDA graph."""
    return tuning.resized(llama3_8b_pretrain_8gpu_gb200_bf16_config(), 32, global_batch=512)


def llama3_8b_pretrain_32gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 32× GB200, FP8 current scaling, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_32gpu_gb200_bf16_config(), precision="fp8cs")


def llama3_8b_sft_8gpu_gb200_bf16_config() -> ConfigContainer:
    """Llama 3 8B SFT: 8× GB200, BF16."""
    cfg = tuning.variant(h100.llama3_8b_sft_8gpu_h100_bf16_config(), "gb200")
    cfg.model.seq_length = 16384
    cfg.train.global_batch_size = 8
    return cfg


def llama3_8b_sft_8gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B SFT: 8× GB200, FP8 current scaling."""
    return tuning.variant(llama3_8b_sft_8gpu_gb200_bf16_config(), precision="fp8cs")


def llama3_8b_sft_8gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Llama 3 8B SFT: 8× GB200, MXFP8."""
    return tuning.variant(llama3_8b_sft_8gpu_gb200_bf16_config(), precision="fp8mx")


def llama3_70b_pretrain_32gpu_gb200_bf16_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 32× GB200, BF16, FSDP, 20 layers offloaded."""
    return tuning.resized(llama3_70b_pretrain_64gpu_gb200_bf16_config(), 32, global_batch=128)


def llama3_70b_pretrain_32gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 32× GB200, FP8 current scaling, FSDP, 40 layers offloaded."""
    return tuning.resized(llama3_70b_pretrain_64gpu_gb200_fp8cs_config(), 32, global_batch=128)


def llama3_70b_pretrain_64gpu_gb200_bf16_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× GB200, BF16, FSDP, 20 layers offloaded."""
    cfg = tuning.variant(gb300.llama3_70b_pretrain_64gpu_gb300_fp8cs_config(), "gb200", "bf16")
    cfg.train.micro_batch_size = 1
    common.overlap_tp(cfg, "bf16_b200_h8192_tp2_mbs1_seqlen8192")
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=4224,
        model_tflops_per_gpu=1892,
        container="26.04.01",
        source=ARCHIVE,
    )
)
def llama3_70b_pretrain_64gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× GB200, FP8 current scaling, FSDP, 40 layers offloaded."""
    cfg = tuning.variant(gb300.llama3_70b_pretrain_64gpu_gb300_fp8cs_config(), "gb200")
    cfg.model.cpu_offloading_num_layers = 40
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=3712,
        model_tflops_per_gpu=1664,
        container="26.04.01",
        source=ARCHIVE,
    )
)
def llama3_70b_pretrain_64gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× GB200, MXFP8, TP=2 PP=4."""
    cfg = tuning.variant(gb300.llama3_70b_pretrain_64gpu_gb300_fp8mx_config(), "gb200")
    tuning.set_layout(cfg, tp=2, pp=4, vp=5, global_batch=256)
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=4864,
        model_tflops_per_gpu=2202,
        container="26.04.01",
        source=ARCHIVE,
        switches={"model.cuda_graph_modules": ["mlp", "attn"]},
    )
)
def llama3_70b_pretrain_64gpu_gb200_nvfp4_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× GB200, NVFP4, TP=2 PP=4."""
    cfg = tuning.variant(llama3_70b_pretrain_64gpu_gb200_fp8mx_config(), precision="nvfp4")
    tuning.graph_modules(cfg)
    return cfg


def llama3_70b_sft_32gpu_gb200_bf16_config() -> ConfigContainer:
    """Llama 3 70B SFT: 32× GB200, BF16, PP=8."""
    cfg = tuning.variant(gb300.llama3_70b_sft_32gpu_gb300_bf16_config(), "gb200")
    tuning.set_layout(cfg, pp=8, vp=10, global_batch=32)
    cfg.dataset.pad_cu_seqlens = False
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=3864, model_tflops_per_gpu=1671, container="26.06", source=ARCHIVE
    )
)
def llama3_70b_sft_32gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B SFT: 32× GB200, FP8 current scaling, PP=8."""
    return tuning.variant(llama3_70b_sft_32gpu_gb200_bf16_config(), precision="fp8cs")


def llama3_70b_sft_32gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Llama 3 70B SFT: 32× GB200, MXFP8, PP=8."""
    return tuning.variant(llama3_70b_sft_32gpu_gb200_bf16_config(), precision="fp8mx")


@recipe(aliases="llama3_70b_peft_8gpu_gb200_bf16")
def llama3_70b_lora_8gpu_gb200_bf16_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× GB200, BF16, PP=2."""
    cfg = tuning.variant(llama3_70b_lora_8gpu_gb200_fp8cs_config(), precision="bf16")
    cfg.model.seq_length = 2048
    cfg.train.global_batch_size = 64
    return cfg


@recipe(
    aliases="llama3_70b_peft_8gpu_gb200_fp8cs",
    published=Published(
        tokens_per_second_per_gpu=6206, model_tflops_per_gpu=1731, container="26.06", source=ARCHIVE
    ),
)
def llama3_70b_lora_8gpu_gb200_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× GB200, FP8 current scaling, PP=2."""
    return tuning.variant(gb300.llama3_70b_lora_8gpu_gb300_fp8cs_config(), "gb200")


@recipe(
    aliases="llama3_70b_peft_8gpu_gb200_fp8mx",
    published=Published(
        tokens_per_second_per_gpu=5958, model_tflops_per_gpu=1663, container="26.06", source=ARCHIVE
    ),
)
def llama3_70b_lora_8gpu_gb200_fp8mx_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× GB200, MXFP8, PP=4."""
    cfg = tuning.variant(llama3_70b_lora_8gpu_gb200_fp8cs_config(), precision="fp8mx")
    cfg.model.pipeline_model_parallel_size = 4
    return cfg


# Megatron Bridge's spelling.
llama3_70b_peft_8gpu_gb200_bf16_config = llama3_70b_lora_8gpu_gb200_bf16_config
llama3_70b_peft_8gpu_gb200_fp8cs_config = llama3_70b_lora_8gpu_gb200_fp8cs_config
llama3_70b_peft_8gpu_gb200_fp8mx_config = llama3_70b_lora_8gpu_gb200_fp8mx_config
