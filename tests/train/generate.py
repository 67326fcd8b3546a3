"""generate.py BASE EXPORT QUESTION...: prints the greedy answers, with their end tokens."""

import json
import sys
from pathlib import Path

import peft
import transformers

base, export, *questions = sys.argv[1:]
is_adapter = Path(export, "adapter_config.json").exists()
model = transformers.AutoModelForCausalLM.from_pretrained(base if is_adapter else export).float()
model = peft.PeftModel.from_pretrained(model, export) if is_adapter else model
tokenizer, answers = transformers.AutoTokenizer.from_pretrained(export), []
for question in questions:
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )
    tokens = model.generate(**inputs, max_new_tokens=24, do_sample=False)[0]
    answers.append(tokenizer.decode(tokens[inputs["input_ids"].shape[1] :]))
print("RESULT", json.dumps(answers))
