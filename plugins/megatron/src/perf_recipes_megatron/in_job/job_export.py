"""Leaving a Hugging Face model, or a PEFT adapter, when training ends."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FAILED = "perf-recipes: the export failed"
_DRAFT, _STAMP = ".draft", ".perf-recipes-export"


class ExportError(Exception):
    """Training has finished and is saved."""


def folder_problems(folder: str, checkpoints: str) -> Iterator[str]:
    """Only this run's own earlier export may be replaced."""
    path, stamp = Path(folder), Path(folder, _STAMP)
    is_own = stamp.is_file() and stamp.read_bytes() == os.fsencode(checkpoints)
    if path.is_dir() and any(path.iterdir()) and not is_own:
        yield f"--export: {folder} is not empty, and nothing in it is this run's to replace"


def callbacks(job: Any, config: Any, hf_values: Any, *, alone: bool) -> Any:
    """With `alone`, the engine loads the latest checkpoint as if to resume, and trains no step."""
    from megatron.bridge.training.callbacks import CallbackManager

    checkpoints = os.path.abspath(config.checkpoint.save)

    def skip_training(context: Any) -> None:
        context.state.cfg.train.train_iters = context.state.train_state.step

    def export_if_finished(context: Any) -> None:
        if context.state.train_state.step < context.state.cfg.train.train_iters:
            return
        try:
            _export(job, context.model, config.peft, hf_values, checkpoints)
        except Exception as error:  # Whatever it is, the user must hear that the run is saved.
            cause = " ".join(str(error).split())[:400]
            raise ExportError(
                f"{FAILED}. error: {type(error).__name__}: {cause}. The checkpoint in "
                f"{checkpoints} is safe. To export it alone: {job['export']['command']}"
            ) from error

    manager = CallbackManager()
    manager.register("on_train_end", export_if_finished)
    if alone:
        config.checkpoint.load, config.checkpoint.save = config.checkpoint.save, None
        config.validation.eval_iters, config.logger.wandb_project = 0, None
        manager.register("on_train_start", skip_training)
    return manager


def _export(job: Any, model: Any, peft: Any, hf_values: Any, checkpoints: str) -> None:
    """Every rank sends its weights, and the first writes. Files appear only once all are whole."""
    import torch
    import transformers
    from megatron.bridge import AutoBridge

    settings, folder = job["settings"], Path(job["export"]["folder"])
    draft, is_writer = folder / _DRAFT, torch.distributed.get_rank() == 0
    if is_writer:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        (folder / _STAMP).write_bytes(os.fsencode(checkpoints))
    torch.distributed.barrier()
    weights = settings["checkpoint"]["pretrained_checkpoint"] or ""
    if is_hugging_face := bool(weights) and Path(weights, "config.json").exists():
        bridge = AutoBridge.from_hf_pretrained(weights)
    else:
        values = hf_values | {"vocab_size": job["shape"]["vocab_size"], "_name_or_path": ""}
        bridge = AutoBridge.from_hf_config(transformers.AutoConfig.for_model(**values))
    if peft:
        base = weights if is_hugging_face else settings["model"]["hf_model_id"]
        bridge.save_hf_adapter(model, draft, peft, base or "", show_progress=False)
    else:
        bridge.save_hf_pretrained(model, draft, show_progress=False)
    if is_writer:
        if processor := settings["dataset"]["hf_processor_path"]:
            transformers.AutoProcessor.from_pretrained(processor).save_pretrained(draft)
        elif (tokenizer := settings["tokenizer"])["tokenizer_type"] == "HuggingFaceTokenizer":
            transformers.AutoTokenizer.from_pretrained(
                tokenizer["tokenizer_model"], **tokenizer["hf_tokenizer_kwargs"]
            ).save_pretrained(draft)
        # Transformers takes a folder with a config for a whole model, so that comes last.
        for path in sorted(draft.iterdir(), key=lambda path: path.name.endswith("config.json")):
            if (folder / path.name).is_dir():
                shutil.rmtree(folder / path.name)
            path.replace(folder / path.name)
        draft.rmdir()
        print(
            f"perf-recipes: exported the {'adapter' if peft else 'model'} to {folder}", flush=True
        )
    torch.distributed.barrier()
