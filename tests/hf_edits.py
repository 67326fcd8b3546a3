"""Edits of Hugging Face values, with the error or warning that each deserves."""

from reference import LLAMA_8B, NANO, QWEN35, QWEN_30B

_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
REFUSED, IGNORED = "hf-config", "hf-value-ignored"
HF_EDITS = [
    (LLAMA_8B, "rope_scaling", {"type": "dynamic", "factor": 8.0}, REFUSED),
    (LLAMA_8B, "rope_parameters", {"rope_type": "dynamic", "factor": 2.0}, REFUSED),
    (LLAMA_8B, "rope_scaling", {"type": "linear", "factor": 2.0}, None),
    (LLAMA_8B, "rope_scaling", {"type": "linear"}, REFUSED),
    (LLAMA_8B, "rope_scaling", {"type": "yarn", "factor": 2.0, "original_max_position_embeddings": 4096}, None),
    (LLAMA_8B, "rope_scaling", _LLAMA3, None),
    (LLAMA_8B, "rope_scaling", _LLAMA3 | {"low_freq_factor": 2.0}, REFUSED),
    (LLAMA_8B, "rope_scaling", _LLAMA3 | {"original_max_position_embeddings": 4096}, REFUSED),
    (LLAMA_8B, "rope_scaling", "linear", REFUSED),
    (LLAMA_8B, "hidden_act", "gelu_new", REFUSED),
    (LLAMA_8B, "hidden_act", "gelu", None),
    (LLAMA_8B, "attention_bias", True, None),
    (LLAMA_8B, "auto_map", {"AutoModelForCausalLM": "modeling.Mine"}, REFUSED),
    (LLAMA_8B, "auto_map", {"AutoConfig": "configuration.Mine"}, None),
    (LLAMA_8B, "dtype", "auto", REFUSED),
    (LLAMA_8B, "rms_norm_eps", "1e-5", REFUSED),
    (LLAMA_8B, "max_position_embeddings", None, REFUSED),
    (LLAMA_8B, "partial_rotary_factor", 0.5, IGNORED),
    (QWEN_30B, "rope_scaling", {"type": "dynamic", "factor": 2.0}, IGNORED),
    (QWEN_30B, "rope_scaling", {"rope_type": "yarn", "factor": 4.0}, None),
    (QWEN_30B, "attention_bias", True, IGNORED),
    (QWEN_30B, "use_sliding_window", True, IGNORED),
    (QWEN_30B, "decoder_sparse_step", 2, IGNORED),
    (QWEN35, "text_config.hidden_act", "swish", REFUSED),
    (QWEN35, "text_config.mlp_only_layers", [0], IGNORED),
    (NANO, "conv_kernel", 3, IGNORED),
    (NANO, "n_shared_experts", 2, IGNORED),
]  # fmt: skip
