"""What the Kimi recipes share."""

from perf_recipes import ConfigContainer, Model, tuning
from perf_recipes_deepseek import common as deepseek
from perf_recipes_deepseek.common import ARCHIVE
from perf_recipes_kimi import models

__all__ = ["ARCHIVE", "ConfigContainer", "kimi_k2", "pretrain"]


def pretrain(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """As DeepSeek's, but with Muon, which shards its own state and gathers the weights in BF16."""
    cfg = deepseek.pretrain(model, num_gpus, gpu, precision)
    optimizer = cfg.optimizer
    optimizer.optimizer = "dist_muon"
    optimizer.use_distributed_optimizer = optimizer.use_precision_aware_optimizer = False
    optimizer.main_grads_dtype = optimizer.exp_avg_dtype = optimizer.exp_avg_sq_dtype = "float32"
    optimizer.adam_beta2 = 0.999
    optimizer.muon_nesterov, optimizer.muon_tp_mode = True, "blockwise"
    cfg.comm_overlap.overlap_param_gather = False
    if precision == "fp8mx":
        cfg.mixed_precision.fp8_param_gather = False
        cfg.mixed_precision.reuse_grad_buf_for_mxfp8_param_ag = False
    cfg.scheduler.lr_wsd_decay_style = "exponential"
    cfg.model.offload_modules = None
    return cfg


def kimi_k2(num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = pretrain(models.kimi_k2(), num_gpus, gpu, precision)
    tuning.use_alltoall(cfg, sms=16)
    cfg.model.pipeline_model_parallel_layout = "E(tttt|)*15,tL"
    return cfg
