"""From a Hugging Face folder and chats to an export that Transformers or PEFT loads."""

import json
import re
import shutil
from pathlib import Path

import pytest

from reference import EP, PP, TP

SMALL = ["model.seq_length=128", "train.global_batch_size=8", "optimizer.lr=5e-3"]


def fine_tuning(data, model, task, *more, weights=None):
    words = ["--hf-config", data / model, "--task", task, "--weights", weights or data / model]
    return [*words, "--data", data / "chats.jsonl", *SMALL, *more]


def answer_losses(engine, data, model, export):
    script = Path(__file__).with_name("answer_loss.py")
    run = engine.run(export.parent, script, data / model, export, data / "chats.jsonl")
    assert run.exit_codes == [0], run.log[-3000:]
    return [float(loss) for loss in re.search(r"LOSSES (\S+) (\S+)", run.log).groups()]


@pytest.mark.parametrize(
    ("model", "task", "layout"),
    [
        ("qwen3", "sft", ["--gpus", 2, f"{PP}=2"]),
        ("qwen3", "lora", ["--gpus", 1]),
        ("qwen3_moe", "sft", ["--gpus", 2, f"{EP}=2", "model.moe_token_dispatcher_type=alltoall"]),
        ("qwen3_moe", "lora", ["--gpus", 1]),
        ("llama_chat", "lora", ["--gpus", 2, f"{TP}=2"]),
        ("qwen3_vl", "sft", ["--gpus", 1, "--epochs", 0.2]),
        ("qwen3_vl", "lora", ["--gpus", 1, "--epochs", 0.2]),
    ],
)
def test_the_loss_on_the_answers_falls(launch, engine, data, tmp_path, cli, model, task, layout):
    job = launch(*fine_tuning(data, model, task, *layout), "--export", "tuned")
    run = engine.start(job)
    assert len(run.losses) > 5
    assert "383 training samples (chats), and 20 held out" in run.log
    assert "3 training samples are cut at the sequence length of 128" in run.log
    assert "Skipped" not in run.log
    before, after = answer_losses(engine, data, model, tmp_path / "tuned")
    assert after < before - 1
    assert (tmp_path / "tuned/adapter_config.json").exists() == (task == "lora")
    assert json.loads(cli("report", job, "--json").stdout)["ok"]


def test_a_failed_export_is_run_alone_and_a_megatron_checkpoint_is_tuned_further(
    launch, engine, data, tmp_path, cli
):
    words = fine_tuning(data, "llama_chat", "sft", "--gpus", 1, "logger.tensorboard_dir=board")
    job = launch(*words, "--export", "tuned")
    assert "holds no checkpoint yet" in engine.start(job, "--export").log
    # The job takes the folder for its own, and finds only at the end that it cannot use it.
    (tuned := tmp_path / "tuned").mkdir()
    (tuned / ".perf-recipes-export").write_text(str(job / "checkpoints"))
    (tuned / ".draft").touch()
    failed = engine.start(job)
    assert (failed.exit_codes, "To export it alone: ./run.sh --export" in failed.log) == ([1], True)
    assert "export-failed" in cli("report", job).stdout
    assert list(job.glob("board/events.*"))

    (tuned / ".draft").unlink()
    saved = {path: path.stat().st_mtime_ns for path in job.glob("checkpoints/**/*")}
    assert engine.start(job, "--export").losses == {}
    assert saved == {path: path.stat().st_mtime_ns for path in job.glob("checkpoints/**/*")}
    before, after = answer_losses(engine, data, "llama_chat", tuned)
    assert after < before - 1

    further = fine_tuning(data, "llama_chat", "sft", "--gpus", 1, weights=job / "checkpoints")
    run = engine.start(launch(*further, "--steps", 2, "--export", "again", out="further"))
    assert run.losses[1] < before - 1
    assert answer_losses(engine, data, "llama_chat", tmp_path / "again")[1] < before - 1
    refused = engine.start(launch(*further, "model.num_layers=1", out="other"))
    assert "num_layers is 2 there and 1 here" in refused.log


def test_chats_need_a_template_and_a_rehearsal_trains(launch, engine, data, tmp_path):
    bare = shutil.copytree(data / "qwen3", tmp_path / "bare")
    (bare / "chat_template.jinja").unlink()
    run = engine.start(launch(*fine_tuning(data, "qwen3", "lora", "--gpus", 1, weights=bare)))
    assert (run.exit_codes, "has no chat template" in run.log) == ([1], True), run.log[-3000:]
    words = [*fine_tuning(data, "qwen3", "lora"), "--export", "tuned", "--rehearse"]
    assert len(engine.start(launch(*words, out="trial")).losses) == 10
    assert not (tmp_path / "tuned").exists()


def test_lora_is_exported_by_bridge_0_6(launch, engine, run_script, data, tmp_path):
    words = fine_tuning(data, "qwen3", "lora", "--gpus", 1, "--engine", "0.6")
    assert run_script(launch(*words, "--export", "tuned"), version="0.6.2").losses
    before, after = answer_losses(engine, data, "qwen3", tmp_path / "tuned")
    assert after < before - 1
