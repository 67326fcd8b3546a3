"""Moving a config to another cluster, and letting dependent settings follow."""

from collections.abc import Collection

from perf_recipes import ConfigContainer
from perf_recipes_preflight.checks import ConfigError, switch_problems
from perf_recipes_preflight.engine.presets import matching_preset
from perf_recipes_preflight.engine.releases import release_of
from perf_recipes_preflight.layout import KEYS, Layout
from perf_recipes_preflight.problems import Problem, Remedy
from perf_recipes_preflight.remedies import gpu_step, multiples_around
from perf_recipes_preflight.rules.grids import dense_grid, expert_grid
from perf_recipes_preflight.switches.judging import drop_doubtful

_NEVER_FOLLOW = frozenset((*KEYS.values(), "mixed_precision"))
_FOLLOWED_WARNINGS = ("graph-with-dynamic-experts", "hybridep-on-efa", "tp-overlap-dropped")


def scale(config: ConfigContainer, num_gpus: int) -> ConfigContainer:
    """A new config on `num_gpus` GPUs, with the same samples per data-parallel replica."""
    scaled = config.copy()
    scaled.cluster.num_gpus = num_gpus
    layout, node = Layout.of(scaled), scaled.cluster.gpus_per_node
    finding = dense_grid(config.model, layout) or expert_grid(config.model, layout)
    if finding or (num_gpus > node and num_gpus % node):
        grid = gpu_step(layout, 1)
        usable = {*multiples_around(num_gpus, gpu_step(layout, node))}
        usable |= {count for count in multiples_around(num_gpus, grid) if count <= node}
        reason = finding.message if finding else f"they are not whole nodes of {node}."
        raise ConfigError(
            f"this layout cannot use {num_gpus} GPUs: {reason} The nearest that it can use: "
            f"{', '.join(map(str, sorted(usable)))}. `perf-recipes plan` finds other layouts."
        )
    batch, left_over = divmod(layout.global_batch * num_gpus, config.cluster.num_gpus)
    if left_over:  # Only if the layout did not fit the old count either.
        batch = multiples_around(batch, layout.micro_batch * layout.dp)[-1]
    scaled.train.global_batch_size = batch
    return scaled


def move(config: ConfigContainer, gpu: str, *, keep: Collection[str] = ()) -> ConfigContainer:
    """A new config for another GPU type. Switches that it cannot run follow, except `keep`."""
    moved = config.copy()
    moved.cluster.gpu = gpu
    settle(moved, keep=keep, since=config)
    return moved


def for_engine(
    config: ConfigContainer, release: str, *, keep: Collection[str] = ()
) -> ConfigContainer:
    """A new config for a release of Megatron Bridge. Switches that it lacks go, except `keep`."""
    moved = config.copy()
    moved.cluster.engine = release
    for gap in release_of(moved).gaps_in(moved):
        if set(keep).isdisjoint(remedy := gap.remedy(moved)):
            moved.update(remedy)
            for key in (key for key in remedy if key.startswith("+")):
                del moved.passthrough[key[1:]]
    drop_doubtful(moved, config, keep=keep)
    settle(moved, keep=keep, since=config)
    return moved


def for_export(config: ConfigContainer, *, keep: Collection[str] = ()) -> ConfigContainer:
    """A new config without the switches that would spoil its export, except `keep`."""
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
    """Settle each conflict between switches by its rule's own remedy. Returns the errors left.

    The layout, the precision and the settings in `keep` stay, and the codes in `ignore` are left.
    With `since`, only the conflicts that the change from that config has brought are settled.
    """
    if since is not None:
        follow_tp_preset(config, since, keep=keep)
        ignore = {*ignore, *(problem.code for problem in switch_problems(since))}
    fixed = {*_NEVER_FOLLOW, *keep}
    tried: list[Remedy] = []
    while True:
        problems = [p for p in switch_problems(config) if p.code not in ignore]
        remedies = [
            remedy
            for problem in problems
            if problem.is_error or problem.code in _FOLLOWED_WARNINGS
            for remedy in problem.remedies
            if remedy not in tried and _is_free(config, remedy, fixed)
        ]
        if not remedies:
            return [problem for problem in problems if problem.is_error]
        tried.append(remedies[0])
        config.update(remedies[0])


def _is_free(config: ConfigContainer, remedy: Remedy, fixed: set[str]) -> bool:
    """Whether it leaves alone what is fixed, and the model's own shape."""
    shape = (
        field for kind in config.model.kind_records.values() for field in kind.hf_keys.values()
    )
    keys = config.keys_of(remedy)
    return keys.isdisjoint(fixed) and keys.isdisjoint(f"model.{field}" for field in shape)


def follow_tp_preset(
    config: ConfigContainer, before: ConfigContainer, *, keep: Collection[str] = ()
) -> None:
    """Replace a TP overlap preset when what it was tuned for has changed."""

    def tuned_for(cfg: ConfigContainer) -> tuple[object, ...]:
        is_blackwell = cfg.cluster.hardware.is_blackwell_or_later
        return is_blackwell, bool(cfg.mixed_precision.fp8), cfg.model.tensor_model_parallel_size

    if "comm_overlap.tp_comm_overlap_cfg" not in keep and tuned_for(config) != tuned_for(before):
        config.comm_overlap.tp_comm_overlap_cfg = matching_preset(config)
