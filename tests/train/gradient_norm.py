"""gradient_norm.py CHATS MODEL: Transformers' mean loss on the answers, and its gradient's norm."""

import json
import sys
from pathlib import Path

import torch
import transformers

tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[2])
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[2], dtype=torch.float32)
losses = []
for turns in (json.loads(row)["messages"] for row in Path(sys.argv[1]).read_text().splitlines()):
    tokens = torch.tensor(tokenizer.apply_chat_template(turns, return_dict=False))
    asked = tokenizer.apply_chat_template(turns[:-1], add_generation_prompt=True, return_dict=False)
    logits = model(tokens[None]).logits[0, len(asked) - 1 : -1]
    losses.append(torch.nn.functional.cross_entropy(logits, tokens[len(asked) :], reduction="none"))
(loss := torch.cat(losses).mean()).backward()
norm = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None]).norm()
print("RESULT", json.dumps([loss.item(), norm.item()]))
