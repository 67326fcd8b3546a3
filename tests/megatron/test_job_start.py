"""A job names what is wrong with its inputs before it imports the engine, which is absent here."""

import itertools
import json
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from reference import LLAMA_8B, SFT

INPUTS_ARE_FINE = "Megatron Bridge 0.8.0 is needed here"
FSDP = "ddp.use_megatron_fsdp=true"
ROW = '{"input": "a", "output": "b"}\n'


def corpus(name, lengths, token=7):
    """Megatron's format, with 32-bit tokens."""
    count, starts = len(lengths), list(itertools.accumulate(lengths, initial=0))
    index = struct.pack(f"<9sQBQQ{count}i", b"MMIDIDX\0\0", 1, 4, count, count + 1, *lengths)
    index += struct.pack(
        f"<{2 * count + 1}q", *(4 * start for start in starts[:-1]), *range(count + 1)
    )
    return {f"{name}.idx": index, f"{name}.bin": struct.pack("<i", token) * starts[-1]}


def safetensors(size):
    header = json.dumps({"__metadata__": {}, "w": {"data_offsets": [0, 8]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(size)


def megatron(folder, *markers):
    files = {
        f"{folder}/iter_0000005/{name}": "" for name in ("__0_0.distcp", ".metadata", *markers)
    }
    return files | {f"{folder}/latest_checkpointed_iteration.txt": "5\n"}


GOOD = corpus("corpus", [3] * 2500) | {"tokenizer/tokenizer.json": "{}"}
HF = {"w/config.json": "{}", "w/model.safetensors": safetensors(8)}
SHARDS = json.dumps(
    {"weight_map": {"a": "model-1-of-2.safetensors", "b": "model-2-of-2.safetensors"}}
)
WEIGHTS = "checkpoint.pretrained_checkpoint={}/w"


@pytest.fixture
def start(cli, tmp_path):
    def write(files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def run(files, *words, recipe=LLAMA_8B, data="corpus"):
        words = [word.format(tmp_path) for word in words]
        launched = cli(
            "launch",
            recipe,
            "--data",
            tmp_path / data,
            "--tokenizer",
            tmp_path / "tokenizer",
            *words,
            "--out",
            "job",
        )
        assert launched.exit_code == 0, launched.stderr
        write(GOOD | files)
        return subprocess.run(
            [sys.executable, "job/train.py", "--dry-run"], capture_output=True, text=True
        ).stderr

    run.write = write
    return run


@pytest.mark.parametrize(
    ("files", "words", "said"),
    [
        ({}, [], INPUTS_ARE_FINE),
        (corpus("corpus", [3] * 300), [], "300 documents, too few for dataset.split=999,1,0: its validation"),
        (corpus("corpus", [3] * 300), ["dataset.split=99,1"], INPUTS_ARE_FINE),
        ({}, ["dataset.split=9999,8,2"], "its test part gets no token"),
        (corpus("corpus", [3] * 2490 + [0] * 10), [], "its validation part gets no token"),
        (corpus("corpus", []), [], "its training part"),
        (corpus("small", [3] * 9), ["--data", "{}/small"], "small has 9 documents"),
        ({}, ["--data", "{}/nowhere"], "nowhere.idx cannot be read"),
        ({"corpus.bin": bytes(8)}, [], "cut short: 8 of 30,000 bytes"),
        ({"corpus.idx": GOOD["corpus.idx"][:900]}, [], ".idx file that is cut short"),
        ({"corpus.idx": "text"}, [], "no Megatron index"),
        (corpus("corpus", [3] * 2500, token=150000), [], "made with another tokenizer"),
        (corpus("corpus", [3] * 2500, token=128256), [], "the vocabulary has 128,256"),
        ({}, ["tokenizer.tokenizer_model={}/job"], "has no readable tokenizer.json"),
        ({}, ["tokenizer.tokenizer_model={}/nowhere"], "nowhere is no folder"),
        ({}, ["--checkpoint-dir", "{}/corpus.bin/run"], "checkpoint.save"),
        ({}, ["--checkpoint-dir", "{}/corpus.bin/run", "--rehearse"], "checkpoint.save"),
        ({"job/checkpoints/latest_checkpointed_iteration.txt": "9"}, [], "iter_0000009, is missing"),
        (megatron("job/checkpoints", "metadata.json"), [], INPUTS_ARE_FINE),
        ({}, ["checkpoint.load={}/elsewhere"], "elsewhere does not exist"),
        ({}, [WEIGHTS], "w does not exist"),
        ({"w/config.json": "{}"}, [WEIGHTS], "holds no Megatron checkpoint or Hugging Face model"),
        (HF, [WEIGHTS], INPUTS_ARE_FINE),
        (HF, [WEIGHTS, FSDP], "Hugging Face format, which the engine cannot load with FSDP"),
        (HF | {"w/model.safetensors": safetensors(4)}, [WEIGHTS], "cut short"),
        (HF | {"w/model.safetensors": "version https://git-lfs.github.com/spec/v1"}, [WEIGHTS], "Git LFS pointer"),
        ({"w/config.json": "{}", "w/model.safetensors.index.json": SHARDS, "w/model-1-of-2.safetensors": safetensors(8)}, [WEIGHTS], "model-2-of-2.safetensors is missing"),
        (megatron("w", "metadata.json"), [WEIGHTS + "/iter_0000005"], INPUTS_ARE_FINE),
        (megatron("w", "metadata.json"), [WEIGHTS, FSDP], "torch_dist format, which the engine cannot load with FSDP"),
        (megatron("w"), [WEIGHTS], "fsdp_dtensor format"),
    ],
)  # fmt: skip
def test_pretraining(start, files, words, said):
    printed = start(files, *words)
    assert said in printed, printed
    assert "Traceback" not in printed


@pytest.mark.parametrize(
    ("training", "said"),
    [
        (ROW, INPUTS_ARE_FINE),
        ("\n", "training.jsonl, line 1: the file is empty"),
        ("input,output\n", "is not JSON"),
        ('{"prompt": "a", "output": "b"}', "lacks input"),
    ],
)
def test_fine_tuning(start, training, said):
    files = HF | {"rows/training.jsonl": training, "rows/validation.jsonl": ROW}
    assert said in start(files, WEIGHTS, recipe=SFT, data="rows")


def test_all_that_is_missing_is_named_at_once(start):
    printed = start({}, WEIGHTS, recipe=SFT, data="rows")
    assert "dataset.dataset_root" in printed
    assert "checkpoint.pretrained_checkpoint" in printed


def test_launch_judges_the_weights_that_it_can_see(start, launch, tmp_path):
    start.write(megatron("w", "metadata.json"))
    mounted = ["--container", "image", "--mount", f"{tmp_path}/w:/weights:ro"]
    refused = launch(FSDP, "checkpoint.pretrained_checkpoint=/weights", *mounted, recipe=LLAMA_8B)
    assert refused.exit_code == 1
    assert "cannot load with FSDP" in refused.stderr
    assert (
        "FSDP cannot load"
        in launch(FSDP, "checkpoint.pretrained_checkpoint=/unseen", recipe=LLAMA_8B).stderr
    )
    assert (
        "holds no checkpoint now"
        in launch(f"checkpoint.pretrained_checkpoint={tmp_path}", "--force").stderr
    )
