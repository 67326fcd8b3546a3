"""Asking the installed estimator, if there is one, for a config's speed."""

from perf_recipes import ConfigContainer, hookspecs, registry

NO_ESTIMATOR = "Estimates need perf-recipes-planner, and a config without errors."


def expected_speed(config: ConfigContainer) -> float | None:
    """Return the first estimate that a plugin gives, in tokens/s a GPU."""
    for _, speed in registry.plugins.call(
        hookspecs.perf_recipes_expected_throughput, config=config
    ):
        if isinstance(speed, int | float) and speed > 0:
            return float(speed)
    return None
