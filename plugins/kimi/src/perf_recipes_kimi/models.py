"""Kimi K2, which has DeepSeek V3's architecture, with the values of its Hugging Face config."""

from perf_recipes import Model
from perf_recipes_deepseek.models import DEEPSEEK_V3
from perf_recipes_deepseek.models import from_hf as from_hf

_DIFFERENCES = {
    "first_k_dense_replace": 1,
    "num_nextn_predict_layers": 0,
    "num_attention_heads": 64,
    "num_key_value_heads": 64,
    "n_routed_experts": 384,
    "n_group": 1,
    "topk_group": 1,
    "aux_loss_alpha": 0.001,
    "routed_scaling_factor": 2.827,
    "max_position_embeddings": 131072,
    "rope_theta": 50000.0,
    "rope_scaling": {
        "type": "yarn",
        "factor": 32.0,
        "original_max_position_embeddings": 4096,
        "beta_fast": 1.0,
        "beta_slow": 1.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
    "vocab_size": 163840,
}


def kimi_k2() -> Model:
    return from_hf(DEEPSEEK_V3 | _DIFFERENCES, "moonshotai/Kimi-K2-Instruct")
