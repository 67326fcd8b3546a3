"""Each architecture's published Hugging Face values, at a size that trains on a CPU."""

from reference import MODELS

_SIZE = {
    "vocab_size": 512, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
    "num_experts": 4, "num_local_experts": 4, "n_routed_experts": 4, "num_experts_per_tok": 2,
    "experts_per_token": 2, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64,
    "moe_shared_expert_intermediate_size": 64, "moe_latent_size": 32, "first_k_dense_replace": 1,
    "q_lora_rank": 32, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 16,
    "v_head_dim": 16, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
    "linear_key_head_dim": 16, "linear_value_head_dim": 16, "full_attention_interval": 2,
    "mamba_num_heads": 8, "mamba_head_dim": 16, "n_groups": 2, "ssm_state_size": 16,
}  # fmt: skip
_TOWER = {
    "depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64,
}  # fmt: skip
_DROPPED = ("layer_types", "quantization_config", "auto_map")


def _small(values):
    kept = {k: v for k, v in values.items() if k not in _DROPPED and not k.endswith("_token_id")}
    if (
        "linear_num_key_heads" in kept
    ):  # Its first tokens' outputs are so small that noise would rule.
        kept["rms_norm_eps"] = 1e-2
    return kept | {key: size for key, size in _SIZE.items() if kept.get(key)}


def _text(name, **changes):
    return _small(MODELS[name]) | changes


def _vision(name):
    values = MODELS[name]
    text, tower = _small(values["text_config"]), values["vision_config"] | _TOWER
    rope = text.get("rope_parameters") or {
        "rope_type": "default",
        "rope_theta": text.pop("rope_theta"),
    }
    text["rope_parameters"] = rope | {"mrope_section": [4, 2, 2], "mrope_interleaved": True}
    text["head_dim"] = round(16 / rope.get("partial_rotary_factor", 1))
    tower["deepstack_visual_indexes"] = [0] if tower["deepstack_visual_indexes"] else []
    return _small(values) | {"text_config": text, "vision_config": tower}


def _gemma_with_tower(name):
    values = MODELS[name]
    text = _small(values["text_config"]) | _GEMMA | {"vocab_size": 512}
    tower = {"num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "image_size": 56}  # fmt: skip
    tower = values["vision_config"] | tower
    return _small(values) | {"text_config": text, "vision_config": tower, "mm_tokens_per_image": 4}


def _hybrid(name, pattern, **changes):
    return _text(name, hybrid_override_pattern=pattern, num_hidden_layers=len(pattern), **changes)


_GEMMA = {"sliding_window": 8, "sliding_window_pattern": 2, "query_pre_attn_scalar": 8}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
_PREDICTS = {"num_nextn_predict_layers": 1, "mtp_hybrid_override_pattern": "*E"}
_LATENT = {"num_key_value_heads": 4}
_INDEXER = {"index_n_heads": 8, "index_head_dim": 32, "index_topk": 16}
_SHARED_INDEXER = {"index_topk_freq": 2, "index_skip_topk_offset": 1, "qk_head_dim": 32}
_COMPRESSED = {
    "num_key_value_heads": 1, "head_dim": 32, "o_groups": 2, "o_lora_rank": 32, "sliding_window": 8,
    "compress_ratios": [0, 4, 128, 4, 0], "num_hash_layers": 1,
}  # fmt: skip
TINY_MODELS = {
    "llama": _text("meta-llama/Llama-3.2-1B"),
    "qwen2": _text("Qwen/Qwen2.5-7B"),
    "qwen3": _text("Qwen/Qwen3-8B", rope_scaling=_YARN, max_position_embeddings=128),
    "qwen3_moe": _text("Qwen/Qwen3-30B-A3B"),
    "qwen3_next": _text("Qwen/Qwen3-Next-80B-A3B-Instruct"),
    "qwen3_vl": _vision("Qwen/Qwen3-VL-8B-Instruct"),
    "qwen3_vl_moe": _vision("Qwen/Qwen3-VL-30B-A3B-Instruct"),
    "qwen3_5": _vision("Qwen/Qwen3.5-27B"),
    "qwen3_5_moe": _vision("Qwen/Qwen3.5-35B-A3B"),
    "nemotron_h": _hybrid(
        "nvidia/Nemotron-H-56B-Base-8K", "M-*-", head_dim=16, attention_head_dim=16
    ),
    "nemotron_3": _hybrid("nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "ME*E", **_PREDICTS),
    "nemotron_3_latent": _hybrid("nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-BF16", "ME*E"),
    "deepseek_v3": _text("deepseek-ai/DeepSeek-V3", n_group=2, topk_group=1, **_LATENT),
    "kimi_k2": _text("moonshotai/Kimi-K2-Instruct", model_type="deepseek_v3", **_LATENT),
    "gpt_oss": _text("openai/gpt-oss-120b", sliding_window=8),
    "glm4_moe": _text("zai-org/GLM-4.5-Air", use_qk_norm=True),
    "glm4_moe_lite": _text("zai-org/GLM-4.7-Flash", **_LATENT),
    # At its published scale, a token that rounding sends to another expert moves those after it so
    # far that Transformers in BF16 differs from itself in FP32 by the whole tolerance.
    "glm_moe_dsa": _text(
        "zai-org/GLM-5.2", routed_scaling_factor=1.25, **_LATENT, **_INDEXER, **_SHARED_INDEXER
    ),
    "deepseek_v4": _text("deepseek-ai/DeepSeek-V4-Flash", **_INDEXER, **_COMPRESSED),
    "qwen3_5_text": _text("Qwen/Qwen3.5-27B (text)", head_dim=64),
    "qwen3_5_moe_text": _text("Qwen/Qwen3.5-35B-A3B (text)", head_dim=64),
    "mistral": _text("mistralai/Mistral-7B-v0.1", sliding_window=8),
    "minimax_m2": _text("MiniMaxAI/MiniMax-M2.5", rotary_dim=8),
    "olmoe": _text("allenai/OLMoE-1B-7B-0924", num_key_value_heads=4),
    "gemma3_text": _text("google/gemma-3-1b-it", **_GEMMA),
    "gemma3": _gemma_with_tower("google/gemma-3-27b-it"),
}
