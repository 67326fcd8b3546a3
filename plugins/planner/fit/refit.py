"""Refit the planner's constants to runs.jsonl, and measure their error on sources left out.

    python plugins/planner/fit/refit.py

Rewrites the package's fitted.json and measurements.jsonl.
"""

import json
import math
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

import judging
from fitting import PRIORS, constants_at, fit, log_ratios
from judging import Guess, summarize
from list_measurements import write_measurements
from measured import Run, read_runs
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.coverage import ENOUGH_SOURCES, is_eager_fine_tuning, traits_of

FITTED = Path(__file__).resolve().parent.parent / "src/perf_recipes_planner/fitted.json"
_RUNS_THAT_SHOW_A_MISS, _LEAST_WITHIN_BAND = 3, 0.75


def groups_of(run: Run) -> list[str]:
    """Return the rows of the published tables in which a run counts."""
    config, model = run.config, run.config.model
    is_pretraining = config.task == "pretrain"
    has_real_routing = model.has_experts and not model.moe_router_force_load_balancing
    groups = {
        "all": True,
        config.task: True,
        "dense pretraining": is_pretraining and not model.has_experts,
        "forced balance": is_pretraining and model.has_experts and not has_real_routing,
        "real routing": is_pretraining and has_real_routing,
        "eager fine-tuning": is_eager_fine_tuning(config),
        "mamba": "mamba" in model.kinds,
        "delta net": "delta_net" in model.kinds,
        "compressed attention": "compressed_attention" in model.kinds,
        "sparse attention": "sparse_attention" in model.kinds,
        "rubin": config.cluster.gpu == "vrnvl72",
        f"source {run.source}": True,
    }
    return [group for group, counts in groups.items() if counts]


def speed_summary(found: list[Guess]) -> Any:
    errors = [guess.error for guess in found]
    bands = [guess.band for guess in found]
    within = [abs(error) <= size for error, size in zip(errors, bands, strict=True)]
    return summarize(errors) | {
        "band": round(statistics.median(bands), 4),
        "within_band": round(statistics.mean(within), 4),
    }


def error_table(
    runs: list[Run], found: list[Guess], by_source: dict[str, Constants]
) -> dict[str, Any]:
    groups: dict[str, list[Guess]] = {}
    for guess in found:
        for group in groups_of(guess.run):
            groups.setdefault(group, []).append(guess)
    memory = (math.expm1(log_ratios(run, by_source[run.source])[1]) for run in runs)
    table = {group: speed_summary(groups[group]) for group in sorted(groups)}
    return table | {"memory": summarize([error for error in memory if not math.isnan(error)])}


def peaks_by_kind(runs: list[Run]) -> dict[str, int]:
    """Return, for each kind of layer, how many runs with it have a measured peak of memory."""
    measured = [
        run
        for run in runs
        if run.row.get("peak_allocated_bytes") and not run.row.get("out_of_memory")
    ]
    return dict(
        sorted(Counter(kind for run in measured for kind in run.config.model.kinds).items())
    )


def misses(unseen: list[Guess], sources: dict[str, set[str]]) -> dict[str, Any]:
    """Return the errors of the traits that one source has, and whose runs the band did not hold."""
    members: dict[str, list[Guess]] = {}
    for guess in unseen:
        for trait in traits_of(guess.run.config):
            if len(sources[trait]) < ENOUGH_SOURCES:
                members.setdefault(trait, []).append(guess)
    rows = {trait: speed_summary(members[trait]) for trait in sorted(members)}
    return {
        trait: row
        for trait, row in rows.items()
        if row["runs"] >= _RUNS_THAT_SHOW_A_MISS and row["within_band"] < _LEAST_WITHIN_BAND
    }


def learning_tables(unseen: list[Guess], sources: list[str]) -> tuple[dict[str, Any], float]:
    """Return the errors after `calibrate`, and the factor that its own band needs to hold them."""
    drawn = {
        "one run": judging.after_random_runs(unseen, 1),
        "three runs": judging.after_random_runs(unseen, 3),
        "eight runs": judging.after_random_runs(unseen, 8),
    }
    # `plan` uses a calibration for layouts that have not run, so the band is set on those.
    factors = [
        judging.fit_widening(_new_layouts(found), [None, *sources]) for found in drawn.values()
    ]
    widening, *others = map(max, zip(*factors, strict=True))
    without = dict(zip(sources, others, strict=True))
    rows = {"no run": unseen, **drawn, "three chosen runs": judging.after_chosen_runs(unseen, 3)}
    tables: dict[str, Any] = {"any run": {}, "new layouts": {}}
    for name, found in rows.items():
        widened = [guess._replace(widening=without[guess.run.source]) for guess in found]
        tables["any run"][name] = _learning_summary(widened)
        tables["new layouts"][name] = _learning_summary(_new_layouts(widened))
    return tables, widening


def _new_layouts(found: list[Guess]) -> list[Guess]:
    return [guess for guess in found if guess.is_new_layout]


def _learning_summary(found: list[Guess]) -> Any:
    dense = [guess.error for guess in found if not guess.run.config.model.has_experts]
    return speed_summary(found) | {"dense": summarize(dense)["median"]}


def refit() -> dict[str, Any]:
    runs = [run for run in read_runs() if "left_out" not in run.row]
    sources = sorted({run.source for run in runs})
    constants, *others = map(constants_at, fit(runs, [None, *sources]))
    with_all, without = dict.fromkeys(sources, constants), dict(zip(sources, others, strict=True))
    unseen, seen = judging.guesses(runs, without), judging.guesses(runs, with_all)
    band, traits = judging.fit_band(unseen), judging.sources_by_trait(runs)
    unseen, seen = judging.with_unseen_bands(unseen), [guess._replace(sizes=band) for guess in seen]
    learning, widening = learning_tables(unseen, sources)
    return {
        "constants": {name: float(f"{getattr(constants, name):.4g}") for name in PRIORS},
        "sources": {trait: len(traits[trait]) for trait in sorted(traits)},
        "peaks_by_kind": peaks_by_kind(runs),
        "band": band,
        "misses": misses(unseen, traits),
        "calibrated_band": widening,
        "left_out": error_table(runs, unseen, without),
        "in_sample": error_table(runs, seen, with_all),
        "order": {"left_out": judging.right_order(unseen), "in_sample": judging.right_order(seen)},
        "learning": learning,
    }


if __name__ == "__main__":
    FITTED.write_text(json.dumps(result := refit(), indent=2) + "\n")
    write_measurements()
    for name, row in (result["left_out"] | result["misses"]).items():
        print(f"{name}: {row}")
    for scored, rows in result["learning"].items():
        for name, row in rows.items():
            print(f"{scored}, after {name}: {row}")
