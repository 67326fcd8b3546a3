"""The dense MLP."""

from perf_recipes.config.declaring import Settings
from perf_recipes.config.values import Count
from perf_recipes.kinds.record import LayerKind


class Mlp(Settings):
    ffn_hidden_size: Count | None = None
    gated_linear_unit: bool | None = None
    add_bias_linear: bool | None = None


KIND = LayerKind(
    "mlp",
    Mlp,
    hf_keys={"intermediate_size": "ffn_hidden_size"},
    letter="-",
    recompute_modules=("mlp",),
)
