"""Moving a config to another cluster or release, and updating the settings that depend on it."""

from collections.abc import Collection

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_preflight.checks import ConfigError, switch_problems
from perf_recipes_preflight.engine.presets import matching_preset
from perf_recipes_preflight.engine.releases import release_of
from perf_recipes_preflight.layout import KEYS, Layout
from perf_recipes_preflight.passthroughs import follow_batch
from perf_recipes_preflight.problems import Problem, Remedy, apply_and_drop_passthroughs
from perf_recipes_preflight.remedies import divisors, gpu_step, multiples_around
from perf_recipes_preflight.rules.grids import dense_grid, expert_grid
from perf_recipes_preflight.switches.judging import drop_doubtful, is_real_run

_NEVER_SETTLED = frozenset((*KEYS.values(), "mixed_precision"))
"""`settle` never changes the layout or the precision."""
_SETTLED_WARNINGS = (
    "graph-with-dynamic-experts",
    "hybridep-on-efa",
    "megakernel-untried",
    "tp-overlap-dropped",
    "slow-packed-cp",
)


def scale(
    config: ConfigContainer, num_gpus: int, *, keep_batch: bool | None = None
) -> ConfigContainer:
    """Return a copy for `num_gpus` GPUs.

    A real run keeps its global batch, and with it its schedule and its tokens. A benchmark keeps
    its samples per data-parallel replica. `keep_batch` overrules that choice.

    Raises ConfigError if the config's layout cannot use that many.
    """
    scaled = config.copy()
    scaled.cluster.num_gpus = num_gpus
    layout = Layout.of(scaled)
    per_node = scaled.cluster.gpus_per_node
    finding = dense_grid(config.model, layout) or expert_grid(config.model, layout)
    if finding or (num_gpus > per_node and num_gpus % per_node):
        on_whole_nodes = multiples_around(num_gpus, gpu_step(layout, per_node))
        on_one_node = [n for n in multiples_around(num_gpus, gpu_step(layout, 1)) if n <= per_node]
        usable = sorted({*on_whole_nodes, *on_one_node})
        if keeps_its_batch(config, keep_batch):
            usable = _nearest_that_share_the_batch(layout, per_node) or usable
        reason = finding.message if finding else f"they are not whole nodes of {per_node}."
        raise ConfigError(
            f"this layout cannot use {num_gpus} GPUs: {reason} The nearest that it can use: "
            f"{', '.join(map(str, usable))}. `perf-recipes plan` finds other layouts."
        )
    if keeps_its_batch(config, keep_batch):
        scaled.train.micro_batch_size = _micro_batch_that_divides(layout, per_node)
        return scaled
    batch, remainder = divmod(layout.global_batch * num_gpus, config.cluster.num_gpus)
    if remainder:  # Only if the layout did not fit the old count either.
        batch = multiples_around(batch, layout.micro_batch * layout.dp)[-1]
    scaled.train.global_batch_size = batch
    follow_batch(scaled, config)
    return scaled


def keeps_its_batch(config: ConfigContainer, keep_batch: bool | None = None) -> bool:
    """Return `keep_batch`, or if that is None, whether the config is a real run."""
    return is_real_run(config) if keep_batch is None else keep_batch


def _micro_batch_that_divides(layout: Layout, per_node: int) -> int:
    """Return the largest micro-batch, up to the layout's own, that can run its global batch."""
    for size in reversed(divisors(layout.micro_batch)):
        if _runs_its_batch(layout._replace(micro_batch=size)):
            return size
    usable = _nearest_that_share_the_batch(layout, per_node)
    nearest = f" The nearest that can: {', '.join(map(str, usable))}." if usable else ""
    raise ConfigError(
        f"a real run keeps its batch of {layout.global_batch}, and {layout.num_gpus} GPUs cannot "
        f"share that in this layout.{nearest} `perf-recipes plan` finds other layouts. "
        "To change the training instead, give train.global_batch_size."
    )


def _nearest_that_share_the_batch(layout: Layout, per_node: int) -> list[int]:
    """Return the next smaller and the next larger number of GPUs, where there is one."""
    step, most_replicas = gpu_step(layout, per_node), layout.global_batch
    sizes = range(step, min(2 * layout.num_gpus, step * most_replicas) + 1, step)
    usable = [n for n in sizes if _runs_its_batch(layout._replace(num_gpus=n, micro_batch=1))]
    fewer = [size for size in usable if size < layout.num_gpus]
    more = [size for size in usable if size > layout.num_gpus]
    return fewer[-1:] + more[:1]


def _runs_its_batch(layout: Layout) -> bool:
    step = layout.batch_step
    return bool(step) and layout.global_batch % step == 0


def move(config: ConfigContainer, gpu: str, *, keep: Collection[str] = ()) -> ConfigContainer:
    """Return a copy for another GPU type, with the switches that it cannot run replaced.

    The settings in `keep` stay as they are.
    """
    moved = config.copy()
    moved.cluster.gpu = gpu
    settle(moved, keep=keep, since=config)
    return moved


def for_engine(
    config: ConfigContainer, release: str, *, keep: Collection[str] = ()
) -> ConfigContainer:
    """Return a copy for a release of Megatron Bridge, with the switches that it lacks replaced.

    The settings in `keep` stay as they are.
    """
    moved = config.copy()
    moved.cluster.engine = release
    for gap in release_of(moved).gaps_in(moved):
        remedy = gap.remedy(moved)
        if set(keep).isdisjoint(remedy):
            apply_and_drop_passthroughs(moved, remedy)
    drop_doubtful(moved, config, keep=keep)
    settle(moved, keep=keep, since=config)
    return moved


def for_export(config: ConfigContainer, *, keep: Collection[str] = ()) -> ConfigContainer:
    """Return a copy without the switches that would spoil an export to Hugging Face.

    The settings in `keep` stay as they are.
    """
    exporting = config.copy()
    drop_doubtful(exporting, config, keep=keep, exports=True)
    settle(exporting, keep=keep, since=config)
    return exporting


def settle(
    config: ConfigContainer,
    *,
    keep: Collection[str] = (),
    ignore: Collection[str] = (),
    since: ConfigContainer | None = None,
) -> list[Problem]:
    """Resolve conflicts between switches in place, by the rules' remedies. Return the errors left.

    The layout, the precision and the settings in `keep` never change. Problems whose codes are in
    `ignore` are left alone, as are those that the earlier config `since` had already.
    """
    if since is not None:
        follow_tp_preset(config, since, keep=keep)
        ignore = {*ignore, *(problem.code for problem in switch_problems(since))}
    fixed = {*_NEVER_SETTLED, *keep}
    # Apart, so that an error has the last word over a warning whose remedy brings it back.
    tried_on_errors: list[Remedy] = []
    tried_on_warnings: list[Remedy] = []
    while True:
        problems = [problem for problem in switch_problems(config) if problem.code not in ignore]
        for problem in problems:
            is_wanted = problem.is_error or problem.code in _SETTLED_WARNINGS
            tried = tried_on_errors if problem.is_error else tried_on_warnings
            if is_wanted and _apply_a_remedy(config, problem, fixed, tried):
                if not problem.is_error:
                    tried_on_errors.clear()
                break  # Check again: the remedy may have removed other problems, or caused some.
        else:
            return [problem for problem in problems if problem.is_error]


def _apply_a_remedy(
    config: ConfigContainer, problem: Problem, fixed: set[str], tried: list[Remedy]
) -> bool:
    """Apply the problem's first remedy that is allowed and untried. Return whether it had one."""
    try:
        for remedy in problem.remedies:
            if remedy not in tried and _is_allowed(config, remedy, fixed):
                tried.append(remedy)
                config.update(remedy)
                return True
    except Exception as error:  # A plugin's remedy may be anything.
        cause = f"{type(error).__name__}: {error}"
        raise RecipeError(f"the remedy for {problem.code} cannot be applied: {cause}") from error
    return False


def _is_allowed(config: ConfigContainer, remedy: Remedy, fixed: set[str]) -> bool:
    """Return whether a remedy leaves the fixed settings and the model's architecture alone."""
    architecture = (
        field for kind in config.model.kind_records.values() for field in kind.hf_keys.values()
    )
    keys = config.keys_of(remedy)
    return keys.isdisjoint(fixed) and keys.isdisjoint(f"model.{field}" for field in architecture)


def follow_tp_preset(
    config: ConfigContainer, before: ConfigContainer, *, keep: Collection[str] = ()
) -> None:
    """Choose a new TP overlap preset in place, if the GPU, FP8 or TP has changed since `before`."""

    def tuned_for(cfg: ConfigContainer) -> tuple[object, ...]:
        is_blackwell = cfg.cluster.hardware.is_blackwell_or_later
        return is_blackwell, bool(cfg.mixed_precision.fp8), cfg.model.tensor_model_parallel_size

    if "comm_overlap.tp_comm_overlap_cfg" not in keep and tuned_for(config) != tuned_for(before):
        config.comm_overlap.tp_comm_overlap_cfg = matching_preset(config)
