"""Whether the engine can load a Hugging Face folder rightly. Reads only configs and headers."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Values = dict[str, Any]

ROPE_KEYS = ("rope_theta", "rope_scaling", "rope_parameters", "rope_local_base_freq")
TRUST = "\n  fix: read that code, and if you trust it, launch with --trust-remote-code"
_OF_PREDICTION_LAYERS = ("mtp.", ".eh_proj.")


def config_in(folder: str | Path | None) -> Values | None:
    """Return a folder's config.json, or None if it cannot be read. `shape_problems` says why."""
    try:
        return dict(json.loads(Path(folder or "", "config.json").read_bytes())) if folder else None
    except (OSError, ValueError, TypeError):
        return None


def text_of(values: Values) -> Values:
    """The language model's values, which a multimodal config nests."""
    nested = values.get("text_config")
    return nested if isinstance(nested, dict) else values


def header_of(path: Path) -> Values:
    """A safetensors file is a length, a JSON header of that length, and the bytes that it lists."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if 8 + length > path.stat().st_size:
            raise ValueError(f"{path.name} is cut short, or only a Git LFS pointer")
        entries = json.loads(file.read(length))
    return {name: entry for name, entry in entries.items() if name != "__metadata__"}


def tensors_in(folder: str | Path) -> Values:
    """The header's entry for each tensor. Empty if the weights are not safetensors."""
    files = sorted(Path(folder).glob("model*.safetensors"))
    return {name: entry for path in files for name, entry in header_of(path).items()}


def problems(folder: str | Path | None, needs: Values, release: str) -> Iterator[str]:
    """Yield why this release of Bridge cannot load the weights into a model with these `needs`."""
    if not folder or (values := config_in(folder)) is None:
        return
    try:
        tensors = tensors_in(folder)
    except (OSError, ValueError):  # The check of the files says why.
        tensors = {}
    if fault := _quantization_fault(values, tensors, needs["quantized"], release):
        yield f"the weights in {folder} {fault}"
    has_code = "AutoConfig" in (values.get("auto_map") or ())
    if has_code and values.get("model_type") != needs["model_type"] and not needs["is_trusted"]:
        yield f"loading {folder} would run the Python code in that folder.{TRUST}"
    predicts = any(mark in name for name in tensors for mark in _OF_PREDICTION_LAYERS)
    if tensors and needs["prediction_layers"] and not predicts:
        yield (
            f"the weights in {folder} lack the layer for multi-token prediction, which "
            "Transformers leaves out when it saves.\n  fix: set model.mtp_num_layers=null"
        )
    for key, allowed in needs["values"].items():
        if (value := text_of(values).get(key)) is not None and value not in allowed:
            yield f"the weights in {folder} have {key}={value}, which the engine cannot build"


def _quantization_fault(
    values: Values, tensors: Values, loadable: dict[str, list[str]], release: str
) -> str | None:
    quantization = values.get("quantization_config") or text_of(values).get("quantization_config")
    method = quantization.get("quant_method") if isinstance(quantization, dict) else None
    if not method and any("F8" in entry.get("dtype", "") for entry in tensors.values()):
        method = "fp8"
    if method == "fp8" and any(name.endswith(".weight_scale") for name in tensors):
        method = "fp8 with one scale a tensor"  # The engine reads only the scales of blocks.
    if not method or release in loadable.get(method, ()):
        return None
    other = f", or Bridge {loadable[method][-1]}" if loadable.get(method) else ""
    return (
        f"are quantized ({method}), and Megatron Bridge {release} is not known to load those "
        f"rightly for this model.\n  fix: use the model's BF16 weights{other}"
    )


def tokenizer_code_problems(folder: str | Path, *, is_trusted: bool) -> Iterator[str]:
    try:
        values = json.loads(Path(folder, "tokenizer_config.json").read_bytes())
    except (OSError, ValueError):
        return
    has_code = "AutoTokenizer" in (values.get("auto_map") or ())
    if has_code and not is_trusted and not Path(folder, "tokenizer.json").exists():
        yield f"loading the tokenizer in {folder} would run the Python code in that folder.{TRUST}"


def rope_of(values: Values) -> Values:
    """Return the RoPE settings in one spelling, of the several that Transformers has had."""
    text = text_of(values)
    given = text.get("rope_scaling") or text.get("rope_parameters") or {}
    given = given.get("full_attention") or given  # It may have an entry for each type of layer.
    rope = {"rope_theta": text.get("rope_theta"), **given}
    rope["rope_type"] = rope.pop("type", None) or rope.get("rope_type") or "default"
    return {key: value for key, value in rope.items() if value is not None}


def rope_differences(ours: Values, theirs: Values) -> list[str]:
    """Describe each RoPE setting that both configs state, with different values."""
    here, there = rope_of(ours), rope_of(theirs)
    return [
        f"{key} is {there[key]} there and {value} here"
        for key, value in here.items()
        if there.get(key, value) != value
    ]
