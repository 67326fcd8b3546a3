"""Tiny models learn, under every kind of parallelism, and resume where they stopped."""

import json
import math
import shutil

import pytest

import tiny
from reference import CP, EP, PP, TP, VP

SFT = ["llama3_8b_sft_8gpu_h100_bf16", *tiny.SIZE, *tiny.FAST, "--gpus", 1]
PIPELINE = [f"{PP}=2", f"{VP}=2"]
TENSOR = [f"{TP}=2", "model.sequence_parallel=true"]


def falls(losses, by):
    return losses[max(losses)] < losses[1] - by


def test_pretraining_learns_and_a_resumed_run_ends_on_the_same_loss(
    launch, engine, run_script, data, cli
):
    before = sorted(data.rglob("*"))
    job = launch(
        *tiny.DENSE_WITHOUT_CP,
        *tiny.text(data),
        "--gpus",
        1,
        "--steps",
        20,
        "checkpoint.save_interval=10",
    )
    unbroken = run_script(job).losses
    assert unbroken[1] == pytest.approx(math.log(512), abs=0.1)
    assert unbroken[20] < 3.6
    assert sorted(data.rglob("*")) == before

    words = [job / "config.yaml", "+train.exit_interval=10"]
    first = engine.start(broken := launch(*words, out="broken"))
    assert list(first.losses) == list(range(1, 11))
    assert "Traceback" not in first.log
    paused = cli("report", broken)
    assert paused.exit_code == 0
    assert "saved" in paused.stdout
    second = engine.start(broken).losses
    assert second == {step: unbroken[step] for step in range(11, 21)}
    report = json.loads(cli("report", broken, "--json").stdout)
    assert report["ok"] is True
    assert report["window"] == [17, 20]
    assert "stopped-early" not in [problem["code"] for problem in report["problems"]]


def test_the_loss_is_the_same_under_tp_pp_with_vp_and_cp(launch, engine, data):
    same = [*tiny.DENSE, *tiny.text(data), tiny.weights(data / "llama"), "--steps", 4]
    alone = engine.start(launch(*same, "--gpus", 1, f"{CP}=1")).losses
    assert falls(alone, 0.8)
    layouts = {"tp": [*TENSOR, f"{CP}=1"], "pp": [*PIPELINE, f"{CP}=1"], "cp": [f"{CP}=2"]}
    for name, layout in layouts.items():
        spread = engine.start(launch(*same, "--gpus", 2, *layout, out=name)).losses
        assert spread == pytest.approx(alone, abs=0.005), name


def test_the_loss_is_the_same_under_ep_from_a_megatron_checkpoint(launch, engine, data):
    words = [*tiny.MOE, *tiny.text(data)]
    start = launch(*words, "--gpus", 1, f"{EP}=1", "--steps", 1, out="start")
    first = engine.start(start).losses[1]
    same = [*words, tiny.weights(start / "checkpoints"), "--steps", 4]
    alone = engine.start(launch(*same, "--gpus", 1, f"{EP}=1")).losses
    assert alone[1] < first - 0.2  # So the weights were loaded.
    assert falls(alone, 0.5)
    spread = engine.start(launch(*same, "--gpus", 2, f"{EP}=2", out="ep")).losses
    assert spread == pytest.approx(alone, abs=0.005)


def test_a_vocabulary_that_tp_does_not_divide_is_padded(launch, engine, data):
    words = [word for word in tiny.DENSE_WITHOUT_CP if "vocab_size" not in word]
    words += ["model.vocab_size=513", *tiny.text(data), tiny.weights(data / "llama_odd_vocabulary")]
    assert falls(engine.start(launch(*words, *TENSOR, "--gpus", 2, "--steps", 3)).losses, 0.5)


def test_sft_learns_and_edited_data_is_packed_anew(launch, engine, data, tmp_path):
    rows = shutil.copytree(data / "sft", tmp_path / "rows")
    words = [*SFT, "--data", rows, "--tokenizer", data / "llama", tiny.weights(data / "llama")]
    job = launch(*words, "--steps", 8)
    original = engine.start(job).losses
    assert falls(original, 2)
    assert sorted(path.name for path in rows.iterdir()) == ["training.jsonl", "validation.jsonl"]

    shutil.rmtree(job / "checkpoints")
    again = engine.start(job)
    assert again.losses == original
    assert "Preparing packed" not in again.log

    shutil.rmtree(job / "checkpoints")
    (rows / "training.jsonl").write_text('{"input": "the cat", "output": "wolf wolf"}\n' * 2000)
    assert engine.start(job).losses[1] != original[1]


def test_lora_learns_in_a_pipeline(launch, engine, data):
    words = ["llama3_70b_lora_8gpu_h100_bf16", *tiny.SIZE, *PIPELINE, "--gpus", 2, "--steps", 6]
    words += [*tiny.text(data, "sft"), tiny.weights(data / "llama"), "optimizer.lr=1e-2"]
    run = engine.start(launch(*words, "validation.eval_iters=1"))
    assert falls(run.losses, 0.5)
    assert "Applying PEFT transformation" in run.log


def test_a_hybrid_model_learns_from_a_blend_with_a_small_member(launch, engine, data):
    blend = [
        "--data",
        "0.7",
        "--data",
        data / "corpus",
        "--data",
        "0.3",
        *tiny.text(data, "docs2500"),
    ]
    assert falls(
        engine.start(launch(*tiny.HYBRID, *blend, "--gpus", 2, f"{EP}=2", "--steps", 4)).losses, 0.5
    )


def test_a_vision_model_learns_with_a_local_processor(launch, engine, data):
    job = launch(*tiny.vision(data), "--steps", 10)
    assert json.loads((job / "job.json").read_text())["downloads"] == []
    assert falls(engine.start(job).losses, 1)


def test_a_job_trains_on_bridge_0_6(launch, engine, run_script, data, cli):
    words = [
        *tiny.DENSE_WITHOUT_CP,
        *tiny.text(data),
        tiny.weights(data / "llama"),
        "--gpus",
        1,
        "--steps",
        4,
    ]
    job = launch(*words, "--container", "nvcr.io/nvidia/nemo:26.08")
    run = run_script(job, version="0.6.2")
    assert run.losses == pytest.approx(engine.start(launch(*words, out="newer")).losses, abs=0.005)
    assert "is installed" not in run.log
    assert json.loads(cli("report", job, "--json").stdout)["window"] == [2, 4]


def test_an_imported_gpt_of_no_family_learns(cli, launch, engine, data, tmp_path):
    (tmp_path / "run.sh").write_text(
        "python pretrain_gpt.py --num-layers 2 --hidden-size 64 --num-attention-heads 4 --seq-length 64 "
        "--max-position-embeddings 64 --vocab-size 512 --micro-batch-size 2 --global-batch-size 8 --bf16 "
        "--lr 3e-3 --train-iters 12 --log-interval 1 --eval-iters 1 --num-workers 1 --use-distributed-optimizer "
        f"--tokenizer-type HuggingFaceTokenizer --tokenizer-model {data / 'tokenizer'} --data-path {data / 'corpus'}"
    )
    assert (
        cli("import", "run.sh", "--gpu", "h100", "--gpus", 1, "--save", "mine.yaml").exit_code == 0
    )
    assert falls(engine.start(launch("mine.yaml")).losses, by=0.5)
