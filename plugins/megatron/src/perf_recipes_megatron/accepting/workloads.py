"""The configs that a suite runs: each workload, at each size at which it can run."""

import contextlib
import io
import os
import re
from pathlib import Path
from typing import NamedTuple

import attrs

from perf_recipes import ConfigContainer, RecipeError, registry
from perf_recipes_cli import ConfigRequest
from perf_recipes_megatron.accepting.floors import Floor, floor_of
from perf_recipes_megatron.accepting.folder import Selection
from perf_recipes_megatron.accepting.suites import DEFAULT_SUITES, SMALL_SUITE, recipes_for
from perf_recipes_megatron.launching.downloads import downloads_of
from perf_recipes_megatron.launching.job import Job
from perf_recipes_megatron.launching.preparing import prepare_job, use_mock_tokenizer
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.reporting.reference import expectation
from perf_recipes_preflight import ConfigError, Layout, check_memory, is_real_run

_DOES_NOT_FIT = "does-not-fit"


class Sized(NamedTuple):
    """A workload at one size."""

    job: Job
    seconds: float | None
    """How long its steps take, if a published result or an estimate says."""
    is_published: bool
    floor: Floor | None = None


@attrs.frozen(kw_only=True)
class Workload:
    name: str
    request: ConfigRequest
    config: ConfigContainer
    """At its own size."""
    notes: list[str]
    """What was changed to suit the cluster."""

    def at_size(self, gpus: int, site: Site, out: Path, *, trust_remote_code: bool) -> Sized:
        """Raises ConfigError, with the reason, if it cannot run on so many GPUs."""
        config = self.config.copy()
        if gpus != config.cluster.num_gpus:
            with contextlib.redirect_stderr(io.StringIO()):
                config = attrs.evolve(self.request, gpus=gpus).resolve().config
        if is_real_run(config) or config.checkpoint.save:
            raise ConfigError("it is a real run or saves checkpoints, and not a benchmark")
        if downloads_of(config) and config.dataset.kind == "pretrain":
            use_mock_tokenizer(config)
        if downloads := downloads_of(config):
            raise ConfigError(f"the nodes would have to download the {downloads[0]}")
        job = prepare_job(config, site, out, trust_remote_code=trust_remote_code)
        too_large = [problem for problem in job.warnings if problem.code == _DOES_NOT_FIT]
        # Where the estimate doubts the recipe itself, the recipe's authors know better.
        if too_large and (gpus < self.config.cluster.num_gpus or self._fits_at_its_own_size()):
            raise ConfigError(too_large[0].message)

        reference = expectation(config, site.calibration).reference
        if reference is None or config.train.train_iters is None:
            return Sized(job, seconds=None, is_published=False)
        tokens = config.train.train_iters * Layout.of(config).tokens_per_gpu
        seconds = tokens / reference.tokens_per_second_per_gpu
        is_published = reference.kind == "published"
        return Sized(job, seconds, is_published, None if is_published else floor_of(config))

    def _fits_at_its_own_size(self) -> bool:
        return all(problem.code != _DOES_NOT_FIT for problem in check_memory(self.config))


def workloads_of(selection: Selection, site: Site) -> list[Workload]:
    request = site.applied_to(
        ConfigRequest(
            source=None,
            overrides=tuple(selection.overrides),
            gpu=selection.gpu,
            engine=selection.engine,
        )
    )
    sources = list(selection.sources)
    if selection.suites or not sources:
        if request.gpu is None:
            raise RecipeError(
                "a suite depends on the GPU type: give --gpu, or a cluster profile that has `gpu`. "
                "Or name the recipes to run"
            )
        names = selection.suites or ([SMALL_SUITE] if selection.each else DEFAULT_SUITES)
        sources += [recipe.name for recipe in recipes_for(request.gpu, names)]

    workloads: dict[str, Workload] = {}
    for source in sources:
        workload = _open(attrs.evolve(request, source=source))
        if workloads.setdefault(workload.name, workload).config != workload.config:
            raise RecipeError(f"two different configs are called {workload.name}; rename one")
    clusters = [workload.config.cluster for workload in workloads.values()]
    kinds = sorted({f"{cluster.gpus_per_node} x {cluster.gpu}" for cluster in clusters})
    if len(kinds) > 1:
        raise RecipeError(
            f"a suite is for one kind of node, and these recipes are for {' and '.join(kinds)}"
        )
    return list(workloads.values())


def _open(request: ConfigRequest) -> Workload:
    with contextlib.redirect_stderr(io.StringIO()) as notes:
        config = request.config()
    source = request.source or ""
    if os.path.isabs(source):
        name = Path(source).name if os.path.isdir(source) else Path(source).stem
    else:
        name = registry.recipe(source).name
    return Workload(
        name=re.sub(r"[^\w-]+", "_", name, flags=re.ASCII).lstrip("-"),
        request=request,
        config=config,
        notes=notes.getvalue().splitlines(),
    )
