"""Ordinary attention, and what Transformer Engine's kernels for it take."""

import math
from collections.abc import Callable, Mapping

from perf_recipes import ConfigContainer, Model, hookimpl
from perf_recipes_preflight.engine.releases import is_built_as_hybrid
from perf_recipes_preflight.layers.record import LayerRules, Matmul
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Finding, Rule, error, warning

_HEAD_MULTIPLE, _LARGEST_HEAD = 8, 256
_FP8_HEAD_MULTIPLE, _MXFP8_HEAD_MULTIPLE, _MXFP8_TOKEN_MULTIPLE = 16, 32, 128
_UNFUSED = ("unfused", "local")
_AUTO: Remedy = {"model.attention_backend": "auto"}
_KEEPS_SCORES = "keeps a score for each pair of tokens, which the estimate leaves out."
_FUSED_HEADS = f"multiples of {_HEAD_MULTIPLE} up to {_LARGEST_HEAD}"


def matmuls(model: Model) -> list[Matmul]:
    query = model.num_attention_heads * model.head_size
    kv = (model.num_query_groups or model.num_attention_heads) * model.head_size
    gate = query if model.attention_output_gate else 0
    return [
        Matmul("linear_qkv", model.hidden_size, query + 2 * kv + gate, "outputs"),
        Matmul("linear_proj", query, model.hidden_size, "inputs"),
    ]


def attention_backend(cfg: ConfigContainer) -> str:
    """Return the config's backend, or else the one that Bridge builds this model with."""
    model, known = cfg.model, cfg.model.architecture
    if model.attention_backend:
        return model.attention_backend
    if known and "attention_backend" in known.builds:
        return str(known.builds["attention_backend"])
    is_given_a_pattern = known and known.split_by != "layout" and is_built_as_hybrid(cfg)
    return "flash" if model.hybrid_layer_pattern or is_given_a_pattern else "auto"


def has_ordinary_attention(model: Model) -> bool:
    """Return whether any layer has ordinary attention, with or without a window."""
    return not model.kinds.isdisjoint(("attention", "window_attention"))


def _lack_of_flash(cfg: ConfigContainer) -> str | None:
    """After the first Blackwell, only FlashAttention 4 takes the widest heads, with no window."""
    model, gpu = cfg.model, cfg.cluster.hardware
    is_windowed = "window_attention" in model.kinds
    if is_windowed and model.head_size == _LARGEST_HEAD and 10 < gpu.compute_capability < 12:
        return f"on {gpu.name}, no flash kernel takes heads of {_LARGEST_HEAD} with a window."
    return None


def kernel_rules(head_widths: Callable[[Model], Mapping[str, int]]) -> list[Rule]:
    """Return the rules on kernels for any kind of attention.

    `head_widths` returns a head's widths, each under the field that would change it.
    """

    def odd_head(model: Model, multiple: int) -> tuple[int, Remedy] | None:
        """Return a head width that no fused kernel takes, and the change to one that it does."""
        for field, width in head_widths(model).items():
            if width % multiple or width > _LARGEST_HEAD:
                change = min(_LARGEST_HEAD - width, -width % multiple)
                return width, {f"model.{field}": (getattr(model, field) or width) + change}
        return None

    @error
    def attention_kernel(cfg: ConfigContainer, layout: Layout) -> Finding | None:
        """Some attention kernel must take the head size, the backend and CP together."""
        backend = attention_backend(cfg)
        if backend == "local" and cfg.model.transformer_impl != "local":
            return Finding(
                "the local backend turns off all of Transformer Engine's kernels.", _AUTO
            )
        if backend in _UNFUSED and layout.cp > 1:
            return Finding(
                f"{backend} attention cannot split a sequence over CP={layout.cp}.", _AUTO
            )
        if backend == "flash" and (lack := _lack_of_flash(cfg)):
            return Finding(lack, _AUTO)
        if not (odd := odd_head(cfg.model, _HEAD_MULTIPLE)):
            return None
        width, remedy = odd
        if width % 2 and not layout.pattern:
            return Finding(f"RoPE turns a head's values in pairs, and a head has {width}.", remedy)
        if layout.cp == 1 and backend not in ("flash", "fused"):
            return None
        need = f"CP={layout.cp}" if layout.cp > 1 else f"the {backend} backend"
        return Finding(f"heads are {width} wide, and {need} needs {_FUSED_HEADS}.", remedy)

    @warning
    def unfused_attention(cfg: ConfigContainer, layout: Layout) -> Finding | None:
        """Unfused attention keeps every score, which the estimate does not count."""
        backend = attention_backend(cfg)
        if backend in _UNFUSED:
            return Finding(f"{backend} attention {_KEEPS_SCORES}", _AUTO)
        if backend == "auto" and (lack := _lack_of_flash(cfg)):
            return Finding(
                f"{lack} If your cuDNN has none either, attention is unfused, and {_KEEPS_SCORES} "
                "Packs with padding between their samples then have no kernel at all.",
                advice="try it first with `launch --rehearse`",
            )
        if backend != "auto" or not (odd := odd_head(cfg.model, _HEAD_MULTIPLE)):
            return None
        width, remedy = odd
        message = f"heads are {width} wide, and fused kernels take {_FUSED_HEADS}."
        return Finding(f"{message} Unfused attention {_KEEPS_SCORES}", remedy)

    @error
    def fp8_attention(cfg: ConfigContainer, layout: Layout) -> Finding | None:
        """Attention in FP8 needs a fused kernel, and heads and tokens that fill its blocks."""
        precision, piece = cfg.mixed_precision, layout.seq_length // layout.cp
        if not (precision.fp8 and precision.fp8_dot_product_attention):
            return None
        is_mx = precision.name == "fp8mx"
        multiple = _MXFP8_HEAD_MULTIPLE if is_mx else _FP8_HEAD_MULTIPLE
        if attention_backend(cfg) in _UNFUSED:
            message = "FP8 attention needs a fused kernel."
        elif attention_backend(cfg) == "flash":
            message = "flash attention cannot train in FP8."
        elif "window_attention" in cfg.model.kinds and cfg.cluster.hardware.compute_capability < 10:
            message = "before Blackwell, no kernel has FP8 attention with a window."
        elif odd := odd_head(cfg.model, multiple):
            width, _ = odd
            message = f"heads are {width} wide, and FP8 attention needs a multiple of {multiple}."
        elif is_mx and piece % _MXFP8_TOKEN_MULTIPLE:
            message = f"a rank attends over {piece} tokens, and MXFP8 needs a multiple of 128."
        else:
            return None
        return Finding(message, {"mixed_precision.fp8_dot_product_attention": False})

    return [attention_kernel, unfused_attention, fp8_attention, cp_exchange]


@error
def cp_exchange(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Where CP trades its share of the sequence for a share of the heads, it must divide them."""
    model = cfg.model
    if layout.cp == 1 or model.cp_comm_type != "a2a":
        return None
    groups = max(1, (model.num_query_groups or model.num_attention_heads) // layout.tp)
    if not groups % layout.cp:
        return None
    return Finding(
        f"CP={layout.cp} does not divide a rank's {groups} query groups, as a2a needs.",
        {"model.context_parallel_size": math.gcd(groups, layout.cp)},
    )


ATTENTION = LayerRules(
    "attention", matmuls, kernel_rules(lambda model: {"kv_channels": model.head_size})
)


@hookimpl
def perf_recipes_layer_rules() -> list[LayerRules]:
    return [ATTENTION]
