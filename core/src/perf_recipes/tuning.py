"""Settings that travel together, for those who write recipes."""

from perf_recipes.config.cluster import Cluster
from perf_recipes.config.container import ConfigContainer
from perf_recipes.config.data import Dataset
from perf_recipes.config.model import GraphModule, Model, RecomputeModule
from perf_recipes.config.precision import MixedPrecision


def benchmark(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Return a config for 50 pretraining steps on mock data, with balanced experts.

    It has no NaN checks, no evaluation and no checkpoints.
    """
    cfg = ConfigContainer(
        model=model,
        cluster=Cluster(gpu=gpu, num_gpus=num_gpus),
        mixed_precision=MixedPrecision.named(precision),
    )
    cfg.train.global_batch_size = num_gpus
    cfg.train.manual_gc = True  # Ranks that collect at different steps each stall the others.
    cfg.train.manual_gc_interval = cfg.train.manual_gc_eval = 100
    cfg.scheduler.lr_decay_iters = cfg.train.train_iters
    cfg.scheduler.lr_warmup_iters = 10
    cfg.rerun_state_machine.check_for_nan_in_loss = False
    cfg.tokenizer.vocab_size = cfg.vocab_size
    cfg.model.cross_entropy_fusion_impl = "te"
    if model.has_experts:
        cfg.model.moe_router_force_load_balancing = True
        cfg.model.expert_tensor_parallel_size = 1
    cfg.env_vars.update(
        TORCH_NCCL_HIGH_PRIORITY=1,
        TORCH_NCCL_AVOID_RECORD_STREAMS=1,
        NCCL_NVLS_ENABLE=0,
        # Expandable segments curb fragmentation, and cannot be registered with NCCL's graphs.
        PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True",
        NCCL_GRAPH_REGISTER=0,
    )
    reserve_sms_beside_norms(cfg, 20)
    return cfg


def set_layout(
    cfg: ConfigContainer,
    *,
    global_batch: int,
    micro_batch: int = 1,
    tp: int = 1,
    pp: int = 1,
    vp: int | None = None,
    cp: int = 1,
    ep: int = 1,
) -> None:
    """Set the parallel sizes and the batch. Sequence parallelism comes with TP."""
    cfg.model.tensor_model_parallel_size = tp
    cfg.model.sequence_parallel = tp > 1
    cfg.model.pipeline_model_parallel_size = pp
    cfg.model.virtual_pipeline_model_parallel_size = vp
    cfg.model.context_parallel_size = cp
    cfg.model.expert_model_parallel_size = ep
    cfg.train.global_batch_size = global_batch
    cfg.train.micro_batch_size = micro_batch


def resized(cfg: ConfigContainer, num_gpus: int, *, global_batch: int) -> ConfigContainer:
    """Return a copy of a config, with the same layout on another number of GPUs."""
    twin = cfg.copy()
    twin.cluster.num_gpus = num_gpus
    twin.train.global_batch_size = global_batch
    return twin


def variant(parent: ConfigContainer, gpu: str = "", precision: str = "") -> ConfigContainer:
    """Return a copy of a config for another GPU type, or in another precision."""
    cfg = parent.copy()
    if gpu:
        cfg.cluster.gpu = gpu
        cfg.env_vars.pop("NCCL_IGNORE_CPU_AFFINITY", None)  # That suits one type of node.
    if precision:
        cfg.mixed_precision = MixedPrecision.named(precision)
    if precision and cfg.mixed_precision.fp4 and cfg.comm_overlap.tp_comm_overlap:
        cfg.comm_overlap.tp_comm_overlap = False  # NVIDIA's NVFP4 recipes go without.
    return cfg


def count_ends_as_layers(cfg: ConfigContainer) -> None:
    """Give the embedding and the loss a layer's place each, so that 94 or 126 layers divide."""
    cfg.model.account_for_embedding_in_pipeline_split = True
    cfg.model.account_for_loss_in_pipeline_split = True


def use_hf_tokenizer(cfg: ConfigContainer, model_id: str | None, revision: str = "") -> None:
    """Use a tokenizer that the job downloads, in place of the mock one."""
    cfg.tokenizer.tokenizer_type = "HuggingFaceTokenizer"
    cfg.tokenizer.tokenizer_model = model_id
    cfg.tokenizer.vocab_size = None
    cfg.tokenizer.hf_tokenizer_kwargs = {"revision": revision} if revision else {}


def squad_dataset() -> Dataset:
    """Return SQuAD in packs of a fixed length, the data of Bridge's fine-tuning recipes."""
    return Dataset(
        kind="sft",
        dataset_name="squad",
        hf_validation_proportion=0.1,
        do_test=False,
        prompt_column="input",
        completion_column="output",
        separator=" ",
        enable_offline_packing=True,
        pad_to_max_length=True,
        num_workers=1,
        persistent_workers=False,
        seed=5678,
    )


def overlap_data_parallel(cfg: ConfigContainer, enabled: bool = True) -> None:
    """Hide gradient reduction and parameter gathering behind compute."""
    cfg.comm_overlap.overlap_grad_reduce = cfg.comm_overlap.overlap_param_gather = enabled


def use_fsdp(cfg: ConfigContainer) -> None:
    """Shard weights, gradients and optimizer state. No rank could hold the whole model at start."""
    cfg.ddp.use_megatron_fsdp = True
    cfg.ddp.data_parallel_sharding_strategy = "optim_grads_params"
    cfg.ddp.average_in_collective = False
    cfg.model.init_model_with_meta_device = True


def use_bf16_moments(cfg: ConfigContainer) -> None:
    """Keep Adam's two moments in BF16, which saves 4 of 12 optimizer bytes a parameter."""
    cfg.optimizer.use_precision_aware_optimizer = True
    cfg.optimizer.exp_avg_dtype = cfg.optimizer.exp_avg_sq_dtype = "bfloat16"


def recompute_modules(cfg: ConfigContainer, *modules: RecomputeModule) -> None:
    """Drop these modules' activations, and compute them again in the backward pass."""
    cfg.model.recompute_granularity = "selective"
    cfg.model.recompute_modules = list(modules)


def recompute_layers(cfg: ConfigContainer, count: int) -> None:
    """Recompute the first `count` layers of each pipeline chunk whole."""
    cfg.model.recompute_granularity = "full"
    cfg.model.recompute_method = "block"
    cfg.model.recompute_num_layers = count


def use_hybridep(cfg: ConfigContainer, *, sms: int, combine_chunk: int = 128) -> None:
    """Dispatch with HybridEP, which sends a token to a node only once for all its experts."""
    cfg.model.moe_token_dispatcher_type = "flex"
    cfg.model.moe_flex_dispatcher_backend = "hybridep"
    cfg.model.moe_use_grouped_tensor = False
    cfg.model.moe_flex_dispatcher_num_sms = sms
    cfg.env_vars["NUM_OF_TOKENS_PER_CHUNK_COMBINE_API"] = combine_chunk


def use_ncclep(cfg: ConfigContainer, *, sms: int) -> None:
    """Dispatch with NCCL's expert-parallel kernels, which hand the experts one grouped tensor."""
    cfg.model.moe_token_dispatcher_type = "flex"
    cfg.model.moe_flex_dispatcher_backend = "ncclep"
    cfg.model.moe_flex_dispatcher_num_sms = sms
    cfg.model.moe_use_grouped_tensor = True
    cfg.env_vars.pop("NUM_OF_TOKENS_PER_CHUNK_COMBINE_API", None)


def keep_hybridep_variables(cfg: ConfigContainer) -> None:
    """Pin HybridEP's variables, as a few of NVIDIA's recipes still do under NCCL EP."""
    cfg.env_vars.update(
        NVLINK_DOMAIN_SIZE=8, NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN=8, USE_MNNVL=0
    )
    cfg.env_vars.update(NUM_OF_TOKENS_PER_CHUNK_COMBINE_API=128, NCCL_EP_HT_EM_PULL_PUSH="UNSET")


def use_alltoall(cfg: ConfigContainer, *, sms: int | None = None) -> None:
    """Dispatch with NCCL's plain collective. The flex backend goes back to the engine's default."""
    cfg.env_vars.pop("NUM_OF_TOKENS_PER_CHUNK_COMBINE_API", None)
    cfg.model.moe_token_dispatcher_type = "alltoall"
    cfg.model.moe_flex_dispatcher_backend = "deepep"
    cfg.model.moe_flex_dispatcher_num_sms = sms
    cfg.model.moe_use_grouped_tensor = False


def overlap_experts(cfg: ConfigContainer, *, delay_wgrad: bool) -> None:
    """Hide one micro-batch's token exchange behind another's compute, or behind late gradients."""
    cfg.comm_overlap.overlap_moe_expert_parallel_comm = True
    cfg.comm_overlap.delay_wgrad_compute = delay_wgrad


def make_deterministic(cfg: ConfigContainer) -> None:
    """Give the same bits in every run, with slower kernels and collectives."""
    cfg.model.cross_entropy_loss_fusion = False
    cfg.update({"+model.deterministic_mode": True, "+model.moe_router_aux_loss_fusion": False})
    cfg.env_vars.update(CUBLAS_WORKSPACE_CONFIG=":4096:8", NCCL_ALGO="Ring")
    cfg.env_vars.update(NVTE_ALLOW_NONDETERMINISTIC_ALGO=0, NCCL_EP_HT_EM_AG_SCAN_MODE=1)
    cfg.env_vars.update(MAMBA_DETERMINISTIC=1, CAUSAL_CONV1D_DETERMINISTIC=1)


def use_fused_expert_mlp(cfg: ConfigContainer) -> None:
    """Run each expert MLP as one fused Blackwell kernel."""
    cfg.model.use_transformer_engine_op_fuser = True
    cfg.env_vars["NVTE_CUTEDSL_FUSED_GROUPED_MLP"] = 1


def fuse_shared_expert(cfg: ConfigContainer) -> None:
    """Run the shared expert through the routed experts' fused kernel, as a group of one."""
    cfg.passthrough["model.use_grouped_gemm_for_shared_expert"] = True
    cfg.passthrough["model.moe_shared_expert_glu_interleave_size"] = 32


def graph_modules(cfg: ConfigContainer, *modules: GraphModule) -> None:
    """Replay parts of each layer as CUDA graphs, with the RNG tracker that a graph can capture."""
    cfg.model.cuda_graph_impl = "transformer_engine"
    cfg.model.cuda_graph_modules = list(modules)
    cfg.rng.te_rng_tracker = True


def graph_whole_iteration(cfg: ConfigContainer) -> None:
    """Replay the whole step as one CUDA graph, with the allocator reusing memory inside it."""
    cfg.model.cuda_graph_impl = "full_iteration"
    cfg.model.cuda_graph_modules = []
    cfg.rng.te_rng_tracker = True
    reuse_memory_in_graphs(cfg)
    cfg.env_vars["TORCH_NCCL_AVOID_RECORD_STREAMS"] = 0


def reuse_memory_in_graphs(cfg: ConfigContainer) -> None:
    """Let the allocator reuse a freed block while a CUDA graph is still being captured."""
    cfg.env_vars["PYTORCH_CUDA_ALLOC_CONF"] = (
        "expandable_segments:True,graph_capture_record_stream_reuse:True"
    )


def use_static_expert_buffers(cfg: ConfigContainer) -> None:
    """Give the experts the fixed shapes that a whole-step graph needs, and page out the slack."""
    use_fused_expert_mlp(cfg)
    cfg.model.moe_expert_rank_capacity_factor = 1.5
    cfg.model.moe_pad_experts_for_cuda_graph_inference = True
    cfg.model.moe_mlp_glu_interleave_size = 32
    cfg.model.moe_hybridep_num_sms_preprocessing = 32
    cfg.model.moe_paged_stash = True
    cfg.model.moe_paged_stash_buffer_size_factor_cuda = 1.2
    cfg.model.moe_paged_stash_buffer_size_factor_cpu = 1.0
    cfg.model.offload_modules = []
    cfg.env_vars["CUDNNFE_CLUSTER_OVERLAP_MARGIN"] = 8


def reserve_sms_beside_norms(cfg: ConfigContainer, sms: int) -> None:
    """Keep some SMs free while norms run, so that overlapped collectives can start."""
    cfg.env_vars.update(NVTE_FWD_LAYERNORM_SM_MARGIN=sms, NVTE_BWD_LAYERNORM_SM_MARGIN=sms)


def use_cudnn_norms(cfg: ConfigContainer) -> None:
    """Take cuDNN's norm kernels over Transformer Engine's own."""
    cfg.env_vars.update(NVTE_NORM_FWD_USE_CUDNN=1, NVTE_NORM_BWD_USE_CUDNN=1)


def unpin_nccl_threads(cfg: ConfigContainer) -> None:
    """Let NCCL place its threads by the GPU's locality, whatever cores the rank is bound to."""
    cfg.env_vars["NCCL_IGNORE_CPU_AFFINITY"] = 1
