"""DeepSeek V4 on B300."""

from perf_recipes import tuning
from perf_recipes_deepseek.common import ConfigContainer
from perf_recipes_deepseek.v4 import common


def deepseek_v4_flash_pretrain_128gpu_b300_fp8mx_config() -> ConfigContainer:
    """DeepSeek V4 Flash pretrain: 128× B300, MXFP8, PP=4 EP=8, the whole step in one graph."""
    cfg = common.flash("b300")
    tuning.set_layout(cfg, pp=4, ep=8, micro_batch=2, global_batch=2048)
    cfg.model.pipeline_model_parallel_layout = "E(t*11|)*3,t*10mL"
    cfg.model.batch_p2p_sync = False
    cfg.model.moe_paged_stash_buffer_size_factor_cuda = 1.5
    cfg.env_vars["TORCH_NCCL_AVOID_RECORD_STREAMS"] = 1
    tuning.unpin_nccl_threads(cfg)
    return cfg
