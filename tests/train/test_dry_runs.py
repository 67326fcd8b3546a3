"""`--dry-run` goes through the engine's set-up as far as the first sample, and names what fails."""

import shutil

import pytest

import tiny
from reference import LLAMA_8B, LORA, NANO, QWEN35, QWEN_30B, SFT

GPT_STEP = "megatron.bridge.training.gpt_step"


@pytest.fixture
def unchecked_weights(data, tmp_path):
    """Their config gives no shape to hold against a full-size model."""
    (shutil.copytree(data / "llama", tmp_path / "weights") / "config.json").write_text("{}")
    return tmp_path / "weights"


def test_each_family_and_task_at_full_size(launch, engine, data, unchecked_weights):
    rows, small_batch = (
        [*tiny.text(data, "sft"), tiny.weights(unchecked_weights)],
        "model.seq_length=64",
    )
    jobs = [
        ([LLAMA_8B], "pretrain", GPT_STEP),
        ([LLAMA_8B, *tiny.text(data)], "pretrain", GPT_STEP),
        ([SFT, *rows, small_batch], "finetune", GPT_STEP),
        ([LORA, *rows, small_batch], "finetune", GPT_STEP),
        ([QWEN_30B, "--mock-tokenizer"], "pretrain", GPT_STEP),
        ([NANO, "--mock-tokenizer"], "pretrain", GPT_STEP),
        ([QWEN35, f"dataset.hf_processor_path={data / 'processor'}"], "pretrain", "qwen3_vl_step"),
        (tiny.vision(data), "pretrain", "qwen3_vl_step"),
    ]
    for index, (words, function, step) in enumerate(jobs):
        job = launch(*words, out=f"job{index}")
        run = engine.start(job, "--dry-run")
        assert run.exit_codes == [0], run.log[-3000:]
        assert f"would call megatron.bridge.training.{function}.{function} with" in run.log
        assert f"{step}.forward_step" in run.log
        assert not (job / "checkpoints").exists()


@pytest.mark.parametrize("options", [(), ("--dry-run",)])
def test_what_only_the_engine_can_tell_is_named_before_the_first_step(
    launch, engine, data, tmp_path, cli, options
):
    broken = shutil.copytree(data / "tokenizer", tmp_path / "broken")
    (broken / "tokenizer.json").write_text("{")
    words = [word for word in tiny.DENSE_WITHOUT_CP if "vocab_size" not in word]
    faults = {
        "broken does not load": [*words, "--data", data / "corpus", "--tokenizer", broken],
        "model.vocab_size is only 64": [*words, "model.vocab_size=64", "tokenizer.tokenizer_type=HuggingFaceTokenizer", f"tokenizer.tokenizer_model={data / 'tokenizer'}", "tokenizer.vocab_size=null"],
        "train.py --fetch": [*words, "--data", data / "corpus"],
        "too few for dataset.split": [*words, *tiny.text(data, "docs300")],
    }  # fmt: skip
    for index, (said, arguments) in enumerate(faults.items()):
        run = engine.start(job := launch(*arguments, "--gpus", 1, out=f"job{index}"), *options)
        assert run.exit_codes == [1], run.log
        assert said in run.log, run.log
        assert "Traceback" not in run.log, run.log
        reported = cli("report", job)
        if "--dry-run" in options:
            assert reported.exit_code == 2
            assert "start-refused" not in reported.stdout
        else:
            assert reported.exit_code == 1
            assert "start-refused" in reported.stdout


def test_too_few_packs_for_a_batch_are_found(launch, engine, data, unchecked_weights):
    run = engine.start(
        launch(
            SFT,
            *tiny.text(data, "sft"),
            tiny.weights(unchecked_weights),
            "train.global_batch_size=32",
        ),
        "--dry-run",
    )
    assert run.exit_codes == [1], run.log[-3000:]
    assert "a global batch is 32" in run.log, run.log[-3000:]
