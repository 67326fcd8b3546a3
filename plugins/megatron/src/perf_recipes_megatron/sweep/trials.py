"""The short job that measures one layout."""

import math
import posixpath
from pathlib import Path

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_megatron.launching.job import Job
from perf_recipes_megatron.launching.shortening import shorten
from perf_recipes_megatron.launching.site import Site
from perf_recipes_preflight import Layout

STEPS = 32
"""The fewest whose last fifth comes after a run has settled."""
_MINUTES_TO_START, _SLOWER_THAN_ESTIMATED = 30, 3


def trial_of(
    full: ConfigContainer,
    site: Site,
    out: Path,
    estimated_speed: float,
    *,
    trust_remote_code: bool = False,
) -> Job:
    # A winner that cannot be launched is not worth measuring.
    real = Job.prepare(full, site, out, trust_remote_code=trust_remote_code)
    config = full.copy()
    shorten(config, STEPS)
    config.checkpoint.save, config.validation.eval_iters = None, 0

    seconds = STEPS * Layout.of(config).tokens_per_gpu / estimated_speed
    minutes = _MINUTES_TO_START + math.ceil(_SLOWER_THAN_ESTIMATED * seconds / 60)
    site = attrs.evolve(
        site,
        job_name=f"{out.name}-{real.name}",
        job_dir=site.job_dir and posixpath.join(site.job_dir, out.name),
        time=str(min(minutes, site.minutes or minutes)),
        resubmit=False,
    )
    if site.cache_dir or site.launcher == "kubeflow":
        # Trials can run at once. They share downloads, which are locked, but not indices of data.
        downloads = {name: home for name, home in real.homes.items() if name == "HF_HOME"}
        cache = posixpath.join(real.cache, out.name)
        site = attrs.evolve(site, cache_dir=cache, env=downloads | site.env)
    return Job.prepare(config, site, out, trust_remote_code=trust_remote_code)
