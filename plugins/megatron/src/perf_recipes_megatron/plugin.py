"""The plugin's hooks. It loads with every registry, so it imports its commands only when asked."""

from typing import Any

from perf_recipes import hookimpl


@hookimpl(optionalhook=True)
def perf_recipes_commands() -> list[Any]:
    from perf_recipes_megatron.launch.command import launch_command
    from perf_recipes_megatron.report.command import report_command
    from perf_recipes_megatron.sweep.command import sweep_command

    return [launch_command, report_command, sweep_command]


@hookimpl(optionalhook=True)
def perf_recipes_measured_runs(request: Any, logs: list[str]) -> list[Any]:
    from perf_recipes_megatron.report.runs import measured_runs

    return measured_runs(request, logs)
