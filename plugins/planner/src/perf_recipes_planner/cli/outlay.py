"""A budget in words, and as plain data."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs

from perf_recipes_cli import output
from perf_recipes_planner.budgets import SAVED_GB_PER_GPU_SECOND, Assumptions, Budget
from perf_recipes_planner.real_run import SAVE_INTERVAL
from perf_recipes_preflight import own_evaluation_batch

WHAT_THE_RANGE_IS = (
    "The range joins the ends of the speed's band with the ends of the assumptions. "
    "Time in the queue is not counted."
)
ROUNDING = 0.005
"""The most by which `in_short` changes a number, as a share of it."""


class Assumption(NamedTuple):
    name: str
    key: str
    """The cluster profile's key that sets it."""
    value: str
    range: str
    basis: str


def in_short(number: float) -> str:
    """Return three digits and a letter, such as 6.17M."""
    number = float(f"{number:.3g}")
    if number >= 1e15:
        return f"{number:.3g}"
    for letter, size in (("T", 1e12), ("B", 1e9), ("M", 1e6)):
        if number >= size:
            return f"{number / size:g}{letter}"
    return f"{number:,.0f}" if number >= 100 else f"{number:g}"


def in_days(days: float) -> str:
    if days >= 1e6:
        return in_short(days)
    if round(days, 1) >= 100:
        return f"{days:,.0f}"
    if 0 < days < 1e-4:
        return "<0.0001"
    return f"{days:.1f}" if days >= 1 or not days else f"{days:.2g}"


def in_bytes(size: float) -> str:
    power = min(5, max(2, int(math.log10(max(size, 1)) // 3)))
    return f"{in_short(size / 1000**power)} {('MB', 'GB', 'TB', 'PB')[power - 2]}"


def days_with_range(budget: Budget) -> str:
    return "{} ({} to {})".format(*map(in_days, (budget.days, *budget.days_range)))


def cost_with_range(budget: Budget) -> str:
    if budget.cost is None or budget.cost_range is None:
        return ""
    return "{} ({} to {})".format(*map(in_short, (budget.cost, *budget.cost_range)))


def storage(*budgets: Budget) -> str:
    """Give each figure as a range if it differs between the budgets."""
    one = _span([each.checkpoint_bytes for each in budgets], in_bytes)
    total = _span([each.storage_bytes for each in budgets], in_bytes)
    kept = _span([each.kept_checkpoints for each in budgets], "{:,}".format)
    return f"{one} a checkpoint, and {total} for the {kept} kept. One more is there during a save"


def _span(values: Sequence[float], show: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys([show(min(values)), show(max(values))]))


def evaluations(budget: Budget) -> str:
    validation = budget.config.validation
    if not (validation.eval_iters and validation.eval_interval):
        return "none"
    size = f" of {batch:,}" if (batch := own_evaluation_batch(budget.config)) else ""
    return f"{validation.eval_iters:,} batches{size} every {validation.eval_interval:,} steps"


def about_the_interval(budget: Budget) -> str:
    if budget.other_save_interval is None:
        return ""
    interval, days = budget.other_save_interval
    if days < budget.days:
        return f"With {SAVE_INTERVAL}={interval}, it would take {in_days(days)} days."
    return (
        f"This counts on {SAVE_INTERVAL}={budget.save_interval}. With the default of {interval}, "
        f"it would take {in_days(days)} days."
    )


def assumptions_of(assumptions: Assumptions) -> list[Assumption]:
    described = {
        "failures_per_gpu_day": (
            "Failures",
            "a GPU-day",
            "Meta's on 16,384 H100s (arXiv 2407.21783); the range is from arXiv 2410.21680",
        ),
        "restart_minutes": ("Restart", "minutes", "assumed, before the checkpoint loads"),
        "checkpoint_gb_per_second": (
            "File system",
            "GB/s",
            f"BLOOM's; the range is assumed, and at most {SAVED_GB_PER_GPU_SECOND} GB/s a GPU",
        ),
    }
    found = []
    for key, (name, unit, basis) in described.items():
        low, expected, high = sorted(getattr(case, key) for case in assumptions.cases())
        is_given = key in assumptions.given
        span = "" if is_given else f"{low:g} to {high:g}"
        basis = "your cluster profile" if is_given else basis
        found.append(Assumption(name, key, f"{expected:g} {unit}", span, basis))
    return found


def print_budget(budget: Budget, title: str, speed: str = "") -> None:
    parts = budget.days_by_part
    steps = "1 step" if budget.steps == 1 else f"{budget.steps:,} steps"
    output.show(f"\n{title}", bold=True)
    output.print_facts(
        {
            "Days": days_with_range(budget),
            "Cost": cost_with_range(budget),
            "GPU hours": in_short(budget.gpu_hours),
            "Speed": speed,
            "Training": f"{in_days(parts.training)} days: {steps}",
            "Evaluating": f"{in_days(parts.evaluating)} days: {evaluations(budget)}",
            "Saving": f"{in_days(parts.saving)} days: {budget.seconds_per_save:,.0f} s every "
            f"{budget.save_interval:,} steps",
            "Failures": f"{in_days(parts.failing)} days: {budget.failures:,.1f} expected, each "
            "with a restart and lost work",
            "Storage": storage(budget),
        }
    )
    if advice := about_the_interval(budget):
        output.show(advice)
    print_assumptions(budget.assumptions)


def print_assumptions(assumptions: Assumptions) -> None:
    output.show("\nAssumptions, which a cluster profile can set:")
    for each in assumptions_of(assumptions):
        span = f" ({each.range})" if each.range else ""
        output.show(f"  {each.key}: {each.value.split()[0]}{span}: {each.basis}")
    output.show(WHAT_THE_RANGE_IS)


def as_data(budget: Budget | None) -> dict[str, Any]:
    """Return the keys that `--tokens` adds to an estimate."""
    if budget is None:
        return {}
    fields = attrs.asdict(budget, recurse=False)
    del fields["config"], fields["estimate"], fields["measurement"]
    on_top = ["days", "days_range", *(() if budget.cost is None else ("cost", "cost_range"))]
    fast, expected, slow = (case._asdict() for case in budget.assumptions.cases())
    validation, other = budget.config.validation, budget.other_save_interval
    details = fields | {
        "days_by_part": budget.days_by_part._asdict(),
        "other_save_interval": other and {"steps": other[0], "days": other[1]},
        "assumptions": {"expected": expected, "fast": fast, "slow": slow},
        "eval_interval": validation.eval_interval,
        "eval_iters": validation.eval_iters,
        "tokens_per_second_per_gpu": budget.estimate.tokens_per_second_per_gpu,
        "verdict": budget.estimate.verdict,
    }
    return {key: fields[key] for key in on_top} | {"budget": details}
