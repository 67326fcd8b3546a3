"""What the `_dev` recipes share. They follow the settings of Megatron Core's own developers."""

from perf_recipes import ConfigContainer, tuning
from perf_recipes_qwen import common


def qwen3_30b_a3b(num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = common.qwen3_30b_a3b(num_gpus, gpu, precision)
    _tune(cfg, positions=40960)
    tuning.use_hybridep(cfg, sms=16)
    cfg.comm_overlap.tp_comm_overlap = None
    return cfg


def qwen3_235b_a22b(num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = common.qwen3_235b_a22b(num_gpus, gpu, precision)
    _tune(cfg, positions=4096)
    cfg.comm_overlap.tp_comm_overlap = False
    tuning.overlap_experts(cfg, delay_wgrad=True)
    cfg.checkpoint.dist_ckpt_strictness = "log_all"
    if cfg.mixed_precision.fp8:
        tuning.use_bf16_moments(cfg)
        cfg.mixed_precision.moe_router_padding_for_quantization = True
    return cfg


def graph_with_paged_stash(cfg: ConfigContainer, *, capacity: float) -> None:
    """The whole step in one graph. HybridEP's preprocessing keeps its default number of SMs."""
    tuning.use_static_expert_buffers(cfg)
    tuning.graph_whole_iteration(cfg)
    cfg.model.moe_expert_rank_capacity_factor = capacity
    cfg.model.moe_hybridep_num_sms_preprocessing = None
    cfg.model.moe_paged_stash_buffer_size_factor_cuda = None
    cfg.model.moe_paged_stash_buffer_size_factor_cpu = None


def _tune(cfg: ConfigContainer, *, positions: int) -> None:
    cfg.model.bias_activation_fusion = False
    cfg.train.manual_gc_interval = 5
    cfg.update(
        {
            # The engine knows only the name "fp32", so with this value it routes in BF16.
            "+model.moe_router_dtype": "float32",
            "+model.make_vocab_size_divisible_by": 1187,
            "+model.yarn_original_max_position_embeddings": positions,
        }
    )
