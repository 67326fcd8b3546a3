"""Choosing the layouts for a sweep. Two that are nearly the same would teach no more than one."""

from perf_recipes_planner.planning import Candidate
from perf_recipes_preflight import Layout

_LEAST_DIFFERENCES = 2


def varied(ranked: list[Candidate], count: int) -> list[Candidate]:
    """Return `count` candidates, preferring unlike ones within the error band of the fastest."""
    best = ranked[0].estimate
    slowest = best.tokens_per_second_per_gpu * (1 - best.speed_error)
    chosen: list[int] = []
    for place, candidate in enumerate(ranked):
        is_new = all(_differences(candidate, ranked[p]) >= _LEAST_DIFFERENCES for p in chosen)
        if is_new and candidate.estimate.tokens_per_second_per_gpu >= slowest:
            chosen.append(place)
    chosen += [place for place in range(len(ranked)) if place not in chosen]
    return [ranked[place] for place in sorted(chosen[:count])]


def _differences(first: Candidate, second: Candidate) -> int:
    return sum(a != b for a, b in zip(_traits(first), _traits(second), strict=True))


def _traits(candidate: Candidate) -> tuple[object, ...]:
    config, layout = candidate.config, Layout.of(candidate.config)
    return (
        layout.tp,
        layout.pp,
        layout.cp,
        layout.ep,
        config.ddp.use_megatron_fsdp,
        config.model.recompute_granularity,
        config.model.dispatcher,
    )
