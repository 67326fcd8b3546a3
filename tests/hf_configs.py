"""The values of some Hugging Face configs for which no recipe is shipped."""

_QWEN3 = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "head_dim": 128,
    "num_key_value_heads": 8,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "vocab_size": 151936,
}
_ULTRA_PATTERN = (
    "MEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*"
    "EMEMEMEM*EMEMEMEME"
)
HF_CONFIGS = {
    "Qwen/Qwen3-8B": _QWEN3
    | {
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_attention_heads": 32,
        "num_hidden_layers": 36,
    },
    "Qwen/Qwen3-32B": _QWEN3
    | {
        "hidden_size": 5120,
        "intermediate_size": 25600,
        "num_attention_heads": 64,
        "num_hidden_layers": 64,
    },
    "meta-llama/Llama-3.2-1B": {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "head_dim": 64,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_attention_heads": 32,
        "num_hidden_layers": 16,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
        "torch_dtype": "bfloat16",
        "vocab_size": 128256,
    },
    "nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16": {
        "architectures": ["NemotronHForCausalLM"],
        "model_type": "nemotron_h",
        "dtype": "bfloat16",
        "head_dim": 128,
        "hidden_size": 8192,
        "intermediate_size": 5120,
        "layers_block_type": [
            {"M": "mamba", "E": "moe", "*": "attention"}[c] for c in _ULTRA_PATTERN
        ],
        "mamba_head_dim": 64,
        "mamba_num_heads": 256,
        "moe_intermediate_size": 5120,
        "moe_latent_size": 2048,
        "moe_shared_expert_intermediate_size": 10240,
        "mtp_layers_block_type": ["attention", "moe"],
        "n_groups": 8,
        "n_routed_experts": 512,
        "num_attention_heads": 64,
        "num_experts_per_tok": 22,
        "num_key_value_heads": 2,
        "num_nextn_predict_layers": 1,
        "ssm_state_size": 128,
        "time_step_limit": [0.0, float("inf")],
        "vocab_size": 131072,
    },
}
