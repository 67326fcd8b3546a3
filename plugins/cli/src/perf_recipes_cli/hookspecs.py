"""The hooks through which plugins add commands, and through which those work together."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import click

from perf_recipes import ConfigContainer, hookspec
from perf_recipes_cli.request import ConfigRequest


class MeasuredRun(NamedTuple):
    name: str
    config: ConfigContainer | None
    tokens_per_second_per_gpu: float | None
    """None if the run measured nothing that can be trusted."""
    outcome: str
    """How it ended, in a few words."""


class Export(NamedTuple):
    """A config in another trainer's terms."""

    text: str
    data: dict[str, Any]
    """The same, for `--json`."""
    lacking: Sequence[str] = ()
    """The settings that it cannot express."""


class Exporter(NamedTuple):
    name: str
    """What `show --format` takes."""
    export: Callable[[ConfigContainer], Export]


@hookspec
def perf_recipes_exporters() -> Iterable[Exporter] | None:
    """Return more formats. Fires when `show` is asked for one that is not its own."""


@hookspec
def perf_recipes_commands() -> Iterable[click.Command] | None:
    """Return click commands. Fires when `perf-recipes` needs one that is not its own."""


@hookspec
def perf_recipes_measured_runs(
    request: ConfigRequest, logs: Sequence[str]
) -> Iterable[MeasuredRun] | None:
    """Return the runs in a folder, or that of a config and its logs. Fires in `calibrate`."""


@hookspec
def perf_recipes_layouts_to_try(
    request: ConfigRequest, count: int, calibration: str | None
) -> Iterable[tuple[ConfigContainer, float]] | None:
    """Return configs worth measuring, each with its estimated tokens/s a GPU. Fires in `sweep`."""


@hookspec
def perf_recipes_calibrated_throughput(config: ConfigContainer, calibration: str) -> float | None:
    """Return tokens/s a GPU, as estimated with the calibration in that file. Fires in `report`."""
