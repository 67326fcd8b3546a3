"""Which steps and ranks a job traces."""

from typing import Any

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_megatron.in_job.job_trace import steps_to_trace
from perf_recipes_preflight import Layout

TRACE_TOOLS = ("nsys", "torch")
_MOST_RANKS = 4
_ENGINES_PROFILERS = ("profiling.use_nsys_profiler", "profiling.use_pytorch_profiler")


def refuse_untraceable(config: ConfigContainer, outputs: str | None) -> None:
    for key in _ENGINES_PROFILERS:
        if config.passthrough.get(key):
            raise RecipeError(f"--trace and +{key} would start two profilers; give only one")
    if outputs is None:
        raise RecipeError(
            "the trace would be lost with the pod. Mount a volume with --mount CLAIM:/results, "
            "and keep --cache-dir on it."
        )


def trace_record(config: ConfigContainer, tool: str) -> dict[str, Any]:
    """The steps are those of a first attempt. One that resumes counts from its checkpoint."""
    steps = steps_to_trace(0, config.train.train_iters)
    return {"tool": tool, "first_step": steps[0], "last_step": steps[-1], "ranks": _ranks(config)}


def _ranks(config: ConfigContainer) -> list[int]:
    """Return a rank of each of a few pipeline stages. If there is one, two of its ranks."""
    gpus, stages = config.cluster.num_gpus, Layout.of(config).pp
    if stages == 1:
        return sorted({0, gpus - 1})
    chosen = {index * (stages - 1) // (_MOST_RANKS - 1) for index in range(_MOST_RANKS)}
    return [stage * (gpus // stages) for stage in sorted(chosen)]
