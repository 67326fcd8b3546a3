"""Steps of a job's start that need the engine: its tokenizer, a rehearsal's, and the dry run's."""

import contextlib
import importlib.util
import inspect
import shutil
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import job_feeding, job_vocabulary
else:
    import job_feeding
    import job_vocabulary


def skip_needless_build() -> None:
    """Keep Bridge from running `make` for Core's data helper, where a wheel has it built."""
    from megatron.bridge.training import initialize
    from megatron.core import datasets

    can_build = shutil.which("make") and Path(datasets.__path__[0], "Makefile").exists()
    if not can_build and importlib.util.find_spec("megatron.core.datasets.helpers_cpp"):
        initialize.compile_helpers = lambda: None


def trust_remote_code(config: Any) -> None:
    """Let the code in a model's folder run, for its config, its tokenizer and its processor."""
    config.checkpoint.hf_trust_remote_code = config.tokenizer.trust_remote_code = True
    options = config.tokenizer.hf_tokenizer_kwargs or {}
    config.tokenizer.hf_tokenizer_kwargs = options | {"trust_remote_code": True}
    if hasattr(config.dataset, "hf_processor_path"):
        config.dataset.trust_remote_code = True


def start_from_random_weights(config: Any) -> None:
    """Load no weights: a rehearsal has fewer layers than they do."""
    config.checkpoint.pretrained_checkpoint = None
    if config.dataset.dataloader_type == "batch":  # A little data may not fill one batch of packs.
        config.dataset.drop_last = False
    if (peft := config.peft) is None:
        return
    # The engine adds adapters only after it has loaded weights, so they go in by its hook.
    config.peft = None
    model = config.model
    register = getattr(model, "register_pre_wrap_hook", None) or model.pre_wrap_hooks.append
    register(lambda chunks: peft(chunks, training=True))


def load_tokenizer(config: Any) -> tuple[Any, list[str]]:
    """Return the tokenizer, and a list of what is wrong with it."""
    from megatron.bridge.training.tokenizers.tokenizer import build_tokenizer

    name = config.tokenizer.tokenizer_model or config.tokenizer.tokenizer_type
    try:
        tokenizer = build_tokenizer(config.tokenizer)
    except Exception as error:  # Each kind of tokenizer raises its own.
        has_code = "trust_remote_code" in str(error) or "custom code" in str(error)
        fix = "\n  fix: if you trust its code, launch with --trust-remote-code" if has_code else ""
        return None, [f"the tokenizer {name} does not load: {cause_of(error)}{fix}"]
    if fault := job_vocabulary.tokenizer_fault(tokenizer, config.model.vocab_size):
        return tokenizer, [f"the tokenizer {name} {fault}"]
    return tokenizer, []


def resolve(config: Any, gpu: dict[str, Any]) -> None:
    """Run the engine's own validation. Where there is no GPU, describe the job's GPU to it."""
    import torch
    from megatron.bridge.training.config import runtime_config_update

    if not torch.cuda.is_available():
        torch.cuda.get_device_properties = lambda *_: types.SimpleNamespace(**gpu)
        torch.cuda.get_device_capability = lambda *_: (gpu["major"], gpu["minor"])
    runtime_config_update(config)


def data_problems(config: Any, tokenizer: Any) -> Iterator[str]:
    """Build the data sets as the engine does, for one step, and read a sample."""
    from megatron.bridge.data.utils import get_dataset_provider

    dataset, batch = config.dataset, config.train.global_batch_size
    provider = get_dataset_provider(dataset)
    takes_tokenizer = "tokenizer" in inspect.signature(provider).parameters
    if hasattr(dataset, "tokenizer"):
        dataset.tokenizer = tokenizer
    with contextlib.ExitStack() as stack:
        if cache := getattr(dataset, "path_to_cache", None):  # One step's indices serve no run.
            Path(cache).mkdir(parents=True, exist_ok=True)
            dataset.path_to_cache = stack.enter_context(tempfile.TemporaryDirectory(dir=cache))
        try:
            arguments = {"tokenizer": tokenizer} if takes_tokenizer else {}
            training, *_ = provider([batch, 1, 1], dataset, **arguments)
            training[0]
        except Exception as error:  # Any of them would end the real job too.
            yield f"the engine cannot read the data: {cause_of(error)}"
            return
        if fault := job_feeding.batch_fault(config, len(training)):
            yield fault


def cause_of(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
