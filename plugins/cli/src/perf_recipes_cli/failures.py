"""Ending a command with a message and an exit status, and never with a traceback."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import click

from perf_recipes import RecipeError
from perf_recipes_cli import output
from perf_recipes_cli.terminal import printable
from perf_recipes_preflight import ConfigError, Problem

CANNOT_RUN = 1
"""The exit status when the config or the run has an error."""
NOT_UNDERSTOOD = 2
"""The exit status for input that cannot be read or understood."""


class Failure(NamedTuple):
    """An error that the user, or the state of their machine, has caused."""

    reason: str
    exit_status: int
    problems: Sequence[Problem] = ()

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, ConfigError):
            return cls(error.reason, CANNOT_RUN, error.problems)
        if isinstance(error, click.ClickException):
            return cls(error.format_message(), error.exit_code)
        return cls(describe(error), NOT_UNDERSTOOD)

    def say(self) -> None:
        output.print_problems(self.problems, stderr=True)
        output.say(f"error: {self.reason}")

    def as_data(self) -> dict[str, Any]:
        problems = output.problems_as_data(self.problems)
        return {"ok": False, "error": self.reason, "problems": problems}


def asks_for_json(words: Sequence[str]) -> bool:
    """Look at the raw words, since the error may be that they cannot be parsed."""
    line = f" {' '.join(words).lower()} "
    return any(form in line for form in (" --json ", " --format json ", " --format=json "))


@contextlib.contextmanager
def explained(context: click.Context, *, as_json: bool) -> Iterator[None]:
    """Turn an error into a message, an exit status and, if asked for, JSON."""
    try:
        yield
    except BrokenPipeError:
        raise  # click ends quietly, as `| head` expects.
    except (click.ClickException, RecipeError, OSError, UnicodeError) as error:
        failure = Failure.of(error)
        if as_json and not context.meta.get(output.HAS_PRINTED_JSON):
            output.print_json(failure.as_data())
        if isinstance(error, click.ClickException) and printable(failure.reason) == failure.reason:
            raise  # click adds the usage, but would not escape control characters.
        failure.say()
        context.exit(failure.exit_status)


def describe(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror


@contextlib.contextmanager
def tolerant_streams() -> Iterator[None]:
    """Survive output that cannot be written, or not in the terminal's encoding."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        yield
    except OSError as error:
        with contextlib.suppress(OSError):
            output.say(f"error: {describe(error)}")
        sys.exit(NOT_UNDERSTOOD)
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, and print the exception.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
