"""The speed that a config should reach: its recipe's published result, or else an estimate."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import attrs

from perf_recipes import ConfigContainer, Published, RecipeError, hookspecs, registry
from perf_recipes_cli import band_sides
from perf_recipes_cli import hookspecs as cli_hookspecs
from perf_recipes_preflight import published_match

_MOST_REMEMBERED = 256


@attrs.frozen
class Reference:
    """The speed that a run is compared with: its recipe's published result, or an estimate."""

    kind: Literal["published", "estimated"]
    tokens_per_second_per_gpu: float
    published: Published | None = None
    recipe: str | None = None
    """The recipe that has the published result."""
    num_gpus: int | None = None
    """The size at which that was measured."""
    band: tuple[float, float] | None = None
    """An estimate's lowest and highest tokens/s a GPU, if the estimator gives them."""


class Expectation(NamedTuple):
    reference: Reference | None
    calibrated_speed: float | None
    flops_per_token: float | None


def expectation(config: ConfigContainer, calibration: str | None) -> Expectation:
    """Return what a config should reach. A suite has hundreds of jobs of a few configs."""
    if calibration is not None:  # The file may change from one call to the next.
        return _expectation(config, calibration)
    known: dict[str, Expectation] = config.plugins.cache.setdefault(Expectation, {})
    key = repr((config.origin, config.to_dict()))
    if key not in known:
        if len(known) >= _MOST_REMEMBERED:
            known.clear()
        known[key] = _expectation(config, None)
    return known[key]


def calibrated_speed(config: ConfigContainer, calibration: str | None) -> float | None:
    """Return the planner's estimate in tokens/s a GPU, as corrected by this calibration file."""
    return _calibrated(config, calibration)[1]


def expected_speed(config: ConfigContainer) -> float | None:
    """Return a plugin's estimate in tokens/s a GPU, without a calibration."""
    return _ask_plugins(hookspecs.perf_recipes_expected_throughput, config)[1]


def _expectation(config: ConfigContainer, calibration: str | None) -> Expectation:
    estimator, calibrated = _calibrated(config, calibration)
    reference, flops = None, None
    if match := published_match(config):
        published, speed = match.published, match.published.tokens_per_second_per_gpu
        reference = Reference("published", speed, published, match.recipe, match.num_gpus)
        if published.model_tflops_per_gpu:  # Its count of FLOPs keeps TFLOP/s comparable.
            flops = published.model_tflops_per_gpu * 1e12 / speed
    elif calibrated:
        reference = _estimated(config, calibrated, estimator, calibration)
    else:
        estimator, estimated = _ask_plugins(hookspecs.perf_recipes_expected_throughput, config)
        reference = _estimated(config, estimated, estimator, None) if estimated else None
    flops = flops or _ask_plugins(hookspecs.perf_recipes_flops_per_token, config)[1]
    return Expectation(reference, calibrated, flops)


def _estimated(
    config: ConfigContainer, speed: float, estimator: object, calibration: str | None
) -> Reference:
    """One plugin's error band says nothing of another's estimate."""
    hook = cli_hookspecs.perf_recipes_speed_error
    for plugin, error in registry.plugins.call(hook, config=config, calibration=calibration):
        if plugin is estimator and (sides := band_sides(error)):
            band = (speed * max(0, 1 - sides[0]), speed * (1 + sides[1]))
            return Reference("estimated", speed, band=band)
    return Reference("estimated", speed)


def _calibrated(config: ConfigContainer, calibration: str | None) -> tuple[object, float | None]:
    if calibration is None:
        return None, None
    hook = cli_hookspecs.perf_recipes_calibrated_throughput
    if not registry.plugins.implementations(hook):
        raise RecipeError("a calibration needs its reader: pip install perf-recipes-planner")
    answers = registry.plugins.call(hook, may_refuse=True, config=config, calibration=calibration)
    return next(((plugin, float(speed)) for plugin, speed in answers), (None, None))


def _ask_plugins(hook: Callable[..., Any], config: ConfigContainer) -> tuple[object, float | None]:
    """Return the first plugin that gives a positive number, and that number."""
    for plugin, answer in registry.plugins.call(hook, config=config):
        if isinstance(answer, int | float) and answer > 0:
            return plugin, float(answer)
    return None, None
