"""What the DeepSeek V4 recipes share."""

from perf_recipes import ConfigContainer, Model, tuning
from perf_recipes_deepseek import common
from perf_recipes_deepseek.sparse_attention import INDEXER_LOSS
from perf_recipes_deepseek.v4 import models

OTHER_BUILDER = (
    "NVIDIA's recipe builds the model by hand, and this one from its Hugging Face values. "
    "They differ only in settings that the model does not use."
)


def pretrain(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """As DeepSeek V3's, with an indexer that learns from the tokens that it chose."""
    cfg = common.pretrain(model, num_gpus, gpu, precision)
    cfg.model.attention_backend = "auto"
    cfg.model.cross_entropy_fusion_impl = "native"
    cfg.update(INDEXER_LOSS)
    cfg.ddp.average_in_collective = False
    cfg.ddp.data_parallel_sharding_strategy = "optim_grads_params"
    cfg.scheduler.start_weight_decay = cfg.scheduler.end_weight_decay = 0.1
    tuning.use_cudnn_norms(cfg)
    cfg.env_vars.update(NVTE_CUTEDSL_FUSED_GROUPED_MLP=1, NVTE_ALLOW_NONDETERMINISTIC_ALGO=0)
    return cfg


def use_deepseeks_adam(cfg: ConfigContainer) -> None:
    """The rates and the epsilon that NVIDIA takes from DeepSeek's report."""
    cfg.optimizer.lr, cfg.optimizer.min_lr = 2.7e-4, 2.7e-5
    cfg.scheduler.lr_wsd_decay_iters = 1_000_000
    cfg.update({"+optimizer.adam_eps": 1e-20})


def tune_for_mxfp8(cfg: ConfigContainer) -> None:
    """Pad each expert's tokens for MXFP8, with the RoPE and the router of Core's reference run."""
    cfg.update(
        {
            "mixed_precision.moe_router_padding_for_quantization": True,
            "+model.moe_router_load_balancing_type": "seq_aux_loss",
            "+model.moe_aux_loss_coeff": 1e-4,
            "+model.rotary_scaling_factor": 4,
            "model.csa_compress_rotary_base": 40_000,
        }
    )
    cfg.optimizer.main_grads_dtype = "float32"


def flash(gpu: str) -> ConfigContainer:
    """Flash on 128 GPUs in MXFP8, with NCCL EP and the whole step in one CUDA graph."""
    cfg = pretrain(models.flash(), 128, gpu, "fp8mx")
    use_deepseeks_adam(cfg)
    tune_for_mxfp8(cfg)
    tuning.use_ncclep(cfg, sms=32)
    tuning.use_static_expert_buffers(cfg)
    tuning.graph_whole_iteration(cfg)
    cfg.model.moe_hybridep_num_sms_preprocessing = 108
    cfg.model.moe_paged_stash_buffer_size_factor_cpu = 0.0
    cfg.optimizer.optimizer_offload_fraction = 1.0  # Without effect while offload is off.
    cfg.train.manual_gc_interval = 10
    cfg.update({f"+checkpoint.{name}": False for name in ("save_optim", "load_optim", "load_rng")})
    return cfg


def use_megakernel(cfg: ConfigContainer, *, sms: int, tokens: int = 32768) -> None:
    """Dispatch, experts and combine in one kernel, which keeps `sms` for the exchange."""
    cfg.model.moe_megakernel_backend = "mok"
    cfg.passthrough["model.moe_megakernel_backend_config"] = {
        "fwd_num_comm_sms": sms,
        "bwd_num_comm_sms": sms,
        "minibatch_size": 4096,
        "macrobatch_size": tokens,
        "schedule_capacity_multiplier": 0.0625,
        "all_gather_top_experts_chunk_bytes": 2048,
    }
    # It has buffers and a fused MLP of its own.
    cfg.model.use_transformer_engine_op_fuser = cfg.model.moe_paged_stash = False
    cfg.model.moe_mlp_glu_interleave_size = cfg.model.moe_expert_rank_capacity_factor = None
    cfg.env_vars.pop("CUDNNFE_CLUSTER_OVERLAP_MARGIN", None)


def use_whole_sequence_packs(cfg: ConfigContainer, length: int) -> None:
    """Mock packs of one sequence each, since compressed attention takes CP only with packs."""
    cfg.model.seq_length = length
    cfg.model.calculate_per_token_loss = True
    cfg.update(models.CONTIGUOUS_CP)
    cfg.passthrough["dataset.provider"] = {
        "_target_": "megatron.bridge.models.deepseek.deepseek_v4_data.FixedTHDMockDatasetConfig",
        "vocab_size": cfg.vocab_size,
        "seed": 1234,
        "metadata_capacity": 8,
    }
    cfg.update(
        {
            "+model.sequence_packing_scheduler": "dp_balanced",
            "+model.max_seqlen_per_dp_cp_rank": length // cfg.model.context_parallel_size,
            "+model.pad_packed_seq_alignment": "max",
            "+model.cuda_graph_thd_max_packed_sequences": 8,
        }
    )


def use_deepseeks_muon(cfg: ConfigContainer) -> None:
    """Muon with DeepSeek's ten iterations. It shards its own state, which is in FP32."""
    optimizer = cfg.optimizer
    optimizer.optimizer = "dist_muon"
    optimizer.use_distributed_optimizer = optimizer.use_precision_aware_optimizer = False
    optimizer.exp_avg_dtype = optimizer.exp_avg_sq_dtype = "float32"
    optimizer.lr, optimizer.min_lr, optimizer.adam_beta2 = 2e-4, 2e-5, 0.999
    optimizer.muon_tp_mode = "blockwise"
    cfg.update(
        {
            "+optimizer.muon_coefficient_type": "deepseekv4",
            "+optimizer.muon_num_ns_steps": 10,
            "+optimizer.use_layer_wise_param_layout": False,
            "+scheduler.lr_warmup_init": 2e-5,
        }
    )
    cfg.scheduler.lr_warmup_iters, cfg.scheduler.lr_wsd_decay_style = 0, "exponential"
    cfg.mixed_precision.grad_reduce_in_fp32 = True
    cfg.comm_overlap.overlap_param_gather = cfg.comm_overlap.align_param_gather = False
    cfg.comm_overlap.bucket_size = 64_000_000


def shorten(cfg: ConfigContainer) -> ConfigContainer:
    """Return a proxy of Pro's first 16 layers on 64 GPUs, which needs no pipeline."""
    proxy = tuning.resized(cfg, 64, global_batch=cfg.train.global_batch_size)
    common.shorten(proxy)
    proxy.model.num_layers = 16
    proxy.comm_overlap.overlap_p2p_comm = False
    return proxy
