"""Refusing a job that would change the run that it resumes, or overwrite a checkpoint.

`launch` asks this where it can see the checkpoints, and the job asks again at every start.
"""

import json
import posixpath
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import (
        job_checkpoints,
        job_continuing,
        job_identity,
        job_layouts,
    )
else:
    import job_checkpoints
    import job_continuing
    import job_identity
    import job_layouts

# A run can go on in a new folder with these changed.
_OF_THE_SCHEDULE = (
    "scheduler.", "train.train_iters", "optimizer.lr", "optimizer.min_lr", "optimizer.clip_grad",
    "mixed_precision",
)  # fmt: skip
# The job can fit these to its data, after `launch` has written them down.
_FITTED = ("train.global_batch_size", "dataset.enable_offline_packing")
_MOST_NAMED = 8
_LONGEST_VALUE = 100


def in_this_job(path: str) -> Path | None:
    return Path(path) if "://" not in path and Path(path).exists() else None


class Resumption:
    """A job, and the checkpoints in the folders that it loads from and saves to."""

    def __init__(
        self, settings: dict[str, Any], training: dict[str, Any], locate: job_identity.Locate
    ) -> None:
        self._settings = job_checkpoints.by_dotted_key(settings) | settings["passthrough"]
        self._training = training | {key: self._settings[key] for key in _FITTED}
        self._locate, self._origin = locate, job_continuing.origin_of(settings)
        self._load, self._save = (
            self._settings["checkpoint.load"],
            self._settings["checkpoint.save"],
        )
        self._stays = self._is_same_folder(self._load, self._save)
        self._in_the_way = job_checkpoints.read(locate(self._save)) if self._save else None
        self.saved = None
        """The checkpoint that the job goes on from."""
        if self._load and not self._settings.get("checkpoint.finetune"):
            step = self._settings.get("checkpoint.ckpt_step")
            self.saved = job_checkpoints.read(locate(self._load), step)

    @property
    def is_finished(self) -> bool:
        """If the engine started such a run, it would save over the last checkpoint."""
        return bool(self._stays and self.saved and self.saved.is_the_last_step)

    @property
    def bucket_size(self) -> int | None:
        """The size that the job must keep. The engine's default grows with data parallelism."""
        if self.saved and job_layouts.has_whole_buffers(self.saved.settings):
            return self.saved.settings.get("ddp.bucket_size")
        return None

    def write_record(self) -> None:
        if self._save and "://" not in self._save:
            earlier = job_identity.read(Path(self._save)) if self._in_the_way else None
            origin = earlier["origin"] if earlier else self._origin
            job_identity.write(self._record() | {"origin": origin}, Path(self._save))

    def problem(self) -> str | None:
        """Return why the job must not start, and what to do instead."""
        if fault := self._weights_fault() or self._overwriting():
            return fault
        if not self.saved:
            return None
        return (
            self._other_training(self.saved)
            or self._other_layout(self.saved)
            or self._no_steps_left(self.saved)
            or self._deletion(self.saved)
        )

    def remarks(self) -> Iterator[str]:
        """Yield what to tell the user of a job that has no problem."""
        if not (saved := self.saved):
            yield from self._fleeting_weights()
            return
        if self.is_finished:
            yield f"The run in {self._load} has finished, at step {saved.step:,}."
            return
        yield f"The job resumes from step {saved.step:,}, in {self._load}."
        if not saved.settings:
            yield "warning: that checkpoint has no run_config.yaml, so nothing is compared with it."
        if self._save and (changes := self._differences(saved)):
            yield f"warning: the run goes on with other settings: {_listed(changes)}."
        if not self._loads_optimizer:
            yield "warning: without the optimizer's state, the rate's schedule starts again."
        elif keys := job_layouts.untested_changes(saved.settings, self._settings):
            yield f"warning: resuming this optimizer with another {' and '.join(keys)} is untested."

    @property
    def _loads_optimizer(self) -> bool:
        return self._settings.get("checkpoint.load_optim") is not False

    @property
    def _new_stage(self) -> str:
        if self._settings.get("peft.dim"):
            return "To start another run, give a new --checkpoint-dir"
        return (
            f"For a new stage from its weights, give --weights {_word(self._load or self._save)} "
            "--checkpoint-dir NEW. To start afresh, give only a new --checkpoint-dir"
        )

    def _is_same_folder(self, first: str | None, second: str | None) -> bool:
        if not (first and second):
            return False
        if (one := self._locate(first)) and (other := self._locate(second)):
            return one.samefile(other)
        return posixpath.normpath(first) == posixpath.normpath(second)

    def _record(self) -> dict[str, Any]:
        return job_identity.record_of(self._training, self._locate)

    def _differences(self, saved: job_checkpoints.Saved) -> list[job_identity.Difference]:
        settings, record = self._settings, self._record()
        if settings["train.fit_batch_to_data"]:  # It is yet to be fitted.
            record["training"] = {k: v for k, v in self._training.items() if k not in _FITTED}
        has_corpora = settings["dataset.kind"] == "pretrain" and not settings["dataset.text_column"]
        return job_identity.differences(record, saved, has_corpora=has_corpora)

    def _weights_fault(self) -> str | None:
        weights = self._settings[job_identity.WEIGHTS]
        if not weights:
            return None
        is_one_step = posixpath.basename(posixpath.normpath(weights)).startswith("iter_")
        run = posixpath.dirname(posixpath.normpath(weights)) if is_one_step else weights
        if self._is_same_folder(run, self._save):
            return (
                f"the job would save into {self._save}, which holds the weights that it starts "
                "from.\n  fix: give the new stage a folder of its own, with --checkpoint-dir NEW"
            )
        source = job_checkpoints.read(self._locate(weights))
        if source and source.settings.get("peft.dim"):
            return (
                f"{weights} holds only adapters, not a model's weights.\n  fix: launch that run "
                "with --export DIR --merge, and start from --weights DIR"
            )
        return None

    def _fleeting_weights(self) -> Iterator[str]:
        weights = self._settings[job_identity.WEIGHTS]
        source = job_checkpoints.read(self._locate(weights)) if weights else None
        latest = source and job_checkpoints.read(source.folder)
        if latest and not latest.is_the_last_step:
            yield (
                f"warning: the run in {latest.folder} has not finished. If it goes on, it may "
                "replace or delete these weights before this job has saved; a copy is safe."
            )

    def _overwriting(self) -> str | None:
        if not (latest := self._in_the_way):
            return None
        if not job_checkpoints.is_tracked(latest.folder):
            cause = "the engine cannot find it without latest_checkpointed_iteration.txt"
            fix = f"write {latest.step} into a file of that name there"
        elif not self._stays:
            cause = f"checkpoint.load is {self._load or 'null'}"
            fix = f"set checkpoint.load={_word(self._save)}"
        elif self._settings.get("checkpoint.finetune"):
            cause, fix = "+checkpoint.finetune starts from step 1", "set it to false"
        elif not self._loads_optimizer:
            cause, fix = "+checkpoint.load_optim=false restarts the schedule", "set it to true"
        elif not self.saved or self.saved.step != latest.step:
            cause = "+checkpoint.ckpt_step names another step"
            fix = "set it to null; to go back to that step, give checkpoint.save=NEW"
        else:
            return None
        return (
            f"{self._save} holds a checkpoint of step {latest.step:,}, and the job would save "
            f"there without resuming it: {cause}.\n  fix: to resume, {fix}. {self._new_stage}"
        )

    def _other_training(self, saved: job_checkpoints.Saved) -> str | None:
        if not self._save or not (changes := self._differences(saved)):
            return None
        can_go_on = all(change.key.startswith(_OF_THE_SCHEDULE) for change in changes)
        if can_go_on and not self._stays:
            return None
        fixes = ["to resume, keep the settings that it had", self._new_stage]
        if can_go_on:
            fixes.append(
                "To make this change and keep the step, the optimizer's state and the place in "
                "the data, give checkpoint.save=NEW"
            )
        return (
            f"the job would change the training of the run in {self._load}, at step "
            f"{saved.step:,}: {_listed(changes)}.\n  fix: {'. '.join(fixes)}"
        )

    def _other_layout(self, saved: job_checkpoints.Saved) -> str | None:
        obstacle = job_layouts.obstacle(saved.settings, self._settings)
        if not (obstacle and self._loads_optimizer):
            return None
        words = [
            f"{key}={_word(job_layouts.value_of(saved.settings, key))}" for key in obstacle.keys
        ]
        fixes = filter(
            None, (f"to resume, set {' '.join(words)}", obstacle.way_out, self._new_stage)
        )
        return (
            f"the engine cannot resume the run in {self._load} under this layout: "
            f"{obstacle.reason}.\n  fix: {'. '.join(fixes)}"
        )

    def _no_steps_left(self, saved: job_checkpoints.Saved) -> str | None:
        steps = self._training["train.train_iters"]
        if self.is_finished or not (self._save and steps) or saved.step < steps:
            return None
        return (
            f"the run in {self._load} is at step {saved.step:,}, so a job of {steps:,} steps would "
            f"train nothing.\n  fix: give more steps. {self._new_stage}"
        )

    def _deletion(self, saved: job_checkpoints.Saved) -> str | None:
        keeps = self._settings["checkpoint.most_recent_k"] or -1
        kept = saved.settings.get("checkpoint.most_recent_k") or -1
        keeps_fewer = keeps > 0 and (kept < 0 or keeps < kept)
        if not (self._stays and keeps_fewer and saved.num_checkpoints > keeps):
            return None
        return (
            f"{self._save} holds {saved.num_checkpoints:,} checkpoints, and "
            f"checkpoint.most_recent_k={keeps} would delete the older ones.\n  fix: set "
            f"checkpoint.most_recent_k={kept}, or first move away those that you do not need"
        )


def _word(value: Any) -> str:
    return shlex.quote(value) if isinstance(value, str) else json.dumps(value)


def _listed(changes: list[job_identity.Difference]) -> str:
    def brief(value: Any) -> str:
        text = " ".join(map(str, value)) if isinstance(value, list) else _word(value)
        return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."

    phrases = [
        f"the files of {key} have changed"
        if saved == wanted
        else f"{key} was {brief(saved)}, and is now {brief(wanted)}"
        for key, saved, wanted in changes[:_MOST_NAMED]
    ]
    if len(changes) > _MOST_NAMED:
        phrases.append(f"and {len(changes) - _MOST_NAMED} more")
    return "; ".join(phrases)
