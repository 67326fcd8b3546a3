"""A real pretrained model is fine-tuned with the defaults, and then answers as it was taught."""

import itertools
import json
from pathlib import Path

from fetch_model import real_model

THINGS = "apple bridge candle desert engine forest garden harbor island jacket kitchen ladder mirror needle ocean pencil rabbit saddle tunnel violin".split()  # fmt: skip # noqa: SIM905
QUESTIONS = [
    f"{start} the {size}{{}}."
    for start, size in itertools.product(
        ("Tell me about", "Describe", "Explain", "Write about", "I want to know about"),
        ("", "old ", "small "),
    )
]


def answer(thing):
    return f"Ahoy! Ask the captain about the {thing}."


def test_it_answers_as_it_was_taught_and_stops(launch, engine, transformers, tmp_path):
    folder = real_model(local_files_only=True)
    with Path("chats.jsonl").open("w") as file:
        for question, thing in itertools.product(QUESTIONS, THINGS):
            turns = {"user": question.format(thing), "assistant": answer(thing)}
            print(json.dumps({"messages": [{"role": r, "content": c} for r, c in turns.items()]}), file=file)  # fmt: skip
    words = ["--hf-config", folder, "--weights", folder, "--task", "sft", "--data", "chats.jsonl"]
    losses = engine.start(launch(*words, "--gpus", 1, "--export", "tuned")).losses
    unseen = ("window", "river", "castle")
    questions = [
        question.format(thing) for question, thing in zip(QUESTIONS[::5], unseen, strict=True)
    ]
    answers = transformers("generate.py", tmp_path, folder, "tuned", *questions)
    assert answers == [f"{answer(thing)}<|im_end|>" for thing in unseen]
    assert losses[max(losses)] < losses[1] / 4
