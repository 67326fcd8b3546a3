"""The files of an export: its weights in shards, its configs and its tokenizer."""

import copy
import json
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import job_hf_weights
else:
    import job_hf_weights

Values = dict[str, Any]

_SHARD_BYTES = 5 * 10**9
_PREDICTION_KEYS = ("num_nextn_predict_layers", "mtp_num_hidden_layers")
_COPIES = {
    "model.embed_tokens.weight": ".embed_tokens.weight",
    "lm_head.weight": ".shared_head.head.weight",
}
_SCALES = re.compile(r"(_scale_inv|_scales|\.scale|\.inv_freq)$")


def write_weights(tensors: Iterable[tuple[str, Any]], folder: Path) -> None:
    """Write one shard at a time, so that the host never holds the whole model."""
    from safetensors.torch import save_file

    shards, total = [], 0
    for number, shard in enumerate(_in_shards(tensors)):
        save_file(shard, folder / f"shard{number}", metadata={"format": "pt"})
        shards.append(list(shard))
        total += sum(tensor.nbytes for tensor in shard.values())
    files: dict[str, str] = {}
    for number, names in enumerate(shards):
        part = f"-{number + 1:05}-of-{len(shards):05}" if len(shards) > 1 else ""
        path = (folder / f"shard{number}").rename(folder / f"model{part}.safetensors")
        path.chmod(folder.stat().st_mode & 0o666)  # The library leaves it to its owner alone.
        files |= dict.fromkeys(names, path.name)
    if len(shards) > 1:
        index = {"metadata": {"total_size": total}, "weight_map": files}
        _write_json(folder / "model.safetensors.index.json", index)


def _in_shards(tensors: Iterable[tuple[str, Any]]) -> Iterator[Values]:
    shard: Values = {}
    size = 0
    for name, tensor in tensors:
        if shard and size + tensor.nbytes > _SHARD_BYTES:
            yield shard
            shard, size = {}, 0
        shard[name] = tensor.detach().to("cpu", copy=True).contiguous()
        size += tensor.nbytes
    yield shard


def named_as_in(
    source: str | None, tensors: Iterable[Any], *, predicts: bool
) -> Iterator[tuple[str, Any]]:
    """Yield the tensors by name, with a prediction layer's copies of the embedding and the head."""
    wanted, seen = job_hf_weights.tensors_in(source) if source and predicts else {}, set()
    for given, tensor, *_ in tensors:
        name = given.replace(".base_layer.", ".")  # PEFT's name for an adapted weight.
        copies = [n for n in wanted if n.endswith(_COPIES[name])] if name in _COPIES else []
        for each in dict.fromkeys([name, *copies]):
            if each not in seen:
                seen.add(each)
                yield each, tensor


def differences(exported: dict[str, list[int]], source: str, *, predicts: bool) -> Iterator[str]:
    """Yield each tensor of the loaded weights that the export lacks, or has in another shape."""
    values = job_hf_weights.config_in(source) or {}
    layers = job_hf_weights.text_of(values).get("num_hidden_layers")
    unneeded = [] if predicts else ["mtp.", f"model.layers.{layers}."]
    if values.get("tie_word_embeddings", True):  # Some types of model tie them by default.
        unneeded += ["lm_head.", "language_model.lm_head."]
    for name, entry in job_hf_weights.tensors_in(source).items():
        if _SCALES.search(name) or name.startswith(tuple(unneeded)):
            continue
        if (shape := exported.get(name.removesuffix("_blocks"))) is None:
            yield f"{name} is missing"
        elif shape != entry["shape"] and not _is_packed(name, entry):
            yield f"{name} has the shape {shape}, not {entry['shape']}"


def _is_packed(name: str, entry: Values) -> bool:
    """Whether it holds two MXFP4 values in each byte, in either of the published ways."""
    return name.endswith("_blocks") or entry["dtype"] == "I8"


def trained_config(source: Values, trained: Values, settings: Values) -> Values:
    """Return the loaded weights' config, corrected for what training has changed."""
    values = copy.deepcopy(source)
    text = job_hf_weights.text_of(values)
    for part in (values, text, values.get("vision_config") or {}):
        part.pop("quantization_config", None)
        part.pop("expert_dtype", None)
        for key in {"dtype", "torch_dtype"}.intersection(part):
            part[key] = settings["mixed_precision"]["params_dtype"]
    ours = job_hf_weights.text_of(trained)
    if job_hf_weights.rope_differences(trained, source):
        for key in job_hf_weights.ROPE_KEYS:
            text.pop(key, None)
        text |= {key: ours[key] for key in job_hf_weights.ROPE_KEYS if key in ours}
    positions = ours.get("max_position_embeddings", 0)
    if positions > text.get("max_position_embeddings", positions):
        text["max_position_embeddings"] = positions
    if not settings["model"]["mtp_num_layers"]:
        text |= {key: 0 for key in _PREDICTION_KEYS if text.get(key)}
    return values


def write_configs(values: Values, source: str | None, stop_tokens: list[int], folder: Path) -> None:
    """Write the configs. The model stops at the tokens that it was taught, and at any it had."""
    given = Path(source or "", "generation_config.json")
    generation = json.loads(given.read_bytes()) if source and given.exists() else {}
    text = job_hf_weights.text_of(values)
    if stop_tokens:
        had = stop_tokens_of(source)
        generation["eos_token_id"] = list(dict.fromkeys([*stop_tokens, *had]))
        generation.pop("_from_model_config", None)
        if stop_tokens[0] not in _listed(text.get("eos_token_id")):
            text["eos_token_id"] = stop_tokens[0]
    _write_json(folder / "config.json", values)
    if generation:
        _write_json(folder / "generation_config.json", generation)


def stop_tokens_of(source: str | None) -> list[int]:
    if source and (path := Path(source, "generation_config.json")).exists():
        return _listed(json.loads(path.read_bytes()).get("eos_token_id"))
    return _listed(
        job_hf_weights.text_of(job_hf_weights.config_in(source) or {}).get("eos_token_id")
    )


def _listed(tokens: Any) -> list[int]:
    if tokens is None:
        return []
    return tokens if isinstance(tokens, list) else [tokens]


def write_tokenizer(settings: Values, folder: Path, *, is_trusted: bool) -> int | None:
    """Save the tokenizer or the processor, and return its end token."""
    import transformers

    if name := settings["dataset"]["hf_processor_path"]:
        reader = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=is_trusted)
    elif (tokenizer := settings["tokenizer"])["tokenizer_type"] == "HuggingFaceTokenizer":
        options = tokenizer["hf_tokenizer_kwargs"] | {"trust_remote_code": is_trusted}
        reader = transformers.AutoTokenizer.from_pretrained(tokenizer["tokenizer_model"], **options)
    else:
        return None
    reader.save_pretrained(folder)
    end: int | None = getattr(reader, "tokenizer", reader).eos_token_id
    return end


def copy_code(source: str, folder: Path) -> None:
    """Copy the Python files that a config can name. None of them is run."""
    for path in Path(source).glob("*.py"):
        shutil.copyfile(path, folder / path.name)


def _write_json(path: Path, values: Values) -> None:
    path.write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")
