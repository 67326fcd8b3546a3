"""DeepSeek V3 on GB200."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_deepseek import common
from perf_recipes_deepseek.b300 import deepseek_v3 as b300
from perf_recipes_deepseek.common import SUMMARY, ConfigContainer
from perf_recipes_deepseek.gb300 import deepseek_v3 as gb300


def deepseek_v3_pretrain_256gpu_gb200_bf16_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB200, BF16, PP=4 EP=64."""
    cfg = tuning.variant(gb300.deepseek_v3_pretrain_256gpu_gb300_bf16_config(), "gb200")
    _for_less_memory(cfg, "mla_up_proj")
    return cfg


def deepseek_v3_pretrain_256gpu_gb200_fp8cs_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB200, FP8 current scaling, PP=4 EP=64."""
    cfg = tuning.variant(b300.deepseek_v3_pretrain_256gpu_b300_fp8cs_config(), "gb200")
    _for_less_memory(cfg, "mlp")
    return cfg


@recipe(
    published=Published(
        tokens_per_second_per_gpu=4912,
        model_tflops_per_gpu=1276,
        container="26.08",
        source=SUMMARY,
        switches={"model.moe_flex_dispatcher_backend": "hybridep"},
    )
)
def deepseek_v3_pretrain_256gpu_gb200_fp8mx_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB200, MXFP8, PP=4 EP=64, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.deepseek_v3_pretrain_256gpu_gb300_fp8mx_config(), "gb200")
    _for_less_memory(cfg, "mla_up_proj")
    cfg.mixed_precision.fp8_dot_product_attention = False
    return cfg


def deepseek_v3_pretrain_256gpu_gb200_fp8mx_large_scale_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB200, MXFP8, large-scale proxy (GBS=256)."""
    cfg = deepseek_v3_pretrain_256gpu_gb200_fp8mx_config()
    cfg.train.global_batch_size = 256
    return cfg


def deepseek_v3_pretrain_256gpu_gb200_nvfp4_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB200, NVFP4, PP=4 EP=64, the whole step in one CUDA graph."""
    cfg = tuning.variant(gb300.deepseek_v3_pretrain_256gpu_gb300_nvfp4_config(), "gb200")
    _for_less_memory(cfg, "mla_up_proj", "mlp")
    common.graph_optimizer(cfg)
    cfg.model.moe_paged_stash_buffer_size_factor_cuda = 1.1
    return cfg


def _for_less_memory(cfg: ConfigContainer, *recomputed: str) -> None:
    tuning.set_layout(cfg, pp=4, vp=4, ep=64, global_batch=4096)
    cfg.model.pipeline_model_parallel_layout = common.SIXTEEN_CHUNKS
    tuning.recompute_modules(cfg, *recomputed)
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 0


@recipe(note=gb300.FOUR_VIRTUAL_STAGES)
def deepseek_v3_pretrain_256gpu_gb200_fp8mx_partial_cg_dev_config() -> ConfigContainer:
    """DeepSeek V3 pretrain: 256× GB200, MXFP8, PP=4 EP=64, graphs by layer, in development."""
    cfg = tuning.variant(
        gb300.deepseek_v3_pretrain_256gpu_gb300_fp8mx_partial_cg_dev_config(), "gb200"
    )
    tuning.recompute_modules(cfg, "mla_up_proj")
    cfg.model.fine_grained_activation_offloading = True
    cfg.model.offload_modules = ["expert_fc1"]
    cfg.env_vars["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = 0
    return cfg
