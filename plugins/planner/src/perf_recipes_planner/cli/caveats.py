"""What a reader must know before relying on a plan's or a budget's figures."""

from collections.abc import Iterator, Sequence

from perf_recipes import ConfigContainer
from perf_recipes_cli import output
from perf_recipes_planner.budgets import Budget
from perf_recipes_planner.candidates import CLEAR_GAIN, NOTABLE_GAIN, Candidate, gain
from perf_recipes_planner.cli import display, outlay
from perf_recipes_planner.cli.answer import Answer
from perf_recipes_planner.estimates import Estimate
from perf_recipes_planner.evidence import SLOW_SHARE, contradicts, proven_speed
from perf_recipes_planner.measurements import Measurement, switches_of
from perf_recipes_preflight import KEYS, is_real_run

_MOST_TOKENS_A_STEP = 2**26
"""The batch of a model of 671B parameters grew to 63M tokens (arXiv 2412.19437)."""
_USUAL_TOKENS_A_STEP = 2**24
"""That of a dense model of 405B grew to this (arXiv 2407.21783)."""
_OF_THE_FIRST = {
    "current": "keeps the parallel sizes that the run has now",
    "recipe": "is the recipe's own layout, which has no published result as it is",
    "none": "has not been measured",
}


def of_the_rows(answer: Answer) -> Iterator[str]:
    """Yield a sentence for the first row, for each measured one, and for each gamble."""
    first = answer.first
    if row := answer.own_row():
        yield f"Row {row} is the config's own layout."
    else:
        yield from _about_the_own_layout_retuned(answer)
    if first.is_gamble:
        yield f"Row 1 is a gamble: {_unsupported(first)}."
    elif first.support.level == "similar":
        yield f"Row 1 {what_is_similar(first)}."
    elif standing := _OF_THE_FIRST.get(first.support.level):
        yield f"Row 1 {standing}."
    for row, candidate in enumerate(answer.found.candidates, 1):
        if measured := how_it_ran(candidate):
            yield f"Row {row} was {measured}."
        if candidate.is_gamble and row > 1:
            yield f"Row {row} is a gamble: {_why_a_gamble(candidate, first)}."
    own = answer.found.own
    described = [(row.support.measurement, row.support.level) for row in answer.found.candidates]
    is_new = own and (own.support.measurement, own.support.level) not in described
    if own and is_new and (measured := how_it_ran(own)):
        yield f"The config's own layout was {measured}."


def _about_the_own_layout_retuned(answer: Answer) -> Iterator[str]:
    """The table does not show the switches, so such a row would look like the config's own."""
    if (own := answer.found.own) is None:
        return
    layout, own_switches = output.describe_layout(own.config), switches_of(own.config).values()
    for row, candidate in enumerate(answer.found.candidates, 1):
        new = [each for each in switches_of(candidate.config).values() if each not in own_switches]
        if new and output.describe_layout(candidate.config) == layout:
            yield f"Row {row} is the config's own layout, with {', '.join(new)}."


def of_the_estimates(answers: Sequence[Answer]) -> list[str]:
    """Return what weakens the estimates of these clusters or their comparison, each thing once."""
    estimates = [answer.picked.estimate for answer in answers]
    found = [estimate.provisional for estimate in estimates if estimate.provisional]
    for gpu in dict.fromkeys(answer.gpu for answer in answers):
        on_gpu = (answer.picked.estimate for answer in answers if answer.gpu == gpu)
        if thin := "; ".join(dict.fromkeys(t for each in on_gpu for t in each.uncalibrated)):
            found.append(f"On {gpu}, few or no runs cover these, so the range is wider: {thin}.")
    batches = sorted({answer.found.global_batch_size for answer in answers})
    if len(batches) > 1:
        found.append(
            f"The global batch differs between the options, from {batches[0]:,} to "
            f"{batches[-1]:,} sequences, so they do not train alike. To keep one, give "
            f"{KEYS['global_batch']}=N."
        )
    found += [remark for estimate in estimates for remark in estimate.remarks]
    if unaccounted := dict.fromkeys(key for each in estimates for key in each.unaccounted):
        found.append(f"Not accounted for, so they may be wrong: {', '.join(unaccounted)}.")
    return list(dict.fromkeys(found))


def of_a_layout(answer: Answer, candidate: Candidate) -> list[str]:
    """Return the warnings on one row's speed, and on its budget if it has one."""
    found = [claim] if (claim := claimed_gain(answer, candidate)) else []
    if tight := _about_a_faster_own_layout(answer, candidate):
        found.append(tight)
    run = candidate.support.measurement
    if budget := answer.budget(candidate):
        found += of_a_budget(budget)
    elif contradiction := _contradiction(run, candidate.config, candidate.estimate):
        found.append(f"This layout {contradiction}")
    return found


def _about_a_faster_own_layout(answer: Answer, candidate: Candidate) -> str:
    own = answer.found.own
    if not own or answer.own_row() or own.estimate.verdict != "tight" or gain(own, candidate) <= 0:
        return ""
    days = f", at {outlay.in_days(budget.days)} days" if (budget := answer.budget(own)) else ""
    return (
        f"The config's own layout is estimated {_percent(gain(own, candidate))} faster{days}, but "
        "its memory is tight. If a few steps show that it fits, use it."
    )


def of_a_budget(budget: Budget) -> list[str]:
    found = []
    if contradiction := _contradiction(budget.measurement, budget.config, budget.estimate):
        as_measured = at_the_measured_speed(budget)
        found.append(f"This layout {contradiction} {as_measured} The range allows for that.")
    batch, length = budget.config.train.global_batch_size, budget.config.model.seq_length
    if batch * length > budget.tokens * (1 + outlay.ROUNDING):
        found.append(
            f"One step takes {outlay.in_short(batch * length)} tokens, which is more than all "
            f"{outlay.in_short(budget.tokens)}, so the budget is of that one step. For so few "
            f"tokens, lower {KEYS['global_batch']}."
        )
    if batch * length > _MOST_TOKENS_A_STEP:
        found.append(
            f"A batch of {batch:,} sequences is {outlay.in_short(batch * length)} tokens a step, "
            "so the model may learn less from its tokens. Large published models trained with 16M "
            "to 63M. Give the batch that you would train with, such as "
            f"{KEYS['global_batch']}={max(1, _USUAL_TOKENS_A_STEP // length)}. It may cost more."
        )
    return found


def is_contradicted(budget: Budget) -> bool:
    run = budget.measurement
    return bool(run and contradicts(run, budget.config, budget.estimate))


def at_the_measured_speed(budget: Budget) -> str:
    if (days := budget.days_at_measured_speed) is None:
        return ""
    spent = outlay.in_short((budget.cost or budget.gpu_hours) * days / budget.days)
    unit = "" if budget.cost else " GPU hours"
    return f"At the measured speed, it takes {outlay.in_days(days)} days, for {spent}{unit}."


def claimed_gain(answer: Answer, candidate: Candidate) -> str:
    """Say so if the figures count on a layout's gain over the best measured one."""
    measured = answer.found.best_measured
    if not measured or candidate.support.is_measured or (claim := gain(candidate, measured)) <= 0:
        return ""
    layout = f"the best measured layout, {output.describe_layout(measured.config)}"
    proven = proven_speed(measured.support, measured.config, measured.estimate)
    if proven >= candidate.estimate.tokens_per_second_per_gpu:
        return f"Count on no gain over {layout}: it was {how_it_ran(measured)}."
    text = (
        f"These figures count on an estimated gain of {_percent(claim)} over {layout}. About three "
        f"quarters of such a gain is usually realised. That layout was {how_it_ran(measured)}."
    )
    if budget := answer.budget(measured):
        cost = outlay.cost_with_range(budget) or f"{outlay.in_short(budget.gpu_hours)} GPU hours"
        text += f" It is estimated to take {outlay.days_with_range(budget)} days, for {cost}."
    run = measured.support.measurement
    if contradiction := _contradiction(run, measured.config, measured.estimate):
        text += f" It {contradiction}"
    if budget and run and (contradiction or not run.is_easier_than(measured.config)):
        text += f" {at_the_measured_speed(budget)}"
    return text


def about_a_gamble(answer: Answer) -> str:
    """Say so if the picked layout is a gamble, or if a gamble is estimated to be clearly faster."""
    for candidate in (answer.picked, *answer.found.candidates[:2]):
        matters = candidate is answer.picked or gain(candidate, answer.picked) >= CLEAR_GAIN
        if candidate.is_gamble and matters:
            layout = output.describe_layout(candidate.config)
            return f"{layout} is a gamble: {_why_a_gamble(candidate, answer.first)}."
    return ""


def what_is_similar(candidate: Candidate) -> str:
    other = candidate.support.other_model
    model = f"{other}, which has the same shape," if other else "this model"
    return f"has not been measured, but {model} has run with its TP, PP, CP and EP"


def how_it_ran(candidate: Candidate) -> str:
    """Say how fast a layout ran, if it has, and how that run differs from the candidate."""
    config, run = candidate.config, candidate.support.measurement
    if run is None:
        return ""
    text = "measured"
    if candidate.support.has_other_recompute:
        text += " only with another recompute,"
    text += f" at {run.tokens_per_second_per_gpu:,.0f} tokens/s a GPU on {run.num_gpus} GPUs"
    if run.batch_ratio(config.cluster.num_gpus, config.train.global_batch_size) != 1:
        text += f" at a batch of {run.global_batch}"
    if run.is_easier_than(config):
        text += ", as a benchmark with the experts forced into balance"
    if switches := run.other_switches(config):
        text += f", with other switches: {', '.join(switches)}"
    if candidate.support.level == "slow":
        text += f", which is below {SLOW_SHARE:.0%} of this model's fastest run on this GPU type"
    text += f" ({run.source})"
    if run.is_easier_than(config):
        speed = candidate.estimate.tokens_per_second_per_gpu
        text += f". The estimate of {speed:,.0f} is for real routing"
    return text


def _contradiction(run: Measurement | None, config: ConfigContainer, result: Estimate) -> str:
    """Return a sentence that lacks its subject, the layout, or nothing."""
    if not (run and contradicts(run, config, result)):
        return ""
    speed = f"was measured at {run.tokens_per_second_per_gpu:,.0f} tokens/s a GPU"
    if run.other_switches(config):
        speed += ", with other switches"
    estimated = f"{result.tokens_per_second_per_gpu:,.0f}"
    if run.is_easier_than(config):
        return (
            f"{speed}, as a benchmark in forced balance. Real routing is usually slower than "
            f"that, so its estimate of {estimated} may be too high."
        )
    band = f"{estimated} {display.speed_error(result)}"
    return f"{speed}. That is outside the estimate's band, {band}."


def _why_a_gamble(candidate: Candidate, first: Candidate) -> str:
    claim = gain(candidate, first)
    if claim < NOTABLE_GAIN:
        return _unsupported(candidate)
    doubt = f"a gain below {CLEAR_GAIN:.0%} often fails to appear"
    if claim >= CLEAR_GAIN and (run := first.support.measurement):
        doubt = f"the first layout was measured at {run.tokens_per_second_per_gpu:,.0f} tokens/s"
    return f"it is estimated {_percent(claim)} faster, but {_unsupported(candidate) or doubt}"


def _unsupported(candidate: Candidate) -> str:
    risks = " or ".join(candidate.support.risks)
    text = risks and f"too few measured runs support {risks}"
    config = candidate.config
    if text and config.ddp.use_megatron_fsdp and is_real_run(config):
        text += ". FSDP's checkpoints cannot be exported"
    return text


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.005 else "under 1%"
