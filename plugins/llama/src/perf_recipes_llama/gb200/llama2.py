"""Llama 2 70B on GB200."""

from perf_recipes import recipe, tuning
from perf_recipes_llama import mlperf
from perf_recipes_llama.common import ConfigContainer
from perf_recipes_llama.gb300 import llama2 as gb300


@recipe(aliases="llama2_70b_peft_4gpu_gb200_fp8ds", note=mlperf.FP8_ON_PACKS)
def llama2_70b_lora_4gpu_gb200_fp8ds_config() -> ConfigContainer:
    """Llama 2 70B LoRA: 4× GB200, FP8 delayed scaling, 20 layers offloaded."""
    cfg = mlperf.llama2_70b_lora(4, "gb200")
    tuning.set_layout(cfg, global_batch=8)
    cfg.model.cpu_offloading, cfg.model.cpu_offloading_num_layers = True, 20
    cfg.rerun_state_machine.check_for_nan_in_loss = True
    mlperf.sample(cfg, count=6432, seed=30339)
    mlperf.evaluate(cfg, every=48, batches=44, global_batch=4)
    return cfg


@recipe(aliases="llama2_70b_peft_8gpu_gb200_fp8ds", note=mlperf.LORA_NOTE)
def llama2_70b_lora_8gpu_gb200_fp8ds_config() -> ConfigContainer:
    """Llama 2 70B LoRA: 8× GB200, FP8 delayed scaling, 11 layers offloaded, one CUDA graph."""
    cfg = tuning.variant(gb300.llama2_70b_lora_8gpu_gb300_fp8ds_config(), "gb200")
    cfg.model.cpu_offloading, cfg.model.cpu_offloading_num_layers = True, 11
    return cfg


@recipe(aliases="llama2_70b_peft_72gpu_gb200_fp8ds", note=mlperf.LORA_WITH_CP_NOTE)
def llama2_70b_lora_72gpu_gb200_fp8ds_config() -> ConfigContainer:
    """Llama 2 70B LoRA: 72× GB200, FP8 delayed scaling, CP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.llama2_70b_lora_72gpu_gb300_fp8ds_config(), "gb200")
    cfg.dataset.seed = cfg.rng.seed = 16584
    return cfg


@recipe(aliases="llama2_70b_peft_512gpu_gb200_fp8ds", note=mlperf.LORA_WITH_CP_NOTE)
def llama2_70b_lora_512gpu_gb200_fp8ds_config() -> ConfigContainer:
    """Llama 2 70B LoRA: 512× GB200, FP8 delayed scaling, CP=8, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.llama2_70b_lora_512gpu_gb300_fp8ds_config(), "gb200")
    cfg.dataset.seed = cfg.rng.seed = 22205
    return cfg


# Megatron Bridge's spelling.
llama2_70b_peft_4gpu_gb200_fp8ds_config = llama2_70b_lora_4gpu_gb200_fp8ds_config
llama2_70b_peft_8gpu_gb200_fp8ds_config = llama2_70b_lora_8gpu_gb200_fp8ds_config
llama2_70b_peft_72gpu_gb200_fp8ds_config = llama2_70b_lora_72gpu_gb200_fp8ds_config
llama2_70b_peft_512gpu_gb200_fp8ds_config = llama2_70b_lora_512gpu_gb200_fp8ds_config
