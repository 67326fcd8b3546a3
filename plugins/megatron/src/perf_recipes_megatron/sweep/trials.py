"""The short job that measures one layout."""

import math
import posixpath
from pathlib import Path

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_megatron.launching.job import Job
from perf_recipes_megatron.launching.preparing import prepare_job
from perf_recipes_megatron.launching.shortening import shorten
from perf_recipes_megatron.launching.site import Site
from perf_recipes_preflight import Layout

STEPS = 32
"""The fewest steps whose last fifth, which `report` measures, comes after a run has settled."""
# A trial's time limit allows for a slow start, and for a run that is slower than its estimate.
_MINUTES_TO_START = 30
_SLOWER_THAN_ESTIMATED = 3


def trial_of(
    full: ConfigContainer,
    site: Site,
    out: Path,
    estimated_speed: float,
    *,
    trust_remote_code: bool = False,
) -> Job:
    # A winner that cannot be launched is not worth measuring.
    real = prepare_job(full, site, out, trust_remote_code=trust_remote_code)
    config = full.copy()
    shorten(config, STEPS)
    config.checkpoint.save = None
    config.validation.eval_iters = 0

    seconds = STEPS * Layout.of(config).tokens_per_gpu / estimated_speed
    minutes = _MINUTES_TO_START + math.ceil(_SLOWER_THAN_ESTIMATED * seconds / 60)
    site = attrs.evolve(
        site,
        job_name=f"{out.name}-{real.name}",
        job_dir=posixpath.join(site.job_dir, out.name) if site.job_dir else None,
        time=str(min(minutes, site.minutes or minutes)),
        resubmit=False,
    )
    if site.cache_dir or not site.launcher.runs_in_folder:
        # Trials can run at once. They share downloads, which are locked, but not indices of data.
        downloads = {name: home for name, home in real.homes.items() if name == "HF_HOME"}
        cache = posixpath.join(real.cache, out.name)
        site = attrs.evolve(site, cache_dir=cache, env=downloads | site.env)
    return prepare_job(config, site, out, trust_remote_code=trust_remote_code)
