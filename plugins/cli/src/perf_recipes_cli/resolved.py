"""A config after the command line has been applied, and what that means for a saved run."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import attrs

from perf_recipes import ConfigContainer, registry
from perf_recipes_cli import hookspecs
from perf_recipes_cli.changes import (
    BATCH,
    Change,
)
from perf_recipes_cli.edits import Edits
from perf_recipes_cli.output import say
from perf_recipes_cli.training import in_job_folder, started_from
from perf_recipes_preflight import (
    KEYS,
    Layout,
    fine_tuning_batch,
    has_task,
    is_real_run,
    scale,
)


@attrs.define
class Resolved:
    """What `ConfigRequest.resolve` returns. A command may change `config`, then `announce`."""

    config: ConfigContainer
    opened: ConfigContainer
    """The recipe or the file, before the command line was applied."""
    typed_keys: set[str]
    """The settings that the user gave on the command line."""
    typed_values: dict[str, Any] = attrs.Factory(dict)
    """The values of those that were given as overrides."""
    is_from_file: bool = False
    """Whether `opened` is the user's own file or job folder."""
    job_folder: Path | None = None
    """The job folder that `opened` is from."""
    is_stage: bool = False
    """Whether `--weights` made it a new stage of that run."""
    taken_along: dict[str, str] = attrs.Factory(dict)
    """The relative `load` and `save` that `take_checkpoints_along` has replaced."""
    keys_of_options: set[str] = attrs.Factory(set)
    """The settings that an option such as `--checkpoint-dir` is there to replace."""

    @property
    def batch_is_given(self) -> bool:
        return BATCH in self.typed_keys

    @property
    def becomes_fine_tuning(self) -> bool:
        """Whether `--task` made it fine-tuning, whose batch does not grow with the GPUs."""
        task = self.config.task
        return self.config.dataset.is_for_fine_tuning and not has_task(self.opened, task)

    @property
    def continues_a_run(self) -> bool:
        """Whether it was a real run before the command line, and so keeps its batch."""
        return is_real_run(self.opened) and not self.becomes_fine_tuning

    @property
    def resumes_a_run(self) -> bool:
        """Whether it would go on from the checkpoints of that run, if there are any."""
        weights = self.config.checkpoint.pretrained_checkpoint
        keeps_weights = not self.is_stage and (not weights or started_from(self.opened, weights))
        return self.continues_a_run and bool(self.config.checkpoint.load) and keeps_weights

    @property
    def is_moved(self) -> bool:
        """Whether such a run has been given another cluster, layout or folder to save in."""
        if not self.resumes_a_run:
            return False
        of_a_move = {*KEYS.values(), "checkpoint.save"} - {BATCH, KEYS["seq_length"]}
        changed = self.opened.diff(self.config)
        return any(key.startswith("cluster.") or key in of_a_move for key in changed)

    @property
    def checkpoints_in_job_folder(self) -> dict[str, str]:
        """The whole paths of a relative `load` and `save`, if the job has saved there."""
        found = {}
        for name in ("load", "save"):
            path = getattr(self.opened.checkpoint, name)
            whole = in_job_folder(path, self.job_folder)
            if getattr(self.config.checkpoint, name) == path != whole and _has_checkpoint(whole):
                found[name] = str(whole)
        return found

    @property
    def has_started(self) -> bool:
        """Whether the run has checkpoints here, or a job whose checkpoints may be elsewhere."""
        is_launched = self.job_folder and self.config.checkpoint.load == self.opened.checkpoint.load
        return self.resumes_a_run and bool(
            is_launched or _has_checkpoint(self.config.checkpoint.load)
        )

    def keep_tokens_of_a_step(self) -> None:
        """Scale the batch against the sequence, as far as the layout allows, unless it is given."""
        tokens = self.opened.train.global_batch_size * self.opened.model.seq_length
        wanted = max(1, round(tokens / self.config.model.seq_length))
        if not self.batch_is_given and wanted != self.config.train.global_batch_size:
            step = Layout.of(self.config).batch_step or 1
            self.config.train.global_batch_size = math.ceil(wanted / step) * step

    def take_checkpoints_along(self) -> None:
        """Name the job's checkpoints by their whole path, so that another job folder finds them."""
        if not self.resumes_a_run:
            return
        for name, whole in self.checkpoints_in_job_folder.items():
            self.taken_along[name] = getattr(self.config.checkpoint, name)
            setattr(self.config.checkpoint, name, whole)

    def resume_obstacles(self, moved: ConfigContainer) -> list[str]:
        """Return the settings, other than the user's, that keep `moved` from resuming the run."""
        run = self.opened.copy()
        run.checkpoint = self.config.checkpoint
        answers = registry.plugins.call(
            hookspecs.perf_recipes_resume_obstacles, run=run, moved=moved
        )
        return [key for _, keys in answers for key in keys or () if key not in self.typed_keys]

    def use_gpus(self, count: int) -> None:
        if self.batch_is_given:
            self.config.cluster.num_gpus = count
        else:
            self.config = scale(self.config, count, keep_batch=self.continues_a_run)
            if self.becomes_fine_tuning:
                self.config.train.global_batch_size = fine_tuning_batch(self.config)
        self.typed_keys.add("cluster.num_gpus")

    def changes(self) -> list[Change]:
        """Return every difference from the recipe, or from the file if it names no recipe."""
        return self._edits().changes()

    def announce(self, *results: ConfigContainer, leaving_out: Collection[str] = ()) -> None:
        """Tell the user what followed from the command line: in one line, or all with `--explain`.

        A command that makes other configs from this one, as `plan` does, gives them as `results`.
        Then the changes that all of those share are announced. `leaving_out` names the settings
        that the command's own answer shows.
        """
        results = results or (self.config,)
        self._edits().announce(results, leaving_out)
        if self.is_stage:
            say(_about_the_stage(results[0]))

    def _edits(self) -> Edits:
        return Edits(
            self.config,
            self.opened,
            self.typed_keys,
            self.typed_values,
            self.is_from_file,
            self.keys_of_options,
        )


def _has_checkpoint(folder: str | None) -> bool:
    return bool(folder and folder.startswith("/") and any(Path(folder).glob("latest_*")))


def _about_the_stage(stage: ConfigContainer) -> str:
    weights, rate = stage.checkpoint.pretrained_checkpoint, stage.optimizer.lr
    return (
        f"note: this is a new stage. It starts at step 1 from {weights}, with a new optimizer, and "
        f"warms up to a rate of {rate:g} (optimizer.lr)."
    )
