"""The cheapest changes that make a config fit."""

from collections.abc import Collection, Iterator
from typing import Any

from perf_recipes import ConfigContainer, tuning
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.estimates import estimate
from perf_recipes_planner.planning import Candidate, Planner, Progress, plan
from perf_recipes_planner.search.choices import choice_of, configure, savers
from perf_recipes_planner.search.space import Space
from perf_recipes_planner.sizing import plan_smallest
from perf_recipes_preflight import ConfigError, Layout, Problem, balanced_split, divisors

_MOST_WAYS = 3
_LENGTH, _SHORTEST_SEQUENCE = "model.seq_length", 4096
_PRECISION_AWARE: dict[str, Any] = {"optimizer.use_precision_aware_optimizer": True}
_BF16_MOMENTS = _PRECISION_AWARE | {
    "optimizer.exp_avg_dtype": "bfloat16",
    "optimizer.exp_avg_sq_dtype": "bfloat16",
}
_BF16_GRADIENTS = {"mixed_precision.grad_reduce_in_fp32": False}
_SMALLER_STATE: tuple[dict[str, Any], ...] = (
    _BF16_MOMENTS,
    _BF16_GRADIENTS,
    {"mixed_precision.grad_reduce_in_fp32": True},  # Then no FP32 copy is made of them.
    {"mixed_precision": "fp8cs"},
    _BF16_MOMENTS | _BF16_GRADIENTS,
    _PRECISION_AWARE
    | {"optimizer.optimizer_cpu_offload": True, "optimizer.optimizer_offload_fraction": 1.0},
)


def memory_warnings(config: ConfigContainer) -> list[Problem]:
    """Warn of a config that does not fit. A tight one passes, since many tuned recipes are."""
    try:
        result = estimate(config)
    except ConfigError as error:
        return [Problem("warning", "memory-unjudged", error.reason)]
    if result.fits:
        return []
    return [
        Problem(
            "warning",
            "does-not-fit",
            f"this config needs an estimated {result.peak_allocated_bytes / 2**30:,.0f} GiB a GPU, "
            f"and {config.cluster.gpu} has {result.capacity_bytes / 2**30:.0f}, "
            f"of which CUDA and NCCL take 5 or more. {result.provisional}".strip(),
            "`perf-recipes estimate` names the cheapest changes that make it fit",
        )
    ]


def ways_to_fit(
    config: ConfigContainer,
    *,
    progress: Progress | None = None,
    calibration: Calibration | None = None,
) -> list[Candidate]:
    """Return changed configs that fit with headroom, the fastest first.

    Single changes come first. If none is enough, another layout; failing that, more GPUs.
    """
    found = []
    for changed in _single_changes(config):
        try:
            result = estimate(changed, calibration=calibration)
        except ConfigError:
            continue
        if result.verdict == "fits":
            found.append(Candidate(changed, result))
    found.sort(key=lambda candidate: -candidate.estimate.tokens_per_second_per_gpu)
    if found:
        return found[:_MOST_WAYS]
    batch = config.train.global_batch_size
    best = plan(config, global_batch_size=batch, top=1, progress=progress, calibration=calibration)
    if not best.candidates:
        best = plan_smallest(config, top=1, progress=progress, calibration=calibration)
    return best.candidates


def changes_that_fit(
    config: ConfigContainer, num_gpus: int, fixed: Collection[str] = ()
) -> list[dict[str, Any]]:
    """Return changes of optimizer or precision, each of which lets some layout fit.

    If none does, return the longest of the sequence's halves that fits, if any.
    """
    settings, found = config.settings(), list[dict[str, Any]]()
    for option in _SMALLER_STATE:
        changes = {key: value for key, value in option.items() if settings.get(key) != value}
        adds_to_one_found = any(earlier.keys() <= changes.keys() for earlier in found)
        if not changes or changes.keys() & fixed or adds_to_one_found:
            continue
        if _fits_with(config, changes, num_gpus, fixed):
            found.append(changes)
    length = config.model.seq_length
    while not found and _LENGTH not in fixed and (length := length // 2) >= _SHORTEST_SEQUENCE:
        if _fits_with(config, {_LENGTH: length}, num_gpus, fixed):
            found.append({_LENGTH: length})
    return found


def _fits_with(
    config: ConfigContainer, changes: dict[str, Any], num_gpus: int, fixed: Collection[str]
) -> bool:
    changed = config.copy()
    changed.update(changes)
    planner = Planner(changed, None, None, {*fixed, *changes}, keep_batch=False)
    layouts = Space(planner.on(num_gpus), planner.fixed).layouts(keeps_batch=False)
    return any(group.has_headroom.any() for group in planner.search.groups(layouts))


def _single_changes(config: ConfigContainer) -> Iterator[ConfigContainer]:
    layout, own = Layout.of(config), choice_of(config)
    choices = [own._replace(saver=saver) for saver in savers(config)]
    choices += [
        own._replace(layout=layout._replace(**fields)) for fields in _resizings(config, layout)
    ]
    if layout.pp == 1 and not config.peft:
        choices.append(own._replace(uses_fsdp=True))
    yield from (configure(config, choice)[0] for choice in choices if choice != own)
    narrow = config.copy()
    tuning.use_bf16_moments(narrow)
    yield narrow


def _resizings(config: ConfigContainer, layout: Layout) -> Iterator[dict[str, Any]]:
    smaller_batches = divisors(layout.micro_batch)[:-1]
    yield from ({"micro_batch": size} for size in smaller_batches[-2:])
    yield {"tp": 2 * layout.tp, "sequence_parallel": True}
    yield {"cp": 2 * layout.cp}
    if config.model.has_experts:
        yield {"ep": 2 * layout.ep}
    vp = layout.virtual_stages
    halved = vp // 2 if vp and vp > 3 else vp
    if split := balanced_split(config.model, 2 * layout.pp, halved):
        yield {"pp": 2 * layout.pp, "vp": halved, **split}
