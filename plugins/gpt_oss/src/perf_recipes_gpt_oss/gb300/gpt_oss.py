"""GPT-OSS 120B on GB300."""

from perf_recipes import Published, recipe, tuning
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
