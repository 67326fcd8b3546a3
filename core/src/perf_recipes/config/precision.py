"""The number formats of a run."""

import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from perf_recipes import hookspecs
from perf_recipes.config.section import Section
from perf_recipes.config.training import Dtype
from perf_recipes.config.values import Count, LayersOrZero
from perf_recipes.errors import InvalidValueError, one_of
from perf_recipes.plugins import Plugins, current_plugins, hookimpl


class Precision(NamedTuple):
    """A number format, such as MXFP8. Its multiples are those that Transformer Engine needs."""

    name: str
    settings: Mapping[str, Any]
    """Its MixedPrecision settings. `fp8` with `fp8_recipe`, or `fp4`, identifies the precision."""
    compute_capability: float = 0
    """The lowest CUDA compute capability that runs it."""
    value_bytes: float = 1
    """The size of one value, with its share of the block scales."""
    cast_bytes: float = 4
    """The memory traffic of quantizing one value: reading BF16, and writing rows and columns."""
    has_blocks: bool = False
    """A tensor that is scaled in blocks needs a second copy for its transpose."""
    token_multiple: int = 8
    width_multiple: int = 16


_FP16 = {"bf16": False, "fp16": True, "params_dtype": "float16", "pipeline_dtype": "float16"}
_FP8 = {"fp8": "hybrid", "fp8_param_gather": True}
_BF16_ENDS = {"num_layers_at_start_in_bf16": 1, "num_layers_at_end_in_bf16": 1}
_AMAX = {"fp8_amax_history_len": 1024, "fp8_amax_compute_algo": "max"}
_MX = {"fp8": "e4m3", "fp8_recipe": "mxfp8", "reuse_grad_buf_for_mxfp8_param_ag": True}
_BY_RECIPE = {
    None: Precision("bf16", {}, value_bytes=2, cast_bytes=0),
    "float16": Precision("fp16", _FP16, value_bytes=2, cast_bytes=0),
    "tensorwise": Precision("fp8cs", _FP8 | _BF16_ENDS, cast_bytes=6),
    "delayed": Precision("fp8ds", _FP8 | _AMAX | {"fp8_recipe": "delayed"}),
    "blockwise": Precision(
        "fp8sc", {"fp8": "hybrid", "fp8_recipe": "blockwise"}, compute_capability=9,
        value_bytes=1 + 1 / 32, has_blocks=True,
    ),
    "mxfp8": Precision(
        "fp8mx", _FP8 | _MX, compute_capability=10, value_bytes=1 + 1 / 32, has_blocks=True,
        token_multiple=32, width_multiple=32,
    ),
    "e2m1": Precision(
        "nvfp4", {"fp4": "e2m1", "fp4_param_gather": True}, compute_capability=10,
        value_bytes=0.5 + 1 / 16, cast_bytes=7, has_blocks=True, token_multiple=16,
        width_multiple=32,
    ),
}  # fmt: skip


@hookimpl
def perf_recipes_precisions() -> list[Precision]:
    return list(_BY_RECIPE.values())


def known_precisions(plugins: Plugins | None = None) -> dict[str, Precision]:
    """Return the built-in precisions and those that plugins add, by name."""
    plugins = plugins or current_plugins()
    plugins.include(sys.modules[__name__])
    return plugins.records(hookspecs.perf_recipes_precisions, Precision)


class MixedPrecision(Section):
    """The number formats of a run. Assigning a precision's name replaces the whole section."""

    KEY = "mixed_precision"

    bf16: bool = True
    fp16: bool = False
    params_dtype: Dtype = "bfloat16"
    pipeline_dtype: Dtype = "bfloat16"
    grad_reduce_in_fp32: bool = False
    fp8: Literal["hybrid", "e4m3"] | None = None
    fp8_recipe: Annotated[str, str.lower] = "tensorwise"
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
    # Bridge keeps these on the model. They are here so that they go when the precision does.
    moe_router_padding_for_quantization: bool = False
    fp8_output_proj: bool | None = None
    quant_recipe: dict[str, Literal["bf16", "mxfp8"]] | None = None
    """Modules that keep a wider format, as glob patterns. The first match wins."""

    @classmethod
    def named(cls, name: str) -> "MixedPrecision":
        """Return the settings of a precision, by the name that recipes use for it."""
        known = known_precisions()
        if (precision := known.get(name.lower().replace("_", ""))) is None:
            raise InvalidValueError(f"unknown precision {name!r}: expected {one_of(known)}")
        return cls(**precision.settings)

    @classmethod
    def coerce(cls, value: object) -> "MixedPrecision":
        return value if isinstance(value, cls) else cls.named(str(value))

    @property
    def record(self) -> Precision | None:
        """The Precision that these settings are. None for an FP8 recipe that no plugin knows."""
        sixteen_bit = "float16" if self.fp16 else None
        recipe = self.fp8_recipe if self.fp8 else (self.fp4 or sixteen_bit)
        if built_in := _BY_RECIPE.get(recipe):
            return built_in
        known = known_precisions(self.plugins).values()
        return next((p for p in known if p.settings.get("fp8_recipe") == self.fp8_recipe), None)

    @property
    def name(self) -> str:
        """The precision as a recipe's name spells it."""
        return record.name if (record := self.record) else self.fp8_recipe
