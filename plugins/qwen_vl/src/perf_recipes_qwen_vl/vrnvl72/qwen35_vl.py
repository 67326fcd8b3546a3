"""Qwen3.5-VL 35B-A3B, 122B-A10B and 397B-A17B on Vera Rubin."""

from perf_recipes import tuning
from perf_recipes_qwen_vl.common import ConfigContainer
from perf_recipes_qwen_vl.gb300 import qwen35_vl as gb300


def qwen35_vl_35b_a3b_pretrain_8gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× Vera Rubin, BF16, EP=8."""
    cfg = tuning.variant(gb300.qwen35_vl_35b_a3b_pretrain_8gpu_gb300_bf16_config(), "vrnvl72")
    _use_fla_delta_net(cfg)
    return cfg


def qwen35_vl_35b_a3b_pretrain_8gpu_vrnvl72_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× Vera Rubin, FP8 current scaling, EP=8."""
    cfg = tuning.variant(gb300.qwen35_vl_35b_a3b_pretrain_8gpu_gb300_fp8cs_config(), "vrnvl72")
    _use_fla_delta_net(cfg)
    return cfg


def qwen35_vl_35b_a3b_pretrain_8gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 35B-A3B pretrain: 8× Vera Rubin, MXFP8, EP=4."""
    cfg = tuning.variant(
        gb300.qwen35_vl_35b_a3b_pretrain_8gpu_gb300_bf16_config(), "vrnvl72", "fp8mx"
    )
    tuning.set_layout(cfg, ep=4, micro_batch=4, global_batch=1024)
    _fuse_experts_and_graph_vision(cfg, patches=3136)
    tuning.fuse_shared_expert(cfg)
    cfg.model.overlap_dispatch_backward_with_experts_wgrad = True
    cfg.dataset.num_workers = 8
    tuning.use_cudnn_norms(cfg)
    tuning.reserve_sms_beside_norms(cfg, 0)
    tuning.reuse_memory_in_graphs(cfg)
    cfg.env_vars["TORCH_NCCL_AVOID_RECORD_STREAMS"] = 0
    return cfg


def qwen35_vl_122b_a10b_pretrain_32gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× Vera Rubin, BF16, EP=32."""
    return tuning.variant(gb300.qwen35_vl_122b_a10b_pretrain_32gpu_gb300_bf16_config(), "vrnvl72")


def qwen35_vl_122b_a10b_pretrain_32gpu_vrnvl72_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× Vera Rubin, FP8 current scaling, EP=32."""
    return tuning.variant(gb300.qwen35_vl_122b_a10b_pretrain_32gpu_gb300_fp8cs_config(), "vrnvl72")


def qwen35_vl_122b_a10b_pretrain_32gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 122B-A10B pretrain: 32× Vera Rubin, MXFP8, EP=32."""
    return tuning.variant(gb300.qwen35_vl_122b_a10b_pretrain_32gpu_gb300_fp8mx_config(), "vrnvl72")


def qwen35_vl_397b_a17b_pretrain_64gpu_vrnvl72_bf16_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× Vera Rubin, BF16, EP=32."""
    cfg = tuning.variant(gb300.qwen35_vl_397b_a17b_pretrain_64gpu_gb300_bf16_config(), "vrnvl72")
    tuning.use_ncclep(cfg, sms=32)
    return cfg


def qwen35_vl_397b_a17b_pretrain_64gpu_vrnvl72_fp8cs_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× Vera Rubin, FP8 current scaling, EP=32."""
    cfg = tuning.variant(gb300.qwen35_vl_397b_a17b_pretrain_64gpu_gb300_fp8cs_config(), "vrnvl72")
    _use_fla_delta_net(cfg)
    return cfg


def qwen35_vl_397b_a17b_pretrain_64gpu_vrnvl72_fp8mx_config() -> ConfigContainer:
    """Qwen3.5-VL 397B-A17B pretrain: 64× Vera Rubin, MXFP8, EP=32."""
    cfg = tuning.variant(
        qwen35_vl_397b_a17b_pretrain_64gpu_vrnvl72_bf16_config(), precision="fp8mx"
    )
    _fuse_experts_and_graph_vision(cfg, patches=784)
    tuning.recompute_modules(cfg, "gdn_norm_out")
    tuning.reserve_sms_beside_norms(cfg, 16)
    return cfg


def _use_fla_delta_net(cfg: ConfigContainer) -> None:
    """Go back from Transformer Engine's kernel to the engine's default, flash-linear-attention."""
    del cfg.passthrough["model.gdn_kernel_backend"]


def _fuse_experts_and_graph_vision(cfg: ConfigContainer, *, patches: int) -> None:
    tuning.use_fused_expert_mlp(cfg)
    cfg.model.moe_mlp_glu_interleave_size = 32
    cfg.model.vision_cuda_graph_impl = "transformer_engine"
    cfg.model.vision_cuda_graph_scope = ["attn", "mlp"]
    cfg.model.max_vision_cuda_graph_seq_length = patches
