"""Qwen3.5-VL 35B-A3B, 122B-A10B and 397B-A17B on H100."""

from perf_recipes import Model, recipe, tuning
from perf_recipes_qwen_vl import common, models
from perf_recipes_qwen_vl.common import UNMEASURED, ConfigContainer


def _corrected(layers: int, pp: int, vp: int) -> str:
    return (
        f"Differs from NVIDIA's recipe: PP={pp} x VP={vp} chunks cannot share {layers} layers "
        "evenly, so the split is written out, and the token exchange is not overlapped, which the "
        f"engine refuses beside this model's multi-token prediction. {UNMEASURED}"
    )


@recipe(
    note=f"{_corrected(40, 2, 12)} It keeps the layout that NVIDIA's summary states; NVIDIA's "
    "later layout is qwen35_vl_35b_a3b_pretrain_16gpu_h100_bf16_tuned."
)
def qwen35_vl_35b_a3b_pretrain_16gpu_h100_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 16× H100, BF16, PP=2 VP=12 EP=8."""
    return _35b("bf16")


@recipe(note=_corrected(40, 2, 12))
def qwen35_vl_35b_a3b_pretrain_16gpu_h100_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 16× H100, FP8 current scaling, PP=2 VP=12 EP=8."""
    return _35b("fp8cs")


@recipe(note="Megatron Bridge 0.8.0 ships this as qwen35_vl_35b_a3b_pretrain_16gpu_h100_bf16.")
def qwen35_vl_35b_a3b_pretrain_16gpu_h100_bf16_tuned_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 16× H100, BF16, PP=2 EP=8, HybridEP and CUDA graphs."""
    cfg = common.qwen35_vl(models.qwen35_vl_35b_a3b(), 16, "h100", "bf16")
    tuning.set_layout(cfg, pp=2, ep=8, global_batch=512)
    # The first stage also runs the vision tower, and holds two micro-batches at a time.
    cfg.model.num_layers_in_first_pipeline_stage = 17
    cfg.model.num_layers_in_last_pipeline_stage = 23
    cfg.model.batch_p2p_sync = False
    cfg.comm_overlap.overlap_param_gather_with_optimizer_step = False
    common.expose_token_exchange(cfg)
    tuning.use_hybridep(cfg, sms=16, combine_chunk=64)
    cfg.model.moe_hybridep_num_sms_preprocessing = 16
    cfg.model.moe_permute_fusion_into_hybridep = True
    cfg.model.overlap_dispatch_backward_with_experts_wgrad = True
    cfg.env_vars["NUM_OF_TOKENS_PER_CHUNK_DISPATCH_API"] = 64
    cfg.env_vars["NUM_OF_TOKENS_PER_CHUNK_PREPROCESSING_API"] = 64
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    cfg.model.vision_cuda_graph_impl = "transformer_engine"
    cfg.model.vision_cuda_graph_scope = ["attn", "mlp"]
    cfg.model.max_vision_cuda_graph_seq_length = 784
    tuning.use_bf16_moments(cfg)
    tuning.use_cudnn_norms(cfg)
    tuning.reserve_sms_beside_norms(cfg, 0)
    return cfg


def _35b(precision: str) -> ConfigContainer:
    cfg = common.qwen35_vl(models.qwen35_vl_35b_a3b(), 16, "h100", precision)
    tuning.set_layout(cfg, pp=2, vp=12, ep=8, global_batch=512)
    cfg.model.pipeline_model_parallel_layout = "E(t|)*4,(tt|)*16,(t|)*3,tmL"
    cfg.model.apply_rope_fusion = True
    common.expose_token_exchange(cfg)
    cfg.comm_overlap.tp_comm_overlap = True
    return cfg


@recipe(note=_corrected(48, 8, 4))
def qwen35_vl_122b_a10b_pretrain_128gpu_h100_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 128× H100, BF16, TP=2 PP=8 EP=16."""
    return _122b("bf16")


@recipe(note=_corrected(48, 8, 4))
def qwen35_vl_122b_a10b_pretrain_128gpu_h100_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 128× H100, FP8 current scaling, TP=2 PP=8 EP=16."""
    return _122b("fp8cs")


@recipe(note=_corrected(60, 8, 4))
def qwen35_vl_397b_a17b_pretrain_256gpu_h100_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 256× H100, BF16, TP=2 PP=8 EP=32."""
    return _397b("bf16")


@recipe(note=_corrected(60, 8, 4))
def qwen35_vl_397b_a17b_pretrain_256gpu_h100_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 256× H100, FP8 current scaling, TP=2 PP=8 EP=32."""
    return _397b("fp8cs")


def _122b(precision: str) -> ConfigContainer:
    split = "E(t|)*8,(tt|)*16,(t|)*7,tmL"
    return _large(models.qwen35_vl_122b_a10b(), 128, precision, ep=16, split=split)


def _397b(precision: str) -> ConfigContainer:
    split = "E(t|)*2,(tt|)*28,t|tmL"
    return _large(models.qwen35_vl_397b_a17b(), 256, precision, ep=32, split=split)


def _large(model: Model, num_gpus: int, precision: str, *, ep: int, split: str) -> ConfigContainer:
    cfg = common.qwen35_vl(model, num_gpus, "h100", precision)
    tuning.set_layout(cfg, tp=2, pp=8, vp=4, ep=ep, global_batch=1024)
    cfg.model.pipeline_model_parallel_layout = split
    cfg.model.apply_rope_fusion = True
    common.expose_token_exchange(cfg)
    common.weigh_tokens_equally(cfg)
    return cfg
