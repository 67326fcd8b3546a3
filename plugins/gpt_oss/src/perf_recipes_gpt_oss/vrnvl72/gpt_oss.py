"""GPT-OSS 20B and 120B on Vera Rubin."""

from perf_recipes import recipe, tuning
from perf_recipes_gpt_oss import mlperf
from perf_recipes_gpt_oss.common import ConfigContainer
from perf_recipes_gpt_oss.gb300 import gpt_oss as gb300


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_8gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 8× Vera Rubin, MXFP8."""
    cfg = mlperf.gpt_oss_20b(8, "vrnvl72", "fp8mx")
    tuning.set_layout(cfg, micro_batch=3, global_batch=24)
    tuning.use_cudnn_norms(cfg)
    cfg.passthrough["model.cuda_graph_warmup_steps"] = 1
    return cfg


@recipe(note=f"{mlperf.NOTE} NVIDIA's also tells HybridEP of 4 ranks, where EP=2 has 2.")
def gpt_oss_20b_pretrain_8gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 8× Vera Rubin, NVFP4, EP=2."""
    return tuning.variant(gb300.gpt_oss_20b_pretrain_8gpu_gb300_nvfp4_config(), "vrnvl72")


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_64gpu_vrnvl72_nvfp4_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 64× Vera Rubin, NVFP4, CP=2 EP=4."""
    cfg = tuning.variant(gb300.gpt_oss_20b_pretrain_72gpu_gb300_nvfp4_config(), "vrnvl72")
    cfg.cluster.num_gpus, cfg.train.global_batch_size = 64, 32
    cfg.passthrough["model.cuda_graph_warmup_steps"] = 1
    mlperf.set_schedule(cfg, lr=6e-4, warmup=64, floor=1)
    cfg.validation.eval_interval = 384
    return cfg


def gpt_oss_120b_pretrain_64gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× Vera Rubin, BF16, EP=64."""
    return tuning.variant(gb300.gpt_oss_120b_pretrain_64gpu_gb300_bf16_config(), "vrnvl72")


def gpt_oss_120b_pretrain_64gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× Vera Rubin, MXFP8, EP=16, the whole step in one CUDA graph."""
    return tuning.variant(gb300.gpt_oss_120b_pretrain_64gpu_gb300_fp8mx_config(), "vrnvl72")
