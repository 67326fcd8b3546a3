"""How a run with checkpoints goes back to an earlier step, or changes its training."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_megatron.reporting.run_log import RunLog


def in_a_new_folder(config: ConfigContainer, change: str) -> str:
    """Return how to launch with `change`. A run refuses other training in its own folder."""
    words = f"`perf-recipes launch JOB {change} checkpoint.save=NEW --out NEW_JOB`"
    if "optimizer.lr" in change and config.cluster.engine == "0.6":
        return f"{words} (Bridge 0.6 keeps the checkpoint's rate, so there it takes a new stage)"
    return words


def about_changes(config: ConfigContainer) -> str:
    """Return what to add to advice that may change the layout, the precision or the batch."""
    if not config.checkpoint.save:
        return ""
    return (
        "`perf-recipes plan JOB` shows the layouts that can resume this run's checkpoints. Another "
        "precision needs checkpoint.save=NEW, and another batch a new stage (--weights)"
    )


@attrs.frozen
class WayBack:
    """The checkpoints that a run could go back to."""

    config: ConfigContainer
    log: RunLog
    job_folder: Path | None

    def before(self, iteration: int) -> str:
        """Return how to go on from before this iteration, if that is still possible."""
        if not self.config.checkpoint.save:
            return "the run saves no checkpoint to go back to"
        seen = self._steps_on_disk()
        kept = seen or self._steps_by_retention()
        if step := max((step for step in kept if step < iteration), default=None):
            launch = in_a_new_folder(self.config, f"+checkpoint.ckpt_step={step}")
            return (
                f"the checkpoint of step {step} {'still exists' if seen else 'should still exist'}"
                f": copy it before the run deletes it, or go back to it now with {launch}"
            )
        if not kept or (not seen and iteration <= self._saved_steps()[0]):
            return f"no checkpoint is known from before iteration {iteration}"
        keeps = self.config.checkpoint.most_recent_k
        reason = f" (checkpoint.most_recent_k={keeps})" if keeps else ""
        gone = "are gone" if seen else "are probably deleted"
        return (
            f"the checkpoints from before iteration {iteration} {gone}{reason}, and the oldest "
            f"left is step {kept[0]}; if you have a copy of an earlier step N, put it back and "
            f"use {in_a_new_folder(self.config, '+checkpoint.ckpt_step=N')}"
        )

    def _steps_on_disk(self) -> list[int]:
        folder = Path(self.config.checkpoint.save or "")
        if self.job_folder:
            folder = self.job_folder / folder
        elif not folder.is_absolute():
            return []
        try:
            names = os.listdir(folder)
        except OSError:
            return []
        return sorted(int(match[1]) for name in names if (match := re.match(r"iter_(\d+)$", name)))

    def _saved_steps(self) -> Sequence[int]:
        """Return the steps that the log says were saved, or else those that the config asks for."""
        log_interval = self.config.logger.log_interval
        last = next(
            (a.reached(log_interval) for a in reversed(self.log.attempts()) if a.has_steps), 0
        )
        if logged := sorted(step for step in self.log.saved_steps if step <= last + log_interval):
            return logged
        interval = self.config.checkpoint.save_interval
        return range(interval, last + 1, interval) if interval else ()

    def _steps_by_retention(self) -> Sequence[int]:
        keeps = self.config.checkpoint.most_recent_k or 0
        return self._saved_steps()[-keeps:] if keeps > 0 else self._saved_steps()
