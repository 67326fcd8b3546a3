"""Rules on the shapes that Transformer Engine's FP8 and FP4 kernels need."""

import fnmatch
import math
from typing import NamedTuple

from perf_recipes import ConfigContainer, Model
from perf_recipes_preflight.layers.kinds import kinds_of, matmuls_of
from perf_recipes_preflight.layers.record import Matmul
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.remedies import multiples_around
from perf_recipes_preflight.rulebook import Finding, error
from perf_recipes_preflight.rules.overlap import overlaps_tp
from perf_recipes_preflight.rules.shapes import splits_sequence

_MXFP8_USERBUFFER_TOKENS = 128


@error
def quantized_tokens(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Under FP8 and FP4, a rank's tokens in a micro-batch must be a multiple of the block size."""
    precision = cfg.mixed_precision.record
    if precision is None or not precision.cast_bytes:
        return None
    # A rank quantizes its own tokens. The weight gradient sums over all that TP has gathered.
    own_multiple = precision.token_multiple
    gathered_multiple = precision.width_multiple
    reason = precision.name
    if precision.name == "fp8mx" and overlaps_tp(cfg, layout):
        own_multiple = _MXFP8_USERBUFFER_TOKENS
        reason += " with TP overlap"
    if cfg.peft or (not precision.has_blocks and cfg.cluster.hardware.is_blackwell_or_later):
        # There is no weight gradient, or it needs no transposed copy.
        gathered_multiple = own_multiple
    tp = layout.tp if splits_sequence(cfg.model, layout) else 1
    tokens, cp = layout.micro_batch * layout.seq_length, layout.cp
    if tokens % (own_multiple * tp * cp):
        shards, multiple = tp * cp, own_multiple
    elif tokens % (gathered_multiple * cp):
        shards, multiple = cp, gathered_multiple
    else:
        return None
    step = math.lcm(own_multiple * tp, gathered_multiple) * cp
    return Finding(
        f"a rank has MBS x sequence / shards = {layout.micro_batch} x {layout.seq_length} / "
        f"{shards} = {tokens / shards:g} tokens, and {reason} needs a multiple of {multiple}.",
        *({"model.seq_length": length} for length in multiples_around(layout.seq_length, step)),
        {"mixed_precision": "bf16"},
    )


@error
def fp8_alignment(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Under FP8 and FP4, each dimension of a rank's weights must fill whole blocks."""
    precision = cfg.mixed_precision.record
    if precision is None or not precision.cast_bytes:
        return None
    multiple = precision.width_multiple
    shards_by_group = {"none": 1, "tp": layout.tp, "etp": layout.expert_tp}
    for weight in cfg.model.derived(_quantized_weights):
        if weight.whole_width % multiple:
            width, shards = weight.whole_width, 1
        else:
            width, shards = weight.split_width, shards_by_group[weight.split_by]
        if width % (multiple * shards) and not _stays_in_bf16(cfg, weight.path):
            share = f"{width} / {shards} = {width / shards:g}" if shards > 1 else width
            return Finding(
                f"{weight.path} is {share} wide on a rank, and {precision.name} needs a multiple "
                f"of {multiple}.",
                {"mixed_precision": "bf16"},
                advice="" if width % multiple else "or use a smaller TP or ETP",
            )
    return None


def _stays_in_bf16(cfg: ConfigContainer, path: str) -> bool:
    """Return whether the first pattern in `quant_recipe` that matches a module says BF16."""
    for pattern, number_format in (cfg.mixed_precision.quant_recipe or {}).items():
        if fnmatch.fnmatch(f"decoder.layers.0.{path}", pattern):
            return number_format == "bf16"
    return False


class _Weight(NamedTuple):
    path: str
    """The module's name within a layer."""
    whole_width: int
    """The dimension that every rank has in full."""
    split_width: int
    split_by: str
    """The parallel size that divides `split_width`: "tp", "etp" or "none"."""


def _quantized_weights(model: Model) -> list[_Weight]:
    return [
        _weight_of(kind.module, matmul)
        for kind in kinds_of(model)
        for matmul in matmuls_of(model, kind.name)
        if matmul.is_quantized
    ]


def _weight_of(module: str, matmul: Matmul) -> _Weight:
    path = f"{module}.experts.{matmul.name}" if matmul.is_routed else f"{module}.{matmul.name}"
    split_by = "etp" if matmul.is_routed else "tp"
    if matmul.split == "tokens":
        split_by = "none"
    if matmul.split == "inputs":
        return _Weight(path, matmul.outputs, matmul.inputs, split_by)
    return _Weight(path, matmul.inputs, matmul.outputs, split_by)
