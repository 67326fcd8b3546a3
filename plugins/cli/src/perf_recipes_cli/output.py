"""Tables for people and JSON for scripts, on standard output. Messages go to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import click
from rich.console import Console
from rich.table import Table

from perf_recipes import Published, RecipeError
from perf_recipes_preflight import Problem, as_overrides

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH_IN_A_PIPE = 400


def console(*, stderr: bool = False) -> Console:
    """Prints text as it is. In a pipe it never wraps, so that lines can be searched."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _WIDTH_IN_A_PIPE
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    click.echo(message, err=True)


def print_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[Any]], *, numbers: str = ""
) -> None:
    """`numbers` has a mark for each column, and "#" for one that aligns right."""
    table = Table(box=None, show_header=any(headers), header_style="bold", pad_edge=False)
    for index, header in enumerate(headers):
        is_number = numbers[index : index + 1] == "#"
        table.add_column(
            header, justify="right" if is_number else "left", overflow="fold", no_wrap=index == 0
        )
    for row in rows:
        table.add_row(*map(str, row))
    screen = console()
    with screen.capture() as capture:
        screen.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_facts(facts: dict[str, Any]) -> None:
    """Labelled values, one a line. An empty value is left out."""
    print_table(["", ""], [(label, value) for label, value in facts.items() if value])


def print_problems(problems: Iterable[Problem], *, stderr: bool = False) -> None:
    for problem in problems:
        label, _, rest = str(problem).partition(":")
        styled = click.style(label, fg="red" if problem.is_error else "yellow", bold=True)
        click.echo(f"{styled}:{rest}", err=stderr)


def problems_as_data(problems: Iterable[Problem]) -> list[dict[str, Any]]:
    return [attrs.asdict(problem) for problem in problems]


def describe_source(published: Published) -> str:
    """Who measured a published result, in which container, and with which other switches."""
    container = (
        f"container {published.container}" if published.container else "container not stated"
    )
    switches = f"; measured with {as_overrides(published.switches)}" if published.switches else ""
    return f"{published.source}, {container}{switches}"


def plot_option(what: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def require_format(context: click.Context, option: click.Parameter, path: Path | None) -> Any:
        if path and path.suffix.lower() not in (".png", ".svg"):
            raise click.BadParameter("the file's name must end in .png or .svg")
        return path

    return click.option(
        "--plot",
        type=click.Path(dir_okay=False, path_type=Path),
        callback=require_format,
        help=f"Draw {what} in a PNG or SVG file.",
    )


def new_figure(width_inches: float, height_inches: float) -> "Figure":
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise RecipeError("--plot needs matplotlib: pip install matplotlib") from None
    return Figure(figsize=(width_inches, height_inches), dpi=120, layout="constrained")


def save_figure(figure: "Figure", path: Path) -> None:
    try:
        figure.savefig(path)
    except OSError as error:
        raise RecipeError(f"{path}: cannot be written: {error.strerror}") from None
    say(f"Wrote {path}")
