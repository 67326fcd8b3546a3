"""What Transformer Engine's attention kernels take. Only a GPU enforces it."""

from perf_recipes import ConfigContainer
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.rulebook import Finding, error, warning

_HEAD_MULTIPLE, _LARGEST_HEAD = 8, 256
_FP8_HEAD_MULTIPLE, _MXFP8_HEAD_MULTIPLE, _MXFP8_TOKEN_MULTIPLE = 16, 32, 128
_FUSED_HEADS = f"multiples of {_HEAD_MULTIPLE} up to {_LARGEST_HEAD}"


def attention_backend(cfg: ConfigContainer) -> str:
    """Bridge chooses flash attention for a model with a hybrid pattern."""
    return cfg.model.attention_backend or ("flash" if cfg.model.hybrid_layer_pattern else "auto")


def _has_fused_kernel(head: int) -> bool:
    return head <= _LARGEST_HEAD and not head % _HEAD_MULTIPLE


@error
def attention_kernel(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Some attention kernel must take the head size, the backend and CP together."""
    backend, head = attention_backend(cfg), cfg.model.head_size
    if "*" not in (layout.pattern or "*"):
        return None
    if backend == "local" and cfg.model.transformer_impl != "local":
        message = "the local attention backend turns off all of Transformer Engine's kernels."
        return Finding(message, {"model.attention_backend": "auto"})
    if backend in ("unfused", "local") and layout.cp > 1:
        message = f"{backend} attention cannot split a sequence over CP={layout.cp}."
        return Finding(message, {"model.attention_backend": "auto"})
    if head % 2 and not cfg.model.has_mamba:
        message = f"RoPE turns a head's values in pairs, and a head has {head}."
    elif not _has_fused_kernel(head) and (layout.cp > 1 or backend in ("flash", "fused")):
        need = f"CP={layout.cp}" if layout.cp > 1 else f"the {backend} backend"
        message = f"heads are {head} wide, and the kernels that {need} needs take {_FUSED_HEADS}."
    else:
        return None
    return Finding(
        message, {"model.kv_channels": min(_LARGEST_HEAD, head + -head % _HEAD_MULTIPLE)}
    )


@warning
def unfused_attention(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Unfused attention keeps every score, which the estimate does not count."""
    backend, head = attention_backend(cfg), cfg.model.head_size
    effect = f"keeps {layout.seq_length:,} scores a token and head, which the estimate leaves out."
    if backend in ("unfused", "local"):
        return Finding(f"{backend} attention {effect}", {"model.attention_backend": "auto"})
    if backend != "auto" or _has_fused_kernel(head):
        return None
    return Finding(
        f"heads are {head} wide, and fused kernels take {_FUSED_HEADS}. Unfused attention {effect}",
        {"model.kv_channels": min(_LARGEST_HEAD, head + -head % _HEAD_MULTIPLE)},
    )


@error
def fp8_attention(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Attention in FP8 needs a fused kernel, and heads and tokens that fill its blocks."""
    precision, head = cfg.mixed_precision, cfg.model.head_size
    if not (precision.fp8 and precision.fp8_dot_product_attention):
        return None
    is_mx = precision.name == "fp8mx"
    multiple = _MXFP8_HEAD_MULTIPLE if is_mx else _FP8_HEAD_MULTIPLE
    piece = layout.seq_length // layout.cp
    if attention_backend(cfg) in ("unfused", "local"):
        message = "FP8 attention needs a fused kernel."
    elif head % multiple or head > _LARGEST_HEAD:
        message = f"heads are {head} wide; FP8 attention needs a multiple of {multiple} up to 256."
    elif is_mx and piece % _MXFP8_TOKEN_MULTIPLE:
        message = f"a rank attends over {piece} tokens; MXFP8 attention needs a multiple of 128."
    else:
        return None
    return Finding(message, {"mixed_precision.fp8_dot_product_attention": False})
