"""Leaving a Hugging Face model, or a PEFT adapter, when training ends."""

import collections
import copy
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import (
        job_engine,
        job_export_files,
        job_hf_weights,
        job_merging,
    )
else:
    import job_engine
    import job_export_files
    import job_hf_weights
    import job_merging

FAILED = "perf-recipes: the export failed"
_DRAFT, _STAMP = ".draft", ".perf-recipes-export"
_WEIGHT_FILES = (
    "config.json", "adapter_config.json", "adapter_model.safetensors", "model.safetensors",
    "model-*-of-*.safetensors", "model.safetensors.index.json",
)  # fmt: skip


class ExportError(Exception):
    """The export has failed, or its trial has shown that it would."""


def folder_problems(folder: str, checkpoints: str) -> Iterator[str]:
    """Refuse a folder that holds anything but this run's own earlier export."""
    path, stamp = Path(folder), Path(folder, _STAMP)
    is_own = stamp.is_file() and stamp.read_bytes() == os.fsencode(checkpoints)
    if path.is_dir() and any(path.iterdir()) and not is_own:
        yield f"--export: {folder} is not empty, and nothing in it is this run's to replace"


def add_callbacks(
    callbacks: Any, job: Any, config: Any, stop_token: int | None, *, alone: bool
) -> None:
    """Add the callbacks that try the export before training, and write it after.

    With `alone`, the engine loads the latest checkpoint as if to resume, and trains no step.
    """
    export = _Export(job, config, stop_token)

    def skip_training(context: Any) -> None:
        context.state.cfg.train.train_iters = context.state.train_state.step

    def try_before_training(context: Any) -> None:
        if context.state.train_state.step:  # An earlier start has tried it.
            return
        try:
            export.write(context.model, is_trial=True)
        except Exception as error:
            cause = job_engine.cause_of(error)
            raise ExportError(
                f"perf-recipes: the job cannot start. error: its export would fail: {cause}"
            ) from error

    def export_if_finished(context: Any) -> None:
        if context.state.train_state.step < context.state.cfg.train.train_iters:
            return
        try:
            export.write(context.model, is_trial=False)
        except Exception as error:  # Whatever it is, the user must hear that the run is saved.
            cause = job_engine.cause_of(error)
            raise ExportError(
                f"{FAILED}. error: {cause}. The checkpoint in {export.checkpoints} is "
                f"safe. To export it alone: {job['export']['command']}"
            ) from error

    callbacks.register("on_train_start", skip_training if alone else try_before_training)
    callbacks.register("on_train_end", export_if_finished)
    if alone:
        config.checkpoint.load, config.checkpoint.save = config.checkpoint.save, None
        config.validation.eval_iters, config.logger.wandb_project = 0, None


class _Export:
    """Every rank sends its weights, and the first writes. Files appear only once all are whole."""

    def __init__(self, job: Any, config: Any, stop_token: int | None) -> None:
        self.checkpoints = os.path.abspath(config.checkpoint.save)
        self._settings, self._stop_token = job["settings"], stop_token
        self._trained = job["export"]["values"]
        self._adapters = None if job["export"]["merge"] else config.peft
        self._is_trusted = job["trust_remote_code"]
        self._folder = Path(job["export"]["folder"])
        self._draft = self._folder / _DRAFT
        weights = self._settings["checkpoint"]["pretrained_checkpoint"]
        self._source_config = job_hf_weights.config_in(weights)
        self._source = weights if self._source_config else None

    def write(self, model: Any, *, is_trial: bool) -> None:
        """A trial does all but write a model's weights, and leaves nothing behind."""
        import torch

        is_writer = torch.distributed.get_rank() == 0
        if is_writer:
            shutil.rmtree(self._draft, ignore_errors=True)
            self._draft.mkdir(parents=True)
            (self._folder / _STAMP).write_bytes(os.fsencode(self.checkpoints))
        torch.distributed.barrier()
        bridge = self._bridge()
        if self._adapters:
            base = self._source or self._settings["model"]["hf_model_id"] or ""
            bridge.save_hf_adapter(model, self._draft, self._adapters, base, show_progress=False)
        else:
            job_merging.merge_adapters(model)  # In a trial they are still zero.
            tensors = bridge.export_hf_weights(
                model, show_progress=False, merge_adapter_weights=False
            )
            self._write_weights(tensors, is_writer=is_writer, is_trial=is_trial)
        if is_writer:
            self._write_the_rest(is_trial=is_trial)
            if not is_trial:
                self._publish()
            shutil.rmtree(self._draft)
        torch.distributed.barrier()

    def _bridge(self) -> Any:
        import transformers
        from megatron.bridge import AutoBridge
        from megatron.bridge.models.conversion import quantization_utils

        # Quantizing as the source was, which some bridges do, would round most of a tuning away.
        quantization_utils.requantize_hf_weight_scale_pairs = lambda weights, *_, **__: weights
        if self._source:
            return AutoBridge.from_hf_pretrained(self._source, trust_remote_code=self._is_trusted)
        return AutoBridge.from_hf_config(
            transformers.AutoConfig.for_model(**copy.deepcopy(self._trained))
        )

    def _write_weights(self, tensors: Any, *, is_writer: bool, is_trial: bool) -> None:
        shapes, sizes = {}, []
        predicts = bool(self._settings["model"]["mtp_num_layers"])

        def measured() -> Iterator[tuple[str, Any]]:
            for name, tensor in job_export_files.named_as_in(
                self._source, tensors, predicts=predicts
            ):
                shapes[name] = list(tensor.shape)
                sizes.append(tensor.nbytes)
                yield name, tensor

        if is_writer and not is_trial:
            job_export_files.write_weights(measured(), self._draft)
        else:
            collections.deque(measured(), maxlen=0)
        if not is_writer:
            return
        if self._source and (
            faults := list(job_export_files.differences(shapes, self._source, predicts=predicts))
        ):
            raise ValueError(f"it differs from {self._source}: {'; '.join(faults[:3])}")
        if is_trial and 0 < (free := shutil.disk_usage(self._draft).free) < sum(sizes):
            raise OSError(f"it takes {sum(sizes):,} bytes, and {self._folder} has {free:,} free")

    def _write_the_rest(self, *, is_trial: bool) -> None:
        files, draft = job_export_files, self._draft
        end = files.write_tokenizer(self._settings, draft, is_trusted=self._is_trusted)
        stop_tokens = [token for token in (self._stop_token, end) if token is not None]
        if self._adapters:
            is_new = self._source and self._stop_token not in files.stop_tokens_of(self._source)
            if is_new and self._stop_token is not None and is_trial:
                print(
                    f"perf-recipes: warning: the answers end with the token {self._stop_token}, "
                    "at which the base model does not stop, and an adapter cannot change that. "
                    f"Generate with eos_token_id={self._stop_token}, or export with --merge."
                )
            return
        source = self._source_config or {"dtype": None} | self._trained
        values = files.trained_config(source, self._trained, self._settings)
        if self._source and "auto_map" in values:
            files.copy_code(self._source, draft)
        files.write_configs(values, self._source, stop_tokens, draft)

    def _publish(self) -> None:
        # An earlier export of this run may have been an adapter, or have had other shards.
        for pattern in _WEIGHT_FILES:
            for path in self._folder.glob(pattern):
                path.unlink()
        # Transformers takes a folder with a config for a whole model, so that comes last.
        for path in sorted(self._draft.iterdir(), key=lambda p: p.name.endswith("config.json")):
            if (self._folder / path.name).is_dir():
                shutil.rmtree(self._folder / path.name)
            path.replace(self._folder / path.name)
        what = "adapter" if self._adapters else "model"
        print(f"perf-recipes: exported the {what} to {self._folder}", flush=True)
