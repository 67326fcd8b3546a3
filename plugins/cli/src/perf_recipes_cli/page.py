"""`--html`: one page that opens offline and prints well. All text that is added stays text."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import click
from click.decorators import FC

from perf_recipes import RecipeError, write_whole
from perf_recipes_cli.help_groups import OUTPUT, option
from perf_recipes_cli.plots import Plot, as_figure, as_html_text
from perf_recipes_preflight import Problem

Tone = Literal["good", "bad", "doubtful", "neutral"]

# A file that starts like this is ours to replace.
_START = '<!DOCTYPE html>\n<html lang="en"><head><meta name="generator" content="perf-recipes">'
_HEAD = """
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1b1f24; background: #fff;
       max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.5em; line-height: 1.25; margin: 0; }
h2 { font-size: 1.15em; margin: 1.6em 0 .5em; border-bottom: 1px solid #d0d7de;
     break-after: avoid; }
p { margin: .5em 0; }
.subtitle, .fix { color: #4b535d; }
.good { --ink: #116329; --wash: #e6f6ea; }
.bad { --ink: #b3261e; --wash: #fdecea; }
.doubtful { --ink: #7d5400; --wash: #fff6dc; }
.neutral { --ink: #38424d; --wash: #eef1f4; }
.box { border-left: 4px solid var(--ink); background: var(--wash); padding: .4em .9em;
       margin: .6em 0; break-inside: avoid; overflow-wrap: anywhere; }
.box p { margin: .2em 0; }
.box b, .badge { color: var(--ink); font-weight: 600; }
.verdict { margin: 1em 0; }
.verdict b { font-size: 1.25em; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .25em .8em .25em 0; }
th:last-child, td:last-child { padding-right: 0; }
tr { break-inside: avoid; }
.columns { font-size: .93em; }
.columns th { border-bottom: 1px solid #57606a; vertical-align: bottom; }
.columns td { border-bottom: 1px solid #e4e8ec; }
.number { text-align: right; }
td.number { white-space: nowrap; }
.facts th { width: 8.5em; font-weight: 600; }
.facts td, td.long { overflow-wrap: anywhere; }
pre { background: #eef1f4; padding: .6em .9em; white-space: pre-wrap; overflow-wrap: anywhere; }
figure { margin: 1em 0; break-inside: avoid; }
figure > svg { display: block; width: 100%; font-size: 11px; }
figure text { fill: #4b535d; }
figcaption span { display: inline-block; margin-left: 1.2em; font-size: .87em; }
figcaption svg { width: 22px; height: 12px; margin-right: .3em; }
.grid { stroke: #e4e8ec; }
.axis { stroke: #57606a; fill: none; }
@page { margin: 16mm; }
@media print {
  body { font-size: 10pt; max-width: none; margin: 0; padding: 0; print-color-adjust: exact; }
  .wide { overflow-x: visible; }
}
</style>"""
_LONG_CELL_CHARACTERS = 24


class Badge(NamedTuple):
    """A table's cell in colour, such as a verdict. `tone` is as in `Page.verdict`."""

    text: str
    tone: Tone


class Page:
    """A page for `--html`. Each method adds to its end, and `save` writes it."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title = as_html_text(title)
        self._parts = [f"<h1>{self._title}</h1>"]
        if subtitle:
            self._parts.append(f'<p class="subtitle">{as_html_text(subtitle)}</p>')

    def verdict(self, headline: str, tone: Tone, detail: str = "") -> None:
        """Add the answer in a box. `tone` is "good", "bad", "doubtful" or "neutral"."""
        more = f"<p>{as_html_text(detail)}</p>" if detail else ""
        self._parts.append(
            f'<div class="box verdict {tone}"><p><b>{as_html_text(headline)}</b></p>{more}</div>'
        )

    def heading(self, text: str) -> None:
        """Start a section."""
        self._parts.append(f"<h2>{as_html_text(text)}</h2>")

    def paragraph(self, text: str) -> None:
        """Add prose."""
        self._parts.append(f"<p>{as_html_text(text)}</p>")

    def code(self, text: str) -> None:
        """Add text to copy, such as a command."""
        self._parts.append(f"<pre>{as_html_text(text)}</pre>")

    def facts(self, facts: Mapping[str, object]) -> None:
        """Add labelled values, one on each line. An empty value is left out."""
        rows = "\n".join(
            f'<tr><th scope="row">{as_html_text(label)}</th>{_cell("td", value)}</tr>'
            for label, value in facts.items()
            if value
        )
        self._parts.append(f'<table class="facts">{rows}</table>')

    def table(
        self, headers: Sequence[str], rows: Iterable[Sequence[object]], *, numbers: str = ""
    ) -> None:
        """Add a table. `numbers` has a character for each column: "#" aligns it to the right."""

        def line(tag: str, cells: Sequence[object]) -> str:
            shown = (
                _cell(tag, cell, is_number=numbers[index : index + 1] == "#")
                for index, cell in enumerate(cells)
            )
            return f"<tr>{''.join(shown)}</tr>"

        body = "\n".join(line("td", row) for row in rows)
        self._parts.append(
            f'<div class="wide"><table class="columns"><thead>{line("th", headers)}</thead>\n'
            f"<tbody>{body}</tbody></table></div>"
        )

    def problems(self, problems: Iterable[Problem]) -> None:
        """Add errors and warnings, each with its code and its fix."""
        for problem in problems:
            label = as_html_text(f"{problem.severity}[{problem.code}]:")
            fix = f'<p class="fix">fix: {as_html_text(problem.fix)}</p>' if problem.fix else ""
            self._parts.append(
                f'<div class="box {"bad" if problem.is_error else "doubtful"}">'
                f"<p><b>{label}</b> {as_html_text(problem.message)}</p>{fix}</div>"
            )

    def plot(self, plot: Plot) -> None:
        """Add a plot, unless it has no point."""
        self._parts.append(as_figure(plot))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page whole. Raises RecipeError rather than replace a file that is not one."""
        _require_replaceable(Path(path))
        body = "\n".join(self._parts)
        text = f"{_START}{_HEAD}\n<title>{self._title}</title></head>\n<body>{body}</body></html>\n"
        write_whole(path, text.encode())


def html_option(what: str) -> Callable[[FC], FC]:
    """Return an `--html FILE` option, to write `what`. The command receives the Path as `html`.

    A file that is not one of our pages is refused before the command starts.
    """

    def refuse_other_files(context: click.Context, _: click.Parameter, path: Path | None) -> object:
        if path and not context.resilient_parsing:
            _require_replaceable(path)
        return path

    return option(
        "--html",
        group=OUTPUT,
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE",
        callback=refuse_other_files,
        help=f"Write {what} as one page that opens offline.",
    )


def _require_replaceable(path: Path) -> None:
    if not os.path.exists(path):
        return
    start = None
    if path.is_file():
        try:
            with path.open("rb") as file:
                start = file.read(len(_START))
        except OSError as error:
            raise RecipeError(f"{path}: cannot be read: {error.strerror}") from None
    if start not in (b"", _START.encode()):
        raise RecipeError(f"{path} exists and is no page of perf-recipes, so it is not replaced")


def _cell(tag: str, value: object, *, is_number: bool = False) -> str:
    if isinstance(value, Badge):
        text = f'<span class="badge {value.tone}">{as_html_text(value.text)}</span>'
    else:
        text = as_html_text(value)
    if is_number:
        return f'<{tag} class="number">{text}</{tag}>'
    # A long name may break anywhere, or it would push other columns off the paper.
    has_long_word = any(len(word) > _LONG_CELL_CHARACTERS for word in str(value).split())
    return f'<{tag} class="long">{text}</{tag}>' if has_long_word else f"<{tag}>{text}</{tag}>"
