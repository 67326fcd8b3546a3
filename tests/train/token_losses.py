"""token_losses.py CHATS BASE [EXPORT]: Transformers' own loss on each token of each answer.

Prints, for the export or else the base, a list of [an answer's tokens, their losses].
"""

import json
import re
import sys
from pathlib import Path

import peft
import torch
import transformers

chats, base, *exports = map(Path, sys.argv[1:])
sees = "vision_config" in (base / "config.json").read_text()
kind = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
_PREDICTION_LAYER = re.compile(r"mtp\.|model\.layers\.4\.")


def load(folder):
    if (folder / "adapter_config.json").exists():
        return peft.PeftModel.from_pretrained(load(base), folder)
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    faults = [key for keys in report.values() for key in keys if not _PREDICTION_LAYER.search(key)]
    assert not faults, report
    return model


@torch.no_grad()
def answers(folder):
    reader = transformers.AutoProcessor if sees else transformers.AutoTokenizer
    model, reader = load(folder), reader.from_pretrained(folder)

    def encode(turns, **options):
        return reader.apply_chat_template(
            turns, tokenize=True, return_dict=True, return_tensors="pt", **options
        )

    for turns in (json.loads(row)["messages"] for row in chats.read_text().splitlines()):
        inputs = encode(turns)
        tokens = inputs["input_ids"][0]
        logits = model(**inputs, use_cache=False).logits[0]
        losses = torch.nn.functional.cross_entropy(logits[:-1], tokens[1:], reduction="none")
        for index in (i for i, turn in enumerate(turns) if turn["role"] == "assistant"):
            start = encode(turns[:index], add_generation_prompt=True)["input_ids"].shape[1]
            end = encode(turns[: index + 1])["input_ids"].shape[1]
            yield tokens[start:end].tolist(), losses[start - 1 : end - 1].tolist()


print("RESULT", json.dumps(list(answers([base, *exports][-1]))))
