"""Plans in the terminal, and as plain data."""

from collections.abc import Sequence
from typing import Any

import click

from perf_recipes_cli import output
from perf_recipes_planner.budgets import Budget
from perf_recipes_planner.cli import caveats, display, outlay
from perf_recipes_planner.cli.answer import Answer, evidence_of, measured_speed
from perf_recipes_planner.planning import Candidate


def print_ranking(answer: Answer, title: str) -> None:
    """Print one cluster's layouts, and the budget of the one that is picked."""

    def row(label: object, candidate: Candidate) -> list[object]:
        result, budget = candidate.estimate, answer.budget(candidate)
        return [
            label,
            output.describe_layout(candidate.config),
            output.describe_saver(candidate.config),
            f"{result.tokens_per_second_per_gpu:,.0f}",
            measured_speed(candidate),
            f"{result.step_seconds:,.1f}",
            f"{result.model_tflops_per_gpu:,.0f}",
            f"{result.peak_reserved_bytes / display.GIB:.0f}",
            result.verdict,
            evidence_of(candidate),
            *([outlay.in_days(budget.days)] if budget else []),
            *([outlay.in_short(budget.cost)] if budget and budget.cost is not None else []),
        ]

    found = answer.found
    output.show(f"{title}: the best of {found.evaluated:,} layouts", bold=True)
    output.show(display.band(answer.first.estimate) + "\n")
    rows = [row(rank, candidate) for rank, candidate in enumerate(found.candidates, 1)]
    if found.own and not answer.own_row():
        rows.append(row("own", found.own))
    measured = _name_of_measured([answer])
    headers = ["", "layout", "recompute", "tokens/s/GPU", measured, "step s", "TFLOP/s", "GiB"]
    headers += ["memory", "evidence", "days", "cost"]
    optional = ["TFLOP/s", "GiB", "step s"]
    for header, usual in (("memory", "fits"), (measured, "-")):
        if all(cells[headers.index(header)] == usual for cells in rows):
            optional.append(header)
    if answer.question.tokens:
        optional.append("recompute")
    output.print_table(headers[: len(rows[0])], rows, numbers="...#####..##", optional=optional)
    output.show()
    if answer.question.has_recipe and not found.own:
        output.show("The config's own layout cannot run on this cluster.")
    for sentence in caveats.of_the_rows(answer):
        output.show(sentence)
    if command := answer.sweep_command():
        output.show(answer.about_the_sweep())
        _print_command(command)
    pick, picked = answer.pick, answer.picked
    if budget := answer.budget(picked):
        tokens = outlay.in_short(budget.tokens)
        outlay.print_budget(budget, f"Row {pick}, as a real run of {tokens} tokens")
    for warning in caveats.of_a_layout(answer, picked):
        output.show(f"\nCaveat on row {pick}: {warning}")


def print_comparison(answers: Sequence[Answer], title: str) -> None:
    """Print the first layout of each cluster."""
    planned = [answer for answer in answers if answer.found.candidates]
    budgets = [answer.budget(answer.first) for answer in planned]
    output.show(title, bold=True)
    output.show("Estimates, not measurements. The speed's band holds nine runs in ten.\n")
    rows = [
        [
            rank,
            answer.cluster,
            output.describe_layout(answer.first.config),
            answer.found.global_batch_size,
            f"{answer.first.estimate.tokens_per_second_per_gpu:,.0f}",
            display.speed_error(answer.first.estimate).removeprefix("+/-"),
            measured_speed(answer.first),
            evidence_of(answer.first),
        ]
        for rank, answer in enumerate(planned, 1)
    ]
    measured = _name_of_measured(planned)
    headers = ["", "cluster", "layout", "batch", "tokens/s/GPU", "+/-", measured, "evidence"]
    has_runs = any(measured_speed(answer.first) != "-" for answer in planned)
    optional = ["batch", "+/-"] if has_runs else [measured, "batch", "+/-"]
    output.print_table(headers, rows, numbers="...####", optional=optional)
    for caveat in caveats.of_the_estimates(planned):
        output.show(caveat)
    for answer in planned:
        if gamble := caveats.about_a_gamble(answer):
            output.show(f"{answer.cluster}: {gamble} To settle it:")
            _print_command(answer.sweep_command())
    for answer in answers:
        if not answer.found.candidates:
            output.show(f"\n{answer.gpu}: {answer.found.reason}")
    _print_budgets(planned, [budget for budget in budgets if budget])
    for answer in planned:
        for warning in caveats.of_a_layout(answer, answer.first):
            output.show(f"\nCaveat on {answer.cluster}: {warning}")


def _print_budgets(answers: Sequence[Answer], budgets: Sequence[Budget]) -> None:
    if not budgets:
        return
    output.show(f"\nAs a real run of {outlay.in_short(budgets[0].tokens)} tokens", bold=True)
    rows = [
        [
            rank,
            answer.cluster,
            outlay.days_with_range(budget),
            outlay.cost_with_range(budget),
            f"{budget.failures:,.1f}",
            f"{budget.save_interval:,}",
        ]
        for rank, (answer, budget) in enumerate(zip(answers, budgets, strict=True), 1)
    ]
    cost = "" if budgets[0].cost is None else "cost"
    headers = ["", "cluster", "days", cost, "failures", "saves every"]
    output.print_table(headers, rows, numbers="..####", optional=("failures",))
    output.show(f"Evaluations: {outlay.evaluations(budgets[0])}.")
    output.show(f"Storage: {outlay.storage(*budgets)}.")
    for answer, budget in zip(answers, budgets, strict=True):
        if advice := outlay.about_the_interval(budget):
            output.show(f"{answer.cluster}: {advice}")
    outlay.print_assumptions(budgets[0].assumptions)


def _name_of_measured(answers: Sequence[Answer]) -> str:
    """Return the header of the measured speeds. With a calibration, some may be the user's."""
    return "measured" if any(answer.question.calibration for answer in answers) else "published"


def _print_command(words: Sequence[str]) -> None:
    """Break a long command as a shell would take it, so that it can be copied."""
    lines, room = [f"  {words[0]}"], output.console().width - len(" \\")
    for word in words[1:]:
        if len(f"{lines[-1]} {word}") > room:
            lines.append(f"    {word}")
        else:
            lines[-1] += f" {word}"
    click.echo(" \\\n".join(lines))


def as_data(answer: Answer) -> dict[str, Any]:
    def describe(candidate: Candidate) -> dict[str, Any]:
        support = candidate.support
        return {
            "layout": output.describe_layout(candidate.config),
            "evidence": support.level,
            "measurement": support.measurement and support.measurement._asdict(),
            "measured_with_other_recompute": support.has_other_recompute,
            "is_gamble": candidate.is_gamble,
            "risks": list(support.risks),
            "caveats": caveats.of_a_layout(answer, candidate),
            "estimate": display.as_data(candidate.estimate)
            | outlay.as_data(answer.budget(candidate)),
            "config": answer.to_save(candidate.config).to_dict(),
        }

    found = answer.found
    return {
        "gpu": answer.gpu,
        "num_gpus": found.num_gpus,
        "global_batch_size": found.global_batch_size,
        "evaluated": found.evaluated,
        "candidates": [describe(candidate) for candidate in found.candidates],
        "own": found.own and describe(found.own),
        "sweep": " ".join(answer.sweep_command()),
        "reason": found.reason,
    }
