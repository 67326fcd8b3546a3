"""Rules on process grids, the batch and the pipeline schedule."""

from perf_recipes import MAX_COUNT, ConfigContainer, Model
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.passthroughs import EVALUATION_BATCH, own_evaluation_batch
from perf_recipes_preflight.rulebook import Finding, error, layout_error, warning

_IDLE_SHARE_LIMIT = 0.3
_SUGGESTED_MICRO_BATCHES_PER_STAGE = 4


@layout_error
def dense_grid(model: Model, layout: Layout) -> Finding | None:
    """TP x PP x CP must divide the GPU count."""
    if layout.dp:
        return None
    tp, pp, cp = layout.tp, layout.pp, layout.cp
    return Finding(
        f"TP x PP x CP = {tp} x {pp} x {cp} = {tp * pp * cp} does not divide "
        f"{layout.num_gpus} GPUs.",
        vary=["num_gpus", "tp", "pp", "cp"],
    )


@layout_error
def expert_grid(model: Model, layout: Layout) -> Finding | None:
    """ETP x EP x PP must divide the GPU count. An unset ETP is 1 if EP is above 1, else TP."""
    etp, ep, pp = layout.expert_tp, layout.ep, layout.pp
    is_the_dense_grid = ep == 1 and layout.etp is None
    if is_the_dense_grid or layout.num_gpus % (etp * ep * pp) == 0:
        return None
    unset = "" if layout.etp else f" ETP is unset, so the engine uses {etp}."
    return Finding(
        f"ETP x EP x PP = {etp} x {ep} x {pp} = {etp * ep * pp} does not divide "
        f"{layout.num_gpus} GPUs.{unset}",
        vary=["ep", "pp", "etp", "num_gpus"],
    )


@layout_error
def global_batch(model: Model, layout: Layout) -> Finding | None:
    """The global batch must be a multiple of MBS x DP."""
    dp, micro_batch = layout.dp, layout.micro_batch
    if not dp or layout.global_batch % (micro_batch * dp) == 0:
        return None
    return Finding(
        f"the global batch of {layout.global_batch} is no multiple of MBS x DP = "
        f"{micro_batch} x {dp} = {micro_batch * dp}.",
        vary=["global_batch", "micro_batch"],
    )


@layout_error
def interleaved_micro_batches(model: Model, layout: Layout) -> Finding | None:
    """With virtual stages, the micro-batches of a step must be a multiple of PP."""
    if layout.virtual_stages is None:
        return None
    count = layout.micro_batches
    if count % layout.pp == 0:
        return None
    return Finding(
        f"GBS / (MBS x DP) = {layout.global_batch} / ({layout.micro_batch} x {layout.dp}) = "
        f"{count} micro-batches, and the interleaved schedule needs a multiple of PP={layout.pp}.",
        vary=["global_batch", "micro_batch", "vp"],
    )


@warning
def pipeline_bubble(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The pipeline idles for more than 30% of each step."""
    count, pp, vp = layout.micro_batches, layout.pp, layout.virtual_stages or 1
    if not count:
        return None
    idle = (pp - 1) / (count * vp + pp - 1)
    if idle <= _IDLE_SHARE_LIMIT:
        return None
    larger_batch = _SUGGESTED_MICRO_BATCHES_PER_STAGE * pp * layout.micro_batch * layout.dp
    return Finding(
        f"{count} micro-batches over PP={pp} and VP={vp} leave the GPUs idle for "
        f"(PP - 1) / ({count} x VP + PP - 1) = {idle:.0%} of a step.",
        {"train.global_batch_size": min(MAX_COUNT, larger_batch)},
        advice="use more virtual stages or a smaller PP",
    )


@error
def evaluation_batch(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """`+validation.eval_global_batch_size` must be a multiple of its micro-batch times DP."""
    batch = own_evaluation_batch(cfg)
    micro_batch = cfg.passthrough.get("validation.eval_micro_batch_size") or layout.micro_batch
    if batch is None or type(micro_batch) is not int or not layout.dp:
        return None
    if batch % (micro_batch * layout.dp) == 0:
        return None
    return Finding(
        f"the evaluation's batch of {batch} is no multiple of MBS x DP = {micro_batch} x "
        f"{layout.dp}. Without one of its own, it takes the training's batch.",
        {f"+{EVALUATION_BATCH}": None},
    )
