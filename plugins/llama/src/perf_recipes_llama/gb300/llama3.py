"""Llama 3 8B and 70B on GB300."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_llama.b300 import llama3 as b300
from perf_recipes_llama.common import ARCHIVE, ConfigContainer
from perf_recipes_llama.h100 import llama3 as h100


def llama3_8b_pretrain_8gpu_gb300_bf16_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× GB300, BF16, the whole step in one CUDA graph."""
    return tuning.variant(b300.llama3_8b_pretrain_8gpu_b300_bf16_config(), "gb300")


def llama3_8b_pretrain_8gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× GB300, FP8 current scaling, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_8gpu_gb300_bf16_config(), precision="fp8cs")


def llama3_8b_pretrain_8gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× GB300, MXFP8, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_8gpu_gb300_bf16_config(), precision="fp8mx")


def llama3_8b_pretrain_8gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× GB300, NVFP4, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_8gpu_gb300_bf16_config(), precision="nvfp4")


def llama3_8b_pretrain_32gpu_gb300_bf16_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 32× GB300, BF16, the whole step in one CUDA graph."""
    return tuning.resized(llama3_8b_pretrain_8gpu_gb300_bf16_config(), 32, global_batch=512)


def llama3_8b_pretrain_32gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 32× GB300, FP8 current scaling, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_32gpu_gb300_bf16_config(), precision="fp8cs")


def llama3_8b_pretrain_32gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 32× GB300, MXFP8, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_32gpu_gb300_bf16_config(), precision="fp8mx")


def llama3_8b_pretrain_32gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 32× GB300, NVFP4, the whole step in one CUDA graph."""
    return tuning.variant(llama3_8b_pretrain_32gpu_gb300_bf16_config(), precision="nvfp4")


def llama3_70b_pretrain_32gpu_gb300_bf16_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 32× GB300, BF16, FSDP, 30 layers offloaded."""
    return tuning.resized(llama3_70b_pretrain_64gpu_gb300_bf16_config(), 32, global_batch=128)


def llama3_70b_pretrain_32gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 32× GB300, FP8 current scaling, FSDP, 20 layers offloaded."""
    return tuning.resized(llama3_70b_pretrain_64gpu_gb300_fp8cs_config(), 32, global_batch=128)


def llama3_70b_pretrain_64gpu_gb300_bf16_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× GB300, BF16, FSDP, 30 layers offloaded."""
    cfg = tuning.variant(b300.llama3_70b_pretrain_64gpu_b300_bf16_config(), "gb300")
    _offload(cfg, layers=30)
    # NCCL reduces in the switch, straight from FSDP's registered buffers.
    cfg.update({"+ddp.nccl_ub": True, "+ddp.fsdp_manual_registration": True})
    cfg.env_vars.update(NCCL_NVLS_ENABLE=1, NCCL_CTA_POLICY=1)
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=5248,
        model_tflops_per_gpu=2348,
        container="26.04.01",
        source=ARCHIVE,
    )
)
def llama3_70b_pretrain_64gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× GB300, FP8 current scaling, FSDP, 20 layers offloaded."""
    cfg = tuning.variant(b300.llama3_70b_pretrain_64gpu_b300_fp8cs_config(), "gb300")
    _offload(cfg, layers=20)
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=4864,
        model_tflops_per_gpu=2186,
        container="26.04.01",
        source=ARCHIVE,
    )
)
def llama3_70b_pretrain_64gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× GB300, MXFP8, PP=4."""
    return tuning.variant(b300.llama3_70b_pretrain_64gpu_b300_fp8mx_config(), "gb300")


@recipe(
    published=Published(
        tokens_per_second_per_gpu=7296,
        model_tflops_per_gpu=3253,
        container="26.04.01",
        source=ARCHIVE,
    )
)
def llama3_70b_pretrain_64gpu_gb300_nvfp4_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× GB300, NVFP4, PP=4."""
    return tuning.variant(llama3_70b_pretrain_64gpu_gb300_fp8mx_config(), precision="nvfp4")


def _offload(cfg: ConfigContainer, *, layers: int) -> None:
    """The fast link to the Grace CPU makes room for a second sequence in each micro-batch."""
    cfg.model.cpu_offloading = True
    cfg.model.cpu_offloading_num_layers = layers
    cfg.train.micro_batch_size = 2
    tuning.use_cudnn_norms(cfg)


def llama3_70b_sft_32gpu_gb300_bf16_config() -> ConfigContainer:
    """Llama 3 70B SFT: 32× GB300, BF16, PP=2."""
    cfg = tuning.variant(h100.llama3_70b_sft_32gpu_h100_fp8cs_config(), "gb300", "bf16")
    tuning.set_layout(cfg, pp=2, vp=20, global_batch=32)
    cfg.comm_overlap.tp_comm_overlap = False
    cfg.dataset.pad_cu_seqlens = True
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=4819, model_tflops_per_gpu=2083, container="26.06", source=ARCHIVE
    )
)
def llama3_70b_sft_32gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B SFT: 32× GB300, FP8 current scaling, PP=2."""
    return tuning.variant(llama3_70b_sft_32gpu_gb300_bf16_config(), precision="fp8cs")


def llama3_70b_sft_32gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Llama 3 70B SFT: 32× GB300, MXFP8, PP=2."""
    return tuning.variant(llama3_70b_sft_32gpu_gb300_bf16_config(), precision="fp8mx")


@recipe(aliases="llama3_70b_peft_8gpu_gb300_bf16")
def llama3_70b_lora_8gpu_gb300_bf16_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× GB300, BF16."""
    return tuning.variant(b300.llama3_70b_lora_8gpu_b300_bf16_config(), "gb300")


@recipe(
    aliases="llama3_70b_peft_8gpu_gb300_fp8cs",
    published=Published(
        tokens_per_second_per_gpu=7481, model_tflops_per_gpu=2086, container="26.06", source=ARCHIVE
    ),
)
def llama3_70b_lora_8gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× GB300, FP8 current scaling, PP=2."""
    cfg = tuning.variant(b300.llama3_70b_lora_8gpu_b300_fp8cs_config(), "gb300")
    cfg.model.virtual_pipeline_model_parallel_size = 20
    return cfg


@recipe(
    aliases="llama3_70b_peft_8gpu_gb300_fp8mx",
    published=Published(
        tokens_per_second_per_gpu=7447, model_tflops_per_gpu=2072, container="26.06", source=ARCHIVE
    ),
)
def llama3_70b_lora_8gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× GB300, MXFP8, PP=2."""
    return tuning.variant(llama3_70b_lora_8gpu_gb300_fp8cs_config(), precision="fp8mx")


# Megatron Bridge's spelling.
llama3_70b_peft_8gpu_gb300_bf16_config = llama3_70b_lora_8gpu_gb300_bf16_config
llama3_70b_peft_8gpu_gb300_fp8cs_config = llama3_70b_lora_8gpu_gb300_fp8cs_config
llama3_70b_peft_8gpu_gb300_fp8mx_config = llama3_70b_lora_8gpu_gb300_fp8mx_config
