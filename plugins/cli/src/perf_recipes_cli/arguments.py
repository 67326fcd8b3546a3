"""The arguments and options that commands share."""

import copy
import functools
import math
import os
from collections.abc import Callable, Collection
from typing import Any

import click
from click.shell_completion import CompletionItem

from perf_recipes import MAX_COUNT, TASKS, RecipeError, one_of, registry
from perf_recipes_cli.help_groups import CLUSTER, CONFIG, OUTPUT, TRAINING, option
from perf_recipes_cli.output import EXPLAINS
from perf_recipes_cli.request import ConfigRequest
from perf_recipes_cli.saving import is_config, saving_option
from perf_recipes_cli.sources import is_override
from perf_recipes_preflight import DEFAULT_CHECKPOINT_DIR, DEFAULT_STEPS, RELEASES

Command = Callable[..., Any]


def json_option(f: Command) -> Command:
    """Add `--json` to a command, which receives `as_json`. Use it as a decorator."""
    help_text = "Print JSON, for scripts."
    return option("--json", "as_json", group=OUTPUT, is_flag=True, help=help_text)(f)


def save_option(f: Command) -> Command:
    """Add `--save FILE` to a command, which receives `save_to`. Use it as a decorator."""
    help_text = "Save the config to a YAML or JSON file."
    return saving_option("a config", is_config, group=OUTPUT, help=help_text)(f)


class Number(click.FloatRange):
    """An option's type for a number in a range. Unlike `click.FloatRange`, it refuses NaN."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail(f"{value} is no number.", param, ctx) if math.isnan(number) else number


def _remember_explain(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    context.meta[EXPLAINS] = is_given


_CONFIG_OPTIONS: dict[str, dict[str, Any]] = {
    "--hf-config": {
        "group": CONFIG,
        "metavar": "PATH",
        "help": "Take the model from a Hugging Face config.json, or its folder, not from a recipe.",
    },
    "--task": {
        "group": CONFIG,
        "type": click.Choice(TASKS, case_sensitive=False),
        "help": "Switch to pretraining, full fine-tuning or LoRA, with that task's defaults.",
    },
    "--weights": {
        "group": CONFIG,
        "metavar": "PATH",
        "help": "Start from the weights in a Hugging Face folder or a Megatron checkpoint. With a "
        "saved run and --checkpoint-dir, start a new stage.",
    },
    "--gpus": {
        "group": CLUSTER,
        "type": click.IntRange(1, MAX_COUNT),
        "metavar": "N",
        "help": "Move the config to N GPUs. A benchmark's global batch scales with them; a real "
        "run keeps its own.",
    },
    "--gpu": {
        "group": CLUSTER,
        "metavar": "TYPE",
        "help": "Move the config to another GPU type, such as h200.",
    },
    "--engine": {
        "group": CLUSTER,
        "metavar": "RELEASE",
        "help": f"Move the config to a release of Megatron Bridge: {one_of(RELEASES)}.",
    },
    "--data": {
        "group": TRAINING,
        "multiple": True,
        "metavar": "PATH",
        "help": "Train on this corpus, or fine-tune on this file or folder of examples. Repeat "
        "it to blend several corpora.",
    },
    "--tokenizer": {
        "group": TRAINING,
        "metavar": "ID",
        "help": "Tokenizer of the data: a Hugging Face ID or a folder. Default: the model's own.",
    },
    "--steps": {
        "group": TRAINING,
        "type": click.IntRange(1),
        "metavar": "N",
        "help": f"Train for N steps. Default: {DEFAULT_STEPS}, or one epoch with --task sft or "
        "--task lora.",
    },
    "--epochs": {
        "group": TRAINING,
        "type": Number(1e-6, 1e6),
        "metavar": "N",
        "help": "Fine-tune for N passes over the data.",
    },
    "--checkpoint-dir": {
        "group": TRAINING,
        "metavar": "DIR",
        "help": f"Save checkpoints in this folder. Default: {DEFAULT_CHECKPOINT_DIR}.",
    },
    "--explain": {
        "group": OUTPUT,
        "is_flag": True,
        "expose_value": False,
        "callback": _remember_explain,
        "help": "List every setting that was changed, with its old and new value.",
    },
}
_SEVERAL_GPUS = {
    "group": CLUSTER,
    "multiple": True,
    "callback": lambda context, parameter, given: ",".join(given) or None,
    "metavar": "TYPE[,TYPE]",
    "help": "Move the config to another GPU type, or compare several types.",
}
_TRAINING_OPTIONS = ("tokenizer", "steps", "epochs", "checkpoint_dir")
_REQUEST_OPTIONS = ("gpus", "gpu", "engine", "data", "hf_config", "task", "weights")


def refuse_repeated_options(command: click.Command, words: list[str]) -> None:
    """Refuse an option that is given two values, of which click would silently keep the last."""
    # Parse the words with a copy of the command whose options all collect their values.
    parameters = [copy.copy(parameter) for parameter in command.params]
    single = [
        parameter
        for parameter in parameters
        if isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag)
    ]
    for parameter in single:
        parameter.multiple = True
    twin = click.Command(command.name, params=parameters)
    context = click.Context(twin, resilient_parsing=True, ignore_unknown_options=True)
    given, _, _ = twin.make_parser(context).parse_args(list(words))
    for parameter in single:
        values = given.get(parameter.name or "")
        if isinstance(values, list) and len(different := dict.fromkeys(values)) > 1:
            found = " and ".join(map(str, different))
            raise RecipeError(f"{parameter.opts[0]} takes one value, and is given {found}")


def complete_config(
    context: click.Context, parameter: click.Parameter, typed: str
) -> list[CompletionItem]:
    names = [CompletionItem(name) for name in registry.names() if name.startswith(typed)]
    return names or [CompletionItem(typed, type="file")]


def _config_beside(weights: str | None) -> str | None:
    """Return the --hf-config that --weights implies, where no config is given."""
    if weights is not None and not os.path.isfile(os.path.join(weights, "config.json")):
        raise click.UsageError(
            f"no config.json is found in {weights}, so add --hf-config, or a recipe, for the model"
        )
    return weights


def config_arguments(
    *,
    required: bool = True,
    metavar: str = "CONFIG",
    several_gpus: bool = False,
    hide: Collection[str] = (),
) -> Callable[[Command], Command]:
    """Return a decorator that lets a command take a config as every other command does.

    It adds an argument for a recipe, a file or a job folder, the overrides, and options such as
    `--gpus`, `--data` and `--json`. The command receives `request`, a `ConfigRequest`, and
    `as_json`.

    Unless the config is `required`, `request.source` can be None. `metavar` is its name in the
    help. With `several_gpus`, `request.gpu` can be several types joined by commas. `hide` names
    the options that the command has no use for, such as `["--epochs"]`: they still work, but
    `--help` leaves them out.
    """
    if unknown := [flag for flag in hide if flag not in _CONFIG_OPTIONS]:
        raise ValueError(f"hide takes {one_of(_CONFIG_OPTIONS)}, not {unknown[0]}")

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_request(source: str | None, overrides: tuple[str, ...], **options: Any) -> Any:
            has_no_source = source is None or is_override(source)
            if has_no_source and required and options["hf_config"] is None:
                options["hf_config"] = _config_beside(options.get("weights"))
            has_hf_config = options["hf_config"] is not None
            if (has_hf_config or not required) and source and is_override(source):
                overrides = (source, *overrides)
                source = None
            has_both = source is not None and has_hf_config
            has_neither = source is None and not has_hf_config
            if has_both or (has_neither and required):
                raise click.UsageError(
                    "give either a config (a recipe, a file or a job folder) or --hf-config"
                )
            training = {name: options.pop(name) for name in _TRAINING_OPTIONS}
            request = ConfigRequest(
                source=source,
                overrides=overrides,
                training={name: value for name, value in training.items() if value is not None},
                **{name: options.pop(name) for name in _REQUEST_OPTIONS if name in options},
            )
            return command(request=request, **options)

        options = dict(_CONFIG_OPTIONS)
        if several_gpus:
            options["--gpu"] = _SEVERAL_GPUS
        for own in getattr(command, "__click_params__", ()):
            for flag in {"--explain", "--gpus"}.intersection(own.opts):
                del options[flag]  # The command has its own.
        decorators: list[Callable[[Command], Command]] = [
            click.argument(
                "source", required=False, metavar=f"[{metavar}]", shell_complete=complete_config
            ),
            click.argument("overrides", nargs=-1, metavar="[section.key=value]..."),
            *(option(flag, hidden=flag in hide, **options[flag]) for flag in options),
            json_option,
        ]
        decorated: Command = with_request
        for decorator in reversed(decorators):
            decorated = decorator(decorated)
        return decorated

    return decorate
