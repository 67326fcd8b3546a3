"""Choosing the layouts for a sweep: those that could be the fastest, and that teach the most."""

import numpy as np

from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.learning import Sketch, most_telling
from perf_recipes_planner.planning import Candidate


def varied(
    ranked: list[Candidate], count: int, calibration: Calibration | None = None
) -> list[Candidate]:
    """Return `count` candidates: the first, the fastest, and those that say most about the rest.

    What a calibration's runs have shown is not asked again.
    """
    speeds = np.array([one.estimate.tokens_per_second_per_gpu for one in ranked])
    fastest = int(speeds.argmax())
    band = np.log1p(ranked[fastest].estimate.speed_error)
    could_win = np.exp(-0.5 * (np.log(speeds / speeds[fastest]) / band) ** 2)
    chosen = most_telling(
        [Sketch.of(one.config, one.estimate.time) for one in ranked],
        could_win,
        count,
        first=sorted({0, fastest}),
        learnt=calibration.sketches if calibration else (),
    )
    return [ranked[place] for place in sorted(chosen)]
