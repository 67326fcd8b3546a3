"""Statistics of a noisy curve, which a few outliers do not move."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import median


def noise_of(values: Sequence[float]) -> float:
    """Return about one standard deviation. Neither a trend nor a few spikes move it."""
    return median(abs(after - before) for before, after in pairwise(values))


def block_medians(values: Sequence[float], size: int) -> list[float]:
    """Return the medians of whole blocks, of which the last ends with the last value."""
    return [median(values[i : i + size]) for i in range(len(values) % size, len(values), size)]


def start_of_rise(values: Sequence[float], level: float) -> int:
    """Return the index from which the values are mostly above `level`."""
    balances = list(accumulate(1 if value > level else -1 for value in reversed(values)))
    return len(values) - 1 - balances.index(max(balances))
