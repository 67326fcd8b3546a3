"""DeepSeek V4 on B200."""

from perf_recipes import recipe, tuning
from perf_recipes_deepseek.b300 import deepseek_v4 as b300
from perf_recipes_deepseek.common import ConfigContainer

_CORRECTED = (
    "Differs from NVIDIA's, which starts in Bridge 0.8 but fails when its graph of attention is "
    "captured. Here attention is not graphed. The speed of this corrected recipe has not been "
    "measured."
)


@recipe(note=_CORRECTED)
def deepseek_v4_flash_pretrain_128gpu_b200_fp8mx_config() -> ConfigContainer:
    """DeepSeek V4 Flash pretrain: 128× B200, MXFP8, PP=4 EP=8, with HybridEP's variables."""
    cfg = deepseek_v4_flash_pretrain_128gpu_b200_fp8mx_ncclep_config()
    tuning.keep_hybridep_variables(cfg)
    return cfg


@recipe(note=_CORRECTED)
def deepseek_v4_flash_pretrain_128gpu_b200_fp8mx_ncclep_config() -> ConfigContainer:
    """DeepSeek V4 Flash pretrain: 128× B200, MXFP8, PP=4 EP=8, NCCL EP."""
    cfg = tuning.variant(b300.deepseek_v4_flash_pretrain_128gpu_b300_fp8mx_config(), "b200")
    cfg.train.micro_batch_size = 1
    tuning.graph_modules(cfg, "moe_router", "moe_preprocess")
    tuning.recompute_modules(cfg, "mla_up_proj", "mlp")
    cfg.model.moe_pad_experts_for_cuda_graph_inference = cfg.model.moe_paged_stash = False
    cfg.dist.distributed_timeout_minutes = 30
    cfg.env_vars["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    del cfg.env_vars["NVTE_NORM_FWD_USE_CUDNN"], cfg.env_vars["NVTE_NORM_BWD_USE_CUDNN"]
    del cfg.env_vars["CUDNNFE_CLUSTER_OVERLAP_MARGIN"]
    return cfg
