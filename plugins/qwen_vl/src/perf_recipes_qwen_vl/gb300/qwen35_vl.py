"""Qwen3.5-VL 35B-A3B, 122B-A10B and 397B-A17B on GB300."""

from perf_recipes import tuning
from perf_recipes_qwen_vl.b300 import qwen35_vl as b300
from perf_recipes_qwen_vl.common import ConfigContainer


def qwen35_vl_35b_a3b_pretrain_8gpu_gb300_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× GB300, BF16, EP=8."""
    cfg = tuning.variant(qwen35_vl_35b_a3b_pretrain_8gpu_gb300_fp8cs_config(), precision="bf16")
    tuning.use_ncclep(cfg, sms=32)
    return cfg


def qwen35_vl_35b_a3b_pretrain_8gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× GB300, FP8 current scaling, EP=8."""
    cfg = tuning.variant(b300.qwen35_vl_35b_a3b_pretrain_8gpu_b300_fp8cs_config(), "gb300")
    cfg.train.micro_batch_size = 4
    _graph_layer_pairs(cfg)
    return cfg


def qwen35_vl_35b_a3b_pretrain_8gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× GB300, MXFP8, EP=8."""
    cfg = tuning.variant(qwen35_vl_35b_a3b_pretrain_8gpu_gb300_fp8cs_config(), precision="fp8mx")
    _use_expert_megakernel(cfg, capacity=1.25, tokens=(163840, 8192), forward_sms=36)
    return cfg


def qwen35_vl_122b_a10b_pretrain_32gpu_gb300_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× GB300, BF16, EP=32."""
    return tuning.variant(b300.qwen35_vl_122b_a10b_pretrain_32gpu_b300_bf16_config(), "gb300")


def qwen35_vl_122b_a10b_pretrain_32gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× GB300, FP8 current scaling, EP=32."""
    return tuning.variant(qwen35_vl_122b_a10b_pretrain_32gpu_gb300_bf16_config(), precision="fp8cs")


def qwen35_vl_122b_a10b_pretrain_32gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× GB300, MXFP8, EP=32."""
    return tuning.variant(qwen35_vl_122b_a10b_pretrain_32gpu_gb300_bf16_config(), precision="fp8mx")


def qwen35_vl_397b_a17b_pretrain_64gpu_gb300_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× GB300, BF16, EP=32."""
    cfg = tuning.variant(b300.qwen35_vl_397b_a17b_pretrain_64gpu_b300_bf16_config(), "gb300")
    cfg.model.expert_model_parallel_size = 32
    _graph_layer_pairs(cfg)
    return cfg


def qwen35_vl_397b_a17b_pretrain_64gpu_gb300_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× GB300, FP8 current scaling, EP=32."""
    return tuning.variant(qwen35_vl_397b_a17b_pretrain_64gpu_gb300_bf16_config(), precision="fp8cs")


def qwen35_vl_397b_a17b_pretrain_64gpu_gb300_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× GB300, MXFP8, EP=32."""
    cfg = tuning.variant(qwen35_vl_397b_a17b_pretrain_64gpu_gb300_bf16_config(), precision="fp8mx")
    _use_expert_megakernel(cfg, capacity=0.125, tokens=(49152, 4096), forward_sms=40)
    tuning.use_bf16_moments(cfg)
    tuning.recompute_modules(cfg, "core_attn", "gdn_norm_out")
    cfg.model.vision_cuda_graph_impl = "transformer_engine"
    cfg.model.vision_cuda_graph_scope = ["attn", "mlp"]
    cfg.model.max_vision_cuda_graph_seq_length = 1029
    tuning.reserve_sms_beside_norms(cfg, 16)
    cfg.env_vars["NUM_OF_TOKENS_PER_CHUNK_DISPATCH_API"] = 128
    cfg.env_vars["NUM_OF_TOKENS_PER_CHUNK_PREPROCESSING_API"] = 128
    return cfg


def _graph_layer_pairs(cfg: ConfigContainer) -> None:
    """One graph for a mixer and the router after it, on Transformer Engine's delta net kernel."""
    tuning.graph_modules(cfg, "attn", "moe_router", "moe_preprocess")
    cfg.passthrough["model.cuda_graph_pair_hybrid_layers"] = True
    cfg.passthrough["model.gdn_kernel_backend"] = "transformer_engine"


def _use_expert_megakernel(
    cfg: ConfigContainer, *, capacity: float, tokens: tuple[int, int], forward_sms: int
) -> None:
    """Dispatch, experts and combine in one kernel, whose fixed shapes let a graph hold it."""
    tuning.graph_modules(cfg, "attn", "moe")
    cfg.model.moe_use_grouped_tensor = True
    cfg.model.moe_megakernel_backend = "mok"
    del cfg.passthrough["model.cuda_graph_pair_hybrid_layers"]
    cfg.passthrough["model.moe_megakernel_backend_config"] = {
        "schedule_capacity_multiplier": capacity,
        "macrobatch_size": tokens[0],
        "minibatch_size": tokens[1],
        "fwd_num_comm_sms": forward_sms,
        "bwd_num_comm_sms": 36,
    }
    cfg.update({"+model.moe_single_grouped_weight": True, "+dataset.return_padding_mask": True})
    cfg.env_vars["NVTE_GROUPED_LINEAR_SINGLE_PARAM"] = 1
