"""The plugin's hooks. Every lookup imports this module, so each hook imports what it needs."""

from typing import Any

from perf_recipes import ConfigContainer, hookimpl, registry


@hookimpl(optionalhook=True)
def perf_recipes_commands() -> list[Any]:
    from perf_recipes_planner.cli.calibrating import calibrate_command
    from perf_recipes_planner.cli.estimating import estimate_command
    from perf_recipes_planner.cli.planning import plan_command
    from perf_recipes_planner.hookspecs import perf_recipes_layer_costs

    # Add our hook's spec, or `plugins` would report a plugin that implements it as unknown.
    registry.plugins.implementations(perf_recipes_layer_costs)
    return [calibrate_command, estimate_command, plan_command]


@hookimpl(optionalhook=True)
def perf_recipes_expected_throughput(config: ConfigContainer) -> float | None:
    from perf_recipes_planner.estimates import estimate
    from perf_recipes_preflight import ConfigError

    try:
        return estimate(config).tokens_per_second_per_gpu
    except ConfigError:
        return None


@hookimpl(optionalhook=True)
def perf_recipes_calibrated_throughput(config: ConfigContainer, calibration: str) -> float | None:
    from perf_recipes_planner.cli.calibrating import open_calibration
    from perf_recipes_planner.estimates import estimate
    from perf_recipes_preflight import ConfigError

    opened = open_calibration(calibration, config)
    if opened is None:
        return None
    try:
        return estimate(config, calibration=opened).tokens_per_second_per_gpu
    except ConfigError:
        return None


@hookimpl(optionalhook=True)
def perf_recipes_speed_error(
    config: ConfigContainer, calibration: str | None
) -> float | tuple[float, float] | None:
    from perf_recipes_planner.calibration import Calibration
    from perf_recipes_planner.estimates import estimate
    from perf_recipes_preflight import ConfigError

    opened = Calibration.load(calibration) if calibration else None
    try:
        result = estimate(config, calibration=opened)
    except ConfigError:
        return None
    return result.speed_error_by_side or result.speed_error


@hookimpl(optionalhook=True)
def perf_recipes_speedups(config: ConfigContainer, calibration: str | None) -> list[Any]:
    from perf_recipes_planner.calibration import Calibration
    from perf_recipes_planner.speedups import speedups
    from perf_recipes_preflight import ConfigError

    try:
        return speedups(config, Calibration.load(calibration) if calibration else None)
    except ConfigError:
        return []


@hookimpl(optionalhook=True)
def perf_recipes_layouts_to_try(request: Any, count: int, calibration: str | None) -> list[Any]:
    from perf_recipes_planner.cli.question import Question

    return Question.of(request, calibration).layouts_to_try(count)


@hookimpl(optionalhook=True)
def perf_recipes_picked_layouts(request: Any, rows: Any, calibration: str | None) -> list[Any]:
    from perf_recipes_planner.cli.question import Question

    return Question.of(request, calibration).layouts_to_try(len(rows), rows)


@hookimpl(optionalhook=True)
def perf_recipes_flops_per_token(config: ConfigContainer) -> float | None:
    from perf_recipes_planner.cost.stack import Stack
    from perf_recipes_preflight import ConfigError

    try:
        return Stack(config).flops_per_token()
    except ConfigError:
        return None


@hookimpl(optionalhook=True)
def perf_recipes_check_memory(config: ConfigContainer) -> list[Any]:
    from perf_recipes_planner.advice import memory_warnings

    return memory_warnings(config)
