"""Saving and stopping in good time, before a time limit or a pre-emption."""

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_megatron.launching.site import Site

# The margin has to hold the step that is under way, and the save.
_USUAL_MARGIN_MINUTES = 15
_LARGEST_SHARE_OF_LIMIT = 0.2


def with_timely_stop(config: ConfigContainer, site: Site) -> ConfigContainer:
    """Return a copy that saves and stops before the site's time limit, and on SIGTERM.

    These settings depend on the site, so they go into job.json and not into the saved config.
    """
    running, limit = config.copy(), site.minutes
    train = running.train
    if not config.checkpoint.save:
        return running
    if site.resubmit and not config.checkpoint.load:
        raise RecipeError("--resubmit would never finish: set checkpoint.load to checkpoint.save")
    if train.exit_signal_handler is None:
        train.exit_signal_handler = True
    if limit and train.exit_duration_in_mins is None:
        margin = min(_USUAL_MARGIN_MINUTES, max(1, round(limit * _LARGEST_SHARE_OF_LIMIT)))
        train.exit_duration_in_mins = max(1, limit - margin)
    elif limit and (train.exit_duration_in_mins or 0) >= limit:
        raise RecipeError(
            f"train.exit_duration_in_mins={train.exit_duration_in_mins} leaves no time to save "
            f"within the limit of {limit} minutes. Lower it, or set it to null."
        )
    return running


def warning_seconds(running: ConfigContainer, site: Site) -> int | None:
    """Return how long before its limit the scheduler should send SIGTERM to the job.

    The engine's own clock starts only after the container and the imports, which can be slow.
    """
    train = running.train
    if not (running.checkpoint.save and train.exit_signal_handler):
        return None
    if not (site.minutes and train.exit_duration_in_mins):
        return _USUAL_MARGIN_MINUTES * 60
    return (site.minutes - train.exit_duration_in_mins) * 60
