"""A plot of a run's step time and loss."""

from pathlib import Path

from perf_recipes_cli import output
from perf_recipes_megatron.reporting.record import Report


def draw(report: Report, path: Path) -> None:
    figure = output.new_figure(width_inches=9, height_inches=5.5)
    times, losses = figure.subplots(2, 1, sharex=True, height_ratios=(3, 2))
    steps, measured = report.steps, report.measurement
    times.plot([s.iteration for s in steps], [s.seconds for s in steps], ".-", label="measured")
    loss_at = {step.iteration: step.loss for step in steps if step.loss is not None}
    losses.plot(list(loss_at), list(loss_at.values()), ".-")
    if measured:
        first, last = measured.window[0].iteration, measured.window[-1].iteration
        for axes in (times, losses):
            axes.axvspan(first - 0.5, last + 0.5, color="tab:green", alpha=0.15, label="window")
        # The first step is many times slower, and would flatten the rest.
        times.set_ylim(0, 2 * measured.step_seconds * max(1, report.ratio or 1))
    if measured and report.reference and report.ratio:
        seconds = measured.mean_step_seconds * report.ratio
        label = f"{report.reference.kind}: {seconds:.2f} s"
        times.axhline(seconds, color="tab:red", linestyle="--", label=label)
    times.set(ylabel="step time (s)", title=output.as_title(report.config.origin or "training run"))
    times.legend(loc="lower left")
    losses.set(xlabel="iteration", ylabel="loss")
    output.save_figure(figure, path)
