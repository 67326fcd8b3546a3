"""Fine-tuning a tiny model on a few chats, and comparing its losses token by token."""

import json
import statistics

from tiny_models import TINY_MODELS

TOLERANCE = 0.1
"""For the mean difference of a token's loss. BF16's rounding gives up to 0.07."""
_LINE_BREAK = 200  # Its token, in the tokenizer of make_data.py.


def rows_for(name, data):
    return data / ("few_images" if "vision_config" in TINY_MODELS[name] else "few")


def fine_tuning(name, task, folder, data, release="0.8"):
    """An epoch is one step. Text is packed, two or three rows to a pack."""
    length, batch = (256, 4) if "vision_config" in TINY_MODELS[name] else (128, 6)
    if name in (
        "qwen3_next",
        "qwen3_5_text",
        "qwen3_5_moe_text",
        "deepseek_v4",
    ):  # Their rows are not packed.
        batch = 8
    words = ["--hf-config", folder, "--weights", folder, "--task", task, "--engine", release]
    words += ["--data", rows_for(name, data), "--gpus", 1, "--export", "tuned"]
    words += [f"model.seq_length={length}", f"train.global_batch_size={batch}"]
    if "index_topk" in TINY_MODELS[name]:  # The engine's own PyTorch code runs in place of cuDNN.
        words += ["model.dsa_kernel_backend=none"]
    if name == "deepseek_v4":  # That code takes no packs.
        words += ["dataset.enable_offline_packing=false"]
    return [*words, "dataset.num_workers=0"]


def by_answer(pairs):
    """Without the line break after an answer's end, which Bridge 0.6 does not learn in a pack."""
    ends = ((tokens, losses, len(tokens) - (tokens[-1] == _LINE_BREAK)) for tokens, losses in pairs)
    return {tuple(tokens[:end]): losses[:end] for tokens, losses, end in ends}


def recorded(job):
    """The engine's losses when it last saw each answer."""
    return by_answer(map(json.loads, (job / "tokens.jsonl").read_text().splitlines()))


def difference(ours, theirs):
    assert ours.keys() == theirs.keys(), "other tokens are learnt than the answers"
    pairs = (pair for key in ours for pair in zip(ours[key], theirs[key], strict=True))
    return statistics.mean(abs(a - b) for a, b in pairs)
