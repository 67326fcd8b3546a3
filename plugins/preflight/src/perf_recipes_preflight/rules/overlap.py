"""Overlapping communication with compute."""

from perf_recipes import ConfigContainer, nearest
from perf_recipes_preflight.engine.presets import PRESETS
from perf_recipes_preflight.engine.releases import is_built_as_hybrid
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Finding, error, warning

_NO_EXPERT_OVERLAP: Remedy = {
    "comm_overlap.overlap_moe_expert_parallel_comm": False,
    "comm_overlap.delay_wgrad_compute": False,
}


def overlaps_tp(cfg: ConfigContainer, layout: Layout) -> bool:
    """Whether TP overlap will be in effect."""
    return _asks_for_tp_overlap(cfg, layout) and not _has_hybrid_mtp(cfg)


def _asks_for_tp_overlap(cfg: ConfigContainer, layout: Layout) -> bool:
    """The engine turns the switch off by itself without sequence parallelism."""
    return bool(cfg.comm_overlap.tp_comm_overlap) and layout.tp > 1 and layout.sequence_parallel


def _has_hybrid_mtp(cfg: ConfigContainer) -> bool:
    return bool(cfg.model.mtp_num_layers) and is_built_as_hybrid(cfg)


@error
def expert_overlap(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Overlapping the token exchange needs EP, VP in a pipeline, and no recomputed expert layer."""
    if not cfg.comm_overlap.overlap_moe_expert_parallel_comm:
        return None
    model = cfg.model
    obstacles = {
        "EP=1": layout.ep == 1,
        "a model without experts": layout.ep > 1 and not model.has_experts,
        f"PP={layout.pp} while VP is unset": layout.pp > 1 and layout.vp is None,
        "the allgather dispatcher": model.dispatcher == "allgather",
        "full recompute, or its method or layer count set": model.recompute_granularity == "full"
        or bool(model.recompute_method or model.recompute_num_layers),
        "moe in model.recompute_modules": "moe" in (model.recompute_modules or ()),
        "a shared expert that overlaps too": model.moe_shared_expert_overlap,
        "this model's multi-token prediction": _has_hybrid_mtp(cfg)
        or (model.mtp_num_layers or 0) > 1,
        "expert_fc1 offloaded under ncclep": model.dispatcher == "ncclep"
        and "expert_fc1" in model.offloaded_modules,
        "moe or mlp in a graph": model.cuda_graph_impl == "transformer_engine"
        and not {"moe", "mlp"}.isdisjoint(model.cuda_graph_modules),
        "overlap_dispatch_backward_with_experts_wgrad": (
            model.overlap_dispatch_backward_with_experts_wgrad
        ),
    }
    if not (found := [name for name, applies in obstacles.items() if applies]):
        return None
    message = f"expert-parallel overlap does not work with {', nor with '.join(found)}."
    return Finding(message, _NO_EXPERT_OVERLAP)


@error
def delayed_wgrad(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Delayed weight gradients need expert overlap, and fused accumulation inside a graph."""
    if not cfg.comm_overlap.delay_wgrad_compute:
        return None
    model = cfg.model
    graphs_weights = "attn" in model.cuda_graph_modules or (
        "moe_router" in model.cuda_graph_modules and model.moe_shared_expert_intermediate_size
    )
    if not cfg.comm_overlap.overlap_moe_expert_parallel_comm:
        message = "delayed weight gradients need expert-parallel overlap."
    elif graphs_weights and model.gradient_accumulation_fusion is False:
        message = "delayed weight gradients inside a graph need gradient_accumulation_fusion."
    elif "attn" in model.cuda_graph_modules and (model.add_bias_linear or model.add_qkv_bias):
        message = "delayed weight gradients inside a graph of attention cannot have biases."
    else:
        return None
    return Finding(message, {"comm_overlap.delay_wgrad_compute": False})


@warning
def tp_overlap_dropped(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A hybrid model with multi-token prediction refuses TP overlap, so the job runs without it."""
    if not (_asks_for_tp_overlap(cfg, layout) and _has_hybrid_mtp(cfg)):
        return None
    return Finding(
        "the engine refuses TP overlap beside this model's multi-token prediction, so the hand-off "
        f"turns it off, and the collectives of TP={layout.tp} will be exposed.",
        {"comm_overlap.tp_comm_overlap": False},
    )


@error
def tp_overlap_preset(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A TP overlap preset must be one of Bridge's."""
    preset = cfg.comm_overlap.tp_comm_overlap_cfg
    if preset is None or preset in PRESETS:
        return None
    key = "comm_overlap.tp_comm_overlap_cfg"
    return Finding(f"Bridge has no preset {preset}.", {key: nearest(preset, PRESETS)}, {key: None})


@error
def deferred_embedding_wgrad(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Deferring the embedding's gradient needs a pipeline, fused accumulation and a limit."""
    if not cfg.comm_overlap.defer_embedding_wgrad_compute:
        return None
    if layout.pp == 1:
        need = "PP above 1"
    elif cfg.model.gradient_accumulation_fusion is False:
        need = "model.gradient_accumulation_fusion"
    elif cfg.comm_overlap.wgrad_deferral_limit is None:
        need = "comm_overlap.wgrad_deferral_limit"
    else:
        return None
    return Finding(
        f"deferring the embedding's weight gradient needs {need}.",
        {"comm_overlap.defer_embedding_wgrad_compute": False},
    )


@error
def pipeline_overlap(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Overlapped pipeline sends need virtual stages, and cannot also be batched."""
    overlap, batch = cfg.comm_overlap.overlap_p2p_comm, cfg.comm_overlap.batch_p2p_comm
    if layout.pp == 1 or not (overlap or batch):
        return None
    is_interleaved = (layout.vp or 1) > 1
    overlap = is_interleaved if overlap is None else overlap
    batch = not is_interleaved if batch is None else batch
    if not overlap or (layout.virtual_stages and not batch):
        return None
    return Finding(
        "overlapped pipeline sends need virtual stages, and cannot also be batched.",
        {"comm_overlap.overlap_p2p_comm": None, "comm_overlap.batch_p2p_comm": None},
    )


@error
def optimizer_step_overlap(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Gathering during the optimizer step needs gather overlap, and no shared MXFP8 buffer."""
    overlap = cfg.comm_overlap
    if not overlap.overlap_param_gather_with_optimizer_step:
        return None
    gathers = (
        layout.dp > 1 if overlap.overlap_param_gather is None else overlap.overlap_param_gather
    )
    if gathers and not cfg.mixed_precision.reuse_grad_buf_for_mxfp8_param_ag:
        return None
    return Finding(
        "gathering during the optimizer step needs overlap_param_gather, and cannot reuse the "
        "gradient buffer as MXFP8 does.",
        {"comm_overlap.overlap_param_gather_with_optimizer_step": False},
    )


@error
def bucket_count(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Gradient buckets have a count or a size, and most overlap settings give them a size."""
    if cfg.passthrough.get("ddp.num_buckets") is None:
        return None
    given = {name for name, value in vars(cfg.comm_overlap).items() if value is not None}
    given -= {"overlap_grad_reduce", "overlap_param_gather"}
    if given in (set(), {"overlap_p2p_comm", "batch_p2p_comm"}):
        return None
    return Finding(
        f"+ddp.num_buckets cannot go with the bucket size that comm_overlap.{min(given)} brings.",
        {"+ddp.num_buckets": None},
    )
