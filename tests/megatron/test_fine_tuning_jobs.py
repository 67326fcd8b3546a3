"""What `launch` and a job's start make of fine-tuning data, weights and an export folder."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hf_configs import HF_CONFIGS
from perf_recipes import load
from perf_recipes_megatron.in_job.job_rows import Rows


def chat(answer="hello"):
    turns = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": answer}]
    return json.dumps({"messages": turns})


PAIR = '{"prompt": "a", "completion": "b"}'
FAULTS = [
    (f"{chat()}\n\n{chat()[:-5]}\n", "line 3: it is not JSON"),
    (f"{chat()}\n{PAIR}\n", "line 2: it lacks messages"),
    (f'{PAIR}\n{{"prompt": "a"}}\n', "line 2: it lacks completion"),
    ('{"input": "a"}\n', "line 1: it lacks output"),
    ('{"input": "a", "output": 3}\n', "line 1: output must be text"),
    ('{"instruction": "Sum up", "input": "a"}', "line 1: it lacks output"),
    (
        '{"input": "a", "output": "b"}\n{"instruction": "Sum up", "input": "a", "output": "b"}',
        "line 2: its instruction would be left out",
    ),
    ('{"prompt": "a", "chosen": "b", "rejected": "c"}', "and has prompt, chosen, rejected"),
    ('{"prompt": "a", "completion": "b", "images": ["a.png"]}', "reads only text"),
    (chat().replace('"hello"', '"hello", "weight": 0.5'), "a turn's weight is 0.5"),
    (chat().replace('"hello"', '"hello", "loss": false'), "no assistant's turn to learn from"),
    ('{"text": "a"}\n', "line 1: it needs messages"),
    (f"{chat()}\n{chat(' ')}\n", "line 2: it has no assistant's turn"),
    (chat().replace("user", "customer"), "role is 'customer'"),
    (chat().replace('"content": "hi"', '"text": "hi"'), "line 1: a turn lacks content"),
    (chat([{"type": "image", "image": "a.png"}]), "reads only text"),
    (chat("\ud83d"), "line 1: it is not valid UTF-8"),
    (f"[\n{PAIR},\n{PAIR}, {{", "row 3: it is not JSON"),
    (f"[{PAIR}, 3]", "row 2: each row must be one JSON object"),
    (f"[{PAIR}]\n[{PAIR}]", "more follows the array"),
    ("\ufeff\r\n", "line 1: the file is empty"),
    (PAIR, "has one row"),
]


@pytest.fixture
def launch(cli):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(HF_CONFIGS["Qwen/Qwen3-8B"]))
    Path("model/tokenizer.json").touch()
    Path("model/pytorch_model.bin").touch()
    Path("rows.jsonl").write_text(f"{chat()}\n" * 50)
    words = ["--hf-config", "model", "--task", "lora", "--weights", "model", "--out", "job"]
    return lambda *more, data="rows.jsonl": cli("launch", *words, "--data", data, *more)


def start():
    command = [sys.executable, "job/train.py", "--dry-run"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


def written(root, out):
    settings = {
        "dataset_root": root,
        "kind": "sft",
        "prompt_column": None,
        "completion_column": None,
    }
    rows = Rows(settings)
    out.mkdir()
    rows.write(out, rows.check())
    return [(out / f"{name}.jsonl").read_text().splitlines() for name in ("training", "validation")]


@pytest.mark.parametrize(("text", "said"), FAULTS)
def test_a_bad_row_is_named_at_launch(launch, text, said):
    Path("rows.jsonl").write_text(text)
    result = launch()
    assert result.exit_code == 1
    assert said in result.stderr
    assert not Path("job").exists()


def test_data_that_launch_cannot_see_is_checked_by_the_job(launch, tmp_path):
    assert "the job will check its rows" in launch(data=tmp_path / "later").stderr
    assert "later cannot be read" in start()
    Path("later").write_text(f"{chat()}\n" * 70 + "{\n")
    assert "later, line 71: it is not JSON" in start()


def test_files_as_people_save_them_give_the_same_rows_and_hold_the_same_ones_out(tmp_path):
    lines = [chat(f"café\u2028{number}") for number in range(60)]
    (tmp_path / "clean.jsonl").write_text("\n".join(lines))
    (folder := tmp_path / "parts").mkdir()
    for name, part in {"a.jsonl": lines[:7], "b.jsonl": lines[7:], "test.jsonl": lines}.items():
        raw = [json.dumps(json.loads(line), ensure_ascii=False) for line in part]
        (folder / name).write_bytes(("\ufeff" + "\r\n \r\n".join(raw) + "\r\n\r\n").encode())
    training, validation = written(tmp_path / "clean.jsonl", tmp_path / "first")
    assert written(folder, tmp_path / "second") == [training, validation]
    assert validation == lines[19::20]
    assert sorted(training + validation) == sorted(lines)
    (folder / "valid.jsonl").write_text(chat())
    assert written(folder, tmp_path / "third") == [lines, [chat()]]


def test_weights_bring_their_tokenizer_and_are_refused_in_another_shape(launch, tmp_path):
    result = launch()
    assert "48 rows to train on, and 2 held out" in result.stderr
    assert "only about 6 steps," in result.stderr
    assert load("job/config.yaml").tokenizer.tokenizer_model == str(tmp_path / "model")
    refused = launch("--force", "model.num_layers=12")
    assert refused.exit_code == 1
    assert "is 36 there and 12 here" in refused.stderr
    Path("model/config.json").write_text(json.dumps(HF_CONFIGS["Qwen/Qwen3-32B"]))
    assert "hidden_size is 5120 there and 4096 here" in start()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--export", "model"], "is not empty"),
        (["--export", "."], "would hold the job"),
        (["--export", "new", "ddp.use_megatron_fsdp=true", "checkpoint.ckpt_format=fsdp_dtensor"], "under FSDP"),
        (["--export", "/m/new", "--container", "image", "--mount", "/m:ro"], "can be written to"),
    ],
)  # fmt: skip
def test_an_export_that_would_fail_or_overwrite_is_refused(launch, words, said):
    result = launch(*words)
    assert result.exit_code != 0, result.stderr
    assert said in result.stderr


def test_the_key_of_weights_and_biases_is_passed_by_name(launch, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123secret")
    assert launch("logger.wandb_project=chat", "--container", "image").exit_code == 0
    assert "WANDB_API_KEY" in Path("job/job.sbatch").read_text().partition("--container-env")[2]
    assert not any("0123secret" in p.read_text() for p in Path("job").iterdir() if p.is_file())
    logger = json.loads(Path("job/job.json").read_text())["settings"]["logger"]
    assert logger["wandb_project"] == "chat"
    assert logger["wandb_exp_name"] == "model lora"


def test_the_batch_follows_small_data_unless_it_is_given(launch):
    def launched(rows, *words):
        Path("rows.jsonl").write_text(f"{chat('word ' * 100)}\n" * rows)
        assert launch("--force", *words).exit_code == 0
        config = load("job/config.yaml")
        return config.train.global_batch_size, config.dataset.enable_offline_packing

    assert launched(300, "--gpus", 1) == (5, False)
    assert launched(2000, "--steps", 100) == (32, False)
    assert launched(2000, "model.seq_length=256") == (16, True)
    assert launched(300, "train.global_batch_size=128") == (128, True)


def test_parquet_is_left_to_the_job(launch, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    Path("rows.parquet").write_bytes(b"PAR1")
    result = launch(data="rows.parquet")
    assert result.exit_code == 0
    assert "needs pyarrow, so the job will check its rows" in result.stderr


@pytest.mark.parametrize(
    ("name", "values", "words", "said"),
    [
        ("Qwen/Qwen3-8B", {"quantization_config": {"quant_method": "fp8"}}, ["--engine", "0.6"], "or Bridge 0.8"),
        ("Qwen/Qwen3-8B", {"quantization_config": {"quant_method": "awq"}}, [], "are quantized (awq)"),
        ("meta-llama/Llama-3.2-1B", {"attention_bias": True}, [], "weights-unconvertible"),
        ("deepseek-ai/DeepSeek-V3", {}, ["--gpus", 8], "fix: set model.mtp_num_layers=null"),
        ("deepseek-ai/DeepSeek-V3", {}, ["--export", "new"], "fix: add --merge"),
        ("Qwen/Qwen3-8B", {}, ["--merge"], "--merge goes with --export"),
        ("Qwen/Qwen3-8B", {}, ["tokenizer.hf_tokenizer_kwargs.trust_remote_code=true"], "give --trust-remote-code"),
        ("Qwen/Qwen3-8B", {}, ["+checkpoint.hf_trust_remote_code=true"], "give --trust-remote-code"),
    ],
)  # fmt: skip
def test_weights_that_would_not_load_or_export_are_refused(launch, name, values, words, said):
    Path("model/config.json").write_text(json.dumps(HF_CONFIGS[name] | values))
    header = json.dumps({"w": {"dtype": "BF16", "shape": [0], "data_offsets": [0, 0]}}).encode()
    Path("model/model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    result = launch(*words)
    assert said in result.stderr
    assert result.exit_code
    assert not Path("job").exists()


def test_weights_of_another_rope_are_named(launch):
    assert "rope_theta is 1000000 there and 5 here" in launch("model.hf_config.rope_theta=5").stderr


def test_an_export_turns_off_what_would_spoil_it_unless_the_run_has_trained_with_it(cli):
    words = ["launch", "gpt_oss_120b_pretrain_64gpu_gb200_fp8mx", "--data", "/d", "--engine", "0.6"]
    words += ["--out", "job", "--force"]
    assert cli(*words).exit_code == 0
    assert load("job/config.yaml").model.moe_mlp_glu_interleave_size == 32
    assert cli(*words, "--export", "new").exit_code == 0
    assert load("job/config.yaml").model.moe_mlp_glu_interleave_size is None
    assert (
        "scrambled" in cli(*words, "--export", "new", "model.moe_mlp_glu_interleave_size=32").stderr
    )
    Path("job/checkpoints").mkdir()
    Path("job/checkpoints/latest_train_state.pt").touch()
    assert "scrambled" in cli(*words, "--export", "new").stderr


def test_steps_that_read_the_rows_many_times_are_warned_of(launch):
    batch = "train.global_batch_size=8"
    unpacked = (batch, "dataset.enable_offline_packing=false", "--force")
    assert "read this data" not in launch(*unpacked, "--steps", 50).stderr
    said = " ".join(launch(*unpacked, "--steps", 600).stderr.split())
    rows = int(re.search(r"has (\d+) rows to train on", said)[1])
    assert f"600 steps read this data about {600 * 8 / rows:.0f} times" in said


def test_the_default_steps_are_named_where_the_rows_cannot_be_seen(cli):
    words = ("launch", "llama3_8b_sft_8gpu_h100_bf16", "--data", "/unseen/rows.jsonl", "--force")
    words += ("--weights", "/models/llama", "--launcher", "torchrun", "--out", "job")
    assert "Without --epochs it trains for 10,000" in " ".join(cli(*words).stderr.split())
    assert "Without --epochs" not in " ".join(cli(*words, "--epochs", 2).stderr.split())
