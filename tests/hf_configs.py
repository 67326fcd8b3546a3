"""Hugging Face values of some models, as a user would bring them."""

from reference import MODELS

_WORDS = {"M": "mamba", "E": "moe", "*": "attention"}
_ULTRA_ID = "nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16"
_ULTRA = dict(MODELS[_ULTRA_ID])
# Its published file spells the layers in words, and holds a bare Infinity.
_ULTRA["layers_block_type"] = [_WORDS[c] for c in _ULTRA.pop("hybrid_override_pattern")]
_ULTRA["mtp_layers_block_type"] = [_WORDS[c] for c in _ULTRA.pop("mtp_hybrid_override_pattern")]
_ULTRA["time_step_limit"] = [0.0, float("inf")]

HF_CONFIGS = {
    name: MODELS[name]
    for name in (
        "Qwen/Qwen3-8B",
        "Qwen/Qwen3-32B",
        "Qwen/Qwen2.5-7B",
        "Qwen/Qwen3-VL-8B-Instruct",
        "Qwen/Qwen3.5-27B",
        "Qwen/Qwen3-Coder-480B-A35B-Instruct",
        "meta-llama/Llama-3.2-1B",
        "openai/gpt-oss-20b",
        "deepseek-ai/DeepSeek-V3",
        "zai-org/GLM-4.5-Air",
        "zai-org/GLM-4.7-Flash",
        "zai-org/GLM-5.1",
        "mistralai/Mistral-7B-v0.1",
        "google/gemma-3-1b-it",
        "google/gemma-3-27b-it",
        "MiniMaxAI/MiniMax-M2.5",
        "allenai/OLMoE-1B-7B-0924",
        "Qwen/Qwen3.5-27B (text)",
        "Qwen/Qwen3.5-35B-A3B (text)",
    )
} | {_ULTRA_ID: _ULTRA}
