"""`import`: a config from another trainer's run."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from perf_recipes import MAX_COUNT, RecipeError, dumps, one_of, parse_overrides, save
from perf_recipes_cli import output
from perf_recipes_cli.arguments import json_option, save_option
from perf_recipes_cli.help_groups import command, option
from perf_recipes_cli.hookspecs import Imported, ImportRequest
from perf_recipes_cli.importers import importer_for, importers
from perf_recipes_preflight import as_overrides, check

_THE_RUN = "The imported run"


@command("import")
@click.argument("source", metavar="FILE")
@click.argument("overrides", nargs=-1, metavar="[section.key=value]...")
@option("--gpu", group=_THE_RUN, metavar="TYPE", help="GPU type that it ran on, such as h100.")
@option(
    "--gpus",
    group=_THE_RUN,
    type=click.IntRange(1, MAX_COUNT),
    metavar="N",
    help="Number of GPUs that it ran on, if the file does not say.",
)
@option(
    "--engine",
    group=_THE_RUN,
    metavar="RELEASE",
    help="Release of Megatron Bridge whose defaults fill in what the file omits. Default: the "
    "newest that matches the file.",
)
@save_option
@json_option
def import_command(
    source: str,
    overrides: tuple[str, ...],
    gpu: str | None,
    gpus: int | None,
    engine: str | None,
    save_to: str | None,
    as_json: bool,
) -> None:
    """Make a config from a Megatron-LM or Megatron Bridge run.

    FILE is a Megatron-LM log or command line, Megatron Bridge's run_config.yaml, a checkpoint's
    folder, or - for standard input.
    """
    if save_to and os.path.realpath(save_to) == os.path.realpath(source):
        raise RecipeError(f"--save {save_to} would replace the file that is imported")
    with _as_file(source) as path:
        imported = _read(ImportRequest(path, gpu, gpus, engine), source)
    config = imported.config
    config.update(parse_overrides(overrides))
    _say_what_was_lost(imported)
    problems = check(config)
    if codes := [problem.code for problem in problems if problem.is_error]:
        output.say(f"The config has errors, which `check` explains: {', '.join(codes)}.")
    if save_to:
        save(config, save_to)
        output.say(f"Saved {save_to}: {output.describe_layout(config)}")
    if as_json:
        output.print_json(
            {
                "config": config.to_dict(),
                "passed_through": config.passthrough,
                "unaccounted": config.model.not_imported,
                "left_out": list(imported.left_out),
                "notes": list(imported.notes),
                "problems": output.problems_as_data(problems),
            }
        )
    elif not save_to:
        output.print_document(dumps(config))


def _say_what_was_lost(imported: Imported) -> None:
    config = imported.config
    passed = [as_overrides({f"+{key}": value}) for key, value in config.passthrough.items()]
    lists = {
        "Passed through to the engine, unjudged": passed,
        "Not accounted for, and may change memory or speed": config.model.not_imported,
        "Left out, with no effect on memory or speed": imported.left_out,
    }
    for title, entries in lists.items():
        if entries:
            output.say("\n  ".join([f"{title}:", *entries]))
    for note in imported.notes:
        output.say(f"note: {note}")


def _read(request: ImportRequest, source: str) -> Imported:
    request.path.stat()  # Raises if the file is missing.
    try:
        if importer := importer_for(request.path):
            return importer.read(request)
        if request.path.is_file():
            request.path.open().close()  # Raises if it cannot be read.
        if not (names := [importer.name for importer in importers()]):
            raise RecipeError("importing needs a plugin: pip install perf-recipes-megatron")
        raise RecipeError(f"this is not {one_of(names)}")
    except RecipeError as error:
        cause = str(error).removeprefix(f"{request.path}: ")
        raise RecipeError(f"{'standard input' if source == '-' else source}: {cause}") from None


@contextlib.contextmanager
def _as_file(source: str) -> Iterator[Path]:
    """Copy a pipe to a file, since importers read their input more than once."""
    if source != "-" and not Path(source).is_fifo():
        yield Path(source)
        return
    with tempfile.NamedTemporaryFile() as copy:
        if source == "-":
            shutil.copyfileobj(sys.stdin.buffer, copy)
        else:
            with open(source, "rb") as pipe:
                shutil.copyfileobj(pipe, copy)
        copy.flush()
        yield Path(copy.name)
