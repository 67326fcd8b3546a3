"""The number formats of a run."""

from typing import Any, Literal

import attrs

from perf_recipes.config.section import Section
from perf_recipes.config.values import Count, LayersOrZero
from perf_recipes.errors import InvalidValueError, one_of

PRECISIONS: dict[str, dict[str, Any]] = {
    "bf16": {},
    "fp8cs": {
        "fp8": "hybrid",
        "fp8_param_gather": True,
        "num_layers_at_start_in_bf16": 1,
        "num_layers_at_end_in_bf16": 1,
    },
    "fp8ds": {
        "fp8": "hybrid",
        "fp8_recipe": "delayed",
        "fp8_param_gather": True,
        "fp8_amax_history_len": 1024,
        "fp8_amax_compute_algo": "max",
    },
    "fp8mx": {
        "fp8": "e4m3",
        "fp8_recipe": "mxfp8",
        "fp8_param_gather": True,
        "reuse_grad_buf_for_mxfp8_param_ag": True,
    },
    "nvfp4": {"fp4": "e2m1", "fp4_param_gather": True},
}


@attrs.define(kw_only=True, eq=False, repr=False)
class MixedPrecision(Section):
    """BF16 training, with FP8 or FP4 matrix products on top. Assign a name to swap it whole."""

    KEY = "mixed_precision"

    bf16: Literal[True] = True
    params_dtype: Literal["bfloat16"] = "bfloat16"
    pipeline_dtype: Literal["bfloat16", "float32"] = "bfloat16"
    grad_reduce_in_fp32: bool = False
    fp8: Literal["hybrid", "e4m3"] | None = None
    fp8_recipe: Literal["tensorwise", "delayed", "mxfp8"] = "tensorwise"
    fp8_param_gather: bool = False
    fp8_amax_history_len: Count = 1
    fp8_amax_compute_algo: Literal["most_recent", "max"] = "most_recent"
    fp8_dot_product_attention: bool = False
    reuse_grad_buf_for_mxfp8_param_ag: bool = False
    fp4: Literal["e2m1"] | None = None
    fp4_param_gather: bool = False
    first_last_layers_bf16: bool = False
    num_layers_at_start_in_bf16: LayersOrZero = 0
    num_layers_at_end_in_bf16: LayersOrZero = 0
    # Bridge keeps these two on the model. They are here so that they go when the precision does.
    moe_router_padding_for_quantization: bool = False
    quant_recipe: dict[str, Literal["bf16", "mxfp8"]] | None = None
    """Modules that keep a wider format, as glob patterns. The first match wins."""

    @classmethod
    def named(cls, name: str) -> "MixedPrecision":
        settings = PRECISIONS.get(name.lower().replace("_", ""))
        if settings is None:
            raise InvalidValueError(f"unknown precision {name!r}: expected {one_of(PRECISIONS)}")
        return cls(**settings)

    @classmethod
    def coerce(cls, value: object) -> "MixedPrecision":
        return value if isinstance(value, cls) else cls.named(str(value))

    @property
    def name(self) -> str:
        """The precision as a recipe's name spells it."""
        if self.fp8:
            return {"tensorwise": "fp8cs", "delayed": "fp8ds", "mxfp8": "fp8mx"}[self.fp8_recipe]
        return "nvfp4" if self.fp4 else "bf16"
