"""Gated delta net."""

from perf_recipes.config.declaring import Settings
from perf_recipes.config.values import Count, Layers
from perf_recipes.kinds.record import LayerKind


class DeltaNet(Settings):
    linear_attention_freq: Layers | None = None
    """Every Nth layer has full attention, and the others gated delta net."""
    linear_conv_kernel_dim: Count = 4
    linear_key_head_dim: Count = 128
    linear_value_head_dim: Count = 128
    linear_num_key_heads: Count = 16
    linear_num_value_heads: Count = 32
    gdn_pre_gated_delta_rule_fusion: bool = False


def _places(model: DeltaNet) -> list[int] | None:
    every = model.linear_attention_freq
    return [1] * (every - 1) + [0] if every else None


KIND = LayerKind(
    "delta_net",
    DeltaNet,
    describe=lambda model: "gated delta net",
    hf_keys={
        "linear_conv_kernel_dim": "linear_conv_kernel_dim",
        "linear_key_head_dim": "linear_key_head_dim",
        "linear_value_head_dim": "linear_value_head_dim",
        "linear_num_key_heads": "linear_num_key_heads",
        "linear_num_value_heads": "linear_num_value_heads",
        "full_attention_interval": "linear_attention_freq",
    },
    derived_by_engine=("linear_attention_freq",),
    places=_places,
    replaces="attention",
    letter="G",
    recompute_modules=("gdn", "gdn_norm_out"),
)
