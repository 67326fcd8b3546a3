"""A run's report as one page, with plots of the whole run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from perf_recipes_cli import Curve, Marks, Page, Plot, output
from perf_recipes_megatron.launching.job import summary
from perf_recipes_megatron.reporting.curve import Series
from perf_recipes_megatron.reporting.facts import (
    gate_sentence,
    run_facts,
    shown_speedups,
    speedups_caveat,
)
from perf_recipes_megatron.reporting.health import loss_spikes
from perf_recipes_megatron.reporting.record import STILL_GOING, Report

_SETTLED_SHARE = 0.95
_POINTS_OF_A_LONG_RUN = 1000


def write_page(report: Report, path: Path) -> None:
    config = report.config
    page = Page(
        f"Run report: {config.origin or config.model.name or 'training run'}",
        f"{summary(config)}; {output.describe_layout(config)}",
    )
    _add_verdict(page, report)
    page.facts(run_facts(report))
    if report.problems:
        page.heading("Problems")
        page.problems(report.problems)
    if speedups := shown_speedups(report):
        page.heading("What would make it faster")
        page.paragraph(output.describe_speedups(speedups))
        page.table(output.SPEEDUP_HEADERS, output.speedup_rows(speedups), numbers="#")
        if caveat := speedups_caveat(report):
            page.paragraph(caveat)
    if report.curves.losses.values or report.steps:
        page.heading("The whole run")
        for plot in _plots(report):
            page.plot(plot)
    _add_failed_attempts(page, report)
    page.save(path)


def _add_verdict(page: Page, report: Report) -> None:
    if report.status == "failed":
        state = f"The run has failed: {report.ending}"
    elif report.status == "finished":
        state = "The run has finished"
    elif report.ending == STILL_GOING:
        state = "The run seems to be going"
    else:
        state = "The run has not finished"
    warnings = sum(not problem.is_error for problem in report.problems)
    detail = (
        f"There {'is' if warnings == 1 else 'are'} {output.counted(warnings, 'warning')} below."
    )
    detail = detail if warnings else ""
    if gate := gate_sentence(report):
        page.verdict(gate, "good" if report.ok else "bad", f"{state}. {detail}")
    elif report.ok:
        page.verdict(state, "doubtful" if warnings else "good", detail)
    else:
        page.verdict(state, "bad", detail)


def _add_failed_attempts(page: Page, report: Report) -> None:
    rows = [
        (
            number,
            attempt.last_iteration or "none",
            attempt.ending,
            attempt.host or "",
            attempt.quote,
        )
        for number, attempt in enumerate(report.attempts, start=1)
        if attempt.quote
    ]
    if rows and len(report.attempts) > 1:
        page.heading("Attempts that failed")
        page.table(("Attempt", "Last step", "Ending", "Host", "The log says"), rows, numbers="##")


def _plots(report: Report) -> Iterator[Plot]:
    curves = report.curves
    starts = [attempt.first_iteration for attempt in report.attempts if attempt.first_iteration]
    marks = (
        Marks("restart", starts[1:]),
        Marks("loss spike", [spike.iteration for spike in loss_spikes(curves.losses)]),
        Marks("slowdown", [report.slowed_at] if report.slowed_at else []),
    )
    times = curves.step_seconds
    if not times.values:  # Only rank 0's lines are there.
        times = Series()
        for step in report.steps:
            times.add(step.iteration, step.seconds)
    ends = [*starts, *times.iterations[:1], *times.iterations[-1:]]
    x_range = (min(ends), max(ends)) if ends else None

    def plot(
        title: str, shown: Sequence[Curve], y_range: tuple[float, float] | None = None
    ) -> Plot:
        return Plot(title, "iteration", shown, marks, x_range, y_range)

    losses = [
        Curve("training", curves.losses.iterations, curves.losses.values),
        Curve(
            "validation",
            curves.validation_losses.iterations,
            curves.validation_losses.values,
            "line and dots",
        ),
    ]
    yield plot("Loss", losses)
    if len(curves.losses.values) >= _POINTS_OF_A_LONG_RUN:
        # The fall of the first steps flattens all that follows.
        since = curves.losses.iterations[-1] // 10
        later = sorted(curves.losses.since(since))
        validation = curves.validation_losses.since(since)
        low, high = min([later[0], *validation]), max([later[-len(later) // 100], *validation])
        if high - low < (max(curves.losses.values) - low) / 3:
            yield plot("Loss, enlarged", losses, (0.99 * low, 1.01 * high))
    if times.values:
        shown = [Curve("measured", times.iterations, times.values), *_reference_time(report)]
        top = max(_usual_top(curve.ys) for curve in shown)
        yield plot(_with_cut("Step time, s", times, top), shown, (0, top))
    if (norms := curves.gradient_norms).values:
        top = _usual_top(norms.values, room=4)
        shown = [Curve("", norms.iterations, norms.values)]
        yield plot(_with_cut("Gradient norm", norms, top), shown, (0, top))
    rates = curves.learning_rates
    yield plot(
        "Learning rate",
        [Curve("", rates.iterations, rates.values)],
        (0, 1.1 * max(rates.values, default=0)),
    )


def _reference_time(report: Report) -> list[Curve]:
    """Return the step time at the reference's speed, over the steps that are judged by it."""
    if not (report.measurement and report.reference and report.ratio):
        return []
    seconds = report.measurement.mean_step_seconds * report.ratio
    span = (report.steps[0].iteration, report.steps[-1].iteration)
    return [Curve(report.reference.kind, span, (seconds, seconds), "dashed")]


def _usual_top(values: Sequence[float], room: float = 2) -> float:
    """Return the top of an axis that a few huge values do not flatten."""
    usual = sorted(values)[int(_SETTLED_SHARE * (len(values) - 1))]
    return min(1.15 * max(values), room * usual) or 1


def _with_cut(title: str, series: Series, top: float) -> str:
    highest = max(series.values)
    return f"{title} (cut off; the highest is {highest:.4g})" if highest > top else title
