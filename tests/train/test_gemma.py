"""Gemma 3 is fine-tuned as its users do it: LoRA on an Alpaca file, to a merged model."""

import json
import re
import shutil
from pathlib import Path

import pytest

from answer_losses import TOLERANCE, by_answer, difference, fine_tuning, recorded

ANIMALS = ["cat", "dog", "bird", "horse", "mouse", "fish", "goat", "sheep"]
BEYOND = "<beyond>"


@pytest.fixture
def text_only(models, tmp_path):
    """As Gemma 3 1B is published: its tokenizer has one token more than its 512 embeddings."""
    folder = shutil.copytree(models / "gemma3_text", tmp_path / "text_only")
    values = json.loads((folder / "tokenizer.json").read_text())
    added = values["added_tokens"]
    last = max(*values["model"]["vocab"].values(), *(token["id"] for token in added))
    for number in range(last + 1, 513):
        content = BEYOND if number == 512 else f"<unused{number}>"
        added.append(added[-1] | {"id": number, "content": content})
    (folder / "tokenizer.json").write_text(json.dumps(values))
    return folder


@pytest.mark.parametrize("name", ["gemma3_text", "gemma3"])
def test_lora_on_an_alpaca_file_gives_a_merged_model(
    cli, launch, engine, transformers, models, text_only, name
):
    rows = [
        {"instruction": f"the {animal} sees", "input": "", "output": f"the {animal} likes the fox ."}
        for animal in ANIMALS
    ]  # fmt: skip
    Path("alpaca.json").write_text(json.dumps(rows))
    base = text_only if name == "gemma3_text" else models / name
    job = launch(
        "--hf-config", base, "--weights", base, "--task", "lora", "--data", "alpaca.json",
        "--export", "tuned", "--merge", "--gpus", 1, "--epochs", 6,
        "model.seq_length=64", "optimizer.lr=1e-2", "dataset.num_workers=0",
        "scheduler.lr_warmup_fraction=0",
    )  # fmt: skip
    run = engine.record(job)
    assert run.losses
    sample = r"<s><start_of_turn>user\\nthe \w+ sees<end_of_turn>\\n<start_of_turn>model\\n\[\[the \w+ likes the fox \.<end_of_turn>\]\]"
    assert re.search(sample, run.log)
    assert json.loads(cli("report", job, "--json").stdout)["ok"]

    added = json.loads((base / "tokenizer.json").read_text())["added_tokens"]
    (end_of_turn,) = (token["id"] for token in added if token["content"] == "<end_of_turn>")
    assert end_of_turn in json.loads(Path("tuned/generation_config.json").read_text())["eos_token_id"]  # fmt: skip

    def turn(role, text):
        return {"role": role, "content": [{"type": "text", "text": text}]}

    chats = [[turn("user", row["instruction"]), turn("assistant", row["output"])] for row in rows]
    path = job / "chats.jsonl"
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    before = by_answer(transformers("token_losses.py", job, path, base))
    after = by_answer(transformers("token_losses.py", job, path, base, job.parent / "tuned"))
    last_seen = recorded(job)
    assert difference(last_seen, {answer: after[answer] for answer in last_seen}) < TOLERANCE
    assert difference(before, after) > 5 * TOLERANCE


@pytest.mark.parametrize("release", ["0.8", "0.6"])
def test_a_token_beyond_the_vocabulary_leaves_the_model_as_it_is(
    launch, engines, transformers, text_only, data, tmp_path, release
):
    job = launch(*fine_tuning("gemma3_text", "sft", text_only, data, release), "optimizer.lr=0")
    assert engines(release).start(job).losses
    compared = transformers("compare_weights.py", tmp_path, text_only, "tuned")
    assert compared == {"changed": [], "missing": [], "added": []}
    assert json.loads(Path("tuned/config.json").read_text())["vocab_size"] == 512


def test_a_row_with_a_token_beyond_the_vocabulary_is_named(launch, engine, text_only):
    rows = [{"prompt": "the cat sees", "completion": f"the {word}"} for word in [*ANIMALS, BEYOND]]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    words = ["--hf-config", text_only, "--weights", text_only, "--task", "sft", "--gpus", 1]
    run = engine.start(launch(*words, "--data", "rows.jsonl", "model.seq_length=64"))
    assert run.exit_codes == [1]
    assert re.search(r"rows\.jsonl\D+9\b.*the token 512 is in the data", run.log), run.log
    assert "Traceback" not in run.log


def test_a_token_beyond_the_vocabulary_in_data_that_the_engine_makes_ends_the_run(
    launch, engine, text_only
):
    """The engine's mock data counts through all of the tokenizer's tokens."""
    words = ["--hf-config", text_only, "--gpus", 1, "model.seq_length=1024"]
    words += ["train.global_batch_size=2", "train.train_iters=2", "dataset.num_workers=1"]
    words += ["tokenizer.tokenizer_type=HuggingFaceTokenizer", "tokenizer.vocab_size=null"]
    run = engine.start(launch(*words, f"tokenizer.tokenizer_model={text_only}"))
    assert run.exit_codes == [1]
    assert "error: the token 512 is in the data" in run.log, run.log
    assert "Traceback" not in run.log, run.log


@pytest.mark.parametrize("has_processor", [True, False])
def test_the_job_looks_for_a_processor_in_weights_that_launch_could_not_see(
    launch, engine, models, data, tmp_path, has_processor
):
    words = fine_tuning("gemma3", "lora", tmp_path / "later", data)
    words[words.index("--hf-config") + 1] = shutil.copy(models / "gemma3/config.json", tmp_path)
    job = launch(*words)
    left_out = None if has_processor else shutil.ignore_patterns("*processor_config.json")
    shutil.copytree(models / "gemma3", tmp_path / "later", ignore=left_out)
    run = engine.start(job, "--dry-run")
    assert ("Dry run passed" in run.log) == has_processor, run.log
    assert ("google/gemma-3-4b-it" in run.log) != has_processor, run.log
