"""`launch` and `plan` compare a config with the checkpoints that it would resume.

tests/train/test_long_runs.py shows what the engine does with the same moves.
"""

import json
import shutil
from pathlib import Path

import pytest

from checkpoints import save_checkpoint
from perf_recipes import load, registry
from perf_recipes_megatron.in_job import job_data, job_resuming
from perf_recipes_preflight import for_engine, for_stage, for_training, move, training_of
from reference import CP, EP, GBS, LLAMA_8B, LORA, MBS, PP, QWEN_30B, TP

RESHARDS = "checkpoint.dist_ckpt_optim_fully_reshardable"
PRECISION_AWARE = "optimizer.use_precision_aware_optimizer=true"
REAL_RUN_CONFIG = Path(__file__).parents[1] / "data" / "run_config.yaml"


def text_of(result):
    return " ".join(result.output.split())


def settings_of(job):
    return json.loads(Path(job, "job.json").read_text())["settings"]


@pytest.fixture
def launch(cli):
    def write(*words, out="next"):
        return cli("launch", *words, "--launcher", "torchrun", "--out", out)

    return write


@pytest.fixture
def start(launch, tmp_path):
    """Launches a run as `job`, and gives it checkpoints."""
    (tmp_path / "corpus.bin").write_bytes(b"tokens" * 100)

    def run(*words, recipe=LLAMA_8B, steps=(500,), folder=tmp_path / "ckpt"):
        options = ["--data", tmp_path / "corpus", "--steps", 9000, "--checkpoint-dir", folder]
        result = launch(recipe, *options, *words, out="job")
        assert result.exit_code == 0, result.output
        return save_checkpoint("job", *steps)

    return run


@pytest.mark.parametrize(
    "change",
    [
        f"{GBS}=64", "model.seq_length=4096", "train.train_iters=20000", "optimizer.lr=1e-4",
        "scheduler.lr_warmup_iters=7", "scheduler.lr_decay_style=linear", "rng.seed=1",
        "optimizer.weight_decay=0.2", "optimizer.adam_beta2=0.999", "+optimizer.adam_eps=1e-5",
        "dataset.random_seed=7", "dataset.split=9,1,0", "dataset.eod_mask_loss=true",
        "dataset.data_path=[/other]", "tokenizer.tokenizer_model=gpt2", "model.num_layers=16",
        "model.hf_config.rope_theta=1e6", "mixed_precision=fp8cs", "+model.hidden_dropout=0.1",
        "checkpoint.pretrained_checkpoint=/models/other",
    ],
)  # fmt: skip
def test_a_change_to_the_training_is_refused_with_the_way_to_a_stage(start, launch, change):
    folder = start()
    result = launch("job", change)
    assert result.exit_code == 1
    assert "would change the training" in text_of(result)
    assert f"--weights {folder} --checkpoint-dir NEW" in text_of(result)
    assert not Path("next").exists()


@pytest.mark.parametrize(
    "words",
    [
        [], ["--gpus", 16], ["--gpu", "b200"], ["--engine", "0.6"], [f"{TP}=2", f"{CP}=1"],
        [f"{PP}=2"], [f"{MBS}=2"], ["model.recompute_granularity=selective"],
        ["checkpoint.save_interval=100"], ["logger.log_interval=10"], ["dataset.num_workers=2"],
        ["validation.eval_interval=50"], ["env_vars.NCCL_DEBUG=INFO"], ["checkpoint.async_save=true"],
    ],
)  # fmt: skip
def test_a_change_to_how_it_runs_resumes(start, launch, words):
    start()
    result = launch("job", *words)
    assert result.exit_code == 0, result.output
    assert "resumes from step 500" in text_of(result)


def test_data_is_known_by_its_content_and_not_by_its_path(start, launch, tmp_path):
    start()
    shutil.copy("corpus.bin", "copy.bin")
    moved = launch("job", "--data", tmp_path / "copy")
    assert "resumes from step 500" in text_of(moved)
    assert load("next/config.yaml").train.train_iters == 9000

    Path("corpus.bin").write_bytes(b"others" * 100)
    assert "the files of dataset.data_path have changed" in text_of(launch("job", out="edited"))


def test_checkpoints_without_our_record_are_compared_by_the_engines_config(launch, tmp_path):
    step = tmp_path / "ckpt" / "iter_0000020"
    step.mkdir(parents=True)
    shutil.copy(REAL_RUN_CONFIG, step)
    (step.parent / "latest_checkpointed_iteration.txt").write_text("20")
    words = [QWEN_30B, f"checkpoint.load={step.parent}", f"checkpoint.save={step.parent}"]
    assert "resumes from step 20" in text_of(launch(*words))
    assert f"{GBS} was 1024, and is now 512" in text_of(launch(*words, f"{GBS}=512", out="batch"))
    assert f"set {EP}=16" in text_of(launch(*words, f"{EP}=8", out="layout"))


@pytest.mark.parametrize(
    "change",
    [
        "checkpoint.load=null", "checkpoint.load=/elsewhere", "+checkpoint.finetune=true",
        "+checkpoint.load_optim=false", "+checkpoint.ckpt_step=500",
    ],
)  # fmt: skip
def test_a_job_that_would_save_over_a_checkpoint_is_refused(start, launch, change):
    start(steps=(500, 1000))
    result = launch("job", change)
    assert result.exit_code == 1
    assert "would save there without resuming it" in text_of(result)


def test_checkpoints_that_the_engine_would_not_find_are_not_saved_over(start, launch):
    (start() / "latest_checkpointed_iteration.txt").unlink()
    assert "write 500 into a file" in text_of(launch("job"))


def test_a_stage_cannot_save_among_its_own_weights(start, launch):
    folder = start()
    for weights in (folder, folder / "iter_0000500"):
        assert "a folder of its own" in text_of(launch("job", "--weights", weights))


def test_a_run_goes_on_with_another_schedule_only_in_a_new_folder(start, launch, tmp_path):
    start()
    words = ["job", "optimizer.lr=1e-4", f"checkpoint.save={tmp_path / 'new'}"]
    assert "goes on with other settings: optimizer.lr" in text_of(launch(*words))
    assert launch(*words, f"{GBS}=64", out="batch").exit_code == 1
    assert "would train nothing" in text_of(launch(*words, "--steps", 400, out="short"))


def test_such_a_run_resumes_its_own_folder_once_it_has_saved(start, launch, cli):
    old = start(folder="checkpoints", steps=(500, 1000))
    words = ["job", "optimizer.lr=1e-4", "+checkpoint.ckpt_step=500", "checkpoint.save=calmer"]
    assert cli("launch", *words, "--no-container", "--resubmit", "--out", "next").exit_code == 0
    assert f"resumes from step 500, in {old}" in text_of(launch("next", "--force"))
    save_checkpoint("next", 700)
    assert "resumes from step 700, in calmer" in text_of(launch("next", "--force"))
    assert "resumes from step 700" in text_of(launch("next", "--gpus", 16, out="moved"))
    assert launch("next", "+checkpoint.ckpt_step=1000", "--force").exit_code == 1


def test_a_job_that_would_start_afresh_says_so(start, launch):
    start()
    assert "step 1, from random weights" in text_of(launch("job", "--checkpoint-dir", "/typo"))


def test_a_relaunch_names_the_options_that_it_drops(start, launch):
    start("--time", "4:00:00", "--account", "team")
    assert "had time, and this one has not" in text_of(launch("job", "--account", "other"))


def test_more_steps_keep_the_intervals_that_the_user_chose(launch):
    words = ["--data", "/corpus", "--steps", 20, "checkpoint.save_interval=7"]
    assert launch(LLAMA_8B, *words, "scheduler.lr_warmup_iters=3", out="job").exit_code == 0
    assert launch("job", "--steps", 20, out="same").exit_code == 0
    assert load("same/config.yaml") == load("job/config.yaml")
    assert launch("job", "--steps", 9000).exit_code == 0
    assert load("next/config.yaml").checkpoint.save_interval == 7
    assert load("next/config.yaml").validation.eval_interval == 500


def test_unmounted_checkpoints_are_not_taken_for_none(start, cli):
    folder = start()
    words = ["launch", "job", "--container", "/nemo.sqsh", "--out", "next"]
    assert "under no mount" in text_of(cli(*words))
    assert "resumes from step 500" in text_of(cli(*words, "--mount", folder))


class TestMoving:
    def test_checkpoints_in_a_job_folder_go_along(self, start, launch, cli):
        folder = start(folder="checkpoints")
        assert cli("plan", "job", "--gpus", 16, "--save", "more.yaml").exit_code == 0
        assert f"resumes from step 500, in {folder}" in text_of(launch("more.yaml"))
        assert "resumes from" in text_of(launch("job/config.yaml", "--gpus", 16, out="direct"))
        assert launch("job", "--gpus", 16, "--force", out="job").exit_code == 0
        assert load("job/config.yaml").checkpoint.save == "checkpoints"

    def test_a_copy_of_a_job_says_that_it_starts_afresh(self, start, launch):
        folder = start(folder="checkpoints")
        assert f"give --checkpoint-dir {folder}" in text_of(launch("job", "optimizer.lr=1e-4"))
        assert load("next/config.yaml").checkpoint.save == "checkpoints"

    def test_a_batch_that_the_job_fits_anew_is_compared(self, launch, tmp_path):
        rows, folder = tmp_path / "rows.jsonl", tmp_path / "ckpt"
        words = [LLAMA_8B, "--task", "sft", "--weights", "/base", "--data", rows, f"{CP}=1"]
        assert launch(*words, "--gpus", 4, "--checkpoint-dir", folder, out="job").exit_code == 0
        assert launch("job", "--gpus", 8).exit_code == 0
        rows.write_text('{"input": "a", "output": "b"}\n' * 1100)

        def as_started(job):
            record = json.loads(Path(job, "job.json").read_text())
            job_data.Data(record, is_first_rank=False)
            Path(job, "job.json").write_text(json.dumps(record))
            settings, training = record["settings"], record["training"]
            return job_resuming.Resumption(settings, training, job_resuming.in_this_job)

        as_started("job")
        save_checkpoint("job", 10)
        assert f"{GBS} was 20, and is now 16" in as_started("next").problem()

    def test_the_usual_format_needs_its_own_layout(self, start, launch):
        start(f"{RESHARDS}=false")
        assert f"set {PP}=1" in text_of(launch("job", f"{PP}=2"))
        assert launch("job", "--gpus", 16).exit_code == 0

    @pytest.mark.parametrize("recipe", [LLAMA_8B, QWEN_30B])
    @pytest.mark.parametrize("reshards", ["true", "false"])
    @pytest.mark.slow
    def test_every_row_of_a_plan_can_resume(self, start, launch, cli, recipe, reshards):
        start(f"{RESHARDS}={reshards}", recipe=recipe)
        words = ["plan", "job", "--gpus", 64, "--gpu", "b200"]
        for row, _ in enumerate(json.loads(cli(*words, "--json").stdout)["candidates"], 1):
            assert cli(*words, "--pick", row, "--save", "moved.yaml").exit_code == 0
            assert "resumes from step 500" in text_of(launch("moved.yaml", "--force"))

    def test_a_plan_reads_the_engines_config_once(self, start, cli, monkeypatch):
        start()
        read, read_bytes = [], Path.read_bytes
        monkeypatch.setattr(
            Path, "read_bytes", lambda path: read.append(path.name) or read_bytes(path)
        )
        assert cli("plan", "job", "--gpus", 16).exit_code == 0
        assert read.count("run_config.yaml") == 1

    def test_a_plan_warns_where_it_cannot_see_whether_the_run_has_started(self, cli):
        words = ["--data", "/corpus", f"{RESHARDS}=false", f"{TP}=4", f"{CP}=1"]
        assert cli("check", LLAMA_8B, *words, "--save", "run.yaml").exit_code == 0
        result = cli("plan", "run.yaml", "--save", "moved.yaml")
        way_out = text_of(result).partition("plan with ")[2].split()
        assert f"{TP}=4" in way_out
        assert "cannot resume" not in text_of(cli("plan", "run.yaml", *way_out, "--save", "b.yaml"))

    def test_planning_for_the_same_tokens_keeps_the_schedule(self, start, cli):
        start("scheduler.lr_warmup_iters=7", "checkpoint.save_interval=123")
        tokens = 9000 * 128 * 8192
        assert (
            cli("plan", "job", "--gpus", 16, "--tokens", tokens, "--save", "a.yaml").exit_code == 0
        )
        assert load("a.yaml").scheduler == load("job/config.yaml").scheduler

    @pytest.mark.slow
    def test_no_move_of_any_recipe_changes_its_training(self):
        for name in registry.names():
            if (recipe := registry.get(name)).task == "pretrain":
                run = for_training(recipe, "/corpus", tokenizer="/tokenizer")
                for moved in (move(run, "h100"), move(run, "gb300"), for_engine(run, "0.6")):
                    assert training_of(moved) == training_of(run), name


class TestStages:
    def test_a_stage_is_one_command(self, start, launch, cli, tmp_path):
        folder = start(
            "--tokenizer", "/own/tokenizer", "checkpoint.save_interval=250", steps=[9000]
        )
        words = [
            "model.seq_length=32768",
            "--weights",
            folder,
            "--checkpoint-dir",
            tmp_path / "long",
        ]
        result = cli("plan", "job", *words, "--tokens", "2B", "--gpus", 32, "--save", "long.yaml")
        assert "this is a new stage" in text_of(result)
        run, stage = load("job/config.yaml"), load("long.yaml")
        assert stage.tokenizer == run.tokenizer
        assert stage.dataset.data_path == run.dataset.data_path
        assert stage.dataset.random_seed != run.dataset.random_seed
        assert stage.optimizer.lr == run.optimizer.min_lr == 3e-5
        assert stage.train.train_iters == stage.scheduler.lr_decay_iters == 1908  # Of 2**20 tokens.
        assert stage.checkpoint.save == stage.checkpoint.load == str(tmp_path / "long")
        assert stage.checkpoint.save_interval == 250
        assert launch("long.yaml").exit_code == 0
        assert launch("job", *words, out="direct").exit_code == 0
        assert load("direct/config.yaml").train.global_batch_size == 32

        elsewhere = ["--weights", f"/other/{folder.name}", "--checkpoint-dir", "/other/long"]
        assert launch("long.yaml", *elsewhere, out="moved").exit_code == 0
        changed = stage.diff(load("moved/config.yaml"))
        assert {key.split(".")[0] for key in changed} == {"checkpoint"}

    def test_what_the_user_gives_wins(self, start, launch):
        folder = start()
        words = ["--data", "/long", "--tokenizer", "/new", "--steps", 50, "optimizer.lr=1e-5"]
        words += ["checkpoint.save=/new/run", "checkpoint.load=/new/run"]
        assert launch("job", "--weights", folder, *words).exit_code == 0
        stage = load("next/config.yaml")
        assert stage.dataset.data_path == ["/long"]
        assert stage.tokenizer.tokenizer_model == "/new"
        assert stage.train.train_iters == 50
        assert stage.optimizer.lr == 1e-5
        assert stage.optimizer.min_lr == 1e-6

    @pytest.mark.parametrize(
        ("style", "step", "rate"),
        [
            ("cosine", 500, 1.7e-4), ("cosine", 1000, 3e-5), ("linear", 250, 2.3e-4),
            ("constant", 1000, 3e-4), ("WSD", 800, 3e-4), ("WSD", 850, 1.7e-4),
        ],
    )  # fmt: skip
    def test_its_rate_is_the_runs_at_those_weights(self, style, step, rate):
        recipe = registry.get(LLAMA_8B)
        recipe.scheduler.lr_decay_style = style
        run = for_training(
            recipe, "/corpus", steps=1000, overrides={"scheduler.lr_warmup_iters": 0}
        )
        stage = for_stage(run, f"/ckpt/iter_{step:07d}", "/new")
        assert stage.optimizer.lr == pytest.approx(rate, rel=0.07)

    def test_adapters_are_no_weights(self, launch, tmp_path):
        words = ["--data", "/rows", "--weights", "/models/base", "--checkpoint-dir", tmp_path / "c"]
        assert launch(LORA, *words, out="job").exit_code == 0
        folder = save_checkpoint("job", 100)
        for source in (["job"], [LLAMA_8B, "--data", "/corpus"]):
            result = launch(*source, "--weights", folder, "--checkpoint-dir", "/new")
            assert "holds only adapters" in text_of(result)


class TestRetention:
    def test_a_new_run_keeps_its_last_few_and_says_so(self, launch):
        assert "keeps its last 3 checkpoints" in text_of(launch(LLAMA_8B, "--data", "/corpus"))
        assert settings_of("next")["checkpoint"]["most_recent_k"] == 3

    def test_a_saved_file_keeps_all(self, launch):
        Path("run.yaml").write_text(
            f"base: {LLAMA_8B}\ndataset: {{data_path: [/corpus]}}\ntrain: {{train_iters: 90000}}\n"
            "checkpoint: {save: /ckpt, load: /ckpt, save_interval: 500}\n"
        )
        assert "keeps all of its 180 checkpoints" in text_of(launch("run.yaml", "--data", "/moved"))
        assert settings_of("next")["checkpoint"]["most_recent_k"] is None

    def test_the_pass_throughs_of_older_files_are_the_typed_settings(self):
        config = registry.get(LLAMA_8B)
        old = {"checkpoint.most_recent_k": -1, "checkpoint.async_save": True, RESHARDS: True}
        config.update({"passthrough": old})
        assert config.passthrough == {}
        assert {key: config.settings()[key] for key in old} == old

    def test_checkpoints_that_were_kept_are_not_deleted(self, start, launch, tmp_path):
        folder = start("checkpoint.most_recent_k=null", steps=(500, 1000, 1500, 2000))
        again = [
            LLAMA_8B,
            "--data",
            tmp_path / "corpus",
            "--steps",
            9000,
            "--checkpoint-dir",
            folder,
        ]
        assert launch(*again).exit_code == 0
        assert settings_of("next")["checkpoint"]["most_recent_k"] is None
        refused = launch("job", "checkpoint.most_recent_k=2", out="fewer")
        assert "would delete the older ones" in text_of(refused)

    @pytest.mark.parametrize(
        ("words", "reshards"),
        [
            (["--data", "/corpus"], True),
            (["--data", "/corpus", f"{RESHARDS}=false"], False),
            (["--data", "/corpus", PRECISION_AWARE], True),
            (["--data", "/corpus", PRECISION_AWARE, "optimizer.main_params_dtype=float16"], None),
            (["checkpoint.save=/ckpt"], None),
        ],
    )
    def test_a_real_run_saves_for_any_layout_where_that_is_known_to_work(
        self, launch, words, reshards
    ):
        assert launch(LLAMA_8B, *words).exit_code == 0
        assert settings_of("next")["checkpoint"][RESHARDS.split(".")[1]] is reshards


@pytest.mark.parametrize(
    ("first", "given", "is_a_copy"),
    [
        ("/here/base/iter_0000100", "/there/base/iter_0000100", True),
        ("/here/base/checkpoints", "/there/base/checkpoints", True),
        ("/here/base/iter_0000100", "/here/other/iter_0000100", False),
        ("/here/base/checkpoints", "/here/other/checkpoints", False),
    ],
)
def test_another_runs_weights_make_a_stage_and_a_copy_does_not(launch, first, given, is_a_copy):
    launch(
        LLAMA_8B, "--data", "/data/text", "--weights", first, "--checkpoint-dir", "/a", out="job"
    )
    said = text_of(launch("job", "--weights", given, "--checkpoint-dir", "/b"))
    assert ("is taken for a copy" in said) == is_a_copy
    assert ("this is a new stage" in said) != is_a_copy


def test_a_size_that_is_offered_in_place_of_another_can_share_the_batch(start, launch):
    start("--gpus", 64, f"{GBS}=192", f"{CP}=2")
    said = text_of(launch("job", "--gpus", 57))
    assert "The nearest that it can use: 48, 64." in said  # Not 56, which would be 28 replicas.
    assert launch("job", "--gpus", 48).exit_code == 0


def test_a_path_that_an_option_replaces_is_no_news(start, launch):
    start()
    assert "your own" not in text_of(launch("job", "--checkpoint-dir", "/elsewhere"))
