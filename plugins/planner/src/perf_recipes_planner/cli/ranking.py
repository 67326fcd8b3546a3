"""Plans in the terminal, and as plain data."""

from collections.abc import Mapping, Sequence
from typing import Any

from perf_recipes_cli import output
from perf_recipes_planner.cli import display
from perf_recipes_planner.cli.budget import budget
from perf_recipes_planner.planning import Candidate, Plan


def print_ranking(
    found: Plan, title: str, tokens: float | None, price: float | None, *, has_recipe: bool
) -> None:
    def row(label: object, candidate: Candidate) -> list[object]:
        result = candidate.estimate
        return [
            label,
            output.describe_layout(candidate.config),
            output.describe_saver(candidate.config),
            f"{result.tokens_per_second_per_gpu:,.0f}",
            f"{result.step_seconds:,.1f}",
            f"{result.model_tflops_per_gpu:,.0f}",
            f"{result.peak_reserved_bytes / display.GIB:.0f}",
            result.verdict,
            *_outlay(candidate, tokens, price),
        ]

    best = found.candidates[0].estimate
    output.show(f"{title}: the best of {found.evaluated:,} layouts", bold=True)
    output.show(display.band(best) + "\n")
    rows = [row(rank, candidate) for rank, candidate in enumerate(found.candidates, 1)]
    if found.own:
        rows.append(row("own", found.own))
    headers = ["", "layout", "recompute", "tokens/s/GPU", "step s", "TFLOP/s", "GiB", "memory"]
    headers += budget(best, tokens, price).keys()
    output.print_table(headers, rows, numbers="...####.##", optional=("TFLOP/s", "GiB"))
    if has_recipe and not found.own:
        output.show("\nThe config's own layout cannot run on this cluster.")


def print_comparison(
    plans: Mapping[str, Plan], title: str, tokens: float | None, prices: Mapping[str, float]
) -> None:
    """Print the best layout of each GPU type."""
    best = {gpu: found.candidates[0] for gpu, found in plans.items() if found.candidates}
    output.show(title, bold=True)
    output.show("Estimates, not measurements. The band holds nine runs in ten.\n")
    rows = [
        [
            rank,
            f"{candidate.estimate.num_gpus} x {gpu}",
            output.describe_layout(candidate.config),
            candidate.config.train.global_batch_size,
            f"{candidate.estimate.tokens_per_second_per_gpu:,.0f}",
            f"{candidate.estimate.speed_error:.0%}",
            *_outlay(candidate, tokens, prices.get(gpu)),
        ]
        for rank, (gpu, candidate) in enumerate(best.items(), 1)
    ]
    headers = ["", "cluster", "layout", "batch", "tokens/s/GPU", "+/-", "days", "cost"]
    output.print_table(headers[: len(rows[0])], rows, numbers="...#####", optional=("batch",))
    unaccounted = dict.fromkeys(
        key for candidate in best.values() for key in candidate.estimate.unaccounted
    )
    if unaccounted:
        output.show(f"Not accounted for, so they may be wrong: {', '.join(unaccounted)}.")
    for gpu, found in plans.items():
        if not found.candidates:
            output.show(f"\n{gpu}: {found.reason}")


def _outlay(candidate: Candidate, tokens: float | None, price: float | None) -> Sequence[str]:
    """Return the cells for the days and the cost, as far as they were asked for."""
    outlay = budget(candidate.estimate, tokens, price)
    return [
        f"{value:,.1f}" if name == "days" else f"{value:,.0f}" for name, value in outlay.items()
    ]


def as_data(found: Plan, tokens: float | None, price: float | None) -> dict[str, Any]:
    def describe(candidate: Candidate) -> dict[str, Any]:
        return {
            "layout": output.describe_layout(candidate.config),
            "estimate": display.as_data(candidate.estimate)
            | budget(candidate.estimate, tokens, price),
            "config": candidate.config.to_dict(),
        }

    return {
        "num_gpus": found.num_gpus,
        "global_batch_size": found.global_batch_size,
        "evaluated": found.evaluated,
        "candidates": [describe(candidate) for candidate in found.candidates],
        "own": found.own and describe(found.own),
        "reason": found.reason,
    }
