"""Printing for commands: answers go to standard output, and messages to standard error.

Text is wrapped to the terminal, and its control characters are escaped.
"""

import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import click
from rich.console import Console
from rich.table import Table

from perf_recipes import ConfigContainer, Published, RecipeError, to_json, write_whole
from perf_recipes_cli.help_groups import OUTPUT, option
from perf_recipes_cli.hookspecs import Speedup
from perf_recipes_cli.terminal import fitted, printable, table_width, width
from perf_recipes_preflight import Layout, Problem, as_overrides

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH_IN_A_PIPE = 400
_COLUMN_GAP = 2
_TITLE_CHARACTERS = 100
SPEEDUP_HEADERS = ("estimate", "from", "change")

# Keys of the click context's `meta`.
HAS_PRINTED_JSON = "perf_recipes.has_printed_json"
EXPLAINS = "perf_recipes.explains"


def console(*, stderr: bool = False) -> Console:
    """Return a rich console that prints text as it is, without markup or highlighting."""
    columns = width(stderr=stderr) or _WIDTH_IN_A_PIPE
    return Console(stderr=stderr, width=columns, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    """Print a message on standard error."""
    click.echo(fitted(printable(message), width(stderr=True)), err=True)


def show(text: str = "", **style: Any) -> None:
    """Print part of the answer on standard output. `style` goes to `click.style`."""
    text = fitted(printable(text), width())
    click.echo(click.style(text, **style) if style else text)


def counted(number: int, noun: str) -> str:
    """Return a number with its noun: "1 error", "2 errors"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def print_json(data: Any) -> None:
    """Print the answer as JSON."""
    print_document(to_json(data))


def print_document(text: str) -> None:
    """Print JSON or YAML unchanged. An error after it does not print a second document."""
    click.echo(text, nl=False)
    if context := click.get_current_context(silent=True):
        context.meta[HAS_PRINTED_JSON] = True


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    numbers: str = "",
    optional: Sequence[str] = (),
) -> None:
    """Print a table. `numbers` has a character for each column: "#" aligns it to the right.

    The columns that `optional` names are left out, in that order, until the table fits.
    """
    screen = console()
    lines = [[printable(cell) for cell in row] for row in rows]
    if optional:
        screen.width = table_width() or _WIDTH_IN_A_PIPE
    widths = {i: max(len(line[i]) for line in (headers, *lines)) for i in range(len(headers))}
    left_out = []
    for header in optional:
        if sum(widths.values()) + _COLUMN_GAP * (len(widths) - 1) > screen.width:
            del widths[headers.index(header)]
            left_out.append(header)
    table = Table(box=None, show_header=any(headers), header_style="bold", pad_edge=False)
    for index, needed in widths.items():
        is_number = numbers[index : index + 1] == "#"
        table.add_column(
            headers[index],
            justify="right" if is_number else "left",
            overflow="fold",
            no_wrap=index == 0 and (needed < screen.width * 0.8 or bool(optional)),
        )
    for line in lines:
        table.add_row(*(line[index] for index in widths))
    with screen.capture() as capture:
        screen.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))
    if left_out:
        say(f"A wider terminal also shows: {', '.join(left_out)}.")


def print_facts(facts: dict[str, Any]) -> None:
    """Print labelled values, one on each line. An empty value is left out."""
    print_table(["", ""], [(label, value) for label, value in facts.items() if value])


def print_problems(problems: Iterable[Problem], *, stderr: bool = False) -> None:
    """Print errors and warnings, each with its code and its fix."""
    for problem in problems:
        label, _, rest = fitted(printable(problem), width(stderr=stderr)).partition(":")
        styled = click.style(label, fg="red" if problem.is_error else "yellow", bold=True)
        click.echo(f"{styled}:{rest}", err=stderr)


def problems_as_data(problems: Iterable[Problem]) -> list[dict[str, Any]]:
    """Return problems in the form that `--json` gives them."""
    return [attrs.asdict(problem) for problem in problems]


def describe_layout(config: ConfigContainer) -> str:
    """Return a config's layout and micro-batch, such as "TP=2 DP=4 FSDP MBS=1"."""
    fsdp = " FSDP" if config.ddp.use_megatron_fsdp else ""
    return f"{Layout.of(config)}{fsdp} MBS={config.train.micro_batch_size}"


def describe_saver(config: ConfigContainer) -> str:
    """Return what a config recomputes and whether it offloads, or "-" for neither."""
    model = config.model
    parts = ["full"] if model.recompute_granularity == "full" else [*model.recomputed_modules]
    if model.cpu_offloading or model.offloaded_modules:
        parts.append("offload")
    return " ".join(parts) or "-"


def describe_source(published: Published) -> str:
    """Return who measured a published result, in which container, and with which switches."""
    container = (
        f"container {published.container}" if published.container else "container not stated"
    )
    switches = f"; measured with {as_overrides(published.switches)}" if published.switches else ""
    return f"{published.source}, {container}{switches}"


def describe_speedups(speedups: Sequence[Speedup]) -> str:
    """Return the sentence that introduces a table of `speedup_rows`."""
    recipe = next((speedup.recipe for speedup in speedups if speedup.recipe), None)
    source = f" The tuned recipe is {recipe}." if recipe else ""
    return f"Changes for more speed. The gains are estimates, and do not add up.{source}"


def speedup_rows(speedups: Sequence[Speedup]) -> list[tuple[str, str, str]]:
    """Return a row for each estimated gain, and one for all the changes that have no estimate."""
    rows = [
        (f"+{gain:.0%}", "recipe" if recipe else "planner", as_overrides(changes))
        for changes, gain, recipe in speedups
        if gain is not None
    ]
    unknown = [as_overrides(speedup.changes) for speedup in speedups if speedup.gain is None]
    return [*rows, ("unknown", "recipe", " ".join(unknown))] if unknown else rows


def print_speedups(speedups: Sequence[Speedup]) -> None:
    """Print the changes that would make a config faster, if there are any."""
    if speedups:
        show(f"\n{describe_speedups(speedups)}")
        print_table(SPEEDUP_HEADERS, speedup_rows(speedups), numbers="#")


def plot_option(what: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that adds `--plot FILE`, to draw `what`. The command receives `plot`."""

    def require_format(context: click.Context, _: click.Parameter, path: Path | None) -> Any:
        if path and path.suffix.lower() not in (".png", ".svg"):
            raise click.BadParameter("the file's name must end in .png or .svg")
        return path

    return option(
        "--plot",
        group=OUTPUT,
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE",
        callback=require_format,
        help=f"Draw {what} in a PNG or SVG file.",
    )


def new_figure(width_inches: float, height_inches: float) -> "Figure":
    """Return an empty matplotlib figure, or say how to install matplotlib."""
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise RecipeError("--plot needs matplotlib: pip install matplotlib") from None
    matplotlib.rcParams["text.parse_math"] = False  # A $ in a name is no formula.
    return Figure(figsize=(width_inches, height_inches), dpi=120, layout="constrained")


def as_title(text: str) -> str:
    """Return text wrapped for the title of a picture, which would clip a long line."""
    lines = fitted(printable(text), _TITLE_CHARACTERS).split("\n")
    return "\n".join(line.strip()[-_TITLE_CHARACTERS:] for line in lines)


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a figure as PNG or SVG, by the path's suffix. A failure leaves the old file."""
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower())
    write_whole(path, picture.getvalue())
    say(f"Wrote {path}")
