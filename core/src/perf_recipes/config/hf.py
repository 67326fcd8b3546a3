"""Moving the dimensions of a Hugging Face config into typed fields."""

from collections.abc import Mapping
from typing import Any

from perf_recipes.errors import InvalidValueError

_TEXT_FIELDS = {
    "num_hidden_layers": "num_layers",
    "hidden_size": "hidden_size",
    "intermediate_size": "ffn_hidden_size",
    "num_attention_heads": "num_attention_heads",
    "num_key_value_heads": "num_query_groups",
    "head_dim": "kv_channels",
    "num_experts": "num_moe_experts",
    "num_local_experts": "num_moe_experts",
    "n_routed_experts": "num_moe_experts",
    "num_experts_per_tok": "moe_router_topk",
    "moe_intermediate_size": "moe_ffn_hidden_size",
    "shared_expert_intermediate_size": "moe_shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size": "moe_shared_expert_intermediate_size",
    "moe_latent_size": "moe_latent_size",
    "mamba_num_heads": "mamba_num_heads",
    "mamba_head_dim": "mamba_head_dim",
    "n_groups": "mamba_num_groups",
    "ssm_state_size": "mamba_state_dim",
    "full_attention_interval": "linear_attention_freq",
    "linear_conv_kernel_dim": "linear_conv_kernel_dim",
    "linear_key_head_dim": "linear_key_head_dim",
    "linear_value_head_dim": "linear_value_head_dim",
    "linear_num_key_heads": "linear_num_key_heads",
    "linear_num_value_heads": "linear_num_value_heads",
    "mtp_num_hidden_layers": "mtp_num_layers",
    "num_nextn_predict_layers": "mtp_num_layers",
    "tie_word_embeddings": "share_embeddings_and_output_weights",
}
_VISION_FIELDS = {
    "depth": "vision_num_layers",
    "hidden_size": "vision_hidden_size",
    "intermediate_size": "vision_ffn_hidden_size",
    "num_heads": "vision_num_attention_heads",
}
_REQUIRED = ("hidden_size", "num_attention_heads", "vocab_size")


def lift_dimensions(hf_config: Mapping[str, Any]) -> dict[str, Any]:
    """Model fields for a Hugging Face config. `${field}` takes the place of each lifted value."""
    text = text_values(hf_config)
    if missing := [key for key in _REQUIRED if text.get(key) is None]:
        raise InvalidValueError(f"the Hugging Face config lacks {', '.join(missing)}")
    fields: dict[str, Any] = {"vocab_size": text["vocab_size"]}

    def lift(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
        lifted = {key: names[key] for key in names if _is_given(key, values.get(key))}
        fields.update({field: values[key] for key, field in lifted.items()})
        return {**values, **{key: f"${{{field}}}" for key, field in lifted.items()}}

    rest = lift(hf_config, _TEXT_FIELDS)
    if text is not hf_config:
        rest["text_config"] = lift(text, _TEXT_FIELDS)
    if isinstance(vision := hf_config.get("vision_config"), Mapping):
        rest["vision_config"] = lift(vision, _VISION_FIELDS) | {"out_hidden_size": "${hidden_size}"}
    return {**fields, "hf_config": rest}


def _is_given(key: str, value: Any) -> bool:
    return value is not None and not (value == 0 and "shared_expert" in key)


def text_values(hf_config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The language model's values, which a multimodal config nests."""
    nested = hf_config.get("text_config")
    return nested if isinstance(nested, Mapping) else hf_config
