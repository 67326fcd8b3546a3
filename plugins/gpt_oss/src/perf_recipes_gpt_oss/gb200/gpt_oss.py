"""GPT-OSS 20B and 120B on GB200."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_gpt_oss import common, mlperf
from perf_recipes_gpt_oss.common import ARCHIVE, SUMMARY, ConfigContainer
from perf_recipes_gpt_oss.gb300 import gpt_oss as gb300


@recipe(
    published=Published(
        tokens_per_second_per_gpu=16640,
        model_tflops_per_gpu=452,
        container="26.04.01",
        source=ARCHIVE,
    )
)
def gpt_oss_120b_pretrain_64gpu_gb200_bf16_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× GB200, BF16, EP=64."""
    cfg = common.gpt_oss_120b("gb200", "bf16")
    tuning.set_layout(cfg, ep=64, micro_batch=4, global_batch=1280)
    tuning.overlap_experts(cfg, delay_wgrad=True)
    cfg.comm_overlap.tp_comm_overlap = False
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=28672,
        model_tflops_per_gpu=934,
        container="26.08",
        source=SUMMARY,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def gpt_oss_120b_pretrain_64gpu_gb200_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 120B pretrain: 64× GB200, MXFP8, EP=64, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.gpt_oss_120b_pretrain_64gpu_gb300_fp8mx_config(), "gb200")
    cfg.model.expert_model_parallel_size = 64
    tuning.recompute_modules(cfg)
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_8gpu_gb200_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 8× GB200, MXFP8, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.gpt_oss_20b_pretrain_8gpu_gb300_fp8mx_config(), "gb200")
    tuning.set_layout(cfg, micro_batch=2, global_batch=16)
    cfg.model.moe_expert_rank_capacity_factor = 1.2
    cfg.mixed_precision.fp8_param_gather = cfg.mixed_precision.reuse_grad_buf_for_mxfp8_param_ag = (
        True
    )
    cfg.ddp.average_in_collective = True
    cfg.passthrough["model.cuda_graph_warmup_steps"] = 5
    mlperf.set_schedule(cfg, lr=4e-4, warmup=128)
    cfg.validation.eval_interval = 768
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_8gpu_gb200_nvfp4_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 8× GB200, NVFP4, EP=2."""
    cfg = tuning.variant(gb300.gpt_oss_20b_pretrain_8gpu_gb300_nvfp4_config(), "gb200")
    tuning.set_layout(cfg, ep=2, micro_batch=2, global_batch=16)
    mlperf.set_schedule(cfg, lr=6e-4, warmup=128)
    cfg.validation.eval_interval = 768
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_72gpu_gb200_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 72× GB200, MXFP8, CP=2 EP=4, the whole step in one CUDA graph."""
    return tuning.variant(gb300.gpt_oss_20b_pretrain_72gpu_gb300_fp8mx_config(), "gb200")


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_72gpu_gb200_nvfp4_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 72× GB200, NVFP4, CP=2 EP=4."""
    cfg = tuning.variant(gb300.gpt_oss_20b_pretrain_72gpu_gb300_nvfp4_config(), "gb200")
    cfg.optimizer.min_lr = 4e-5
    return cfg


@recipe(note=mlperf.NOTE)
def gpt_oss_20b_pretrain_512gpu_gb200_fp8mx_config() -> ConfigContainer:
    """GPT-OSS 20B pretrain: 512× GB200, MXFP8, TP=2 CP=4 EP=8, the whole step in one CUDA graph."""
    return tuning.variant(gb300.gpt_oss_20b_pretrain_512gpu_gb300_fp8mx_config(), "gb200")
