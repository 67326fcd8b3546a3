"""What went wrong in a run, or looks suspect. One function for each."""

import re
import statistics
from collections.abc import Iterator

from perf_recipes import ConfigContainer
from perf_recipes_megatron.report.log import RunLog, Step
from perf_recipes_megatron.report.measure import SETTLING_ITERATIONS, Measurement
from perf_recipes_preflight import Problem

_OUTLIER_RATIO = 1.25
_FLOP_TOLERANCE = 0.08
_SIZE = r"([\d]+\.?\d*) ([KMG]iB)"
_GIB = {"KiB": 2**-20, "MiB": 2**-10, "GiB": 1}


def failures(log: RunLog, *, is_complete: bool) -> Iterator[Problem]:
    """What ended the run. If a restart then finished it, these are only warnings."""
    if log.first_nan or ("nan" in log.signs and not is_complete):
        where = f"from iteration {log.first_nan}" if log.first_nan else "and stopped"
        yield Problem(
            "error",
            "nan",
            f"the run had NaNs {where}. NaNs make kernels faster, so it has no valid result.",
            "try BF16 to rule out the precision, then test the nodes for a faulty GPU",
        )
    # One rank's failure makes the others time out, so only the first cause is named.
    if cause := _out_of_memory(log) or _host_kill(log) or _nccl_timeout(log):
        yield Problem("warning" if is_complete else "error", *cause)


def _out_of_memory(log: RunLog) -> tuple[str, str, str] | None:
    if (line := log.signs.get("cuda_oom")) is None:
        return None
    wanted = _gib(rf"Tried to allocate {_SIZE}", line)
    allocated = _gib(rf"{_SIZE} is allocated by PyTorch", line)
    unused = _gib(rf"{_SIZE} is reserved by PyTorch but unallocated", line)
    sizes = f" with {allocated:.1f} GiB allocated and {unused:.1f} GiB reserved but unused"
    if unused > max(wanted, 0.1 * allocated):
        return (
            "out-of-memory-fragmentation",
            f"a GPU ran out of memory{sizes}: fragmentation, not capacity.",
            "set env_vars.PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True and "
            "env_vars.NCCL_GRAPH_REGISTER=0",
        )
    return (
        "out-of-memory",
        f"a GPU ran out of memory{sizes * bool(allocated)}: the config is beyond its capacity.",
        "`perf-recipes estimate` names the cheapest changes that make it fit",
    )


def _gib(pattern: str, line: str) -> float:
    return float(match[1]) * _GIB[match[2]] if (match := re.search(pattern, line)) else 0.0


def _host_kill(log: RunLog) -> tuple[str, str, str] | None:
    if "host_kill" not in log.signs or "time_limit" in log.signs:
        return None
    if "nccl_timeout" in log.signs and "oom" not in log.signs["host_kill"].lower():
        return None  # The launcher kills the ranks that hang on after a time-out.
    return (
        "host-kill",
        "the host killed a rank, with no CUDA error: this is host memory or NUMA binding, not GPU "
        "memory.",
        "ask for all of the node's memory (--sbatch=--mem=0), check --numa-nodes, and lower "
        "dataset.num_workers or CPU offload",
    )


def _nccl_timeout(log: RunLog) -> tuple[str, str, str] | None:
    if "nccl_timeout" not in log.signs:
        return None
    return (
        "nccl-timeout",
        "an NCCL collective timed out: a rank stopped or a link failed.",
        "find the first rank that fell silent, and run again with env_vars.NCCL_DEBUG=INFO",
    )


def stopped_early(log: RunLog, last: int, planned: int) -> Problem:
    cause = "; Slurm ended it at its time limit" * ("time_limit" in log.signs)
    cause = cause or "; the log has a Python traceback" * ("traceback" in log.signs)
    return Problem(
        "error" if cause else "warning",
        "stopped-early",
        f"the run stopped early, or is still going: the log ends at iteration {last} of "
        f"{planned}{cause}.",
    )


def suspicions(
    config: ConfigContainer,
    log: RunLog,
    steps: list[Step],
    measured: Measurement,
    tflops: float | None,
) -> Iterator[Problem]:
    """Reasons to distrust the figures. `tflops` is by our own count of FLOPs."""
    found = (
        _unsettled(measured),
        _slow_steps(steps),
        _other_batch(config, measured),
        _other_flops(measured, tflops),
        _early_memory(log),
    )
    yield from (Problem("warning", *problem) for problem in found if problem)


def _unsettled(measured: Measurement) -> tuple[str, str, str] | None:
    if (first := measured.window[0].iteration) > SETTLING_ITERATIONS:
        return None
    message = f"the window starts at iteration {first}; settling can take {SETTLING_ITERATIONS}."
    return "unsettled", message, "run at least 50 iterations"


def _slow_steps(steps: list[Step]) -> tuple[str, str, str] | None:
    settled = [s for s in steps if s.iteration > SETTLING_ITERATIONS and not s.is_first]
    typical = statistics.median([step.seconds for step in settled] or [0])
    if not (slow := [step for step in settled if step.seconds > _OUTLIER_RATIO * typical]):
        return None
    worst = sorted(slow, key=lambda step: -step.seconds)[:5]
    listed = ", ".join(
        f"{step.iteration} ({step.seconds / typical:.1f}x)" for step in sorted(worst)
    )
    return (
        "slow-steps",
        f"{len(slow)} of {len(settled)} settled steps are slow outliers: iteration {listed}.",
        "if they are regular, look at checkpoints, evaluation and garbage collection; if not, at "
        "storage, the network or one slow node",
    )


def _other_batch(config: ConfigContainer, measured: Measurement) -> tuple[str, str, str] | None:
    if measured.global_batch == config.train.global_batch_size:
        return None
    return (
        "batch-size",
        f"the log's global batch size is {measured.global_batch}, not the config's "
        f"{config.train.global_batch_size}. The figures use the log's, and the config's GPU count.",
        "give the config that really ran, or its --gpus",
    )


def _other_flops(measured: Measurement, ours: float | None) -> tuple[str, str, str] | None:
    logged = measured.logged_tflops_per_gpu
    if not (logged and ours) or abs(logged / ours - 1) <= _FLOP_TOLERANCE:
        return None
    return (
        "flop-count",
        f"the log says {logged:,.0f} TFLOP/s, but its step time gives {ours:,.0f} by our FLOP "
        "count. Bridge overcounts LoRA and vision runs; otherwise this is not the config that ran.",
        "compare tokens/s first",
    )


def _early_memory(log: RunLog) -> tuple[str, str, str] | None:
    if log.memory_iteration != 1:
        return None
    return (
        "early-memory",
        "memory was logged for iteration 1 only, before the optimizer's state was complete and any "
        "CUDA graph was captured. That figure is below the true peak.",
        "",
    )


def below_reference(ratio: float, kind: str) -> Problem:
    return Problem(
        "warning",
        "slower-than-reference",
        f"the run reached {ratio:.0%} of the {kind} speed.",
        "look at what commonly differs: the container, the environment, CPU pinning, and forced "
        "expert balance",
    )
