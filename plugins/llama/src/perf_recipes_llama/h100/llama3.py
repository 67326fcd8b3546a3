"""Llama 3 8B and 70B on H100."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_llama import common
from perf_recipes_llama.common import ARCHIVE, ConfigContainer
from perf_recipes_llama.models import llama3_8b, llama3_70b


def llama3_8b_pretrain_8gpu_h100_bf16_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× H100, BF16, CP=2."""
    cfg = common.pretrain(llama3_8b(), 8, "h100", "bf16")
    tuning.set_layout(cfg, cp=2, global_batch=128)
    return cfg


def llama3_8b_pretrain_8gpu_h100_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 8× H100, FP8 current scaling, five layers recomputed."""
    cfg = common.pretrain(llama3_8b(), 8, "h100", "fp8cs")
    tuning.set_layout(cfg, global_batch=128)
    tuning.recompute_layers(cfg, 5)
    tuning.use_cudnn_norms(cfg)
    cfg.env_vars["NCCL_CTA_POLICY"] = 1
    return cfg


def llama3_8b_pretrain_64gpu_h100_bf16_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 64× H100, BF16, CP=2."""
    return tuning.resized(llama3_8b_pretrain_8gpu_h100_bf16_config(), 64, global_batch=1024)


def llama3_8b_pretrain_64gpu_h100_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B pretrain: 64× H100, FP8 current scaling, five layers recomputed."""
    return tuning.resized(llama3_8b_pretrain_8gpu_h100_fp8cs_config(), 64, global_batch=1024)


def llama3_8b_sft_8gpu_h100_bf16_config() -> ConfigContainer:
    """Llama 3 8B SFT: 8× H100, BF16."""
    return _8b_sft("bf16")


def llama3_8b_sft_8gpu_h100_fp8cs_config() -> ConfigContainer:
    """Llama 3 8B SFT: 8× H100, FP8 current scaling."""
    return _8b_sft("fp8cs")


def _8b_sft(precision: str) -> ConfigContainer:
    cfg = common.sft(llama3_8b(), 8, "h100", precision)
    tuning.set_layout(cfg, global_batch=32)
    tuning.overlap_data_parallel(cfg, False)
    cfg.comm_overlap.tp_comm_overlap = None
    return cfg


def llama3_70b_pretrain_64gpu_h100_bf16_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× H100, BF16, TP=4 PP=4 CP=2."""
    cfg = common.pretrain(llama3_70b(), 64, "h100", "bf16")
    tuning.set_layout(cfg, tp=4, pp=4, vp=5, cp=2, global_batch=256)
    common.overlap_tp(cfg, "bf16_h100_h8192_tp4_mbs1_seqlen8192")
    common.widen_p2p_chunks(cfg)
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=1664,
        model_tflops_per_gpu=731,
        container="26.04.01",
        source=ARCHIVE,
        switches={"model.pipeline_model_parallel_layout": None},
    )
)
def llama3_70b_pretrain_64gpu_h100_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B pretrain: 64× H100, FP8 current scaling, TP=4 PP=8."""
    cfg = common.pretrain(llama3_70b(), 64, "h100", "fp8cs")
    tuning.set_layout(cfg, tp=4, pp=8, vp=5, global_batch=256)
    # The chunk that computes the loss gives a layer to an earlier one.
    cfg.model.pipeline_model_parallel_layout = "Et*2|(t*2|)*34,t*3|(t*2|)*3,tL"
    common.overlap_tp(cfg, "fp8_b200_h8192_tp2_mbs1_seqlen8192")
    common.widen_p2p_chunks(cfg)
    return cfg


def llama3_70b_sft_32gpu_h100_bf16_config() -> ConfigContainer:
    """Llama 3 70B SFT: 32× H100, BF16, TP=4 PP=4."""
    return _70b_sft("bf16")


@recipe(
    published=Published(
        tokens_per_second_per_gpu=1638, model_tflops_per_gpu=710, container="26.06", source=ARCHIVE
    )
)
def llama3_70b_sft_32gpu_h100_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B SFT: 32× H100, FP8 current scaling, TP=4 PP=4."""
    cfg = _70b_sft("fp8cs")
    tuning.graph_modules(cfg, "mlp")
    return cfg


def _70b_sft(precision: str) -> ConfigContainer:
    cfg = common.sft(llama3_70b(), 32, "h100", precision)
    tuning.set_layout(cfg, tp=4, pp=4, vp=5, global_batch=32)
    cfg.comm_overlap.tp_comm_overlap = True
    cfg.comm_overlap.defer_embedding_wgrad_compute = True
    cfg.comm_overlap.wgrad_deferral_limit = 22
    common.widen_p2p_chunks(cfg)
    return cfg


@recipe(aliases="llama3_70b_peft_8gpu_h100_bf16")
def llama3_70b_lora_8gpu_h100_bf16_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× H100, BF16, PP=4, every layer recomputed."""
    cfg = common.lora(llama3_70b(), 8, "h100", "bf16")
    tuning.set_layout(cfg, pp=4, vp=20, global_batch=32)
    tuning.recompute_layers(cfg, 1)
    return cfg


@recipe(
    aliases="llama3_70b_peft_8gpu_h100_fp8cs",
    published=Published(
        tokens_per_second_per_gpu=2643, model_tflops_per_gpu=735, container="26.06", source=ARCHIVE
    ),
)
def llama3_70b_lora_8gpu_h100_fp8cs_config() -> ConfigContainer:
    """Llama 3 70B LoRA: 8× H100, FP8 current scaling, TP=2 PP=4."""
    cfg = common.lora(llama3_70b(), 8, "h100", "fp8cs")
    tuning.set_layout(cfg, tp=2, pp=4, vp=20, global_batch=32)
    cfg.comm_overlap.tp_comm_overlap = True
    return cfg


# Megatron Bridge's spelling.
llama3_70b_peft_8gpu_h100_bf16_config = llama3_70b_lora_8gpu_h100_bf16_config
llama3_70b_peft_8gpu_h100_fp8cs_config = llama3_70b_lora_8gpu_h100_fp8cs_config
