"""What the DeepSeek recipes share."""

from perf_recipes import ConfigContainer, Model, tuning
from perf_recipes_deepseek import models

__all__ = [
    "ARCHIVE",
    "SIXTEEN_CHUNKS",
    "SUMMARY",
    "ConfigContainer",
    "deepseek_v3",
    "graph_optimizer",
    "graph_whole_step",
    "pretrain",
    "shorten",
    "tune_nvfp4",
]

ARCHIVE = "NVIDIA-NeMo/Megatron-Bridge docs/performance-summary-archive.md"
SUMMARY = "NVIDIA-NeMo/Megatron-Bridge docs/performance-summary.md"
SIXTEEN_CHUNKS = "Et*4|(t*4|)*14tmL"
"""The last chunk has one of the 61 layers, beside multi-token prediction and the loss."""


def pretrain(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Pretraining on mock sequences of 4,096 tokens, with HybridEP and 16-bit Adam moments."""
    cfg = tuning.benchmark(model, num_gpus, gpu, precision)
    cfg.model.seq_length = 4096
    cfg.model.apply_rope_fusion = cfg.model.moe_router_fusion = True
    cfg.model.moe_shared_expert_overlap = False
    cfg.model.offload_modules = []
    tuning.use_hybridep(cfg, sms=32)
    tuning.recompute_modules(cfg, "mla_up_proj")
    tuning.use_bf16_moments(cfg)
    tuning.overlap_data_parallel(cfg)
    cfg.comm_overlap.overlap_moe_expert_parallel_comm = cfg.comm_overlap.delay_wgrad_compute = False
    cfg.optimizer.main_grads_dtype = "bfloat16"
    cfg.ddp.average_in_collective = True
    cfg.dist.enable_megatron_core_experimental = True
    cfg.train.manual_gc_eval = 5
    cfg.validation.eval_interval = cfg.checkpoint.save_interval = 2000
    return cfg


def deepseek_v3(num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = pretrain(models.deepseek_v3(), num_gpus, gpu, precision)
    cfg.tokenizer.vocab_size = 32000
    cfg.model.init_method_std = 0.006
    cfg.model.attention_backend = "auto"
    return cfg


def shorten(cfg: ConfigContainer) -> None:
    """A proxy of 13 layers, which needs no pipeline."""
    cfg.model.num_layers = 13
    cfg.model.pipeline_model_parallel_size = 1
    cfg.model.virtual_pipeline_model_parallel_size = None
    cfg.model.pipeline_model_parallel_layout = None


def graph_whole_step(cfg: ConfigContainer) -> None:
    """With no launches left to wait for, the token exchange can hide behind compute."""
    tuning.use_ncclep(cfg, sms=32)
    tuning.use_static_expert_buffers(cfg)
    tuning.graph_whole_iteration(cfg)
    tuning.overlap_experts(cfg, delay_wgrad=True)
    tuning.use_cudnn_norms(cfg)
    cfg.model.high_priority_a2a_comm_stream = True


def tune_nvfp4(cfg: ConfigContainer) -> None:
    """Attention in MXFP8, and one matmul for both down projections."""
    cfg.update(
        {"mixed_precision.fp8_dot_product_attention": True, "model.mla_down_proj_fusion": True}
    )
    cfg.env_vars.update(NVTE_DPA_FP8_RECIPE="MXFP8BlockScaling", NVTE_DPA_FP8_FORMAT="E4M3")


def graph_optimizer(cfg: ConfigContainer) -> None:
    """Replay the optimizer's step as a CUDA graph too, which needs whole main weights."""
    cfg.update(
        {"+optimizer.optimizer_cuda_graph": True, "+optimizer.store_param_remainders": False}
    )
