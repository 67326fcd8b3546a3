"""The arguments and options that commands share."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import click
from click.shell_completion import CompletionItem

from perf_recipes import MAX_COUNT, RecipeError, one_of, registry
from perf_recipes_cli.request import ConfigRequest
from perf_recipes_preflight import DEFAULT_CHECKPOINT_DIR, DEFAULT_STEPS, RELEASES, TASKS

Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
save_option = click.option("--save", "save_to", metavar="FILE", help="Save the config to a file.")


class Number(click.FloatRange):
    """click's own range lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail(f"{value} is no number.", param, ctx) if math.isnan(number) else number


_GPU = click.option("--gpu", metavar="TYPE", help="Move to another GPU type, such as h200.")
_SEVERAL_GPUS = click.option(
    "--gpu",
    multiple=True,
    callback=lambda context, option, given: ",".join(given) or None,
    metavar="TYPE[,TYPE]",
    help="Move to another GPU type, or compare several.",
)
_OPTIONS = (
    click.argument("overrides", nargs=-1, metavar="[section.key=value]..."),
    click.option(
        "--hf-config", metavar="PATH", help="In place of a recipe: a config.json, or its folder."
    ),
    click.option(
        "--task",
        type=click.Choice(TASKS, case_sensitive=False),
        help="Set the data's kind, the rates, the batch and the adapters for this.",
    ),
    click.option(
        "--weights", metavar="PATH", help="Start from a Hugging Face folder or Megatron checkpoint."
    ),
    click.option(
        "--gpus",
        type=click.IntRange(1, MAX_COUNT),
        metavar="N",
        help="Use N GPUs. The batch scales too, unless it is given.",
    ),
    _GPU,
    click.option(
        "--engine",
        metavar="RELEASE",
        help=f"Move to a release of Megatron Bridge: {one_of(RELEASES)}.",
    ),
    click.option(
        "--data",
        multiple=True,
        metavar="PATH",
        help="Train for real: on corpora, or on JSON Lines for fine-tuning.",
    ),
    click.option("--tokenizer", metavar="ID", help="With --data. Default: the model's own."),
    click.option(
        "--steps",
        type=click.IntRange(1),
        metavar="N",
        help=f"With --data. Default: {DEFAULT_STEPS}, or after --task one epoch.",
    ),
    click.option(
        "--epochs", type=Number(1e-6, 1e6), metavar="N", help="Passes over fine-tuning data."
    ),
    click.option(
        "--checkpoint-dir", metavar="DIR", help=f"With --data. Default: {DEFAULT_CHECKPOINT_DIR}."
    ),
    json_option,
)
_TRAINING_OPTIONS = ("tokenizer", "steps", "epochs", "checkpoint_dir")
_REQUEST_OPTIONS = ("gpus", "gpu", "engine", "data", "hf_config", "task", "weights")


def refuse_repeated_options(command: click.Command, words: list[str]) -> None:
    """Of an option that is given twice, click would keep the last value in silence."""
    parameters = [copy.copy(parameter) for parameter in command.params]
    single = [
        p for p in parameters if isinstance(p, click.Option) and not (p.multiple or p.is_flag)
    ]
    for option in single:
        option.multiple = True
    twin = click.Command(command.name, params=parameters)
    context = click.Context(twin, resilient_parsing=True, ignore_unknown_options=True)
    given, _, _ = twin.make_parser(context).parse_args(list(words))
    for option in single:
        values = given.get(option.name or "")
        if isinstance(values, list) and len(different := dict.fromkeys(values)) > 1:
            found = " and ".join(map(str, different))
            raise RecipeError(f"{option.opts[0]} takes one value, and is given {found}")


def complete_config(
    context: click.Context, parameter: click.Parameter, typed: str
) -> list[CompletionItem]:
    names = [CompletionItem(name) for name in registry.names() if name.startswith(typed)]
    return names or [CompletionItem(typed, type="file")]


def config_arguments(
    *, required: bool = True, metavar: str = "RECIPE-OR-FILE", several_gpus: bool = False
) -> Callable[[Command], Command]:
    """Give a command the standard arguments. It receives `request` and `as_json`.

    With `several_gpus`, the request's `gpu` can be a list with commas.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_request(source: str | None, overrides: tuple[str, ...], **options: Any) -> Any:
            has_hf_config = options["hf_config"] is not None
            if (has_hf_config or not required) and source and "=" in source:
                overrides = (source, *overrides)
                source = None
            if (source is not None) == has_hf_config and (required or has_hf_config):
                raise click.UsageError(f"give either {metavar} or --hf-config")
            training = {name: options.pop(name) for name in _TRAINING_OPTIONS}
            request = ConfigRequest(
                source=source,
                overrides=overrides,
                training={name: value for name, value in training.items() if value is not None},
                **{name: options.pop(name) for name in _REQUEST_OPTIONS},
            )
            return command(request=request, **options)

        source_argument = click.argument(
            "source",
            required=False,
            metavar=f"[{metavar}]",
            shell_complete=complete_config,
        )
        decorated: Command = with_request
        for parameter in reversed((source_argument, *_OPTIONS)):
            is_replaced = several_gpus and parameter is _GPU
            decorated = (_SEVERAL_GPUS if is_replaced else parameter)(decorated)
        return decorated

    return decorate
