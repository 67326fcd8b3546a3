"""What each pipeline stage holds, and how much of it is in flight under the 1F1B schedules."""

import functools
import itertools
from collections import Counter
from typing import NamedTuple


class Stage(NamedTuple):
    number: int
    counts: tuple[int, ...]
    """How many it holds of each type of layer, of each type recomputed, the front and the back."""
    chunk_sizes: tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def stages_of(
    layers: tuple[int, ...], sizes: tuple[int, ...], pp: int, recomputed_per_chunk: int
) -> tuple[Stage, ...]:
    """Return every stage. `layers` has each layer's type, and `sizes` the layers in each chunk."""
    types = max(layers) + 1
    starts = list(itertools.accumulate(sizes, initial=0))
    stages = []
    for number in range(pp):
        counts = [0] * (2 * types)
        for chunk in range(number, len(sizes), pp):
            for place, layer in enumerate(layers[starts[chunk] : starts[chunk + 1]]):
                counts[layer + types if place < recomputed_per_chunk else layer] += 1
        stages.append(Stage(number, (*counts, number == 0, number == pp - 1), sizes[number::pp]))
    return tuple(stages)


@functools.lru_cache(maxsize=4096)
def distinct_stages(
    layers: tuple[int, ...], sizes: tuple[int, ...], pp: int, recomputed_per_chunk: int
) -> list[tuple[Stage, int]]:
    """Return one stage of each group that holds the same layers, with the size of the group.

    It is the group's earliest, which has the most micro-batches in flight.
    """
    stages = stages_of(layers, sizes, pp, recomputed_per_chunk)
    copies = Counter(stage.counts for stage in stages)
    earliest = {stage.counts: stage for stage in reversed(stages)}
    return [(stage, copies[counts]) for counts, stage in earliest.items()]


@functools.lru_cache(maxsize=2**16)
def micro_batches_in_flight(stage: Stage, pp: int, micro_batches: int, one_ahead: bool) -> float:
    """Return the peak of a stage's saved activations, in micro-batches through all its chunks."""
    sizes, later_stages = stage.chunk_sizes, pp - stage.number - 1
    vp = len(sizes)
    if vp == 1 or not sum(sizes):
        return min(later_stages + 1, micro_batches)
    # PP micro-batches go through each chunk in turn, and return in the opposite order of chunks.
    warm_up = 2 * later_stages + (vp - 1) * pp + one_ahead
    held = peak = 0
    for forward in range(min(micro_batches * vp, warm_up + pp * vp + 1)):
        held += sizes[forward // pp % vp]
        peak = max(peak, held)
        if forward >= warm_up:
            held -= sizes[-1 - (forward - warm_up) // pp % vp]
    return peak / sum(sizes)
