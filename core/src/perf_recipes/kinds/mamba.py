"""Mamba-2. Only a hybrid pattern places it."""

from perf_recipes.config.declaring import Settings
from perf_recipes.config.values import Count
from perf_recipes.kinds.record import LayerKind


class Mamba(Settings):
    mamba_num_heads: Count | None = None
    mamba_head_dim: Count = 64
    mamba_num_groups: Count = 8
    mamba_state_dim: Count = 128


KIND = LayerKind(
    "mamba",
    Mamba,
    describe=lambda model: "Mamba",
    hf_keys={
        "mamba_num_heads": "mamba_num_heads",
        "mamba_head_dim": "mamba_head_dim",
        "n_groups": "mamba_num_groups",
        "ssm_state_size": "mamba_state_dim",
    },
    letter="M",
)
