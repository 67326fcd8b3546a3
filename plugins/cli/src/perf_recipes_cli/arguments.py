"""The arguments and options that commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click
from click.shell_completion import CompletionItem

from perf_recipes import MAX_COUNT, one_of, registry
from perf_recipes_cli.request import ConfigRequest
from perf_recipes_preflight import DEFAULT_CHECKPOINT_DIR, DEFAULT_STEPS, RELEASES

Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
save_option = click.option("--save", "save_to", metavar="FILE", help="Save the config to a file.")

_OPTIONS = (
    click.argument("overrides", nargs=-1, metavar="[section.key=value]..."),
    click.option(
        "--gpus",
        type=click.IntRange(1, MAX_COUNT),
        metavar="N",
        help="Use N GPUs. The batch scales too, unless it is given.",
    ),
    click.option("--gpu", metavar="TYPE", help="Move to another GPU type, such as h200."),
    click.option(
        "--engine",
        metavar="RELEASE",
        help=f"Move to a release of Megatron Bridge: {one_of(RELEASES)}.",
    ),
    click.option(
        "--data",
        multiple=True,
        metavar="PATH",
        help="Make the benchmark a real training run on this data. May be repeated.",
    ),
    click.option("--tokenizer", metavar="ID", help="With --data. Default: the model's own."),
    click.option(
        "--steps",
        type=click.IntRange(1),
        metavar="N",
        help=f"With --data. Default: {DEFAULT_STEPS}.",
    ),
    click.option(
        "--checkpoint-dir", metavar="DIR", help=f"With --data. Default: {DEFAULT_CHECKPOINT_DIR}."
    ),
    json_option,
)


def complete_config(
    context: click.Context, parameter: click.Parameter, typed: str
) -> list[CompletionItem]:
    names = [CompletionItem(name) for name in registry.names() if name.startswith(typed)]
    return names or [CompletionItem(typed, type="file")]


def config_arguments(
    *, required: bool = True, metavar: str = "RECIPE-OR-FILE"
) -> Callable[[Command], Command]:
    """Give a command the standard arguments. It receives `request` and `as_json`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_request(source: str | None, overrides: tuple[str, ...], **options: Any) -> Any:
            if not required and source and "=" in source:
                overrides = (source, *overrides)
                source = None
            training = {
                name: options.pop(name) for name in ("tokenizer", "steps", "checkpoint_dir")
            }
            request = ConfigRequest(
                source=source,
                overrides=overrides,
                training={name: value for name, value in training.items() if value is not None},
                **{name: options.pop(name) for name in ("gpus", "gpu", "engine", "data")},
            )
            return command(request=request, **options)

        source_argument = click.argument(
            "source",
            required=required,
            metavar=metavar if required else f"[{metavar}]",
            shell_complete=complete_config,
        )
        decorated: Command = with_request
        for parameter in reversed((source_argument, *_OPTIONS)):
            decorated = parameter(decorated)
        return decorated

    return decorate
