"""Making the engine load Hugging Face weights from any of their files, and in bounded memory."""

import collections
import sys
from pathlib import Path
from typing import Any

_TENSORS_KEPT = 4  # A layer's experts: two weights and their biases.


def prepare(folder: str) -> None:
    if not any(Path(folder).glob("*.safetensors")):
        _read_pickled_weights(sorted(Path(folder).glob("pytorch_model*.bin")))
    _keep_one_layer_of_experts()


def _read_pickled_weights(files: list[Path]) -> None:
    """The engine reads only safetensors. With `weights_only`, no code in these files can run."""
    import torch
    from megatron.bridge.models.hf_pretrained.base import PreTrainedBase
    from megatron.bridge.models.hf_pretrained.state import StateDict

    tensors: dict[str, Any] = {}
    for path in files:
        tensors |= torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    PreTrainedBase.state = StateDict(tensors)


def _require_embedding(tasks: list[Any], state: Any) -> None:
    """Some releases skip each weight whose name they do not find, and train it from random."""
    mappings = [task.mapping for task in tasks if task]
    names = [m.hf_param for m in mappings if "word_embeddings" in m.megatron_param]
    if not any(name in state for name in names):
        sys.exit(
            "perf-recipes: the job cannot start. error: the weights have other names than the "
            "engine looks for, as when Transformers saves them under model.language_model.\n"
            "  fix: give them the names that the published model has"
        )


def _keep_one_layer_of_experts() -> None:
    """Where one tensor holds a layer's experts, each rank would keep all of its stage's layers."""
    from megatron.bridge.models.conversion.model_bridge import MegatronModelBridge

    load = MegatronModelBridge.load_weights_hf_to_megatron

    def loading(bridge: Any, *arguments: Any, **options: Any) -> Any:
        build, read = bridge.build_conversion_tasks, bridge.maybe_modify_loaded_hf_weight
        grouped: set[str] = set()
        recent = collections.OrderedDict[str, Any]()

        def build_ungrouped(weights: Any, *arguments: Any, **options: Any) -> Any:
            tasks = build(weights, *arguments, **options)
            _require_embedding(tasks, weights.state)
            for task in tasks:
                if task and getattr(task.mapping, "is_grouped_export", False):
                    task.mapping.is_grouped_export = False  # In a load, it only asks for the cache.
                    grouped.add(str(task.mapping.hf_param))
            return tasks

        def read_recent(name: Any, state: Any) -> Any:
            if str(name) not in grouped:
                return read(name, state)
            if str(name) not in recent:
                if len(recent) == _TENSORS_KEPT:
                    recent.popitem(last=False)
                recent[str(name)] = read(name, state)
            return recent[str(name)]

        bridge.build_conversion_tasks = build_ungrouped
        bridge.maybe_modify_loaded_hf_weight = read_recent
        try:
            return load(bridge, *arguments, **options)
        finally:
            del bridge.build_conversion_tasks, bridge.maybe_modify_loaded_hf_weight

    MegatronModelBridge.load_weights_hf_to_megatron = loading
