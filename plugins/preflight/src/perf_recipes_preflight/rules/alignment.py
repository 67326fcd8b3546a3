"""The shapes that Transformer Engine's quantized kernels take. Only a GPU enforces them."""

import fnmatch
import math
from collections.abc import Iterator

from perf_recipes import ConfigContainer, Model
from perf_recipes_preflight.layers.kinds import kinds_of
from perf_recipes_preflight.layers.record import Matmul
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.remedies import multiples_around
from perf_recipes_preflight.rulebook import Finding, error
from perf_recipes_preflight.rules.overlap import overlaps_tp
from perf_recipes_preflight.rules.shapes import splits_sequence

_MXFP8_USERBUFFER_TOKENS = 128


@error
def quantized_tokens(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Under FP8 and FP4, each rank's tokens in a micro-batch must fill the format's blocks."""
    record = cfg.mixed_precision.record
    if record is None or not record.cast_bytes:
        return None
    # A rank quantizes its own tokens. The weight gradient sums over all that TP has gathered.
    own, whole = record.token_multiple, record.width_multiple
    reason = name = record.name
    if name == "fp8mx" and overlaps_tp(cfg, layout):
        own, reason = _MXFP8_USERBUFFER_TOKENS, f"{name} with TP overlap"
    if cfg.peft or (not record.has_blocks and cfg.cluster.hardware.is_blackwell_or_later):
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
    precision, record = cfg.mixed_precision, cfg.mixed_precision.record
    if record is None or not record.cast_bytes:
        return None
    multiple = record.width_multiple
    for path, width, shards in _odd_sides(cfg, layout, multiple):
        kept = (precision.quant_recipe or {}).items()
        if (
            next((f for p, f in kept if fnmatch.fnmatch(f"decoder.layers.0.{path}", p)), "")
            != "bf16"
        ):
            share = f"{width} / {shards} = {width / shards:g}" if shards > 1 else width
            return Finding(
                f"{path} is {share} wide on a rank, and {record.name} needs a multiple of "
                f"{multiple}.",
                {"mixed_precision": "bf16"},
                advice="" if width % multiple else "or use a smaller TP or ETP",
            )
    return None


def _odd_sides(
    cfg: ConfigContainer, layout: Layout, multiple: int
) -> Iterator[tuple[str, int, int]]:
    """A quantized weight's module, a side of it, and the ranks that share that side."""
    ranks = {"none": 1, "tp": layout.tp, "etp": layout.expert_tp}
    for module, matmul, whole, split, over in cfg.model.derived(_quantized_sides):
        if split % (multiple * ranks[over]) or whole % multiple:
            path = f"{module}{'.experts' if matmul.is_routed else ''}.{matmul.name}"
            yield (path, whole, 1) if whole % multiple else (path, split, ranks[over])


def _quantized_sides(model: Model) -> list[tuple[str, Matmul, int, int, str]]:
    """With the side that each rank has whole, the side that is split, and what splits it."""
    return [
        (
            kind.module,
            m,
            m.outputs if m.split == "inputs" else m.inputs,
            m.inputs if m.split == "inputs" else m.outputs,
            "none" if m.split == "tokens" else "etp" if m.is_routed else "tp",
        )
        for kind in kinds_of(model)
        for m in kind.matmuls(model)
        if m.is_quantized
    ]
