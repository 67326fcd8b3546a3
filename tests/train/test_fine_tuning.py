"""What a fine-tuning job makes of its rows, and what it does when its export fails."""

import gzip
import json
import re
import shutil
import statistics
from pathlib import Path

import pytest

import tiny
from answer_losses import by_answer

SMALL = ["model.seq_length=128", "train.global_batch_size=8", "optimizer.lr=5e-3"]
WITH_TOOLS = (
    "{% if tools %}<|im_start|>tools {{ tools[0].function.name }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls %}"
    "{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# As GPT-OSS's: only the last turn keeps its reasoning, in a message of its own.
WITH_CHANNELS = (
    "{% for m in messages %}{% if m.role != 'assistant' %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>"
    "{% else %}{% set is_last = loop.last and not add_generation_prompt %}{% if is_last and m.thinking %}"
    "<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "<|start|>assistant<|channel|>final<|message|>{{ m.content }}{{ '<|return|>' if is_last else '<|end|>' }}"
    "{% endif %}{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
QUESTION = "<|im_start|>user\\nthe cat<|im_end|>\\n<|im_start|>assistant\\n"


def fine_tuning(folder, rows, task, *more, weights=None):
    words = ["--hf-config", folder, "--task", task, "--weights", weights or folder]
    return [*words, "--data", rows, "--gpus", 1, "dataset.num_workers=0", *more]


def chat(*turns, **columns):
    roles = ("user", "assistant") * len(turns)
    messages = [{"role": r} | (t if isinstance(t, dict) else {"content": t}) for r, t in zip(roles, turns, strict=False)]  # fmt: skip
    return {"messages": messages, **columns}


@pytest.fixture
def dry_run(launch, engine, models, tmp_path):
    """The log of a dry run on two copies of a row. `template` replaces the tokenizer's."""

    def run(row, *words, template="", name="llama", rows="rows.jsonl"):
        folder = shutil.copytree(models / name, tmp_path / "model")
        if template is None:
            (folder / "chat_template.jinja").unlink()
        elif template:
            (folder / "chat_template.jinja").write_text(template)
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        first = tokenizer["added_tokens"][-1]
        tokenizer["added_tokens"] += [
            first | {"id": first["id"] + number, "content": f"<|{mark}|>"}
            for number, mark in enumerate(
                ("start", "channel", "message", "end", "return", "call"), 1
            )
        ]
        start = [
            {"SpecialToken": {"id": "<s>", "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        ]
        tokenizer["post_processor"] = {
            "type": "TemplateProcessing", "single": start, "pair": start,
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        }  # fmt: skip
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        if row:
            Path(rows).write_text(f"{json.dumps(row)}\n" * 2)
        job = launch(*fine_tuning(folder, rows, "sft", *words))
        return engine.start(job, "--dry-run")

    return run


@pytest.mark.parametrize(
    ("row", "template", "shown"),
    [
        (chat("the cat", "a fox"), "", f"{QUESTION}[[a fox<|im_end|>\\n]]"),
        (chat("the cat", {"content": "5", "weight": 0}, "the cat", "4"), "", f"{QUESTION}5<|im_end|>\\n{QUESTION}[[4<|im_end|>\\n]]"),
        ({"prompt": chat("the cat", "5", "the cat")["messages"], "completion": [{"role": "assistant", "content": "4"}]}, "", f"{QUESTION}5<|im_end|>\\n{QUESTION}[[4<|im_end|>\\n]]"),
        ({"system": "Be brief.", "prompt": "the cat", "completion": "4"}, "", f"<|im_start|>system\\nBe brief.<|im_end|>\\n{QUESTION}[[4<|im_end|>\\n]]"),
        ({"instruction": "the", "input": "cat", "output": "4"}, "", "<|im_start|>user\\nthe\\n\\ncat<|im_end|>\\n<|im_start|>assistant\\n[[4<|im_end|>\\n]]"),
        ({"instruction": "the", "input": "cat", "output": "4"}, None, "<s>the\\n\\ncat\\n\\n[[4<|im_end|>]]"),
        ({"prompt": "  def f():\n", "completion": "    return 4"}, "", "<s>  def f():\\n[[    return 4<|im_end|>]]"),
        (
            {"tools": '[{"name": "add"}]', "conversations": [
                {"from": "human", "value": "the cat"}, {"from": "function_call", "value": '{"name": "add", "arguments": {"a": 1}}'},
                {"from": "observation", "value": "2"}, {"from": "gpt", "value": "two"},
            ]},
            WITH_TOOLS,
            f'<|im_start|>tools add<|im_end|>\\n{QUESTION}[[add{{"a": 1}}<|im_end|>\\n]]<|im_start|>tool\\n2<|im_end|>\\n<|im_start|>assistant\\n[[two<|im_end|>\\n]]',
        ),
        (
            chat("a", {"content": "b", "thinking": "old"}, "c", {"content": "d", "reasoning_content": "new"}),
            WITH_CHANNELS,
            "<|start|>user<|message|>a<|end|><|start|>assistant[[<|channel|>final<|message|>b<|end|>]]<|start|>user<|message|>c<|end|>"
            "<|start|>assistant[[<|channel|>analysis<|message|>new<|end|>]]<|start|>assistant[[<|channel|>final<|message|>d<|return|>]]",
        ),
    ],
)  # fmt: skip
def test_the_log_shows_a_sample_with_its_learnt_tokens(dry_run, row, template, shown):
    run = dry_run(row, template=template)
    assert run.exit_codes == [0], run.log[-3000:]
    assert re.search(r"in \[\[ \]\]: (.*)", run.log)[1] == shown


CALL = {"content": None, "tool_calls": [{"function": {"name": "add", "arguments": "{}"}}]}


@pytest.mark.parametrize(
    ("row", "template", "words", "said"),
    [
        (chat("a", "b"), None, [], "line 1: it is a chat, and the tokenizer"),
        (chat("a", CALL), "", [], "line 1: the chat template of .* leaves out a tool call"),
        (chat("a", "b", tools=[{"name": "add"}]), "", [], "leaves out its tools"),
        (chat("a", {"content": "b", "thinking": "why"}), "", [], "leaves out the reasoning"),
        (chat("a", "b", system="Be brief."), "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}", [], "leaves out the system's turn"),
        (chat("a", "b"), "{% for m in messages %}{{ m.content }}{% endfor %}", [], "put {% generation %}"),
        (chat("a", "b"), "{{ raise_exception('no') }}", [], "line 1: the chat template of .* refuses it: no"),
        (chat("the cat " * 80, "b"), "", ["model.seq_length=128"], "every answer is cut off"),
        ({"prompt": "the cat " * 80, "completion": "b"}, "", ["model.seq_length=128"], "every answer is cut off"),
    ],
)  # fmt: skip
def test_what_would_be_lost_is_refused(dry_run, row, template, words, said):
    run = dry_run(row, *words, template=template)
    assert run.exit_codes == [1]
    assert re.search(said, run.log), run.log[-3000:]
    assert "Traceback" not in run.log


def test_images_in_parquet_reach_the_model(dry_run, transformers, data, tmp_path):
    transformers("make_parquet.py", tmp_path, data / "image0.png")
    run = dry_run(None, "model.seq_length=256", name="qwen3_vl", rows="rows.parquet")
    assert run.exit_codes == [0], run.log[-3000:]
    assert "<|vision_start|><|image_pad|>" in run.log
    assert "<|vision_end|>the cat<|im_end|>\\n<|im_start|>assistant\\n[[a fox<|im_end|>" in run.log
    assert "the data has label" in run.log


@pytest.mark.parametrize("is_seen", [True, False], ids=["at launch", "in the job"])
@pytest.mark.parametrize("length", [[], ["--steps", 60]], ids=["an epoch", "steps"])
def test_the_batch_follows_small_data(launch, engine, models, data, tmp_path, cli, is_seen, length):
    rows = tmp_path / "chats.json.gz"
    array = f"[{','.join((data / 'chats.jsonl').read_text().splitlines()[:300])}]"
    rows.write_bytes(gzip.compress(array.encode()))
    hidden = rows if is_seen else rows.rename("hidden")
    job = launch(*fine_tuning(models / "llama", rows, "lora", *length))
    hidden.rename(rows)
    losses = list((run := engine.start(job)).losses.values())
    assert len(losses) == (60 if length else 57)
    assert set(run.by_step("global batch size").values()) == {5}
    assert statistics.mean(losses[-5:]) < statistics.mean(losses[:5]) - 0.5
    assert "batch-size" not in cli("report", job).stdout


def test_a_batch_that_is_given_stays(launch, engine, models, data):
    words = fine_tuning(
        models / "llama", data / "few", "sft", "train.global_batch_size=16", "model.seq_length=512"
    )
    assert engine.start(launch(*words)).by_step("global batch size") == {1: 16}
    run = engine.start(launch(*words, "--steps", 3, out="steps"))
    assert re.search(
        r"cannot start. error: the data makes \d samples, and a global batch is 16", run.log
    )


def test_a_run_of_one_step_learns(launch, engine, transformers, models, data, tmp_path):
    words = fine_tuning(
        models / "llama", data / "few", "sft", "train.global_batch_size=16", "model.seq_length=512"
    )
    assert len(engine.start(launch(*words, "optimizer.lr=1e-3", "--export", "tuned")).losses) == 1
    assert transformers("compare_weights.py", tmp_path, models / "llama", "tuned")["changed"]


def test_the_gradient_is_that_of_the_logged_loss(launch, engine, transformers, models, tmp_path):
    Path("rows").mkdir()
    for name in ("training", "validation"):
        rows = [chat("the cat", "a"), chat("the dog", "the fox sees the cat . " * 10)]
        Path(f"rows/{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    words = [
        "train.global_batch_size=2",
        "dataset.enable_offline_packing=false",
        "model.seq_length=128",
    ]
    run = engine.start(launch(*fine_tuning(models / "qwen3_moe", "rows", "sft", *words)))
    loss, norm = transformers(
        "gradient_norm.py", tmp_path, "rows/training.jsonl", models / "qwen3_moe"
    )
    assert run.losses[1] == pytest.approx(loss, abs=0.03)
    assert run.by_step("grad norm")[1] == pytest.approx(norm, rel=0.03)


def test_an_epoch_of_images_has_every_row(launch, engine, models, data):
    rows = (data / "few_images/training.jsonl").read_text().splitlines()
    words = fine_tuning(
        models / "qwen3_vl", data / "few_images", "lora", "train.global_batch_size=3"
    )
    job = launch(*words, "model.seq_length=256", "validation.eval_iters=0")
    assert len(engine.record(job).losses) == 2
    seen = by_answer(map(json.loads, (job / "tokens.jsonl").read_text().splitlines()))
    assert len(seen) == sum(row.count('"assistant"') for row in rows)


def test_rows_of_text_are_tokenized_once_and_pretrained_on(launch, engines, data, tmp_path):
    texts = [json.loads(row)["messages"][0]["content"] for row in (data / "chats.jsonl").open()]
    Path("text").mkdir()
    Path("text/a.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts * 11))
    Path("small.json").write_text(json.dumps([{"text": text} for text in ["", *texts[:30]]]))
    blend = f"0.5 text 0.2 small.json 0.3 {data / 'corpus'}"
    words = [
        *tiny.DENSE_WITHOUT_CP,
        "--task",
        "pretrain",
        "--data",
        blend,
        "--gpus",
        2,
        "--steps",
        5,
    ]
    for release in ("0.8", "0.6"):
        job = launch(*words, "--tokenizer", data / "tokenizer", "--engine", release, out=release)
        tried = engines(release).start(job, "--dry-run")
        assert tried.exit_codes == [0], tried.log[-3000:]
        assert "tokenizing 4,433 rows" in tried.log
        assert f"[[{texts[0]}</s>]]" in tried.log
        run = engines(release).start(job)
        assert run.losses[5] < run.losses[1] - 0.5
        assert "tokenizing" not in run.log
        assert "small.json has 30 documents" in run.log


def test_a_failed_export_is_run_alone_and_a_megatron_checkpoint_is_tuned_further(
    launch, engine, transformers, models, data, tmp_path, cli
):
    def mean_loss(folder):
        rows = data / "few/training.jsonl"
        answers = transformers("token_losses.py", tmp_path, rows, folder)
        return statistics.mean(loss for _, losses in answers for loss in losses)

    model, rows, tuned = models / "llama", data / "few", tmp_path / "tuned"
    words = fine_tuning(model, rows, "sft", *SMALL, "--epochs", 4, "logger.tensorboard_dir=board")
    job = launch(*words, "--export", "tuned")
    assert "holds no checkpoint yet" in engine.start(job, "--export").log
    # The job takes the folder for its own. The trial of its export finds that it cannot use it.
    tuned.mkdir()
    (tuned / ".perf-recipes-export").write_text(str(job / "checkpoints"))
    (tuned / ".draft").touch()
    refused = engine.start(job)
    assert "the job cannot start. error: its export would fail" in refused.log
    assert not list(job.glob("checkpoints/iter_*"))

    # A start that resumes makes no trial, so the same fault now shows only after the last step.
    (tuned / ".draft").unlink()
    assert len(engine.start(launch(*words, "--export", "tuned", "+train.exit_interval=3", "--force")).losses) == 3  # fmt: skip
    (tuned / ".draft").touch()
    failed = engine.start(job)
    assert failed.exit_codes == [1]
    assert "To export it alone: ./run.sh --export" in failed.log
    assert "export-failed" in cli("report", job).stdout
    assert list(job.glob("board/events.*"))

    (tuned / ".draft").unlink()
    saved = {path: path.stat().st_mtime_ns for path in job.glob("checkpoints/**/*")}
    assert engine.start(job, "--export").losses == {}
    assert saved == {path: path.stat().st_mtime_ns for path in job.glob("checkpoints/**/*")}
    before = mean_loss(model)
    assert mean_loss(tuned) < before - 1

    further = fine_tuning(model, rows, "sft", *SMALL, weights=job / "checkpoints")
    run = engine.start(launch(*further, "--epochs", 2, "--export", "again", out="further"))
    assert run.losses[1] < before - 1
    assert mean_loss(tmp_path / "again") < before - 1
    refused = engine.start(launch(*further, "model.num_layers=1", out="other"))
    assert "num_layers is 4 there and 1 here" in refused.log


def test_long_chats_are_counted_and_a_rehearsal_trains(launch, engine, models, data, tmp_path):
    words = fine_tuning(models / "qwen3", data / "chats.jsonl", "lora", *SMALL)
    run = engine.start(launch(*words, "--export", "tuned", "--rehearse"))
    assert len(run.losses) == 10
    assert "383 training samples (chats), and 20 held out" in run.log
    assert "3 training samples are cut at the sequence length of 128" in run.log
    assert "3 lose their whole answer" in run.log
    assert not (tmp_path / "tuned").exists()
