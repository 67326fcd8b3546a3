"""`report`, from Python."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_cli import ConfigRequest, Profile, read_profile
from perf_recipes_megatron.accepting.folder import is_suite
from perf_recipes_megatron.reporting.attempts import MAX_STEPS, window_between
from perf_recipes_megatron.reporting.page import write_page
from perf_recipes_megatron.reporting.picture import draw
from perf_recipes_megatron.reporting.record import Report
from perf_recipes_megatron.reporting.runs import MAX_RATIO, locate, report_on
from perf_recipes_megatron.reporting.verdict import with_speedups
from perf_recipes_megatron.sweep.folder import is_sweep, trial_name

__all__ = ["Report", "report"]

PathLike = str | os.PathLike[str]


def report(
    source: PathLike | ConfigContainer,
    *,
    logs: PathLike | Iterable[PathLike] = (),
    window: tuple[int, int] | None = None,
    min_ratio: float | None = None,
    plot: PathLike | None = None,
    html: PathLike | None = None,
    calibration: PathLike | None = None,
    cluster: str | None = None,
    profiles: PathLike | None = None,
) -> Report:
    """Judge the newest run of a job, as `perf-recipes report` does, and print nothing.

    `source` is a job folder, whose own logs are read. With `logs`, it can also be a config, a
    config file or a recipe's name. The keywords are the command's options:

    - `logs`: the run's log, or several, oldest first.
    - `window`: the first and the last iteration to measure. Default: the last fifth of the run.
    - `min_ratio`: the share of the reference, such as 0.95, that the run must reach to be `ok`.
    - `plot`: a PNG or SVG file to draw step time and loss in.
    - `html`: a file to write the report to as one page, with plots of the whole run.
    - `calibration`: a file from `calibrate`, which corrects an estimated reference.
    - `cluster`, `profiles`: the name of a cluster profile, and the file that has it.

    A run that failed or was slow raises nothing: see the result's `ok`, `status` and `problems`.
    RecipeError is raised when there is no run to judge, as when a log is missing or unreadable.
    It is also raised for a sweep's or a suite's folder, which holds several runs: give one job's.
    """
    iterations = None if window is None else _iterations(window)
    if min_ratio is not None and not _is_ratio(min_ratio):
        raise RecipeError(f"min_ratio must be a number from 0 to {MAX_RATIO}, not {min_ratio!r}")
    if plot is not None and _path("plot", plot).suffix.lower() not in (".png", ".svg"):
        raise RecipeError(f"plot must end in .png or .svg, not {plot}")
    given_logs = logs if isinstance(logs, Iterable) and not isinstance(logs, str) else [logs]
    paths = [_path("logs", log) for log in given_logs]
    with _as_library_call():
        profiles_path = None if profiles is None else _path("profiles", profiles)
        settings = read_profile(Profile, cluster, profiles_path)
        if calibration is not None:
            settings["calibration"] = str(_path("calibration", calibration))
        profile = Profile(**settings)
        config, folder = _config_and_folder(source, profile)
        result = report_on(
            config,
            folder,
            paths,
            window=iterations,
            min_ratio=min_ratio,
            calibration=profile.calibration,
        )
        result = with_speedups(result, profile.calibration)
        if plot is not None:
            draw(result, Path(plot))
        if html is not None:
            write_page(result, _path("html", html))
    return result


def _config_and_folder(
    source: PathLike | ConfigContainer, profile: Profile
) -> tuple[ConfigContainer, Path | None]:
    if isinstance(source, ConfigContainer):
        return profile.applied_to(ConfigRequest(source=None)).resolve(source).config, None
    if is_sweep(path := _path("source", source)):
        raise RecipeError(
            f"{path} is a sweep, which has a run for each trial. Report on one, such as "
            f"{path / trial_name(1)}; the command `perf-recipes report` ranks them all"
        )
    if is_suite(path):
        raise RecipeError(
            f"{path} is a suite, which has many runs. Report on one of the folders in it; the "
            "command `perf-recipes report --json` judges them all"
        )
    request, folder = locate(ConfigRequest(source=os.fspath(source)), profile)
    return request.resolve().config, folder


def _path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise RecipeError(f"{name} must be a path, not {value!r}")
    return Path(value)


def _is_ratio(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= MAX_RATIO


def _iterations(window: object) -> range:
    match window:
        case tuple([int(first), int(last)]) | list([int(first), int(last)]):
            if iterations := window_between(first, last):
                return iterations
    raise RecipeError(
        f"window must be (first, last), such as (35, 44), over at most {MAX_STEPS:,} steps; "
        f"not {window!r}"
    )


@contextlib.contextmanager
def _as_library_call() -> Iterator[None]:
    """Raise only RecipeError, and drop the notes that are meant for a command's user.

    The hooks that `report` fires are written for a command, so they may ask click for its context.
    """
    try:
        with click.Context(click.Command("report")), contextlib.redirect_stderr(io.StringIO()):
            yield
    except OSError as error:
        raise RecipeError(str(error)) from error
