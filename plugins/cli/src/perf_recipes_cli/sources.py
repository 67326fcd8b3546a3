"""Opening the config that a command is given: a recipe, a file or a job folder."""

import contextlib
import os
import shlex
from pathlib import Path

from perf_recipes import (
    SUFFIXES,
    ConfigContainer,
    RecipeError,
    UnknownRecipeError,
    load,
    read_mapping,
    registry,
)
from perf_recipes_cli.hf_configs import about_a_model_type
from perf_recipes_cli.importers import importer_for
from perf_recipes_cli.output import say

# The job folders of every release have these two files.
_JOB_CONFIG = "config.yaml"
_JOB_RECORD = "job.json"


def open_config(source: str) -> ConfigContainer:
    """Return the config of a recipe's name, a config file or a job folder."""
    try:
        return _open(source)
    except RecipeError:
        if (importer := importer_for(Path(source))) is None:
            raise
    raise RecipeError(
        f"{source} is {importer.name}, not a config. Make one of it: "
        f"perf-recipes import {shlex.quote(source)} --gpu TYPE --save mine.yaml"
    )


def _open(source: str) -> ConfigContainer:
    path = Path(source)
    is_bare_name = path.name == source
    if os.path.isdir(source):
        if is_bare_name and (recipe := _recipe_named(source)):
            say(f"note: using the recipe {source}. For the folder of that name, write ./{source}")
            return recipe
        return _open_job_folder(path)
    if not is_bare_name or path.suffix.lower() in SUFFIXES or os.path.isfile(path):
        return load(path)
    try:
        return registry.get(source)
    except UnknownRecipeError as error:
        raise UnknownRecipeError(f"{error} {about_a_model_type(source)}".strip()) from None


def _recipe_named(name: str) -> ConfigContainer | None:
    try:
        return registry.get(name)
    except RecipeError:
        return None


def _open_job_folder(folder: Path) -> ConfigContainer:
    if not (folder / _JOB_CONFIG).exists():
        raise RecipeError(f"{folder} is no job folder: it has no {_JOB_CONFIG}{_hint(folder)}")
    config = load(folder / _JOB_CONFIG)
    with contextlib.suppress(RecipeError):  # The config is usable without the record.
        if read_mapping(folder / _JOB_RECORD).get("rehearses"):
            say(f"warning: {folder} is a rehearsal, so its config is shrunk to one GPU.")
    return config


def job_folder_of(source: str | None) -> Path | None:
    """Return the job folder that a source names, by itself or by its config file."""
    path = Path(os.path.abspath(source or ""))
    folder = path.parent if path.name == _JOB_CONFIG else path
    return folder if source and os.path.exists(folder / _JOB_RECORD) else None


def _hint(folder: Path) -> str:
    """Say what to give in place of a Hugging Face folder, or of a folder of jobs."""
    if (folder / "config.json").exists():
        return f". For a Hugging Face model, give --hf-config {shlex.quote(str(folder))}"
    if records := sorted(folder.glob(f"*/{_JOB_RECORD}")):
        return f". Give one of the jobs in it, such as {records[0].parent}"
    return ""


def is_override(word: str) -> bool:
    """Return whether a word on the command line is `section.key=value`, and not a path."""
    return "=" in word and not os.path.exists(word)
