"""Even, uneven and explicit splits of the layers over the pipeline."""

from perf_recipes import ConfigContainer, Model, expand_repeats
from perf_recipes_preflight.layout import Layout, as_settings
from perf_recipes_preflight.pipeline import (
    balanced_split,
    chunk_sizes,
    has_end_stages,
    main_pattern,
    middle_share,
)
from perf_recipes_preflight.rulebook import Finding, layout_error, warning


def _has_pipes(layout: Layout) -> bool:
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
    ends, counted = has_end_stages(layout), layout.counts_embedding or layout.counts_loss
    if ends + counted + (layout.chunks is not None) < 2 and not (ends and _has_pipes(layout)):
        return None
    ways = {
        "num_layers_in_first/last_pipeline_stage": ends,
        "account_for_embedding/loss_in_pipeline_split": counted,
        "pipeline_model_parallel_layout": layout.chunks is not None,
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
        stray = "".join(sorted(set(text) - set("EtmL|")))
        return Finding(
            f"the layout string has {found}{f' and the stray {stray!r}' if stray else ''}; "
            f"the model needs 1 E, {layers} t, {mtp} m and 1 L, in that order.",
            vary=["split"],
        )
    if mtp and not any("m" * mtp in chunk for chunk in text.split("|")[-layout.pp :]):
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
    """An explicit split has PP x VP chunks. A hybrid pattern needs one for virtual stages."""
    if layout.chunks is None and layout.pattern is None:
        return None
    pp, vp = layout.pp, layout.virtual_stages or 1
    if layout.chunks is not None and (n := expand_repeats(layout.chunks).count("|") + 1) != pp * vp:
        explicit = f"the layout string has {n} chunks"
    elif _has_pipes(layout) and (n := str(layout.pattern).count("|") + 1) != pp * vp:
        explicit = f"the hybrid pattern has {n} chunks"
    elif layout.pattern and not _has_pipes(layout) and pp > 1 and layout.virtual_stages:
        return Finding(
            f"VP={vp} needs a hybrid pattern with | between its chunks.", vary=["vp", "split"]
        )
    else:
        return None
    return Finding(f"{explicit}, but PP x VP = {pp} x {vp} = {pp * vp}.", vary=["split", "vp"])


@layout_error
def end_stages(model: Model, layout: Layout) -> Finding | None:
    """The layers between the end stages must fill the middle stages evenly, and VP divide each."""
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
    """The engine accepts these end stages, but then builds another number of layers."""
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
    """The layer counts that the engine will divide by PP."""
    if has_end_stages(layout):
        return []
    extra = layout.counts_embedding + layout.counts_loss
    if layout.pattern:  # The engine tests the extra places, though a pattern does not use them.
        return [model.num_layers + extra] * bool(extra) + [model.num_layers] * (
            not _has_pipes(layout)
        )
    return [] if layout.chunks is not None else [model.num_layers + extra]


def _layers(model: Model, count: int) -> str:
    extra = count - model.num_layers
    return f"{model.num_layers} layers" + f" + {extra} for embedding and loss = {count}" * (
        extra > 0
    )


@layout_error
def layers_per_stage(model: Model, layout: Layout) -> Finding | None:
    """Without an explicit split, PP must divide the layers."""
    for count in _evenly_split_counts(model, layout):
        if count % layout.pp:
            return Finding(
                f"{_layers(model, count)} is no multiple of PP={layout.pp}.", vary=["split", "pp"]
            )
    return None


@layout_error
def layers_per_chunk(model: Model, layout: Layout) -> Finding | None:
    """Without an explicit split, VP must divide the layers of a stage."""
    pp, vp = layout.pp, layout.vp
    for count in _evenly_split_counts(model, layout) if vp and pp > 1 else ():
        if vp and not count % pp and count // pp % vp:
            return Finding(
                f"{_layers(model, count)} over PP={pp} is {count // pp} a stage, which VP={vp} "
                "does not divide.",
                vary=["vp", "split"],
            )
    return None


def _plain_split(cfg: ConfigContainer, layout: Layout) -> list[dict[str, object]]:
    fields = balanced_split(cfg.model, layout.pp, layout.vp)
    if fields is None:
        return []
    return [as_settings({k: v for k, v in fields.items() if getattr(layout, k) != v})]


@warning
def split_ignored(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A model with a hybrid pattern takes its split from the pattern, not from a layout string."""
    if not layout.pattern or not (layout.chunks or layout.counts_embedding or layout.counts_loss):
        return None
    return Finding(
        "the engine splits a hybrid pattern at its | marks, and ignores a layout string and the "
        "account_for_* switches.",
        *_plain_split(cfg, layout),
    )
