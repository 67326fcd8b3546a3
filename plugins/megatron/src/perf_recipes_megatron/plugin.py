"""The plugin's hooks. It loads with every registry, so each hook imports what it needs."""

from typing import Any

from perf_recipes import hookimpl, registry


@hookimpl(optionalhook=True)
def perf_recipes_commands() -> list[Any]:
    from perf_recipes_megatron.accepting.command import make_accept_command
    from perf_recipes_megatron.launching.command import make_launch_command
    from perf_recipes_megatron.launching.installed import installed_launchers
    from perf_recipes_megatron.reporting.command import report_command
    from perf_recipes_megatron.sweep.command import make_sweep_command

    launchers = installed_launchers(registry.plugins)
    return [
        make_launch_command(launchers),
        report_command,
        make_sweep_command(launchers),
        make_accept_command(launchers),
    ]


@hookimpl(optionalhook=True)
def perf_recipes_measured_runs(request: Any, logs: list[str]) -> list[Any]:
    from perf_recipes_megatron.reporting.runs import measured_runs

    return measured_runs(request, logs)


@hookimpl(optionalhook=True)
def perf_recipes_resume_obstacles(run: Any, moved: Any) -> list[str]:
    from perf_recipes_megatron.launching.resuming import resume_obstacles

    return resume_obstacles(run, moved)


@hookimpl
def perf_recipes_architectures() -> list[Any]:
    from perf_recipes_megatron.translate.plain import PLAIN

    return [PLAIN]


@hookimpl
def perf_recipes_explain_unknown_model(hf_config: dict[str, Any]) -> str | None:
    from perf_recipes_megatron.translate.unknown_models import explain

    return explain(hf_config)


@hookimpl(optionalhook=True)
def perf_recipes_importers() -> list[Any]:
    from perf_recipes_megatron.translate.importing import command_line, log_arguments, run_config

    return [run_config.IMPORTER, log_arguments.IMPORTER, command_line.IMPORTER]


@hookimpl(optionalhook=True)
def perf_recipes_exporters() -> list[Any]:
    from perf_recipes_megatron.translate.flags import EXPORTER

    return [EXPORTER]


@hookimpl(optionalhook=True)
def perf_recipes_engine_defaults(config: Any) -> dict[str, Any]:
    from perf_recipes_megatron.translate.defaults import engine_defaults

    return engine_defaults(config)
