"""Llama 2 70B on GB300."""

from perf_recipes import recipe, tuning
from perf_recipes_llama import mlperf
from perf_recipes_llama.common import ConfigContainer


@recipe(aliases="llama2_70b_peft_4gpu_gb300_fp8ds", note=mlperf.LORA_NOTE)
def llama2_70b_lora_4gpu_gb300_fp8ds_config() -> ConfigContainer:
    """Llama 2 70B LoRA: 4× GB300, FP8 delayed scaling, the whole step in one CUDA graph."""
    cfg = tuning.resized(llama2_70b_lora_8gpu_gb300_fp8ds_config(), 4, global_batch=8)
    mlperf.sample(cfg, count=6432, seed=10710)
    mlperf.evaluate(cfg, every=48, batches=44, global_batch=4)
    return cfg


@recipe(aliases="llama2_70b_peft_8gpu_gb300_fp8ds", note=mlperf.LORA_NOTE)
def llama2_70b_lora_8gpu_gb300_fp8ds_config() -> ConfigContainer:
    """Llama 2 70B LoRA: 8× GB300, FP8 delayed scaling, the whole step in one CUDA graph."""
    cfg = mlperf.llama2_70b_lora(8, "gb300")
    tuning.set_layout(cfg, global_batch=8)
    mlperf.graph_packed_step(cfg)
    mlperf.sample(cfg, count=6432, seed=27208)
    mlperf.evaluate(cfg, every=48, batches=22)
    return cfg


@recipe(aliases="llama2_70b_peft_72gpu_gb300_fp8ds", note=mlperf.LORA_WITH_CP_NOTE)
def llama2_70b_lora_72gpu_gb300_fp8ds_config() -> ConfigContainer:
    """Llama 2 70B LoRA: 72× GB300, FP8 delayed scaling, CP=8, the whole step in one CUDA graph."""
    cfg = mlperf.llama2_70b_lora(72, "gb300")
    mlperf.split_sequences(cfg, global_batch=9)
    mlperf.graph_packed_step(cfg)
    mlperf.sample(cfg, count=7236, seed=14954)
    mlperf.evaluate(cfg, every=43, batches=5, global_batch=36)
    return cfg


@recipe(aliases="llama2_70b_peft_512gpu_gb300_fp8ds", note=mlperf.LORA_WITH_CP_NOTE)
def llama2_70b_lora_512gpu_gb300_fp8ds_config() -> ConfigContainer:
    """Llama 2 70B LoRA: 512× GB300, FP8 delayed scaling, CP=8, the whole step in one CUDA graph."""
    cfg = tuning.resized(llama2_70b_lora_72gpu_gb300_fp8ds_config(), 512, global_batch=64)
    cfg.optimizer.lr, cfg.scheduler.lr_decay_iters = 6e-4, 600
    mlperf.sample(cfg, count=38592, seed=8353)
    mlperf.evaluate(cfg, every=6, batches=3)
    return cfg


# Megatron Bridge's spelling.
llama2_70b_peft_4gpu_gb300_fp8ds_config = llama2_70b_lora_4gpu_gb300_fp8ds_config
llama2_70b_peft_8gpu_gb300_fp8ds_config = llama2_70b_lora_8gpu_gb300_fp8ds_config
llama2_70b_peft_72gpu_gb300_fp8ds_config = llama2_70b_lora_72gpu_gb300_fp8ds_config
llama2_70b_peft_512gpu_gb300_fp8ds_config = llama2_70b_lora_512gpu_gb300_fp8ds_config
