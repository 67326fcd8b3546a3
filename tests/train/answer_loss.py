"""answer_loss.py BASE EXPORT CHATS: Transformers' own loss on the answers, before and after."""

import json
import sys
from pathlib import Path

import peft
import torch
import transformers

base, export, chats = map(Path, sys.argv[1:])
has_vision = "vision_config" in (base / "config.json").read_text()
kind = transformers.AutoModelForImageTextToText if has_vision else transformers.AutoModelForCausalLM
tokenizer = transformers.AutoTokenizer.from_pretrained(export)


def load(folder):
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return model


def loss(model):
    total, rows = 0.0, chats.read_text().splitlines()[:20]
    for messages in (json.loads(row)["messages"] for row in rows):
        whole = tokenizer.apply_chat_template(messages, return_dict=False)
        asked = tokenizer.apply_chat_template(
            messages[:-1], add_generation_prompt=True, return_dict=False
        )
        labels = [-100] * len(asked) + whole[len(asked) :]
        total += model(input_ids=torch.tensor([whole]), labels=torch.tensor([labels])).loss.item()
    return total / len(rows)


is_adapter = (export / "adapter_config.json").exists()
tuned = peft.PeftModel.from_pretrained(load(base), export) if is_adapter else load(export)
print("LOSSES", loss(load(base)), loss(tuned))
