"""What the GPT-OSS 20B recipes share. They follow MLPerf Training's benchmark of that name."""

from perf_recipes import ConfigContainer, tuning
from perf_recipes_gpt_oss import common, models

NOTE = (
    "MLPerf's form of the model, with a vocabulary of 128,256 and plain RoPE, so OpenAI's weights "
    "do not fit it; for those, use --hf-config. Differs from NVIDIA's, which fails at start-up: "
    "its data has sequences of 4,096 tokens, and its model 8,192, and it loads data from a cache "
    "that it does not name. Here both have 8,192, and the data loads as usual. "
    "The speed of this corrected recipe has not been measured."
)


def gpt_oss_20b(num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Pretraining on mock sequences of 8,192 tokens, with real routing."""
    cfg = common.pretrain(models.gpt_oss_20b(), num_gpus, gpu, precision)
    _use_mlperfs_model(cfg)
    tuning.use_hybridep(cfg, sms=128)
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    cfg.model.apply_rope_fusion = cfg.model.moe_router_fusion = False
    cfg.model.moe_permute_fusion = False
    cfg.model.attention_backend = "auto"
    cfg.model.cpu_offloading_num_layers = 95  # Without effect, as cpu_offloading is off.
    _tune_precision(cfg)
    _register_buffers_with_nccl(cfg)
    cfg.checkpoint.dist_ckpt_strictness = "log_all"
    cfg.tokenizer.hf_tokenizer_kwargs = {"use_fast": True}
    cfg.update(
        {
            "+model.fused_single_qkv_rope": True,
            "+model.cuda_graph_warmup_steps": 2,
            "+train.check_optimizer_step_success": False,
            "+checkpoint.fully_parallel_load": True,
            "+checkpoint.load_optim": False,
            "+dataset.create_attention_mask": False,
        }
    )
    return cfg


def set_schedule(cfg: ConfigContainer, *, lr: float, warmup: int, floor: float = 0.1) -> None:
    """Set the peak learning rate, the steps up to it, and the share of it that it decays to."""
    cfg.optimizer.lr, cfg.optimizer.min_lr = lr, lr * floor
    cfg.scheduler.lr_warmup_iters = warmup


def graph_whole_step(cfg: ConfigContainer, *, capacity: float) -> None:
    """A graph needs fixed shapes, so a rank has room for `capacity` times its share of tokens."""
    tuning.use_fused_expert_mlp(cfg)
    cfg.model.moe_mlp_glu_interleave_size = 32
    cfg.model.moe_expert_rank_capacity_factor = capacity
    cfg.model.cuda_graph_impl, cfg.model.cuda_graph_modules = "full_iteration", []


def allow_fast_math(cfg: ConfigContainer) -> None:
    """NVIDIA's smaller MXFP8 recipes for racks have this in place of the CuTe variable."""
    del cfg.env_vars["NVTE_CUTEDSL_FUSED_GROUPED_MLP"]
    cfg.env_vars["NVTE_USE_FAST_MATH"] = 1


def _use_mlperfs_model(cfg: ConfigContainer) -> None:
    cfg.model.seq_length = 8192
    cfg.model.vocab_size = cfg.tokenizer.vocab_size = 128256
    cfg.model.moe_router_force_load_balancing = cfg.model.calculate_per_token_loss = False
    cfg.scheduler.start_weight_decay = cfg.scheduler.end_weight_decay = 0.1
    cfg.scheduler.override_opt_param_scheduler = False
    cfg.update(
        {
            "+model.position_embedding_type": "rope",
            "+model.moe_aux_loss_coeff": 0.0,
            "+optimizer.adam_eps": 1e-5,
        }
    )


def _tune_precision(cfg: ConfigContainer) -> None:
    precision = cfg.mixed_precision
    precision.fp8_param_gather = precision.reuse_grad_buf_for_mxfp8_param_ag = False
    precision.fp4_param_gather = False
    precision.moe_router_padding_for_quantization = True
    if precision.fp4:
        precision.first_last_layers_bf16, precision.num_layers_at_end_in_bf16 = True, 4
    cfg.passthrough["model.tp_only_amax_red"] = True


def _register_buffers_with_nccl(cfg: ConfigContainer) -> None:
    """NCCL then reduces in the switch. Registered buffers need the plain allocator."""
    cfg.passthrough["ddp.nccl_ub"] = True
    cfg.comm_overlap.bucket_size = 768_000_000
    cfg.ddp.fsdp_double_buffer = True
    cfg.ddp.data_parallel_sharding_strategy = "optim_grads_params"
    cfg.env_vars.update(NCCL_NVLS_ENABLE=1, NCCL_CTA_POLICY=1)
    del cfg.env_vars["PYTORCH_CUDA_ALLOC_CONF"], cfg.env_vars["NCCL_GRAPH_REGISTER"]
