"""Of the best layouts, a few that differ. Near twins would only measure one thing twice."""

from perf_recipes_planner.planning import Candidate
from perf_recipes_preflight import Layout

_LEAST_DIFFERENCES = 2


def varied(ranked: list[Candidate], count: int) -> list[Candidate]:
    """The best, and then the next that differ from all before and may yet be as fast."""
    best = ranked[0].estimate
    slowest = best.tokens_per_second_per_gpu * (1 - best.speed_error)
    traits = [_traits(candidate) for candidate in ranked]
    chosen: list[int] = []
    for place, candidate in enumerate(ranked):
        differences = (
            sum(a != b for a, b in zip(traits[place], traits[p], strict=True)) for p in chosen
        )
        is_new = min(differences, default=_LEAST_DIFFERENCES) >= _LEAST_DIFFERENCES
        if is_new and candidate.estimate.tokens_per_second_per_gpu >= slowest:
            chosen.append(place)
    chosen += [place for place in range(len(ranked)) if place not in chosen]
    return [ranked[place] for place in sorted(chosen[:count])]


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
