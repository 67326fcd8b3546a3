"""Recording a few steps of each attempt, with Nsight Systems or PyTorch's profiler.

The engine's own profiling counts steps from the run's start for one tool and from the attempt's
for the other, and needs TensorBoard's folder. So its callbacks are used.
"""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import job_attempt, job_engine
else:
    import job_attempt
    import job_engine

_WARM_UP_STEPS = 10
_TRACED_STEPS = 3
_UNDER_NSYS = "PERF_RECIPES_UNDER_NSYS"
_NSYS_OPTIONS = (
    "--sample=none", "--trace=cuda,nvtx", "--force-overwrite=true",
    "--capture-range=cudaProfilerApi", "--capture-range-end=stop",
)  # fmt: skip


def steps_to_trace(done: int, planned: int | None) -> range:
    """Return the steps after the warm-up, or the last ones of a run that is too short for that."""
    last = done + _WARM_UP_STEPS + _TRACED_STEPS
    last = min(last, planned or last)
    first = max(last - _TRACED_STEPS + 1, min(done + 2, last))  # An attempt's first is atypical.
    return range(first, last + 1)


def problems(job: Any) -> Iterator[str]:
    if job["trace"] and job["trace"]["tool"] == "nsys" and not shutil.which("nsys"):
        yield (
            "--trace nsys: there is no nsys on the job's PATH. Use an image that has Nsight "
            "Systems, or --trace torch"
        )


def restart_under_nsys(job: Any) -> None:
    """Replace a traced rank's process with nsys, which runs the same command."""
    is_wanted = _is_traced(job) and job["trace"]["tool"] == "nsys"
    if not is_wanted or _UNDER_NSYS in os.environ or not (nsys := shutil.which("nsys")):
        return
    output = str(_prepare_file(job)).replace("%", "%%")
    script = str(Path(__file__).resolve().with_name("train.py"))
    command = [nsys, "profile", *_NSYS_OPTIONS, "-o", output, sys.executable, script, *sys.argv[1:]]
    os.execve(nsys, command, os.environ | {_UNDER_NSYS: "1"})


@contextlib.contextmanager
def tracing(job: Any, callbacks: Any) -> Iterator[None]:
    """Add this rank's tracing to the engine's callbacks."""
    if not _is_traced(job):
        yield
        return
    trace = _Trace(job)
    callbacks.register("on_train_step_start", trace.before_step)
    callbacks.register("on_train_step_end", trace.after_step)
    try:
        yield
    finally:
        trace.stop()  # A run that ends early keeps what it has recorded.


class _Trace:
    def __init__(self, job: Any) -> None:
        self._tool, self._file = job["trace"]["tool"], _prepare_file(job)
        self._recording = contextlib.ExitStack()
        self._steps = range(0)
        self._step = 0

    def before_step(self, context: Any) -> None:
        done = context.state.train_state.step
        self._step = done + 1
        self._steps = self._steps or steps_to_trace(done, context.state.cfg.train.train_iters)
        if self._step != self._steps[0]:
            return
        if os.environ["RANK"] == "0":
            steps, folder = f"{self._steps[0]}-{self._steps[-1]}", self._file.parent
            print(
                f"perf-recipes: tracing steps {steps} with {self._tool} into {folder}", flush=True
            )
        with _sparing_the_run():
            recorder = _nsys_range() if self._tool == "nsys" else _torch_profile(self._file)
            self._recording.enter_context(recorder)

    def after_step(self, context: Any) -> None:
        if self._step == self._steps[-1]:
            self.stop()

    def stop(self) -> None:
        with _sparing_the_run():
            self._recording.close()


@contextlib.contextmanager
def _torch_profile(file: Path) -> Iterator[None]:
    import torch

    with torch.profiler.profile(record_shapes=True) as profile:
        yield
    profile.export_chrome_trace(f"{file}.pt.trace.json.gz")


@contextlib.contextmanager
def _nsys_range() -> Iterator[None]:
    import torch

    with torch.cuda.profiler.profile(), torch.autograd.profiler.emit_nvtx():
        yield


@contextlib.contextmanager
def _sparing_the_run() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # No trace is worth the steps since the last checkpoint.
        print(f"perf-recipes: warning: tracing failed ({job_engine.cause_of(error)})", flush=True)


def _is_traced(job: Any) -> bool:
    return bool(job["trace"]) and int(os.environ["RANK"]) in job["trace"]["ranks"]


def _prepare_file(job: Any) -> Path:
    """Return the path of this rank's trace, without the tool's suffix."""
    folder = Path(job["outputs"], "traces", job_attempt.name()).absolute()
    with _sparing_the_run():
        folder.mkdir(parents=True, exist_ok=True)
    return folder / f"rank_{os.environ['RANK']}"
