"""A run's progress and attempts, as lines of the report."""

from perf_recipes_megatron.reporting.progress import (
    AttemptSummary,
    Progress,
    TimeLost,
    duration,
    is_short_benchmark,
)
from perf_recipes_megatron.reporting.record import STILL_GOING, Report

_MOST_ATTEMPTS_LISTED = 20


def progress_facts(report: Report) -> dict[str, str]:
    """Return the labelled lines. A short benchmark that ran in one attempt has none."""
    progress = report.progress
    is_going = report.ending == STILL_GOING
    state = {"State": "seems to be going: its log is recent, and has no end"} if is_going else {}
    if progress is None:
        return state
    if len(report.attempts) == 1 and is_short_benchmark(report.config, progress.planned_iterations):
        return {}
    return {
        **state,
        "Progress": _done(progress),
        "Remaining": _remaining(progress),
        "Loss": _losses(progress),
        "Time lost": _time_lost(progress.time_lost),
        **_attempts(report.attempts),
    }


def _tokens(count: int) -> str:
    for letter, size in (("T", 1e12), ("B", 1e9), ("M", 1e6)):
        if count >= size:
            return f"{count / size:,.2f}{letter}"
    return f"{count:,}"


def _done(progress: Progress) -> str:
    if not (progress.planned_iterations and progress.planned_tokens):
        return f"iteration {progress.iteration}; {_tokens(progress.tokens)} tokens"
    percent = 100 * progress.tokens // progress.planned_tokens
    return (
        f"iteration {progress.iteration} of {progress.planned_iterations}; "
        f"{_tokens(progress.tokens)} of {_tokens(progress.planned_tokens)} tokens ({percent}%)"
    )


def _remaining(progress: Progress) -> str:
    if not progress.remaining_seconds:
        return ""
    left = duration(progress.remaining_seconds)
    if progress.expected_end is None:
        return f"{left} of training"
    return f"{left}; expected to end {progress.expected_end:%Y-%m-%d %H:%M}, by the log's clock"


def _losses(progress: Progress) -> str:
    parts = []
    if progress.training_loss is not None:
        parts.append(f"{progress.training_loss:.4g} in training")
    if progress.validation_loss is not None:
        step = progress.validation_iteration
        parts.append(f"{progress.validation_loss:.4g} in validation at iteration {step}")
    return "; ".join(parts)


def _time_lost(lost: TimeLost) -> str:
    shares = {"restarts": lost.restarts, "saves": lost.saves, "repeated steps": lost.repeated_steps}
    if not any(shares.values()):
        return ""
    return ", ".join(
        f"{name} not timed in the log" if share is None else f"{share:.1%} to {name}"
        for name, share in shares.items()
    )


def _attempts(attempts: tuple[AttemptSummary, ...]) -> dict[str, str]:
    if len(attempts) == 1:
        return {}
    facts = {}
    if len(attempts) > _MOST_ATTEMPTS_LISTED:
        facts["Attempts"] = f"the last {_MOST_ATTEMPTS_LISTED} follow; --json has the others"
    for number, attempt in list(enumerate(attempts, start=1))[-_MOST_ATTEMPTS_LISTED:]:
        steps = f"iterations {attempt.first_iteration}-{attempt.last_iteration}"
        parts = [attempt.ending or "no end is logged"]
        if attempt.rank is not None:
            parts.append(f"rank {attempt.rank}")
        if attempt.host:
            parts.append(attempt.host)
        if attempt.hung_ranks:
            more = " and others" if len(attempt.hung_ranks) > 1 else ""
            host = f" on {attempt.hung_hosts[0]}" if attempt.hung_hosts else ""
            parts.append(f"waiting for rank {attempt.hung_ranks[0]}{host}{more}")
        facts[f"Attempt {number}"] = (
            f"{steps if attempt.last_iteration else 'no step'}: {', '.join(parts)}"
        )
    return facts
