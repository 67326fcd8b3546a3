"""GPT-OSS 20B and 120B on GB300."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_gpt_oss import mlperf
from perf_recipes_gpt_oss.b300 import gpt_oss as b300
from perf_recipes_gpt_oss.common import ARCHIVE, SUMMARY, ConfigContainer


@recipe(
    published=Published(
        tokens_per_second_per_gpu=19200,
        model_tflops_per_gpu=523,
        container="26.04.01",
        source=ARCHIVE,
    )
)
def gpt_oss_120b_pretrain_64gpu_gb300_bf16_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× GB300, BF16, EP=64."""
    cfg = tuning.variant(b300.gpt_oss_120b_pretrain_64gpu_b300_bf16_config(), "gb300")
    cfg.model.expert_model_parallel_size = 64
    tuning.use_alltoall(cfg, sms=16)
    cfg.model.recompute_modules = []
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=33024,
        model_tflops_per_gpu=1077,
        container="26.08",
        source=SUMMARY,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def gpt_oss_120b_pretrain_64gpu_gb300_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× GB300, MXFP8, EP=16, the whole step in one CUDA graph."""
    cfg = tuning.variant(b300.gpt_oss_120b_pretrain_64gpu_b300_fp8mx_config(), "gb300")
    cfg.model.expert_model_parallel_size = 16
    tuning.use_ncclep(cfg, sms=32)
    tuning.use_static_expert_buffers(cfg)
    tuning.graph_whole_iteration(cfg)
    tuning.overlap_experts(cfg, delay_wgrad=True)
    cfg.comm_overlap.tp_comm_overlap = False
    cfg.model.high_priority_a2a_comm_stream = True
    cfg.model.recompute_modules = []
    cfg.mixed_precision.fp8_dot_product_attention = cfg.mixed_precision.fp8_output_proj = True
    cfg.passthrough["model.cuda_graph_warmup_steps"] = 2
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_8gpu_gb300_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 8× GB300, MXFP8, the whole step in one CUDA graph."""
    cfg = _20b(8, "fp8mx")
    tuning.set_layout(cfg, micro_batch=3, global_batch=24)
    mlperf.graph_whole_step(cfg, capacity=1.5)
    mlperf.allow_fast_math(cfg)
    mlperf.set_schedule(cfg, lr=5e-4, warmup=256)
    cfg.validation.eval_interval = 512
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_8gpu_gb300_nvfp4_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 8× GB300, NVFP4, EP=2."""
    cfg = _20b(8, "nvfp4")
    tuning.set_layout(cfg, ep=2, micro_batch=3, global_batch=24)
    mlperf.set_schedule(cfg, lr=4e-4, warmup=192)
    cfg.validation.eval_interval = 512
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_72gpu_gb300_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 72× GB300, MXFP8, CP=2 EP=4, the whole step in one CUDA graph."""
    cfg = _20b(72, "fp8mx")
    tuning.set_layout(cfg, cp=2, ep=4, global_batch=36)
    mlperf.graph_whole_step(cfg, capacity=5)
    mlperf.allow_fast_math(cfg)
    mlperf.set_schedule(cfg, lr=4e-4, warmup=256)
    cfg.validation.eval_interval = 341
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_72gpu_gb300_nvfp4_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 72× GB300, NVFP4, CP=2 EP=4."""
    cfg = _20b(72, "nvfp4")
    tuning.set_layout(cfg, cp=2, ep=4, global_batch=36)
    mlperf.set_schedule(cfg, lr=6e-4, warmup=64)
    cfg.validation.eval_interval = 341
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_512gpu_gb300_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 512× GB300, MXFP8, TP=2 CP=4 EP=8, the whole step in one CUDA graph."""
    cfg = _20b(512, "fp8mx")
    tuning.set_layout(cfg, tp=2, cp=4, ep=8, global_batch=64)
    mlperf.graph_whole_step(cfg, capacity=7)
    mlperf.set_schedule(cfg, lr=5.2e-4, warmup=32)
    cfg.validation.eval_interval = 192
    return cfg


def _20b(num_gpus: int, precision: str) -> ConfigContainer:
    cfg = mlperf.gpt_oss_20b(num_gpus, "gb300", precision)
    tuning.use_cudnn_norms(cfg)
    return cfg
