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
    )
} | {_ULTRA_ID: _ULTRA}
