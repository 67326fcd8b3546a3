"""How every command ends when the user, or the state of their machine, is the cause."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence

import click

from perf_recipes import RecipeError
from perf_recipes_cli import output
from perf_recipes_cli.terminal import printable
from perf_recipes_preflight import ConfigError, Problem

CANNOT_RUN = 1
NOT_UNDERSTOOD = 2


def asks_for_json(words: Sequence[str]) -> bool:
    """Told from the words, since they may be what cannot be parsed."""
    line = f" {' '.join(words).lower()} "
    return any(form in line for form in (" --json ", " --format json ", " --format=json "))


@contextlib.contextmanager
def explained(context: click.Context, *, as_json: bool) -> Iterator[None]:
    def print_as_data(reason: str, problems: Sequence[Problem] = ()) -> None:
        if as_json and not context.meta.get(output.HAS_PRINTED_JSON):
            data = {"ok": False, "error": reason, "problems": output.problems_as_data(problems)}
            output.print_json(data)

    try:
        yield
    except click.ClickException as error:
        print_as_data(error.format_message())
        if printable(error.format_message()) == error.format_message():
            raise
        output.say(f"error: {error.format_message()}")
        context.exit(error.exit_code)
    except ConfigError as error:
        print_as_data(error.reason, error.problems)
        output.print_problems(error.problems, stderr=True)
        output.say(f"error: {error.reason}")
        context.exit(CANNOT_RUN)
    except BrokenPipeError:
        raise  # click ends quietly, as `| head` expects.
    except (RecipeError, OSError, UnicodeError) as error:
        print_as_data(reason := describe(error))
        output.say(f"error: {reason}")
        context.exit(NOT_UNDERSTOOD)


def describe(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror


@contextlib.contextmanager
def tolerant_streams() -> Iterator[None]:
    """For output that cannot be written at all, or not in the terminal's encoding."""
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
