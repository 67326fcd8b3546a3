"""How a run ended. One rank's failure brings the others down, so only its first cause is named."""

from collections.abc import Iterator

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_megatron.reporting.attempts import Attempt
from perf_recipes_megatron.reporting.causes import against_nans, describe, first_cause
from perf_recipes_megatron.reporting.quotes import Quote
from perf_recipes_megatron.reporting.run_log import RunLog
from perf_recipes_megatron.reporting.signs import ENDINGS
from perf_recipes_preflight import Problem

QUEUED = "queued"


def is_complete(config: ConfigContainer, attempt: Attempt) -> bool:
    """Whether the attempt has logged the last step that it was going to log."""
    last = attempt.reached(config.logger.log_interval)
    planned = attempt.planned_iterations or config.train.train_iters
    if planned is None:  # The run counts epochs, and has logged no step.
        return False
    if attempt.has_paused:
        return last >= planned
    return last > 0 and last + attempt.interval(config.logger.log_interval) > planned


def last_signs(config: ConfigContainer, attempt: Attempt) -> dict[str, Quote]:
    """Return the trouble that the attempt did not survive."""
    if attempt.has_paused:  # It had saved by then, and what follows is only its leaving.
        return {}
    outlived = {} if is_complete(config, attempt) else _named(attempt.outlived)
    return attempt.located(outlived | attempt.signs)


def fatal_signs(config: ConfigContainer, log: RunLog) -> dict[str, Quote]:
    """Return the trouble that ended the run."""
    attempt = log.attempt
    signs = last_signs(config, attempt)
    if signs or attempt.stamp or attempt.has_paused or is_complete(config, attempt):
        return signs
    if attempt.first_iteration > log.first_iteration:  # It resumed after the earlier trouble.
        return signs
    return _named(log.earlier_trouble)  # Nothing shows that the trouble was another attempt's.


def endings(config: ConfigContainer, log: RunLog, *, is_going: bool) -> Iterator[Problem]:
    """Yield the problems with how the run ended. A clean end has none."""
    attempt, is_whole = log.attempt, is_complete(config, log.attempt)
    signs = fatal_signs(config, log)
    cause = first_cause(signs)
    if cause == "nan" or (log.first_nan and attempt.last_iteration):
        yield _nans(config, log, signs.get("nan"))
    if _is_queued(config, attempt, signs):
        if cause in ENDINGS and cause != "nan":
            yield Problem("warning", *describe(config, cause, signs[cause]))
        message = f"the job went back into the queue {_place(config, attempt)}, and waits there."
        yield Problem("warning", QUEUED, message)
        return
    is_explained = cause in ENDINGS and cause != "time-limit"
    if cause and is_explained and cause != "nan":
        yield Problem("error", *describe(config, cause, signs[cause]))
    elif not cause:
        yield from _survived(config, _earlier_signs(config, log))
    if is_whole:
        yield from _after_the_last_step(attempt, cause, signs)
    elif not is_going and (attempt.has_steps or not is_explained):
        yield _unfinished(config, attempt, cause, signs)


def _is_queued(config: ConfigContainer, attempt: Attempt, signs: dict[str, Quote]) -> bool:
    """Whether `--resubmit`, or Slurm itself, has seen to it that the run goes on."""
    if attempt.resubmission:
        return attempt.resubmission == "queued"
    is_requeued = "pre-empted" in signs and "DUE TO JOB REQUEUE" in signs["pre-empted"].text
    return is_requeued and first_cause(signs) == "pre-empted" and bool(config.checkpoint.save)


def earlier_jobs_trouble(config: ConfigContainer, log: RunLog) -> Iterator[Problem]:
    """Warn of what ended a job that another has replaced."""
    for problem in endings(config, log, is_going=True):
        if problem.is_error:
            yield attrs.evolve(problem, severity="warning", message=f"earlier, {problem.message}")


def _place(config: ConfigContainer, attempt: Attempt) -> str:
    last = attempt.reached(config.logger.log_interval)
    planned = attempt.planned_iterations or config.train.train_iters
    return f"at iteration {last} of {planned}" if last else "before its first step"


def _nans(config: ConfigContainer, log: RunLog, line: Quote | None) -> Problem:
    where = f"from iteration {log.first_nan}" if log.first_nan else "and stopped"
    message = (
        f"the run had NaNs {where}. NaNs and infinite values make kernels faster, so it has no "
        "valid result."
    )
    if line is None:
        return Problem("error", "nan", message, against_nans(config, None))
    return Problem("error", "nan", f"{message} {line.cited()}", against_nans(config, line.host))


def _earlier_signs(config: ConfigContainer, log: RunLog) -> dict[str, Quote]:
    """Return the trouble that the run got over, in this attempt or in one before."""
    signs = _named(log.earlier_trouble | log.attempt.outlived)
    for attempt in log.attempts()[:-1]:
        ended_by = last_signs(config, attempt)
        if first_cause(ended_by) == "exception":  # The time-outs of the other ranks came later.
            signs = {kind: line for kind, line in signs.items() if ended_by.get(kind) != line}
            signs["exception"] = ended_by["exception"]
    return signs


def _survived(config: ConfigContainer, signs: dict[str, Quote]) -> Iterator[Problem]:
    """Warn of trouble after which the run went on."""
    if cause := first_cause(signs):
        code, message, fix = describe(config, cause, signs[cause])
        code = "earlier-nan" if cause == "nan" else code
        yield Problem("warning", code, f"earlier, {message}", fix)


def _named(signs: dict[str, Quote]) -> dict[str, Quote]:
    """Return the signs that are always serious. Libraries also print exceptions that they catch."""
    return {kind: line for kind, line in signs.items() if kind in ENDINGS and kind != "exception"}


def _evidence(cause: str | None, signs: dict[str, Quote]) -> str:
    line = signs["unexplained"].excerpt if "unexplained" in signs else ""
    if cause == "traceback":
        return "the log has a Python traceback" + (f" ({line})" if line else "")
    if cause == "unexplained":
        return f'the log says "{line}"'
    return ENDINGS[cause].message if cause == "time-limit" else ""


def _after_the_last_step(
    attempt: Attempt, cause: str | None, signs: dict[str, Quote]
) -> Iterator[Problem]:
    """The last save and the last evaluation come after the last step, and can still fail."""
    if evidence := _evidence(cause, signs):
        yield Problem("error", "unclear-end", f"all steps ran, but then {evidence}.")
    elif not (cause or attempt.has_paused) and attempt.started_ranks - attempt.finished_ranks:
        message = "all steps ran, but the job has not said that it finished: it hung, was killed, "
        yield Problem("warning", "unclear-end", f"{message}or is still saving.")


def _unfinished(
    config: ConfigContainer, attempt: Attempt, cause: str | None, signs: dict[str, Quote]
) -> Problem:
    place = _place(config, attempt)
    if attempt.resubmission == "given-up" and (attempt.has_paused or not cause):
        message = f"the run stopped {place}, and --resubmit has not queued it again."
        return Problem("error", "stopped-early", message, "the log's last lines say why")
    if attempt.has_paused:
        did = "saved and stopped" if config.checkpoint.save else "stopped"
        message = f"the run {did} in good order {place}, on a signal or at a limit of its own."
        return Problem("warning", "stopped-early", message, "start the job again to resume it")
    if not cause:
        message = f"the run stopped early, or is still going: the log ends {place}."
        return Problem("warning", "stopped-early", message)
    evidence = _evidence(cause, signs)
    return Problem(
        "error",
        "stopped-early",
        f"the run stopped {place}{f'; {evidence}' if evidence else ''}.",
        ENDINGS[cause].fix if cause == "time-limit" else "",
    )
