"""What to say beside the answer to `--days`: its risk of being late, and its price."""

import math

from perf_recipes_planner.budgets import Budget
from perf_recipes_planner.cli import outlay
from perf_recipes_planner.cli.answer import Answer
from perf_recipes_planner.planning import Plan
from perf_recipes_planner.search.space import LARGEST_CLUSTER

_LARGER_CLUSTERS = (1.5, 2)
"""The multiples of the answer's GPUs that are tried for the slow end."""
_NEAR_MISS = 1.25
"""A run that takes up to this many times the days allowed."""
_MUCH_CHEAPER = 0.8


def about_the_deadline(answer: Answer, days: float) -> list[str]:
    """Every other cluster that it names has been planned."""
    budget = answer.budget(answer.first)
    if budget is None:
        return []
    fewest = f"{answer.cluster} are the fewest GPUs whose expected days are at most {days:g}."
    sentences = [f"{fewest} {_about_the_slow_end(answer, budget, days)}"]
    if near_miss := _cheaper_near_miss(answer, budget, days):
        sentences.append(near_miss)
    if answer.pick > 1 and (picked := answer.budget(answer.picked)):
        verdict = "in time" if picked.days <= days else "late"
        sentences[0] = (
            f"Row {answer.pick} is expected to be {verdict}, at {outlay.in_days(picked.days)} "
            f"days. For row 1, {sentences[0]}"
        )
    return sentences


def _about_the_slow_end(answer: Answer, budget: Budget, days: float) -> str:
    slowest = budget.days_range[1]
    if slowest <= days:
        return "The slow end of the range is in time too."
    text = f"That is the middle of the range, not its slow end of {outlay.in_days(slowest)} days."
    gpus, node = answer.found.num_gpus, answer.question.config.cluster.gpus_per_node
    for factor in _LARGER_CLUSTERS:
        size = math.ceil(gpus * factor)
        size = size if size <= node else math.ceil(size / node) * node
        if size > LARGEST_CLUSTER or slowest * gpus / size > days:
            continue
        larger = _budget_of(answer, answer.question.on(size).quiet_answer())
        if larger and larger.days_range[1] <= days:
            return (
                f"{text} With --gpus {size} in place of --days, that end is in time, "
                f"{_share(larger, budget)}."
            )
    return f"{text} A few short runs and --calibration would narrow the range."


def _cheaper_near_miss(answer: Answer, budget: Budget, days: float) -> str:
    if answer.question.batch is None:  # If the batch grows with the GPUs, all sizes cost alike.
        return ""
    later = _budget_of(answer, answer.question.quiet_answer(days=days * _NEAR_MISS))
    if not later or later.gpu_hours > _MUCH_CHEAPER * budget.gpu_hours:
        return ""
    return (
        f"The deadline is expensive: with --gpus {later.estimate.num_gpus} in place of --days, "
        f"the run takes {outlay.in_days(later.days)} days, {_share(later, budget)}."
    )


def _budget_of(answer: Answer, found: Plan) -> Budget | None:
    if not found.candidates or found.candidates[0].support.is_avoidable:
        return None
    return answer.budget(found.candidates[0])


def _share(other: Budget, budget: Budget) -> str:
    return f"for {other.gpu_hours / budget.gpu_hours:.0%} of the cost"
