"""Refit the planner's constants to runs.jsonl, and measure their error on sources left out.

    python plugins/planner/fit/refit.py

Rewrites the package's fitted.json.
"""

import itertools
import json
import math
import random
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from fitting import PRIORS, constants_at, fit, log_ratios
from measured import Run, read_runs
from perf_recipes_planner.calibration import fit_calibration
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.cost.step_time import StepTime
from perf_recipes_planner.coverage import relative_doubt, traits_of
from perf_recipes_preflight import Layout

FITTED = Path(__file__).resolve().parent.parent / "src/perf_recipes_planner/fitted.json"
_DRAWS = 20


class Guess(NamedTuple):
    """A run, as constants that have not seen its source estimate it."""

    run: Run
    time: StepTime
    doubt: float

    @property
    def seconds(self) -> float:
        return Layout.of(self.run.config).tokens_per_gpu / (self.run.speed or math.nan)

    @property
    def error(self) -> float:
        return self.seconds / sum(self.time) - 1


def nine_in_ten(sizes: list[float]) -> float:
    return round(sorted(sizes)[math.ceil(0.9 * len(sizes)) - 1], 4)


def summarize(errors: list[float]) -> dict[str, float]:
    sizes = list(map(abs, errors))
    return {
        "runs": len(sizes),
        "median": round(statistics.median(sizes), 4),
        "nine_in_ten": nine_in_ten(sizes),
        "worst": round(max(sizes), 4),
        "too_high": sum(error > 0 for error in errors),
    }


def error_table(runs: list[Run], by_source: dict[str, Constants]) -> dict[str, Any]:
    groups: dict[str, list[float]] = {}
    for run in runs:
        speed, memory = (math.exp(ratio) - 1 for ratio in log_ratios(run, by_source[run.source]))
        mixer = "experts" if run.config.model.has_experts else "dense"
        for group, error in {
            "all": speed,
            mixer: speed,
            run.source: speed,
            "memory": memory,
        }.items():
            groups.setdefault(group, []).extend([] if math.isnan(error) else [error])
    return {group: summarize(errors) for group, errors in groups.items()}


def guesses(runs: list[Run], by_source: dict[str, Constants]) -> list[Guess]:
    traits = [(run.source, set(traits_of(run.config))) for run in runs]
    found = []
    for run, (_, own) in zip(runs, traits, strict=True):
        unseen = own.difference(*(seen for source, seen in traits if source != run.source))
        time = CostModel(run.config, by_source[run.source]).cost(Layout.of(run.config)).time
        found.append(Guess(run, time, relative_doubt(run.config, time, len(unseen))))
    return [guess for guess in found if guess.run.speed]


def right_order(all_guesses: list[Guess]) -> dict[str, int]:
    """Of two layouts of one job, whether the faster is estimated to be."""
    timed = [(g.run.row.get("rank_set"), g.run.speed or 0, 1 + g.error) for g in all_guesses]
    pairs = [
        (speed < other_speed) == (speed * ratio < other_speed * other_ratio)
        for (job, speed, ratio), (other_job, other_speed, other_ratio) in itertools.combinations(
            timed, 2
        )
        if job and job == other_job and speed != other_speed
    ]
    return {"pairs": len(pairs), "right": sum(pairs)}


def after_learning(all_guesses: list[Guess], count: int) -> list[tuple[Guess, float]]:
    """Errors on a cluster's other runs, for seeded draws of `count` runs to learn from."""
    errors, rng = [], random.Random(count)
    for group in sorted({guess.run.group for guess in all_guesses}):
        members = [guess for guess in all_guesses if guess.run.group == group]
        for _ in range(_DRAWS if len(members) > 3 else 0):
            rng.shuffle(members)
            site = fit_calibration([(g.run.config, g.time, g.seconds) for g in members[:count]])
            errors += [
                (guess, guess.seconds / sum(site.corrected(guess.run.config, guess.time)) - 1)
                for guess in members[count:]
            ]
    return errors


def refit() -> dict[str, Any]:
    runs = [run for run in read_runs() if "left_out" not in run.row]
    sources = sorted({run.source for run in runs})
    constants, *others = map(constants_at, fit(runs, [None, *sources]))
    with_all, without = dict.fromkeys(sources, constants), dict(zip(sources, others, strict=True))
    unseen = guesses(runs, without)
    errors = {"no run": [(guess, guess.error) for guess in unseen]}
    errors |= {"one run": after_learning(unseen, 1), "three runs": after_learning(unseen, 3)}
    return {
        "constants": {name: float(f"{getattr(constants, name):.4g}") for name in PRIORS},
        "covered": sorted({trait for run in runs for trait in traits_of(run.config)}),
        "bands": {
            name: nine_in_ten([abs(error) / guess.doubt for guess, error in found])
            for name, found in errors.items()
        },
        "left_out": error_table(runs, without),
        "in_sample": error_table(runs, with_all),
        "order": {
            "left_out": right_order(unseen),
            "in_sample": right_order(guesses(runs, with_all)),
        },
        "learning": {name: summarize([e for _, e in found]) for name, found in errors.items()},
    }


if __name__ == "__main__":
    FITTED.write_text(json.dumps(result := refit(), indent=2) + "\n")
    print(*(f"{key}: {result[key]}" for key in ("bands", "order", "learning")), sep="\n")
