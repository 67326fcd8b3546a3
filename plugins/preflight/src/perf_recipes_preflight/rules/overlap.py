"""Rules on overlapping communication with compute."""

from perf_recipes import ConfigContainer, nearest
from perf_recipes_preflight.engine.presets import PRESETS
from perf_recipes_preflight.engine.releases import is_built_as_hybrid
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Finding, error, warning

NO_EXPERT_OVERLAP: Remedy = {
    "comm_overlap.overlap_moe_expert_parallel_comm": False,
    "comm_overlap.delay_wgrad_compute": False,
}


def overlaps_tp(cfg: ConfigContainer, layout: Layout) -> bool:
    """Return whether the job will really overlap TP's collectives with compute."""
    return _asks_for_tp_overlap(cfg, layout) and not _has_hybrid_mtp(cfg)


def _asks_for_tp_overlap(cfg: ConfigContainer, layout: Layout) -> bool:
    """The engine turns the switch off by itself without sequence parallelism."""
    return bool(cfg.comm_overlap.tp_comm_overlap) and layout.tp > 1 and layout.sequence_parallel


def _has_hybrid_mtp(cfg: ConfigContainer) -> bool:
    return bool(cfg.model.mtp_num_layers) and is_built_as_hybrid(cfg)


@error
def expert_overlap(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Expert-parallel overlap needs EP above 1, VP if there is PP, and no recompute of experts."""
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
    return Finding(message, NO_EXPERT_OVERLAP)


@error
def delayed_wgrad(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Delayed weight gradients need expert-parallel overlap and, in a graph, fused accumulation."""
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
    """A TP overlap preset must be one that Megatron Bridge has."""
    preset = cfg.comm_overlap.tp_comm_overlap_cfg
    if preset is None or preset in PRESETS:
        return None
    key = "comm_overlap.tp_comm_overlap_cfg"
    return Finding(f"Bridge has no preset {preset}.", {key: nearest(preset, PRESETS)}, {key: None})


@error
def deferred_embedding_wgrad(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A deferred embedding gradient needs PP above 1, fused accumulation and a deferral limit."""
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
    overlaps, batches = cfg.comm_overlap.overlap_p2p_comm, cfg.comm_overlap.batch_p2p_comm
    if layout.pp == 1 or not (overlaps or batches):
        return None
    # By default, the engine overlaps the sends if VP is set, and batches them if it is not.
    is_interleaved = (layout.vp or 1) > 1
    if overlaps is None:
        overlaps = is_interleaved
    if batches is None:
        batches = not is_interleaved
    if not overlaps or (layout.virtual_stages and not batches):
        return None
    return Finding(
        "overlapped pipeline sends need virtual stages, and cannot also be batched.",
        {"comm_overlap.overlap_p2p_comm": None, "comm_overlap.batch_p2p_comm": None},
    )


@error
def optimizer_step_overlap(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Gathering in the optimizer step needs `overlap_param_gather`, and no MXFP8 buffer reuse."""
    overlap = cfg.comm_overlap
    if not overlap.overlap_param_gather_with_optimizer_step:
        return None
    overlaps_gather = overlap.overlap_param_gather
    if overlaps_gather is None:
        overlaps_gather = layout.dp > 1
    if overlaps_gather and not cfg.mixed_precision.reuse_grad_buf_for_mxfp8_param_ag:
        return None
    return Finding(
        "gathering during the optimizer step needs overlap_param_gather, and cannot reuse the "
        "gradient buffer as MXFP8 does.",
        {"comm_overlap.overlap_param_gather_with_optimizer_step": False},
    )


@error
def bucket_count(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """`+ddp.num_buckets` conflicts with the bucket size that most `comm_overlap` settings bring."""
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
