"""How a run ended. One rank's failure brings the others down, so only its first cause is named."""

import re
from collections.abc import Iterator

from perf_recipes import ConfigContainer
from perf_recipes_megatron.reporting.attempts import Attempt, RunLog
from perf_recipes_megatron.reporting.signs import ENDINGS
from perf_recipes_preflight import Problem, as_overrides

_SIZE = r"([\d]+\.?\d*) ([KMG]iB)"
_GIB = {"KiB": 2**-20, "MiB": 2**-10, "GiB": 1}
_SAYS_WHY_IT_WAS_CANCELLED = ("time-limit", "pre-empted")
_RAISED_IN_PYTHON = ("cuda-error", "nccl-timeout", "network-error")
_ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
_QUOTED_CHARACTERS = 300


def is_complete(config: ConfigContainer, attempt: Attempt) -> bool:
    """Whether the attempt has logged the last step that it was going to log."""
    last = attempt.reached(config.logger.log_interval)
    planned = attempt.planned_iterations or config.train.train_iters
    if planned is None:  # The run counts epochs, and has logged no step.
        return False
    if attempt.has_paused:
        return last >= planned
    return last > 0 and last + attempt.interval(config.logger.log_interval) > planned


def endings(config: ConfigContainer, log: RunLog) -> Iterator[Problem]:
    """Yield the problems with how the run ended. A clean end has none."""
    attempt, is_whole = log.attempt, is_complete(config, log.attempt)
    signs = attempt.signs
    if attempt.has_paused:  # It had saved by then, and what follows is only its leaving.
        signs = {}
    elif not is_whole:
        signs = _named(attempt.outlived) | signs
        if not (signs or attempt.stamp):  # Nothing shows that the trouble was another attempt's.
            signs = _named(log.earlier_trouble)
    cause = _first_cause(signs)
    if cause == "nan" or (log.first_nan and attempt.last_iteration):
        where = f"from iteration {log.first_nan}" if log.first_nan else "and stopped"
        yield Problem(
            "error",
            "nan",
            f"the run had NaNs {where}. NaNs and infinite values make kernels faster, so it has no "
            "valid result.",
            ENDINGS["nan"].fix,
        )
    if cause in ENDINGS and cause not in ("nan", "time-limit"):
        yield Problem("error", *_describe(config, cause, signs[cause]))
    elif not cause:
        yield from _survived(config, _named(log.earlier_trouble | attempt.outlived))
    is_explained = cause in ENDINGS and cause != "time-limit"
    if is_whole:
        yield from _after_the_last_step(attempt, cause, signs)
    elif attempt.has_steps or not is_explained:
        yield _unfinished(config, attempt, cause, signs)


def _survived(config: ConfigContainer, signs: dict[str, str]) -> Iterator[Problem]:
    """Warn of trouble after which the run went on."""
    if cause := _first_cause(signs):
        code, message, fix = _describe(config, cause, signs[cause])
        code = "earlier-nan" if cause == "nan" else code
        yield Problem("warning", code, f"earlier, {message}", fix)


def _named(signs: dict[str, str]) -> dict[str, str]:
    """Return the signs that name a cause, which a bare traceback does not."""
    return {kind: line for kind, line in signs.items() if kind in ENDINGS}


def _first_cause(signs: dict[str, str]) -> str | None:
    roots = [code for code, ending in ENDINGS.items() if ending.is_root_cause and code in signs]
    candidates = roots or [kind for kind in signs if kind != "unexplained"] or list(signs)
    first = candidates[0] if candidates else None
    if first == "cancelled":
        return next((kind for kind in _SAYS_WHY_IT_WAS_CANCELLED if kind in signs), first)
    if first == "traceback":  # The exception's own words come after its heading.
        if raised := [kind for kind in signs if kind in _RAISED_IN_PYTHON]:
            return raised[0]
        if signs.get("cancelled", "").startswith(("Keyboard", "got signal")):
            return "cancelled"
    return first


def _describe(config: ConfigContainer, cause: str, line: str) -> tuple[str, str, str]:
    """Return the code, the message and the fix for a cause, given its line in the log."""
    ending = ENDINGS[cause]
    if cause == "out-of-memory":
        return _out_of_memory(config, line)
    if cause == "killed":
        return "host-kill", f"{ending.message}.", ENDINGS["host-kill"].fix
    if cause in ("start-refused", "export-failed"):
        return cause, f"{ending.message}: {line.partition('error: ')[2]}", ""
    if cause in ("cuda-error", "network-error", "gpu-fault"):
        return cause, f"{ending.message} ({line[:_QUOTED_CHARACTERS].strip()}).", ending.fix
    return cause, f"{ending.message}.", ending.fix


def _out_of_memory(config: ConfigContainer, line: str) -> tuple[str, str, str]:
    ending = ENDINGS["out-of-memory"]
    wanted = _gib(rf"Tried to allocate {_SIZE}", line)
    allocated = _gib(rf"{_SIZE} is allocated by PyTorch", line)
    unused = _gib(rf"{_SIZE} is reserved by PyTorch but unallocated", line)
    sizes = f" with {allocated:.1f} GiB allocated and {unused:.1f} GiB reserved but unused"
    if unused > max(wanted, 0.1 * allocated):
        message = f"{ending.message}{sizes}: fragmentation, not capacity."
        return "out-of-memory-fragmentation", message, _against_fragmentation(config) or ending.fix
    message = f"{ending.message}{sizes if allocated else ''}: the config is beyond its capacity."
    return ending.code, message, ending.fix


def _against_fragmentation(config: ConfigContainer) -> str:
    """Return the fix. It keeps the allocator's other settings, since a run may need them."""
    given = str(config.env_vars.get(_ALLOCATOR, "")).split(",")
    wanted = ["expandable_segments:True"]
    changes: dict[str, object] = {"env_vars.NCCL_GRAPH_REGISTER": 0}
    if config.model.graphs_whole_iteration:
        wanted.append("graph_capture_record_stream_reuse:True")
        changes["env_vars.TORCH_NCCL_AVOID_RECORD_STREAMS"] = 0
    names = tuple(option.partition(":")[0] for option in wanted)
    options = [*wanted, *(option for option in given if option and not option.startswith(names))]
    changes = {f"env_vars.{_ALLOCATOR}": ",".join(options)} | changes
    spelt = " and ".join(as_overrides({key: value}) for key, value in changes.items())
    if changes.items() <= config.settings().items():
        return (
            f"the config already has {spelt}: see that they reach the container. If they do, "
            f"{ENDINGS['out-of-memory'].fix}"
        )
    return f"set {spelt}"


def _gib(pattern: str, line: str) -> float:
    return float(match[1]) * _GIB[match[2]] if (match := re.search(pattern, line)) else 0.0


def _evidence(cause: str | None, signs: dict[str, str]) -> str:
    line = signs.get("unexplained", "")[:_QUOTED_CHARACTERS].strip()
    if cause == "traceback":
        return "the log has a Python traceback" + (f" ({line})" if line else "")
    if cause == "unexplained":
        return f'the log says "{line}"'
    return ENDINGS[cause].message if cause == "time-limit" else ""


def _after_the_last_step(
    attempt: Attempt, cause: str | None, signs: dict[str, str]
) -> Iterator[Problem]:
    """The last save and the last evaluation come after the last step, and can still fail."""
    if evidence := _evidence(cause, signs):
        yield Problem("error", "unclear-end", f"all steps ran, but then {evidence}.")
    elif not (cause or attempt.has_paused) and attempt.started_ranks - attempt.finished_ranks:
        message = "all steps ran, but the job has not said that it finished: it hung, was killed, "
        yield Problem("warning", "unclear-end", f"{message}or is still saving.")


def _unfinished(
    config: ConfigContainer, attempt: Attempt, cause: str | None, signs: dict[str, str]
) -> Problem:
    last = attempt.reached(config.logger.log_interval)
    planned = attempt.planned_iterations or config.train.train_iters
    place = f"at iteration {last} of {planned}" if last else "before its first step"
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
