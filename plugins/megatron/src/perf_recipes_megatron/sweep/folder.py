"""A sweep's folder: a job folder for each trial, and the list of them."""

from pathlib import Path
from typing import NamedTuple

from perf_recipes import RecipeError, convert, read_mapping, to_json, write_whole

SWEEP_FILE = "sweep.json"
_FORMAT_VERSION = 1


class Trial(NamedTuple):
    folder: Path
    estimated_speed: float


def trial_name(number: int) -> str:
    return f"trial-{number}"


def is_sweep(folder: Path) -> bool:
    return (folder / SWEEP_FILE).is_file()


def write_list(folder: Path, estimated_speeds: list[float]) -> None:
    data = {"sweep_version": _FORMAT_VERSION, "estimated_speeds": estimated_speeds}
    write_whole(folder / SWEEP_FILE, to_json(data).encode())


def read_trials(folder: Path) -> list[Trial]:
    data = read_mapping(path := folder / SWEEP_FILE)
    try:
        if convert("sweep_version", int, data.get("sweep_version")) > _FORMAT_VERSION:
            raise RecipeError("its format is too new; upgrade perf-recipes")
        speeds = convert("estimated_speeds", list[float], data.get("estimated_speeds"))
    except RecipeError as error:
        raise RecipeError(f"{path}: {error}") from None
    return [Trial(folder / trial_name(number), speed) for number, speed in enumerate(speeds, 1)]
