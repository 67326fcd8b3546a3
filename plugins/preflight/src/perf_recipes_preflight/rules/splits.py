"""Rules on how the layers are split over the pipeline."""

import itertools

from perf_recipes import ConfigContainer, Model, expand_repeats
from perf_recipes_preflight.layout import Layout, as_settings
from perf_recipes_preflight.pipeline import (
    balanced_split,
    chunk_sizes,
    has_end_stages,
    main_pattern,
    middle_share,
    tied_layers,
)
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.remedies import changed_fields
from perf_recipes_preflight.rulebook import Finding, layout_error, warning


def _has_pipes(layout: Layout) -> bool:
    """Return whether a hybrid pattern marks its own chunks with "|"."""
    return "|" in (layout.pattern or "")


@layout_error
def virtual_stages(model: Model, layout: Layout) -> Finding | None:
    """VP needs PP above 1, and a model that the engine can build in chunks."""
    if (vp := layout.virtual_stages) is None:
        return None
    implied = "" if layout.vp else ", which the layout string implies,"
    if layout.pp == 1:
        return Finding(f"VP={vp}{implied} needs PP above 1.", vary=["vp"])
    if not model.supports_virtual_stages:
        return Finding(f"the engine cannot build this model with VP={vp}.", vary=["vp"])
    return None


@layout_error
def split_conflict(model: Model, layout: Layout) -> Finding | None:
    """Only one way of splitting the layers may be set."""
    ends = has_end_stages(layout)
    counted = layout.counts_embedding or layout.counts_loss
    has_string = layout.chunks is not None
    if not ((ends and (counted or has_string or _has_pipes(layout))) or (counted and has_string)):
        return None
    ways = {
        "num_layers_in_first/last_pipeline_stage": ends,
        "account_for_embedding/loss_in_pipeline_split": counted,
        "pipeline_model_parallel_layout": has_string,
        "| in hybrid_layer_pattern": _has_pipes(layout),
    }
    names = " and ".join(name for name, is_set in ways.items() if is_set)
    return Finding(f"{names} each split the layers, and the engine takes only one.", vary=["split"])


@layout_error
def layout_string(model: Model, layout: Layout) -> Finding | None:
    """A layout string is E, then a t for each layer, an m for each MTP layer, and L."""
    if layout.chunks is None:
        return None
    text, layers, mtp = expand_repeats(layout.chunks), model.num_layers, model.mtp_num_layers or 0
    if text.replace("|", "") != f"E{'t' * layers}{'m' * mtp}L":
        found = ", ".join(f"{text.count(letter)} {letter}" for letter in "EtmL")
        if stray := "".join(sorted(set(text) - set("EtmL|"))):
            found += f" and the stray {stray!r}"
        return Finding(
            f"the layout string has {found}; "
            f"the model needs 1 E, {layers} t, {mtp} m and 1 L, in that order.",
            vary=["split"],
        )
    last_chunk_of_each_stage = text.split("|")[-layout.pp :]
    if mtp and not any("m" * mtp in chunk for chunk in last_chunk_of_each_stage):
        return Finding(f"all {mtp} m must be in the last chunk of one stage.", vary=["split"])
    return None


@layout_error
def hybrid_pattern(model: Model, layout: Layout) -> Finding | None:
    """A hybrid pattern has one letter for each layer."""
    if layout.pattern is None:
        return None
    letters = main_pattern(layout.pattern)
    if (count := len(letters) - letters.count("|")) != model.num_layers:
        message = f"the hybrid pattern has {count} layers, but num_layers is {model.num_layers}."
        return Finding(message)
    return None


@layout_error
def split_chunks(model: Model, layout: Layout) -> Finding | None:
    """An explicit split must have PP x VP chunks. With VP, a hybrid pattern must mark its own."""
    if layout.chunks is None and layout.pattern is None:
        return None
    pp, vp = layout.pp, layout.virtual_stages or 1
    splits = {}
    if layout.chunks is not None:
        splits["the layout string"] = expand_repeats(layout.chunks)
    if layout.pattern and _has_pipes(layout):
        splits["the hybrid pattern"] = layout.pattern
    for name, text in splits.items():
        chunks = text.count("|") + 1
        if chunks != pp * vp:
            message = f"{name} has {chunks} chunks, but PP x VP = {pp} x {vp} = {pp * vp}."
            return Finding(message, vary=["split", "vp"])
    if layout.pattern and not _has_pipes(layout) and pp > 1 and layout.virtual_stages:
        message = f"VP={vp} needs a hybrid pattern with | between its chunks."
        return Finding(message, vary=["vp", "split"])
    return None


@layout_error
def end_stages(model: Model, layout: Layout) -> Finding | None:
    """The layers between the end stages must split evenly, and VP must divide every stage."""
    if not has_end_stages(layout):
        return None
    layers, stages = middle_share(model, layout)
    if bool(layers) != bool(stages) or (stages and layers % stages):
        return Finding(
            f"the end stages take {model.num_layers - layers} of {model.num_layers} layers, which "
            f"leaves {layers} for the other {max(stages, 0)} stages of PP={layout.pp}.",
            vary=["split", "pp"],
        )
    counts = [layout.first_layers, layers // stages if stages else None, layout.last_layers]
    if uneven := [count for count in counts if count and count % (layout.vp or 1)]:
        message = f"a stage of {uneven[0]} layers does not make VP={layout.vp} equal chunks."
        return Finding(message, vary=["split", "vp"])
    return None


@layout_error
def split_loses_layers(model: Model, layout: Layout) -> Finding | None:
    """With these end stages the engine starts, but builds the wrong number of layers."""
    if not has_end_stages(layout) or layout.chunks or end_stages(model, layout):
        return None
    if (built := sum(chunk_sizes(model, layout))) == model.num_layers or _has_pipes(layout):
        return None
    return Finding(
        f"with these end stages at PP={layout.pp} the engine starts, but builds {built} layers in "
        f"place of {model.num_layers}.",
        vary=["split"],
    )


def _evenly_split_counts(model: Model, layout: Layout) -> list[int]:
    """Return the layer counts that the engine will divide by PP."""
    if has_end_stages(layout):
        return []
    with_ends = model.num_layers + layout.counts_embedding + layout.counts_loss
    if not layout.pattern:
        return [with_ends] if layout.chunks is None else []
    counts = []
    if with_ends > model.num_layers:  # The engine checks this, though a pattern does not use it.
        counts.append(with_ends)
    if not _has_pipes(layout):
        counts.append(model.num_layers)
    return counts


def _describe_count(model: Model, count: int) -> str:
    if extra := count - model.num_layers:
        return f"{model.num_layers} layers + {extra} for embedding and loss = {count}"
    return f"{model.num_layers} layers"


@layout_error
def layers_per_stage(model: Model, layout: Layout) -> Finding | None:
    """Without an explicit split, PP must divide the layers."""
    for count in _evenly_split_counts(model, layout):
        if count % layout.pp:
            return Finding(
                f"{_describe_count(model, count)} is no multiple of PP={layout.pp}.",
                vary=["split", "pp"],
            )
    return None


@layout_error
def layers_per_chunk(model: Model, layout: Layout) -> Finding | None:
    """Without an explicit split, VP must divide the layers of a stage."""
    pp, vp = layout.pp, layout.vp
    if not vp or pp == 1:
        return None
    for count in _evenly_split_counts(model, layout):
        if count % pp == 0 and (count // pp) % vp:
            return Finding(
                f"{_describe_count(model, count)} over PP={pp} is {count // pp} a stage, which "
                f"VP={vp} does not divide.",
                vary=["vp", "split"],
            )
    return None


@layout_error
def chunk_start(model: Model, layout: Layout) -> Finding | None:
    """A pipeline chunk cannot begin at a layer that needs something from the layer before it."""
    if layout.pp == 1 or not (tied := tied_layers(model)):
        return None
    sizes = chunk_sizes(model, layout)
    if sum(sizes) != model.num_layers:  # Other rules report that.
        return None
    for start in itertools.accumulate(sizes):
        if start in tied:
            return Finding(
                f"a chunk begins at layer {start + 1}, whose {tied[start].replace('_', ' ')} "
                f"must be in one chunk with layer {start}.",
                vary=["split", "pp"],
            )
    return None


def _balanced_split_remedies(cfg: ConfigContainer, layout: Layout) -> list[Remedy]:
    fields = balanced_split(cfg.model, layout.pp, layout.vp)
    return [] if fields is None else [as_settings(changed_fields(layout, fields))]


@warning
def split_ignored(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A model with a hybrid pattern takes its split from the pattern, not from a layout string."""
    if not layout.pattern or not (layout.chunks or layout.counts_embedding or layout.counts_loss):
        return None
    return Finding(
        "the engine splits a hybrid pattern at its | marks, and ignores a layout string and the "
        "account_for_* switches.",
        *_balanced_split_remedies(cfg, layout),
    )
