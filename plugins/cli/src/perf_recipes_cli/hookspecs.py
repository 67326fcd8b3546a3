"""The hooks through which plugins add to the command line, and the records that they return.

A `request` argument is a `ConfigRequest`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from perf_recipes import ConfigContainer, hookspec


class ImportRequest(NamedTuple):
    """The file that `import` is asked to read, and what the user says about its run."""

    path: Path
    """A file or a folder. Standard input has been copied to a file."""
    gpu: str | None = None
    """The value of `--gpu`."""
    num_gpus: int | None = None
    """The value of `--gpus`."""
    engine: str | None = None
    """The value of `--engine`."""


class Imported(NamedTuple):
    """The config that an `Importer` made, and what the user should know about it."""

    config: ConfigContainer
    """Its `model.not_imported` names the lost settings that may change memory or speed."""
    left_out: Sequence[str] = ()
    """The lost settings that change neither memory nor speed."""
    notes: Sequence[str] = ()
    """What the importer had to assume, one sentence each."""


class Importer(NamedTuple):
    """One kind of file that `import` can read. Return it from `perf_recipes_importers`."""

    name: str
    """The kind of file, as it reads in a sentence: "a Megatron-LM log"."""
    recognizes: Callable[[Path], bool]
    """Returns whether a file or folder is of this kind."""
    read: Callable[[ImportRequest], Imported]
    """Makes the config, or raises a `RecipeError` that says why it cannot."""


class Export(NamedTuple):
    """A config in another trainer's terms, as an `Exporter` returns it."""

    text: str
    """What `show` prints."""
    data: dict[str, Any]
    """What `show --json` prints."""
    lacking: Sequence[str] = ()
    """The settings that the format cannot express. `show` warns of them."""


class Exporter(NamedTuple):
    """One format for `show --format`. Return it from `perf_recipes_exporters`."""

    name: str
    """The value of `--format` that selects it."""
    export: Callable[[ConfigContainer], Export]
    """Translates a config, or raises a `RecipeError` that says why it cannot."""


class MeasuredRun(NamedTuple):
    """One run and its measured speed. Return it from `perf_recipes_measured_runs`."""

    name: str
    """The path of its job folder or log."""
    config: ConfigContainer | None
    """The config that ran. None if the run has no measurement."""
    tokens_per_second_per_gpu: float | None
    """None if the run measured nothing that can be trusted."""
    outcome: str
    """How the run ended, in a few words."""


class Speedup(NamedTuple):
    """A change that would make a config faster. Return it from `perf_recipes_speedups`."""

    changes: dict[str, Any]
    """The settings to change together, by dotted key."""
    gain: float | None
    """The estimated gain in speed: 0.1 is 10%. None if it has no estimate."""
    recipe: str | None = None
    """The tuned recipe that the change comes from, if any."""


@hookspec
def perf_recipes_commands() -> Iterable[click.Command] | None:
    """Return click commands to add to `perf-recipes`.

    Fires when the user runs a command that is not built in, `plugins` or `--help`.
    """


@hookspec
def perf_recipes_importers() -> Iterable[Importer] | None:
    """Return an `Importer` for each kind of file that you can read.

    Fires in `import`, and when another command is given a file that is not a config.
    """


@hookspec
def perf_recipes_exporters() -> Iterable[Exporter] | None:
    """Return an `Exporter` for each format that you can write.

    Fires when `show --format` names a format that is not built in.
    """


@hookspec
def perf_recipes_engine_defaults(config: ConfigContainer) -> Mapping[str, Any] | None:
    """Return the values that the engine uses for this config's null settings, by dotted key.

    Leave out any that you are not sure of. Fires in `diff`, once for each config.
    """


@hookspec
def perf_recipes_resume_obstacles(
    run: ConfigContainer, moved: ConfigContainer
) -> Iterable[str] | None:
    """Return the settings whose change keeps `moved` from resuming the checkpoints of `run`.

    Fires in `plan` and `sweep`, for each layout that they find for a saved real run.
    """


@hookspec
def perf_recipes_measured_runs(request: Any, logs: Sequence[str]) -> Iterable[MeasuredRun] | None:
    """Return the runs in the request's folder, or the run of its config and these logs.

    Fires in `calibrate`. The first answer is used.
    """


@hookspec
def perf_recipes_layouts_to_try(
    request: Any, count: int, calibration: str | None
) -> Iterable[tuple[ConfigContainer, float]] | None:
    """Return up to `count` configs worth measuring, each with its estimated tokens/s per GPU.

    `calibration` is the path of a file from `calibrate`. Fires in `sweep`. The first answer is
    used.
    """


@hookspec
def perf_recipes_picked_layouts(
    request: Any, rows: Sequence[int], calibration: str | None
) -> Iterable[tuple[ConfigContainer, float]] | None:
    """Return the configs in these rows of `plan`, from 1, each with its estimated tokens/s per GPU.

    Fires in `sweep --pick`. The first answer is used.
    """


@hookspec
def perf_recipes_calibrated_throughput(config: ConfigContainer, calibration: str) -> float | None:
    """Return the config's tokens/s per GPU, as estimated with the file `calibration`.

    Fires in `report`, when it is given a calibration.
    """


@hookspec
def perf_recipes_speed_error(
    config: ConfigContainer, calibration: str | None
) -> float | tuple[float, float] | None:
    """Return the error band of your estimate of this config's speed: 0.2 is 20% either way.

    A pair such as `(0.4, 0.2)` is 40% below and 20% above.
    Fires in `report`, when your estimate is the reference, and in `show MODEL`.
    """


@hookspec
def perf_recipes_speedups(
    config: ConfigContainer, calibration: str | None
) -> Iterable[Speedup] | None:
    """Return changes that would make the config faster, the largest gain first.

    Each must pass `check`, fit in memory, and be right for this kind of run. Fires in `report`.
    """
