"""Every architecture loads, trains and exports as Transformers and PEFT compute it."""

import re
from pathlib import Path

import pytest

from answer_losses import TOLERANCE, by_answer, difference, fine_tuning, recorded, rows_for
from perf_recipes import hookspecs, registry
from reference import PP
from tiny_models import TINY_MODELS


def test_every_architecture_has_a_tiny_model():
    plain = "MegatronForCausalLM"  # It stands for an imported model that Transformers lacks.
    vouched = {a.name for _, a in registry.plugins.collect(hookspecs.perf_recipes_architectures)}
    assert {values["architectures"][0] for values in TINY_MODELS.values()} == vouched - {plain}


@pytest.mark.parametrize("name", TINY_MODELS)
@pytest.mark.parametrize("task", ["sft", "lora"])
@pytest.mark.parametrize("release", ["0.8", "0.6"])
class TestEveryArchitecture:
    @pytest.fixture(autouse=True)
    def _skip_what_the_release_lacks(self, release, name):
        if (release, name) == ("0.6", "deepseek_v4"):
            pytest.skip("only Bridge 0.8 has compressed attention")

    def test_the_first_step_has_transformers_loss_and_a_rate_of_0_exports_the_input(
        self, launch, engines, transformers, untrained, models, data, tmp_path, release, task, name
    ):
        words = [*fine_tuning(name, task, models / name, data, release), "optimizer.lr=0"]
        words += ["model.mtp_num_layers=1"] * (name == "qwen3_next")  # Its config does not name it.
        job = launch(*words, "validation.eval_iters=0", *["--merge"] * (task == "lora"))
        assert list(engines(release).record(job).losses) == [1]
        assert difference(recorded(job), untrained(name)) < TOLERANCE
        found = transformers("compare_weights.py", job, models / name, tmp_path / "tuned")
        assert found == {"changed": [], "missing": [], "added": []}

    def test_the_export_has_the_loss_that_training_ended_with(
        self, cli, launch, engines, transformers, untrained, models, data, release, task, name
    ):
        words = [
            *fine_tuning(name, task, models / name, data, release),
            "--epochs",
            3,
            "optimizer.lr=3e-3",
        ]
        words += ["validation.eval_iters=1", *["peft.dim=16"] * (task == "lora")]
        ways = {"job": []}
        if (refused := cli("launch", *words, "--out", "tried")).exit_code:
            # Both ways out that the refusal names must work.
            fixes = re.search(r"add (--merge)(?:.*(peft.target_modules=\S+))?", refused.stderr)
            ways = {"merged": [fixes[1]]} | ({"job": [fixes[2]]} if fixes[2] else {})
        for way, more in ways.items():
            job = launch(*words, *more, out=way)
            assert len(engines(release).record(job).losses) == 3
            export = Path("tuned").rename(job / "tuned")
            assert (export / "adapter_config.json").exists() == (task == "lora" and way == "job")
            chats = rows_for(name, data) / "training.jsonl"
            tuned = by_answer(transformers("token_losses.py", job, chats, models / name, export))
            assert difference(recorded(job), tuned) < TOLERANCE
            assert difference(recorded(job), untrained(name)) > 5 * TOLERANCE  # It has learnt.


@pytest.mark.parametrize(
    ("name", "task", "release"),
    [
        *((name, "sft", "0.8") for name in TINY_MODELS),
        *((name, "sft", "0.6") for name in ("deepseek_v3", "nemotron_3", "qwen3_5_moe")),
        ("qwen3_moe", "lora", "0.8"),
        ("llama", "lora", "0.6"),
    ],
)
def test_a_run_resumes_in_a_pipeline(launch, engines, models, data, tmp_path, release, task, name):
    words = fine_tuning(name, task, models / name, data, release)
    words = [word for word in words if word not in ("--export", "tuned")]
    words += ["--epochs", 3, "optimizer.lr=3e-3", "validation.eval_iters=0"]
    run = launch(*words, "checkpoint.save_interval=1", "--checkpoint-dir", tmp_path / "run")
    unbroken = engines(release).start(run).losses

    from_step_1 = ["+checkpoint.ckpt_step=1", f"checkpoint.save={tmp_path / 'moved'}"]
    moved = launch(run, "--gpus", 2, f"{PP}=2", *from_step_1, out="moved-job")
    resumed = engines(release).start(moved)
    assert resumed.losses == pytest.approx({2: unbroken[2], 3: unbroken[3]}, abs=0.05)
    assert "other settings" not in resumed.log


def test_a_wrong_mask_or_a_wrong_rope_would_fail(launch, engine, untrained, models, data):
    def first_step(*changes, out):
        words = [*fine_tuning("qwen3", "sft", models / "qwen3", data), "optimizer.lr=0", *changes]
        words[words.index("tuned")] = f"{out}-export"
        job = launch(*words, out=out)
        assert engine.record(job).losses
        return recorded(job)

    plain_rope = first_step("model.hf_config.rope_scaling=null", out="rope")
    assert difference(plain_rope, untrained("qwen3")) > 2 * TOLERANCE
    # The export describes the model as it was trained.
    assert "yarn" not in Path("rope-export/config.json").read_text()
    with pytest.raises(AssertionError, match="other tokens are learnt"):
        difference(first_step("dataset.loss_mode=last_turn", out="turns"), untrained("qwen3"))
