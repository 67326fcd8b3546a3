"""Rules on the release of Megatron Bridge."""

from perf_recipes import ConfigContainer, one_of
from perf_recipes_preflight.engine.releases import NEWEST, RELEASES, release_of
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rulebook import Finding, error, warning


@error
def engine_lacks(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The config uses a setting that the chosen release of Megatron Bridge does not have."""
    release = release_of(cfg)
    if not (gaps := release.gaps_in(cfg)):
        return None
    lacking = "; ".join(f"{gap.what} ({next(iter(gap.when))})" for gap in gaps)
    parts = [gap.remedy(cfg) for gap in gaps]
    remedy: Remedy = {key: value for part in parts for key, value in part.items()}
    return Finding(
        f"Megatron Bridge {release.name} lacks {lacking}.",
        *([remedy] if all(parts) else []),
        advice=f"or use Bridge {NEWEST.name}. `--engine {release.name}` replaces what it can",
    )


@warning
def engine_unknown(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """These rules have not been tested against the chosen release of Megatron Bridge."""
    if cfg.cluster.engine in RELEASES:
        return None
    return Finding(
        f"Megatron Bridge {cfg.cluster.engine} is untested, so these are the rules of "
        f"{NEWEST.name}. The job will try it by the settings that it has.",
        advice=f"test the container with `launch --rehearse`, or use Bridge {one_of(RELEASES)}",
    )
