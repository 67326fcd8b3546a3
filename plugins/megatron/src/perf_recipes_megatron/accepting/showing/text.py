"""A suite's report in the terminal."""

from collections.abc import Iterable

import click

from perf_recipes_cli import output
from perf_recipes_megatron.accepting.assessment import Assessment
from perf_recipes_megatron.accepting.comparison import Comparison
from perf_recipes_megatron.accepting.showing import wording

_MOST_LINES = 20


def print_report(assessment: Assessment, comparison: Comparison | None) -> None:
    if assessment.rows:
        rows = [
            [*wording.cells(row, assessment.min_ratio), wording.verdict_of(row)]
            for row in assessment.rows
        ]
        output.print_table(wording.HEADERS, rows, numbers=wording.NUMBERS, optional=["runs"])
        output.show(wording.LEGEND)
        _print_sizes_of_references(assessment)
        for note in dict.fromkeys(wording.row_notes(assessment)):
            output.show(note)
    _print_section("Warnings", (f"{name}: {text}" for name, text in wording.warnings(assessment)))
    troubles = (f"{name}: {reason}" for name, reason in wording.job_troubles(assessment))
    _print_section("Jobs that have not passed", troubles)
    _print_section("Left out", map(wording.left_out_line, assessment.left_out))
    if nodes := assessment.nodes:
        output.show("\nNode check", bold=True)
        if nodes.summaries:
            output.print_table(wording.NODE_HEADERS, wording.node_cells(nodes), numbers=".####")
        for note in nodes.notes:
            output.show(note)
    troubles = (f"{name}: {reason}" for name, reason in wording.node_troubles(assessment))
    _print_section("Slow or faulty nodes and racks", troubles)
    if exclude := wording.exclude_option(assessment):
        click.echo(exclude)  # Not wrapped, so that it can be pasted.
    if comparison:
        output.show(f"\nAgainst {comparison.name}", bold=True)
        if comparison.rows:
            changes = wording.change_cells(comparison)
            output.print_table(wording.CHANGE_HEADERS, changes, numbers=".####.")
        for line in wording.other_changes(comparison):
            output.show(line)
    output.show(f"\n{wording.headline(assessment)}: {wording.summary(assessment)}")


def _print_sizes_of_references(assessment: Assessment) -> None:
    scaled = {
        f"{row.label} on {row.reference.num_gpus}": None
        for row in assessment.rows
        if row.reference and row.reference.num_gpus not in (None, row.gpus)
    }
    if scaled:
        output.show(f"Published at another size: {', '.join(scaled)} GPUs.")
    estimated = [
        f"{row.label} on {row.gpus} ({band[0]:,.0f} to {band[1]:,.0f})"
        for row in assessment.rows
        if row.reference and not row.floor and (band := row.reference.band)
    ]
    if estimated:
        output.show(f"An estimate fails a job only below its band: {', '.join(estimated)}.")


def _print_section(title: str, lines: Iterable[str]) -> None:
    if listed := list(lines):
        output.show(f"\n{title}", bold=True)
        for line in listed[:_MOST_LINES]:
            output.show(line)
        if len(listed) > _MOST_LINES:
            output.show(f"--json and --html have the other {len(listed) - _MOST_LINES}.")
