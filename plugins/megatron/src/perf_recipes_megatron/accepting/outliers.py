"""How far below its peers a speed must be before noise cannot explain it."""

import math
import statistics
from collections.abc import Collection
from typing import NamedTuple

_FALSE_ALARMS = 1e-5
"""The chance that normal noise puts any of a fleet's values below the limit."""
_FEWEST_FOR_A_SPREAD = 7
_GREATEST_SHORTFALL = 0.75
"""No noise explains more than this."""
_DEVIATIONS_PER_MEDIAN_DEVIATION = 1.4826
_EFFICIENCY_OF_THE_MEDIAN_DEVIATION = 0.37


class Norm(NamedTuple):
    median: float
    limit: float
    """A speed below this is slow."""


def norm_of(
    speeds: Collection[float], least_shortfall: float, plain_shortfall: float = 0.25
) -> Norm:
    """Return the norm of some positive speeds. A few slow ones among them do not move it.

    No less than `least_shortfall` is slow, however alike the others are. `plain_shortfall` is slow
    even if the speeds are too few to show how much healthy ones differ.
    """
    count = len(speeds)
    # Faults only slow things down, so of two middle values the higher is the healthy one.
    median = statistics.median_high(speeds)
    deviations = [abs(speed / median - 1) for speed in speeds]
    noise = _DEVIATIONS_PER_MEDIAN_DEVIATION * statistics.median_low(deviations)
    normal_quantile = -statistics.NormalDist().inv_cdf(_FALSE_ALARMS / count)

    if count < _FEWEST_FOR_A_SPREAD:
        shortfall = plain_shortfall
    else:
        # The noise is itself estimated, and the less well the fewer the values.
        freedom = _EFFICIENCY_OF_THE_MEDIAN_DEVIATION * count
        cautious = noise * _student_quantile(normal_quantile, freedom)
        in_a_noisy_fleet = min(noise * normal_quantile, _GREATEST_SHORTFALL)
        shortfall = max(min(cautious, plain_shortfall), in_a_noisy_fleet)
    return Norm(median, median * (1 - max(shortfall, least_shortfall)))


def _student_quantile(normal_quantile: float, freedom: float) -> float:
    """Approximate the quantile of Student's t that is as rare as this one of the normal."""
    exponent = normal_quantile**2 * (freedom - 1.5) / (freedom - 1) ** 2
    return math.sqrt(freedom * math.expm1(exponent))
