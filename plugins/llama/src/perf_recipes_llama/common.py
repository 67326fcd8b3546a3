"""What the Llama recipes share."""

from perf_recipes import ConfigContainer, Lora, Model, tuning

__all__ = [
    "ARCHIVE",
    "ConfigContainer",
    "fsdp",
    "lora",
    "overlap_tp",
    "pretrain",
    "sft",
    "widen_p2p_chunks",
]

ARCHIVE = "NVIDIA-NeMo/Megatron-Bridge docs/performance-summary-archive.md"


def pretrain(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Pretraining on mock sequences of 8,192 tokens."""
    cfg = _benchmark(model, num_gpus, gpu, precision)
    cfg.model.seq_length = 8192
    cfg.validation.eval_interval = 2000
    cfg.ddp.average_in_collective = True
    tuning.overlap_data_parallel(cfg)
    return cfg


def sft(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Fine-tuning of every weight on SQuAD, packed to 4,096 tokens."""
    cfg = _finetune(model, num_gpus, gpu, precision)
    cfg.optimizer.lr = 5e-6
    tuning.use_cudnn_norms(cfg)
    return cfg


def lora(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Rank-16 adapters on the QKV projections, trained on SQuAD packed to 4,096 tokens."""
    cfg = _finetune(model, num_gpus, gpu, precision)
    cfg.peft = Lora(dim=16, target_modules=["linear_qkv"])
    cfg.optimizer.lr = 1e-4
    cfg.model.cross_entropy_loss_fusion = False
    return cfg


def overlap_tp(cfg: ConfigContainer, preset: str) -> None:
    """Overlap TP's collectives with their matrix products, as a preset says. Never with NVFP4."""
    cfg.comm_overlap.tp_comm_overlap = not cfg.mixed_precision.fp4
    cfg.comm_overlap.tp_comm_overlap_cfg = f"userbuffers_{preset}"


def widen_p2p_chunks(cfg: ConfigContainer) -> None:
    """Send activations between pipeline stages in 2 MiB pieces, which fills the link better."""
    cfg.env_vars["NCCL_P2P_NET_CHUNKSIZE"] = 2 * 2**20


def fsdp(cfg: ConfigContainer) -> None:
    """FSDP, on the plain allocator and with NCCL's graph registration left as it comes."""
    tuning.use_fsdp(cfg)
    del cfg.env_vars["PYTORCH_CUDA_ALLOC_CONF"], cfg.env_vars["NCCL_GRAPH_REGISTER"]


def _benchmark(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = tuning.benchmark(model, num_gpus, gpu, precision)
    cfg.model.should_pad_vocab = True
    return cfg


def _finetune(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    cfg = _benchmark(model, num_gpus, gpu, precision)
    cfg.model.seq_length = 4096
    cfg.model.disable_parameter_transpose_cache = True
    cfg.dataset = tuning.squad_dataset()
    cfg.dataset.pad_cu_seqlens = False
    cfg.tokenizer.tokenizer_type = "HuggingFaceTokenizer"
    cfg.tokenizer.tokenizer_model = model.hf_model_id
    cfg.optimizer.min_lr = 0.0
    cfg.optimizer.adam_beta2 = 0.98
    cfg.rng.seed = 5678
    cfg.validation.eval_interval = 30
    cfg.checkpoint.save_interval = 50
    return cfg
