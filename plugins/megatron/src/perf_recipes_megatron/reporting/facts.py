"""What a report says, in the words that the terminal and the page share."""

from perf_recipes_cli import Speedup, output
from perf_recipes_megatron.reporting.progress_text import progress_facts
from perf_recipes_megatron.reporting.record import NOT_STARTED, Report
from perf_recipes_megatron.reporting.way_back import about_changes

_MOST_LOGS_NAMED = 3
_MOST_HOSTS_NAMED = 4

ONLY_FIRST_STEPS = (
    "the only time that was measured includes the first step, with its compiling. Lower "
    "logger.log_interval, or run more steps"
)


def run_facts(report: Report) -> dict[str, str]:
    return {
        "Logs": _log_names(report),
        "Hosts": _host_names(report),
        "Versions": "; ".join(f"{name} {version}" for name, version in report.versions.items()),
        **progress_facts(report),
        **_speed_facts(report),
        "Peak memory": _memory(report),
        **_reference_facts(report),
    }


def gate_sentence(report: Report) -> str:
    """Return PASS or FAIL with what that takes, or nothing without `min_ratio`."""
    if report.min_ratio is None:
        return ""
    if report.status == "finished" and report.has_only_first_steps:
        return f"UNJUDGED: {ONLY_FIRST_STEPS}."
    verdict = "PASS" if report.ok else "FAIL"
    is_estimate = report.reference and report.reference.kind == "estimated"
    doubt = " The reference is only an estimate." if is_estimate else ""
    needs = f"{verdict}: needs a whole run at {100 * report.min_ratio:g}% or more."
    if report.ratio is not None and report.min_ratio - 0.01 < report.ratio < report.min_ratio:
        needs += f" This one has {percent_beside(report.ratio, report.min_ratio)}."
    return needs + doubt


def percent_beside(share: float, limit: float) -> str:
    """Write a share with as many decimals as it takes to show that it is below the limit."""
    places = 1
    while share < limit and places < 6 and f"{share:.{places}%}" == f"{limit:.{places}%}":
        places += 1
    return f"{share:.{places}%}"


def shown_speedups(report: Report) -> list[Speedup]:
    """A difference of unknown cost is worth reading only if the run is slower than expected."""
    is_slow = any(problem.code == "slower-than-reference" for problem in report.problems)
    return [speedup for speedup in report.speedups if speedup.gain is not None or is_slow]


def speedups_caveat(report: Report) -> str:
    """Return how a run with checkpoints can take the changes that are shown, if there are any."""
    changes = about_changes(report.config)
    return f"{changes}." if changes and shown_speedups(report) else ""


def _host_names(report: Report) -> str:
    hosts = report.hosts
    if len(hosts) <= _MOST_HOSTS_NAMED:
        return ", ".join(hosts)
    return f"{len(hosts)}: {hosts[0]}, {hosts[1]}, ... {hosts[-1]}"


def _log_names(report: Report) -> str:
    names = ", ".join(path.name for path in report.logs[-_MOST_LOGS_NAMED:])
    unnamed = len(report.logs) - _MOST_LOGS_NAMED
    return f"{names} and {unnamed} before" if unnamed > 0 else names


def _memory(report: Report) -> str:
    peaks = {"allocated": report.peak_allocated_bytes, "reserved": report.peak_reserved_bytes}
    return ", ".join(
        f"{size / 2**30:.1f} GiB {kind}" for kind, size in peaks.items() if size is not None
    )


def _speed_facts(report: Report) -> dict[str, str]:
    if (measured := report.measurement) is None:
        return {} if report.ending == NOT_STARTED else {"Result": "no valid result"}
    seconds = [step.seconds for step in measured.window]
    speed = f"{measured.tokens_per_second_per_gpu:,.0f} tokens/s a GPU"
    if report.model_tflops_per_gpu:
        speed += f", {report.model_tflops_per_gpu:,.0f} TFLOP/s"
    return {
        "Window": f"iterations {measured.window[0].iteration}-{measured.window[-1].iteration}",
        "Step time": f"{measured.step_seconds:.3f} s median; mean {measured.mean_step_seconds:.3f} "
        f"+/- {measured.step_seconds_stdev:.3f}, from {min(seconds):.3f} to {max(seconds):.3f}",
        "Speed": speed,
    }


def _reference_facts(report: Report) -> dict[str, str]:
    if report.measurement is None:
        return {}
    if (reference := report.reference) is None:
        return {
            "Reference": "none: this config has no published result, and no estimate "
            "(perf-recipes-planner gives one for a config without errors)"
        }
    facts = {}
    if calibrated := report.calibrated_tokens_per_second_per_gpu:
        facts["Calibrated"] = f"an estimate of {calibrated:,.0f} tokens/s a GPU on this cluster"
    speed = f"{reference.tokens_per_second_per_gpu:,.0f} tokens/s a GPU"
    facts["Verdict"] = f"{report.ratio:.0%} of the {reference.kind} {speed}"
    if reference.band:
        low, high = reference.band
        measured = report.measurement.tokens_per_second_per_gpu
        place = "below" if measured < low else "above" if measured > high else "within"
        facts["Verdict"] += f"; {place} its band of {low:,.0f} to {high:,.0f}"
    if reference.published:
        facts["Verdict"] += f", measured on {reference.num_gpus} GPUs"
        if reference.num_gpus != report.config.cluster.num_gpus:
            facts["Verdict"] += f"; this run has {report.config.cluster.num_gpus}"
        facts["Reference"] = output.describe_source(reference.published)
    else:
        estimate = "the calibrated estimate" if calibrated else "the planner's estimate"
        facts["Reference"] = f"{estimate}, not a measurement: this config has no published result"
    if calibrated or not reference.published:
        facts["Caveat"] = report.config.cluster.hardware.caveat
    return {label: text for label, text in facts.items() if text}
