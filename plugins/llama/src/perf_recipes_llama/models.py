"""The architectures, with the values of their Hugging Face configs."""

from typing import Any

from perf_recipes import Architecture, Model

ARCHITECTURE = Architecture(
    "LlamaForCausalLM",
    "llama",
    takes={
        "rope.rope_type": ("default", "linear", "llama3", "yarn"),
        "rope.low_freq_factor": (1.0,),
        "rope.high_freq_factor": (4.0,),
        "rope.llama3.original_max_position_embeddings": (8192,),
    },
    assumes={"partial_rotary_factor": (1.0,)},
    rope_needs={"llama3": ("factor", "low_freq_factor", "high_freq_factor")},
    harmless_keys=("attention_bias", "mlp_bias", "is_llama_config"),
    converts={"attention_bias": (False,), "mlp_bias": (False,)},
    heads_divide_hidden_size=True,
    kinds=("attention", "mlp"),
    ropes={
        "llama3": {"rope_scaling": True, "rope_scaling_factor": "${factor}"},
        "linear": {"seq_len_interpolation_factor": "${factor}"},
    },
)
_LLAMA3 = {
    "model_type": "llama",
    "architectures": [ARCHITECTURE.name],
    "dtype": "bfloat16",
    "hidden_act": "silu",
    "max_position_embeddings": 8192,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "tie_word_embeddings": False,
    "vocab_size": 128256,
}
_LONG_CONTEXT: dict[str, Any] = {
    "max_position_embeddings": 131072,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}


def llama2_70b() -> Model:
    values = {
        "model_type": "llama",
        "architectures": [ARCHITECTURE.name],
        "dtype": "float16",
        "num_hidden_layers": 80,
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "hidden_act": "silu",
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "vocab_size": 32000,
    }
    return Model.from_hf(values, hf_model_id="meta-llama/Llama-2-70b-hf")


def llama3_8b() -> Model:
    return _llama3(
        "meta-llama/Meta-Llama-3-8B",
        num_hidden_layers=32,
        hidden_size=4096,
        intermediate_size=14336,
        num_attention_heads=32,
    )


def llama3_70b() -> Model:
    return _llama3(
        "meta-llama/Meta-Llama-3-70B",
        num_hidden_layers=80,
        hidden_size=8192,
        intermediate_size=28672,
        num_attention_heads=64,
    )


def llama31_8b() -> Model:
    return _llama3(
        "meta-llama/Meta-Llama-3.1-8B",
        num_hidden_layers=32,
        hidden_size=4096,
        intermediate_size=14336,
        num_attention_heads=32,
        **_LONG_CONTEXT,
    )


def llama31_405b() -> Model:
    return _llama3(
        "meta-llama/Meta-Llama-3.1-405B",
        num_hidden_layers=126,
        hidden_size=16384,
        intermediate_size=53248,
        num_attention_heads=128,
        **_LONG_CONTEXT,
    )


def _llama3(model_id: str, **values: Any) -> Model:
    return Model.from_hf(_LLAMA3 | values, hf_model_id=model_id)
