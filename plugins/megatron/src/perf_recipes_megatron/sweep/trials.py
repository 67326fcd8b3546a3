"""The short job that measures one layout."""

import posixpath
from pathlib import Path

import attrs

from perf_recipes import ConfigContainer, load
from perf_recipes_megatron.launching.job import CONFIG_FILE, FULL_CONFIG_FILE, Job
from perf_recipes_megatron.launching.preparing import prepare_job
from perf_recipes_megatron.launching.shortening import shorten
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.short_jobs import minutes_to_allow
from perf_recipes_preflight import Layout

STEPS = 32
"""The fewest steps whose last fifth, which `report` measures, comes after a run has settled."""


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
    config = _shortened(full)

    seconds = STEPS * Layout.of(config).tokens_per_gpu / estimated_speed
    minutes = minutes_to_allow(seconds)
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
    trial = prepare_job(config, site, out, trust_remote_code=trust_remote_code)
    return attrs.evolve(trial, warnings=real.warnings)  # That a trial saves nothing is no fault.


def full_config_of(folder: Path) -> ConfigContainer:
    """Return a trial's config at the user's own length, with any edits made since the sweep."""
    full, ran = load(folder / FULL_CONFIG_FILE), load(folder / CONFIG_FILE)
    if ran.task != full.task:
        return ran  # It has been replaced by another job.
    edits = {key: new for key, (_, new) in _shortened(full).diff(ran).items()}
    gone = [key for key in edits if key.startswith("+") and key[1:] not in ran.passthrough]
    full.update(edits)
    for key in gone:
        del full.passthrough[key[1:]]
    return full


def _shortened(full: ConfigContainer) -> ConfigContainer:
    config = full.copy()
    shorten(config, STEPS)
    config.checkpoint.save = None
    config.validation.eval_iters = 0
    return config
