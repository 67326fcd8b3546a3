"""The shapes that Transformer Engine's quantized kernels take. Only a GPU enforces them."""

import fnmatch
import math
from collections.abc import Iterator
from typing import NamedTuple

from perf_recipes import ConfigContainer, Model
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.remedies import multiples_around
from perf_recipes_preflight.rulebook import Finding, error, warning
from perf_recipes_preflight.rules.overlap import overlaps_tp
from perf_recipes_preflight.rules.shapes import splits_sequence


class _Multiples(NamedTuple):
    own_tokens: int
    """Quantized on one rank, before TP gathers them."""
    tokens: int
    """What the weight gradient's matmul sums over."""
    width: int


_MULTIPLES = {
    "fp8cs": _Multiples(own_tokens=8, tokens=16, width=16),
    "fp8ds": _Multiples(own_tokens=8, tokens=16, width=16),
    "fp8mx": _Multiples(own_tokens=32, tokens=32, width=32),
    "nvfp4": _Multiples(own_tokens=16, tokens=32, width=32),
}
_MXFP8_USERBUFFER_TOKENS = 128
_FUSED_EXPERT_WIDTH = 64


@error
def quantized_tokens(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Under FP8 and FP4, each rank's tokens in a micro-batch must fill the format's blocks."""
    name = cfg.mixed_precision.name
    if name == "bf16":
        return None
    own, whole, _ = _MULTIPLES[name]
    reason = name
    if name == "fp8mx" and overlaps_tp(cfg, layout):
        own, reason = _MXFP8_USERBUFFER_TOKENS, f"{name} with TP overlap"
    if cfg.peft or (name != "nvfp4" and cfg.cluster.hardware.is_blackwell_or_later):
        whole = own  # There is no weight gradient, or it needs no transposed copy.
    tp = layout.tp if splits_sequence(cfg.model, layout) else 1
    tokens, cp = layout.micro_batch * layout.seq_length, layout.cp
    if tokens % (own * tp * cp):
        shards, multiple = tp * cp, own
    elif tokens % (whole * cp):
        shards, multiple = cp, whole
    else:
        return None
    step = math.lcm(own * tp, whole) * cp
    return Finding(
        f"a rank has MBS x sequence / shards = {layout.micro_batch} x {layout.seq_length} / "
        f"{shards} = {tokens / shards:g} tokens, and {reason} needs a multiple of {multiple}.",
        *({"model.seq_length": length} for length in multiples_around(layout.seq_length, step)),
        {"mixed_precision": "bf16"},
    )


@error
def fp8_alignment(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Under FP8 and FP4, both sides of each rank's weights must fill the format's blocks."""
    precision = cfg.mixed_precision
    if (name := precision.name) == "bf16":
        return None
    multiple, kept = _MULTIPLES[name].width, precision.quant_recipe or {}
    for path, width, shards in _sides(cfg.model, layout):
        if width % (multiple * shards):
            formats = (f for p, f in kept.items() if fnmatch.fnmatch(f"decoder.layers.0.{path}", p))
            if next(formats, None) != "bf16":
                share = f"{width} / {shards} = {width / shards:g}" if shards > 1 else width
                return Finding(
                    f"{path} is {share} wide on a rank, and {name} needs a multiple of {multiple}.",
                    {"mixed_precision": "bf16"},
                    advice="or use a smaller TP or ETP" if not width % multiple else "",
                )
    return None


def _sides(model: Model, layout: Layout) -> Iterator[tuple[str, int, int]]:
    """Each quantized weight's module, one of its sides, and the ranks that share that side."""
    tp, letters = layout.tp, layout.pattern or ("*E" if model.has_experts else "*-")
    letters += model.mtp_hybrid_override_pattern or ""
    dense_width = model.ffn_hidden_size or 4 * model.hidden_size
    yield "the hidden state", model.hidden_size, 1
    if "*" in letters:
        query = model.num_attention_heads * model.head_size
        kv = (model.num_query_groups or model.num_attention_heads) * model.head_size
        gate = query if model.attention_output_gate else 0
        yield "self_attention.linear_qkv", query + 2 * kv + gate, tp
        yield "self_attention.linear_proj", query, tp
    if "-" in letters:
        yield "mlp.linear_fc2", dense_width, tp
    if model.has_experts:
        yield "mlp.experts.linear_fc2", model.moe_ffn_hidden_size or dense_width, layout.expert_tp
        yield "mlp.shared_experts.linear_fc2", model.moe_shared_expert_intermediate_size or 0, tp
        yield "mlp.fc1_latent_proj", model.moe_latent_size or 0, 1
    if model.has_mamba:
        yield "mixer.in_proj", model.mamba_projection_width, tp
        yield "mixer.out_proj", model.mamba_heads * model.mamba_head_dim, tp
    if model.has_gated_delta_net:
        heads = model.linear_num_value_heads
        keys = model.linear_num_key_heads * model.linear_key_head_dim
        values = heads * model.linear_value_head_dim
        yield "self_attention.in_proj", 2 * (keys + values + heads), tp
        yield "self_attention.out_proj", values, tp


@warning
def expert_fusion_skipped(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The op fuser leaves experts unfused, in silence, unless their sides are multiples of 64."""
    model = cfg.model
    if not (model.use_transformer_engine_op_fuser and model.has_experts):
        return None
    sides = (model.moe_latent_size or model.hidden_size, model.moe_ffn_hidden_size or 0)
    if not any(side % _FUSED_EXPERT_WIDTH for side in sides):
        return None
    return Finding(
        f"an expert of {sides[0]} x {sides[1]} is too odd for the fused kernel, which needs "
        f"multiples of {_FUSED_EXPERT_WIDTH}, so it runs slower than estimated.",
        {"model.use_transformer_engine_op_fuser": False},
    )
