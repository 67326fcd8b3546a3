"""Weights in the forms that they are published in are loaded, and leave as a usable model."""

import json
import re
import shutil
from pathlib import Path

import pytest

from answer_losses import TOLERANCE, by_answer, difference, fine_tuning, recorded
from perf_recipes import hookspecs, registry
from reference import EP, PP, TP
from tiny_models import TINY_MODELS

SAME = {"changed": [], "missing": [], "added": []}
_KNOWN = {a.name: a for _, a in registry.plugins.collect(hookspecs.perf_recipes_architectures)}
QUANTIZED = [
    (name, method, release)
    for name, values in TINY_MODELS.items()
    for method, releases in _KNOWN[values["architectures"][0]].quantized_weights.items()
    for release in releases
    if name not in ("kimi_k2", "deepseek_v4")
]


def edit(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.parametrize(
    ("name", "form", "release"),
    [
        *QUANTIZED,
        ("deepseek_v4", "v4_flash", "0.8"),
        ("deepseek_v4", "v4_base", "0.8"),
        ("llama", "fp32", "0.8"),
        ("llama", "pickled", "0.8"),
        ("llama", "pickled", "0.6"),
    ],
)
def test_the_export_is_in_bf16_and_says_so(
    launch, engines, transformers, models, data, tmp_path, name, form, release
):
    transformers("resave.py", tmp_path, form, models / name)
    words = [*fine_tuning(name, "sft", tmp_path / form, data, release), "optimizer.lr=0"]
    words += ["model.mtp_num_layers=1"] * (name == "qwen3_next")
    assert engines(release).start(launch(*words, "validation.eval_iters=0")).losses
    assert transformers("compare_weights.py", tmp_path, "plain", "tuned") == SAME
    assert not re.search('quantization_config|expert_dtype|"(torch_)?dtype": "float32', Path("tuned/config.json").read_text())  # fmt: skip


def test_weights_under_other_names_are_not_left_random(
    launch, engines, transformers, models, data, tmp_path
):
    """Bridge 0.8 refuses them itself."""
    transformers("resave.py", tmp_path, "renamed", models / "qwen3_5_text")
    job = launch(*fine_tuning("qwen3_5_text", "sft", tmp_path / "renamed", data, "0.6"))
    assert "the weights have other names" in engines("0.6").start(job).log


@pytest.mark.parametrize("release", ["0.8", "0.6"])
def test_a_load_holds_one_layer_of_experts_at_a_time(launch, engines, models, data, release):
    job = launch(*fine_tuning("gpt_oss", "sft", models / "gpt_oss", data, release))
    run = engines(release).start(job, script=Path(__file__).with_name("count_experts.py"))
    assert run.losses
    read, held = map(int, re.search(r"read (\d+) tensors of experts, and held (\d+)", run.log).groups())  # fmt: skip
    assert read == 4 * 4  # Once each.
    assert held <= 5


@pytest.mark.parametrize("release", ["0.8", "0.6"])
def test_a_folders_own_code_runs_only_when_it_is_trusted(
    cli, launch, engines, models, data, tmp_path, release
):
    """As Kimi K2 is published: with a type of model, and a tokenizer, that Transformers lacks."""
    folder, ran = shutil.copytree(models / "kimi_k2", tmp_path / "own"), tmp_path / "ran"
    (folder / "configuration_own.py").write_text(
        f"open({str(ran)!r}, 'a').close()\n"
        "from transformers import DeepseekV3Config, PreTrainedTokenizerFast\n"
        "class OwnConfig(DeepseekV3Config):\n    model_type = 'kimi_k2'\n"
        "class OwnTokenizer(PreTrainedTokenizerFast):\n    pass\n"
    )
    classes = {"AutoConfig": "configuration_own.OwnConfig", "AutoModelForCausalLM": "modeling_own.DeepseekV3ForCausalLM"}  # fmt: skip
    edit(folder / "config.json", model_type="kimi_k2", auto_map=classes)
    edit(folder / "tokenizer_config.json", tokenizer_class="OwnTokenizer", auto_map={"AutoTokenizer": [None, "configuration_own.OwnTokenizer"]})  # fmt: skip
    words = fine_tuning("kimi_k2", "sft", folder, data, release)
    refused = cli("launch", *words, "--out", "refused")
    assert refused.exit_code == 1
    assert "--trust-remote-code" in refused.stderr
    assert not ran.exists()
    assert engines(release).start(launch(*words, "--trust-remote-code")).losses
    assert ran.exists()
    assert Path("tuned/configuration_own.py").exists()
    assert "OwnTokenizer" in Path("tuned/tokenizer_config.json").read_text()


def test_code_that_transformers_does_not_need_never_runs(launch, engine, models, data, tmp_path):
    """As DeepSeek V3 and Nemotron are published. Transformers 5 writes infinity as an object."""
    folder = shutil.copytree(models / "nemotron_3", tmp_path / "own")
    (folder / "own.py").write_text("raise SystemExit('it ran')")
    classes = {
        "AutoConfig": "own.NemotronHConfig",
        "AutoModelForCausalLM": "own.NemotronHForCausalLM",
    }
    edit(folder / "config.json", auto_map=classes, time_step_limit=[0.0, {"__float__": "Infinity"}])
    assert engine.start(launch(*fine_tuning("nemotron_3", "sft", folder, data))).losses
    assert Path("tuned/model.safetensors").exists()


@pytest.mark.parametrize("release", ["0.8", "0.6"])
def test_a_model_trains_without_its_prediction_layer(
    launch, engines, transformers, untrained, models, data, tmp_path, release
):
    words = fine_tuning("deepseek_v3", "sft", models / "deepseek_v3", data, release)
    assert (
        engines(release).start(launch(*words, "optimizer.lr=0", "model.mtp_num_layers=null")).losses
    )
    assert json.loads(Path("tuned/config.json").read_text())["num_nextn_predict_layers"] == 0
    again = fine_tuning("deepseek_v3", "sft", Path("tuned").rename("bare").resolve(), data, release)
    job = launch(*again, "optimizer.lr=0", out="again")
    assert engines(release).record(job).losses
    assert difference(recorded(job), untrained("deepseek_v3")) < TOLERANCE


def test_a_base_model_that_is_taught_to_chat_stops_where_its_answers_do(
    launch, engine, models, data, tmp_path
):
    base = shutil.copytree(models / "llama", tmp_path / "base")
    edit(base / "config.json", eos_token_id=1)
    edit(base / "generation_config.json", eos_token_id=1)
    edit(base / "tokenizer_config.json", eos_token="</s>")  # And the template ends with another.
    assert engine.start(launch(*fine_tuning("llama", "sft", base, data))).losses
    added = json.loads((base / "tokenizer.json").read_text())["added_tokens"]
    (end,) = (token["id"] for token in added if token["content"] == "<|im_end|>")
    assert json.loads(Path("tuned/generation_config.json").read_text())["eos_token_id"] == [end, 1]
    shutil.rmtree("tuned")
    run = engine.start(launch(*fine_tuning("llama", "lora", base, data), out="adapter"))
    assert f"Generate with eos_token_id={end}, or export with --merge" in run.log


@pytest.mark.parametrize(
    ("name", "task", "layout"),
    [
        ("qwen3", "sft", [f"{PP}=2"]),
        ("llama", "lora", [f"{TP}=2"]),
        ("llama", "merged", [f"{TP}=2", "model.sequence_parallel=true"]),
        ("qwen3_moe", "sft", [f"{EP}=2"]),
        ("gemma3_text", "merged", [f"{TP}=2", "model.sequence_parallel=true"]),
        ("deepseek_v3", "merged", [f"{TP}=2", "model.sequence_parallel=true", f"{EP}=2", "model.moe_shared_expert_overlap=false"]),
        ("nemotron_3", "merged", [f"{TP}=2", "model.sequence_parallel=true", f"{EP}=2"]),
    ],
)  # fmt: skip
def test_a_model_that_is_split_over_ranks_is_exported_whole(
    launch, engine, transformers, untrained, models, data, cli, name, task, layout
):
    words = fine_tuning(name, task.replace("merged", "lora"), models / name, data)
    words[words.index("--gpus") + 1] = 2
    words += [
        *layout,
        "model.moe_token_dispatcher_type=alltoall",
        "--epochs",
        3,
        "optimizer.lr=3e-3",
    ]
    job = launch(*words, *["--merge"] * (task == "merged"))
    assert len(engine.record(job).losses) == 3
    tuned = transformers("token_losses.py", job, data / "few/training.jsonl", models / name, job.parent / "tuned")  # fmt: skip
    assert difference(recorded(job), by_answer(tuned)) < TOLERANCE
    assert difference(recorded(job), untrained(name)) > 5 * TOLERANCE
    assert json.loads(cli("report", job, "--json").stdout)["ok"]


@pytest.mark.parametrize(
    "name", ["deepseek_v3", "nemotron_h", "nemotron_3", "gpt_oss", "qwen3_next"]
)
@pytest.mark.parametrize("release", ["0.8", "0.6"])
def test_a_pretrained_model_is_exported_and_tuned_further(
    launch, engines, transformers, models, data, tmp_path, release, name
):
    """With no folder to follow, the export's config is our own."""
    words = ["--hf-config", models / name, "--data", data / "corpus", "--steps", 1, "--gpus", 1]
    words += ["model.seq_length=64", "train.global_batch_size=2", "model.init_method_std=0.1"]
    words += ["model.moe_token_dispatcher_type=alltoall", "validation.eval_iters=0", "dataset.num_workers=0"]  # fmt: skip
    words += ["model.vocab_size=512", "--engine", release, "--export", "base"]
    assert engines(release).start(launch(*words, out="pretraining")).losses
    job = launch(*fine_tuning(name, "sft", tmp_path / "base", data, release), "optimizer.lr=0")
    assert engines(release).record(job).losses
    theirs = transformers("token_losses.py", job, data / "few/training.jsonl", tmp_path / "base")
    assert difference(recorded(job), by_answer(theirs)) < TOLERANCE
