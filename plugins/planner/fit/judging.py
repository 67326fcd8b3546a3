"""The error of the estimates on sources that the fit has not seen, and the band that holds it."""

import itertools
import math
import random
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from measured import Run
from perf_recipes_planner.calibration import fit_calibration
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.cost.step_time import StepTime
from perf_recipes_planner.coverage import (
    ClusterSupport,
    calibrated_band,
    doubts,
    log_band,
    nine_in_ten,
    traits_of,
    untouched_band,
)
from perf_recipes_planner.learning import Sketch, most_telling, support_for
from perf_recipes_preflight import Layout

_DRAWS = 20
_LEAST_RUNS_OF_A_CLUSTER = 4
_BAND_ROUNDS = 300


class Guess(NamedTuple):
    """A run, as some constants estimate it."""

    run: Run
    time: StepTime
    sources: dict[str, int]
    """For each of its traits, how many other sources have it."""
    doubts: dict[str, float]
    """Its causes of error."""
    sizes: Mapping[str, float] = {}
    """The size of each cause in its band."""
    support: ClusterSupport = ClusterSupport()
    widening: float = 1
    """The factor on the doubt that a calibration leaves."""
    is_new_layout: bool = True
    """Whether no run of its series was learnt from."""

    @property
    def seconds(self) -> float:
        return Layout.of(self.run.config).tokens_per_gpu / (self.run.speed or math.nan)

    @property
    def error(self) -> float:
        """Estimated over measured speed, less one."""
        return self.seconds / sum(self.time) - 1

    @property
    def whole_and_untouched(self) -> tuple[float, float]:
        """Its band before any calibration, and the part of that which this one cannot narrow."""
        untouched = untouched_band(self.sources, self.support, self.sizes)
        return log_band(self.doubts, self.sizes), untouched

    @property
    def band(self) -> float:
        return calibrated_band(*self.whole_and_untouched, self.support, self.widening)


def sources_by_trait(runs: Iterable[Run]) -> dict[str, set[str]]:
    sources: dict[str, set[str]] = {}
    for run in runs:
        for trait in traits_of(run.config):
            sources.setdefault(trait, set()).add(run.source)
    return sources


def guesses(runs: list[Run], by_source: dict[str, Constants]) -> list[Guess]:
    sources, found = sources_by_trait(runs), []
    for run in (run for run in runs if run.speed):
        time = CostModel(run.config, by_source[run.source]).cost(Layout.of(run.config)).time
        others = {trait: len(sources[trait] - {run.source}) for trait in traits_of(run.config)}
        found.append(Guess(run, time, others, doubts(run.config, time, others.values())))
    return found


def summarize(errors: Sequence[float]) -> dict[str, float]:
    sizes = list(map(abs, errors))
    return {
        "runs": len(sizes),
        "median": round(statistics.median(sizes), 4),
        "nine_in_ten": round(nine_in_ten(sizes), 4),
        "lowest": round(min(errors), 4),
        "highest": round(max(errors), 4),
    }


def fit_band(unseen: list[Guess]) -> dict[str, float]:
    """Return the size of each cause of error: the likeliest, scaled to hold nine runs in ten."""
    names = list(unseen[0].doubts)
    amounts = np.array([list(guess.doubts.values()) for guess in unseen])
    errors = np.abs(np.log1p([guess.error for guess in unseen]))
    series = [guess.run.series for guess in unseen]
    repeats = Counter(series)
    weights = np.array([1 / repeats[one] for one in series])
    # The errors have long tails, so they are taken to follow Laplace's distribution.
    squares = np.full(len(names), 0.01)
    for _ in range(_BAND_ROUNDS):
        variances = amounts @ squares
        squares *= (weights * errors / variances**1.5) @ amounts / (weights / variances @ amounts)
    scale = _for_nine_in_ten(_log_errors(unseen) / np.sqrt(amounts @ squares))
    return dict(zip(names, (scale * np.sqrt(squares)).round(4).tolist(), strict=True))


def with_unseen_bands(unseen: list[Guess]) -> list[Guess]:
    """Give each run the band that the other sources' errors give, so that it can fail to hold."""
    sizes = {
        source: fit_band([guess for guess in unseen if guess.run.source != source])
        for source in {guess.run.source for guess in unseen}
    }
    return [guess._replace(sizes=sizes[guess.run.source]) for guess in unseen]


def fit_widening(calibrated: list[Guess], without: Sequence[str | None]) -> list[float]:
    """Return the factor on the doubt left at which nine runs in ten lie within their bands.

    There is one for each source to leave out, or for None.
    """
    whole, untouched = np.array([guess.whole_and_untouched for guess in calibrated]).T
    left, misfit = np.array([(g.support.doubt_left, g.support.misfit) for g in calibrated]).T
    errors = _log_errors(calibrated)
    beyond = np.where(errors > np.maximum(untouched, misfit), errors**2 - untouched**2, 0)
    needed = np.sqrt(beyond / (whole**2 - untouched**2)) / left
    sources = np.array([guess.run.source for guess in calibrated], object)
    # Below 1, it would narrow the band of a config that no run bears on.
    return [max(1, _for_nine_in_ten(needed[:, sources != source])) for source in without]


def _log_errors(found: list[Guess]) -> Value:
    """Two rows: each error as a share of the measured speed, and as one of the estimate."""
    errors = np.array([guess.error for guess in found])
    return np.log1p(np.abs([errors, 1 / (1 + errors) - 1]))


def _for_nine_in_ten(needed: Value) -> float:
    """Return the factor that is enough for nine runs in ten, in each row."""
    return round(max(map(nine_in_ten, needed.tolist())), 4)


def right_order(found: list[Guess]) -> dict[str, int]:
    """Of two layouts of one job, whether the faster is estimated to be."""
    timed = [(g.run.row.get("rank_set"), g.run.speed or 0, 1 + g.error) for g in found]
    pairs = [
        (speed < other_speed) == (speed * ratio < other_speed * other_ratio)
        for (job, speed, ratio), (other_job, other_speed, other_ratio) in itertools.combinations(
            timed, 2
        )
        if job and job == other_job and speed != other_speed
    ]
    return {"pairs": len(pairs), "right": sum(pairs)}


def after_random_runs(unseen: list[Guess], count: int) -> list[Guess]:
    """Return each cluster's other runs, calibrated on seeded draws of `count` of its runs."""
    found, rng = [], random.Random(count)
    for members in _clusters(unseen, count):
        for _ in range(_DRAWS):
            rng.shuffle(members)
            found += _calibrated(members[:count], members[count:])
    return found


def after_chosen_runs(unseen: list[Guess], count: int) -> list[Guess]:
    """The same for the runs that teach the most, as `sweep` chooses them."""
    found = []
    for members in _clusters(unseen, count):
        pool = [Sketch.of(guess.run.config, guess.time) for guess in members]
        chosen = most_telling(pool, np.ones(len(pool)), count)
        others = [guess for place, guess in enumerate(members) if place not in chosen]
        found += _calibrated([members[place] for place in chosen], others)
    return found


def _clusters(found: list[Guess], learnt_from: int) -> Iterator[list[Guess]]:
    """Yield the runs of each group and GPU type that has some to spare."""
    clusters: dict[tuple[str, str], list[Guess]] = {}
    for guess in found:
        clusters.setdefault((guess.run.group, guess.run.config.cluster.gpu), []).append(guess)
    least = max(_LEAST_RUNS_OF_A_CLUSTER, learnt_from + 1)
    return (members for members in clusters.values() if len(members) >= least)


def _calibrated(measured: list[Guess], others: list[Guess]) -> list[Guess]:
    site = fit_calibration([(guess.run.config, guess.time, guess.seconds) for guess in measured])
    learnt_series = {guess.run.series for guess in measured}
    return [
        guess._replace(
            time=site.corrected(guess.run.config, guess.time),
            support=support_for(Sketch.of(guess.run.config, guess.time), site.sketches),
            is_new_layout=guess.run.series not in learnt_series,
        )
        for guess in others
    ]
