"""`plan --html`: the page for a budget meeting."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from perf_recipes_cli import Badge, Curve, Marks, Page, Plot, output
from perf_recipes_planner.budgets import Budget
from perf_recipes_planner.cli import caveats, display, outlay
from perf_recipes_planner.cli.answer import Answer, evidence_of, measured_speed
from perf_recipes_planner.cli.outlay import in_days, in_short
from perf_recipes_planner.real_run import STAND_IN

_ROOM_ABOVE = 1.08
_MEANING_OF_EVIDENCE = {
    "current": "the run already has these parallel sizes",
    "measured": "this model has run in this layout on this GPU type",
    "recipe": "the layout is a tuned recipe's, which has no published result as it is",
    "similar": "this model, or one of its shape, has run in a layout much like this one",
    "none": "the layout has not been measured",
    "slow": "the layout has been measured, and another was much faster",
    "gamble": "too few measured runs support the layout",
}


class _Option(NamedTuple):
    answer: Answer
    budget: Budget

    @property
    def outlay(self) -> float:
        """The cost or, without a price, the GPU hours."""
        return self.budget.gpu_hours if self.budget.cost is None else self.budget.cost

    @property
    def outlay_range(self) -> tuple[float, float]:
        fewest, most = (self.outlay * days / self.budget.days for days in self.budget.days_range)
        return fewest, most

    def summary(self) -> str:
        budget = self.budget
        what = "{} GPU hours" if budget.cost is None else "a cost of {}"
        return f"about {in_days(budget.days)} days and {what.format(in_short(self.outlay))}"


def write_page(
    answers: Sequence[Answer], deadline: float | None, notes: Sequence[str], path: Path
) -> None:
    """`deadline` is the value of `--days`. At least one of the answers has a candidate."""
    planned = [answer for answer in answers if answer.found.candidates]
    budgets = (answer.budget(answer.picked) for answer in planned)
    options = [_Option(*pair) for pair in zip(planned, filter(None, budgets), strict=True)]
    cheapest = min(options, key=lambda option: option.outlay)
    config, tokens = cheapest.budget.config, in_short(cheapest.budget.tokens)
    page = Page(
        f"Budget for {config.model.name}: {tokens} tokens",
        f"{in_short(cheapest.budget.estimate.parameters)} parameters, {config.task}, "
        f"{config.mixed_precision.name}, sequences of {config.model.seq_length:,} tokens. "
        "Every figure is an estimate, unless it says that it was measured.",
    )
    _add_answer(page, options, cheapest)
    for note in notes:
        page.paragraph(note)
    _add_options(page, options)
    _add_caveats(page, answers, planned)
    page.heading("Time and cost")
    for plot in _plots(options, cheapest, deadline):
        page.plot(plot)
    _add_parts(page, options)
    _add_assumptions(page, options)
    _add_layouts(page, planned)
    page.save(path)
    output.say(f"Wrote {path}")


def _add_answer(page: Page, options: list[_Option], cheapest: _Option) -> None:
    budget, layout = cheapest.budget, cheapest.answer.picked
    is_priced = budget.cost is not None
    days = "{} to {} days".format(*map(in_days, budget.days_range))
    span = "{} to {}".format(*map(in_short, cheapest.outlay_range))
    sentences = [f"The range is {days}, and {span}{'' if is_priced else ' GPU hours'}."]
    if len(options) > 1:
        least = "costs least" if is_priced else "takes the fewest GPU hours"
        sentences.append(f"Of the {len(options)} options, this one {least}.")
    fastest = min(options, key=lambda option: option.budget.days)
    if fastest is not cheapest:
        sentences.append(f"The fastest is {fastest.answer.cluster}: {fastest.summary()}.")
    overlapping = dict.fromkeys(
        option.answer.gpu
        for option in options
        if option.answer.gpu != cheapest.answer.gpu
        and option.outlay_range[0] < cheapest.outlay_range[1]
    )
    if overlapping and is_priced:
        sentences.append(f"Within its range, {' or '.join(overlapping)} could cost less.")
    if (answer := cheapest.answer).pick > 1 and (first := answer.budget(answer.first)):
        sentences.append(
            f"This is row {answer.pick} of the plan, picked over the recommended layout, which "
            f"takes {_Option(answer, first).summary()}."
        )
    if layout.is_gamble:
        sentences.append("Its layout is a gamble: see the caveats.")
    if claim := caveats.claimed_gain(cheapest.answer, layout):
        sentences.append(claim)
    if caveats.is_contradicted(budget):
        as_measured = caveats.at_the_measured_speed(budget)
        sentences.append(f"A run of its layout contradicts the estimate. {as_measured}")
    if warnings := caveats.of_a_budget(budget):
        sentences.append("Read the caveats before you rely on it.")
    if layout.estimate.provisional:
        sentences.append(layout.estimate.provisional)
    is_doubtful = layout.is_gamble or layout.estimate.provisional or warnings
    headline = f"{cheapest.answer.cluster}: {cheapest.summary()}"
    page.verdict(headline, "doubtful" if is_doubtful else "neutral", " ".join(sentences))


def _add_options(page: Page, options: list[_Option]) -> None:
    headers = ["Cluster", "Days", "Range", "GPU hours"]
    if is_priced := options[0].budget.cost is not None:
        headers += ["Price a GPU hour", "Cost", "Range"]
    rows = []
    for option in options:
        answer, budget = option
        days = " to ".join(map(in_days, budget.days_range))
        cells: list[object] = [answer.cluster, in_days(budget.days), days]
        cells.append(in_short(budget.gpu_hours))
        if is_priced:
            costs = " to ".join(map(in_short, option.outlay_range))
            cells += [f"{answer.price:g}", in_short(option.outlay), costs]
        rows.append([*cells, _badge(option)])
    page.table([*headers, "Evidence"], rows, numbers="." + "#" * (len(headers) - 1))
    words = dict.fromkeys(evidence_of(option.answer.picked) for option in options)
    page.paragraph(" ".join(f'"{w.capitalize()}": {_MEANING_OF_EVIDENCE[w]}.' for w in words))
    page.paragraph(f"Storage: {outlay.storage(*(option.budget for option in options))}.")


def _badge(option: _Option) -> Badge:
    word = evidence_of(option.answer.picked)
    if caveats.is_contradicted(option.budget) and (days := option.budget.days_at_measured_speed):
        return Badge(f"{word}; {in_days(days)} days at that run's speed", "doubtful")
    if word == "measured":
        return Badge(word, "good")
    return Badge(word, "bad" if word in ("gamble", "slow") else "neutral")


def _add_caveats(page: Page, answers: Sequence[Answer], planned: list[Answer]) -> None:
    page.heading("Caveats")
    estimates = sorted((answer.picked.estimate for answer in planned), key=lambda e: e.speed_error)
    bands = dict.fromkeys(map(display.speed_error, (estimates[0], estimates[-1])))
    band = ", or for some options ".join(bands)
    calibrated = dict.fromkeys(
        answer.gpu for answer in planned if answer.picked.estimate.calibrated_on
    )
    basis = "No run on your own cluster has corrected it; a few short ones would narrow the range."
    if calibrated:
        basis = f"On {' and '.join(calibrated)}, your own runs have corrected it."
    page.paragraph(f"The speed comes from a model, and may be off by {band}. {basis}")
    for caveat in caveats.of_the_estimates(planned):
        page.paragraph(caveat)
    for answer in planned:
        for warning in caveats.of_a_layout(answer, answer.picked):
            page.paragraph(f"{answer.cluster}: {warning}")
    for answer in answers:
        if not answer.found.candidates:
            page.paragraph(f"{answer.gpu}: {answer.found.reason}")
        elif answer.picked.is_gamble:
            page.paragraph(f"{answer.cluster}: {caveats.about_a_gamble(answer)}")
    if any(caveats.about_a_gamble(each) and not each.picked.is_gamble for each in planned):
        page.paragraph(
            "Bolder layouts might be faster, but are gambles, and are not budgeted here. "
            "The last section says how to measure them."
        )


def _plots(options: list[_Option], cheapest: _Option, deadline: float | None) -> Iterator[Plot]:
    if len(options) > len({option.answer.gpu for option in options}):
        yield _by_size("Days", options, lambda each: (each.budget.days, *each.budget.days_range))
        title = "GPU hours" if cheapest.budget.cost is None else "Cost"
        yield _by_size(title, options, lambda each: (each.outlay, *each.outlay_range))
        return
    budget = cheapest.budget
    tokens = [0, budget.tokens]
    curves = [Curve(each.answer.cluster, [0, each.budget.days], tokens) for each in options]
    curves += [
        Curve(f"{end} end of {cheapest.answer.cluster}", [0, days], tokens, "dashed")
        for end, days in zip(("fast", "slow"), budget.days_range, strict=True)
    ]
    marks = [Marks("deadline", [deadline])] if deadline else []
    last_day = max(deadline or 0, *(curve.xs[-1] for curve in curves))
    yield Plot("Tokens trained", "days", curves, marks, x_range=(0, last_day))


def _by_size(
    title: str, options: list[_Option], values: Callable[[_Option], tuple[float, float, float]]
) -> Plot:
    """`values` gives the expected value, and those at the fast end and at the slow end."""
    gpus = list(dict.fromkeys(option.answer.gpu for option in options))
    curves = []
    for gpu in gpus:
        own = [option for option in options if option.answer.gpu == gpu]
        sizes = [option.answer.found.num_gpus for option in own]
        expected, fast, slow = zip(*map(values, own), strict=True)
        curves.append(Curve(gpu, sizes, expected, "line and dots"))
        if len(gpus) == 1:  # With several types, the ranges would hide the comparison.
            curves += [Curve("slow end", sizes, slow, "dashed")]
            curves += [Curve("fast end", sizes, fast, "dashed")]
    highest = max(max(curve.ys) for curve in curves)
    ticks = sorted({size for curve in curves for size in curve.xs})
    return Plot(title, "GPUs", curves, y_range=(0, highest * _ROOM_ABOVE), x_ticks=ticks)


def _add_parts(page: Page, options: list[_Option]) -> None:
    page.heading("Where the days go")
    rows = [
        [
            answer.cluster,
            *map(in_days, budget.days_by_part),
            f"{budget.failures:,.1f}",
            f"{budget.save_interval:,} steps",
            f"{budget.seconds_per_save:,.0f} s",
        ]
        for answer, budget in options
    ]
    headers = ["Cluster", "Training", "Evaluating", "Saving", "Lost to failures"]
    page.table([*headers, "Failures", "Saves every", "One save"], rows, numbers=".#######")
    for answer, budget in options:
        if advice := outlay.about_the_interval(budget):
            page.paragraph(f"{answer.cluster}: {advice}")


def _add_assumptions(page: Page, options: list[_Option]) -> None:
    page.heading("Assumptions")
    budget = options[0].budget
    rows = [
        (each.name, each.value, each.range, each.basis)
        for each in outlay.assumptions_of(budget.assumptions)
    ]
    rows.append(("Evaluations", outlay.evaluations(budget), "", "the run's config"))
    page.table(["", "Expected", "Range", "Basis"], rows)
    page.paragraph(
        "The speed is a real run's, without the shortcuts of a benchmark. Each failure costs a "
        f"restart and the work since the last save. {outlay.WHAT_THE_RANGE_IS} A cost covers "
        "the GPUs alone, in the currency of their price."
    )


def _add_layouts(page: Page, planned: list[Answer]) -> None:
    page.heading("Layouts, for the engineers")
    rows = [
        [
            answer.cluster,
            output.describe_layout(answer.picked.config),
            output.describe_saver(answer.picked.config),
            f"{answer.found.global_batch_size:,}",
            f"{answer.picked.estimate.tokens_per_second_per_gpu:,.0f}",
            measured_speed(answer.picked),
        ]
        for answer in planned
    ]
    headers = ["Cluster", "Layout", "Recompute", "Batch", "Tokens/s/GPU", "Measured"]
    page.table(headers, rows, numbers="...###")
    for answer in planned:
        if measured := caveats.how_it_ran(answer.picked):
            page.paragraph(f"{answer.cluster}: the layout was {measured}.")
        elif answer.picked.support.level == "similar":
            page.paragraph(
                f"{answer.cluster}: the layout {caveats.what_is_similar(answer.picked)}."
            )
        if gamble := caveats.about_a_gamble(answer):
            data = f", with your own for {STAND_IN}" if answer.question.benchmark else ""
            page.paragraph(f"{answer.cluster}: {gamble} This settles it{data}:")
            page.code(" ".join(answer.sweep_command()))
