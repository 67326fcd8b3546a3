"""The budget under an estimate, whose figures above it may be those of a benchmark."""

from perf_recipes import ConfigContainer
from perf_recipes_planner.budgets import Budget
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.candidates import CLEAR_GAIN, Candidate
from perf_recipes_planner.cli import caveats, display, outlay
from perf_recipes_planner.estimates import Estimate
from perf_recipes_planner.evidence import Evidence
from perf_recipes_planner.real_run import is_benchmark
from perf_recipes_planner.search.choices import choice_of
from perf_recipes_planner.speedups import speedups
from perf_recipes_preflight import given_up


def print_real_run(config: ConfigContainer, real_run: Budget) -> None:
    result, speed = real_run.estimate, ""
    if is_benchmark(config):
        switches = "; ".join(given_up(config, real_run.config))
        speed = (
            f"{result.tokens_per_second_per_gpu:,.0f} tokens/s a GPU "
            f"{display.speed_error(result)}, with the numerics of training"
            f"{switches and f', and without {switches}'}"
        )
    title = f"As a real run of {outlay.in_short(real_run.tokens)} tokens"
    outlay.print_budget(real_run, title, speed)


def notes(
    config: ConfigContainer, shown: Estimate, real_run: Budget, calibration: Calibration | None
) -> list[str]:
    """Return what is known of the real run, and is not said of the estimate that is shown."""
    said = display.limits(shown)
    new = " ".join(limit for limit in display.limits(real_run.estimate) if limit not in said)
    found = [f"For the real run: {new}"] if new else []
    found += _about_its_measurement(real_run, calibration)
    if is_benchmark(config) and real_run.estimate.fits:
        found += _about_a_faster_real_run(real_run, calibration)
    return found


def warnings(real_run: Budget) -> list[str]:
    return [*_about_its_memory(real_run.estimate), *caveats.of_a_budget(real_run)]


def _about_its_memory(result: Estimate) -> list[str]:
    needed = f"an estimated {result.peak_allocated_bytes / display.GIB:,.0f} GiB a GPU"
    if not result.fits:
        return [
            "the real run does not fit in this layout, so it would not reach these days. It needs "
            f"{needed}. `perf-recipes plan` with --tokens finds a layout that fits."
        ]
    if result.verdict == "tight":
        return [
            f"the real run is tight in this layout. It needs {needed}, and the allocator reserves "
            "more. Try a few steps on your data before you rely on these days."
        ]
    return []


def _about_its_measurement(real_run: Budget, calibration: Calibration | None) -> list[str]:
    """Name a slower run of the layout. One that contradicts the estimate is a warning instead."""
    config, as_measured = real_run.config, real_run.days_at_measured_speed
    if (as_measured or 0) <= real_run.days or caveats.is_contradicted(real_run):
        return []
    support = Evidence(config, (), calibration).support(choice_of(config))
    ran = caveats.how_it_ran(Candidate(config, real_run.estimate, support))
    return [f"This layout was {ran}. {caveats.at_the_measured_speed(real_run)}"]


def _about_a_faster_real_run(real_run: Budget, calibration: Calibration | None) -> list[str]:
    """What was tuned for a benchmark can be slow without the switches that a real run gives up."""
    found = speedups(real_run.config, calibration, searches=True)
    gain = max((speedup.gain or 0 for speedup in found), default=0)
    if gain < CLEAR_GAIN:
        return []
    return [
        f"These days are for the benchmark's tuning. Other settings are estimated to make the real "
        f"run {gain:.0%} faster: with --data, `estimate` names them, and `plan --tokens` gives the "
        "days of the best layout."
    ]
