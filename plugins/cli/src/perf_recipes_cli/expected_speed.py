"""Asking the installed estimator, if there is one, for a config's speed."""

from perf_recipes import ConfigContainer, hookspecs, registry
from perf_recipes_cli.hookspecs import perf_recipes_speed_error

NO_ESTIMATOR = "Estimates need perf-recipes-planner, and a config without errors."


def expected_speed(config: ConfigContainer) -> float | None:
    """Return the first estimate that a plugin gives, in tokens/s a GPU."""
    for _, speed in registry.plugins.call(
        hookspecs.perf_recipes_expected_throughput, config=config
    ):
        if isinstance(speed, int | float) and speed > 0:
            return float(speed)
    return None


def speed_error(config: ConfigContainer) -> float | None:
    """Return the wider side of that estimate's band, as a share of it."""
    answers = registry.plugins.call(perf_recipes_speed_error, config=config, calibration=None)
    return next((max(sides) for _, band in answers if (sides := band_sides(band))), None)


def band_sides(band: object) -> tuple[float, float] | None:
    """Return the shares below and above an estimate, if a plugin's answer is a band."""
    match band if isinstance(band, tuple) else (band, band):
        case (int() | float() as below, int() | float() as above) if below > 0 and above > 0:
            return below, above
    return None
