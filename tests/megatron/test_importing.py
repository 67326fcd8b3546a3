"""`import`, and `show --format megatron-lm`. tests/engine tests both against the engine."""

import gzip
import json
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from importing import GPT3, MIXTRAL, SMALL, assert_same_run
from logs import run_lines
from perf_recipes import load, registry
from perf_recipes_cli.app import main
from perf_recipes_planner import Calibration, estimate
from perf_recipes_preflight import Layout, check
from reference import DATA, DEEPSEEK, LLAMA_70B, LORA, QWEN35, QWEN_30B

LOG = (DATA / "megatron_lm.log").read_text()
PLACE = ("--gpu", "h100", "--gpus", 8)


@pytest.fixture
def bring(cli):
    def run(text, *words, name="run.txt"):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        Path("mine.yaml").unlink(missing_ok=True)
        result = cli("import", name, *(words or ("--gpu", "h100")), "--save", "mine.yaml")
        return result, load("mine.yaml") if result.exit_code == 0 else None

    return run


@pytest.mark.parametrize(
    ("command", "billions", "precision", "layout"),
    [(GPT3, 174.6, "fp16", "TP=8 PP=16 DP=8"), (MIXTRAL, 46.7, "bf16", "PP=4 VP=2 EP=8 DP=16")],
    ids=["gpt3", "mixtral"],
)
def test_a_model_with_no_family_is_checked_estimated_planned_and_launched(
    cli, bring, command, billions, precision, layout
):
    _, config = bring(command)
    assert config.mixed_precision.name == precision
    assert str(Layout.of(config)) == layout
    assert config.model.not_imported == []
    assert estimate(config).parameters == pytest.approx(billions * 1e9, rel=1e-3)
    assert cli("plan", "mine.yaml", "--save", "best.yaml").exit_code == 0
    assert cli("launch", "best.yaml", "--out", "job").exit_code == 0
    assert (
        "no export"
        in cli(
            "launch", "best.yaml", "--data", "/corpus", "--export", "hf", "--out", "other"
        ).stderr
    )


def test_flags_that_are_not_given_mean_megatron_lms_defaults(bring):
    _, config = bring(f"{SMALL} --bf16 --num-query-groups 2 --fp8-format hybrid", *PLACE)
    model, overlap = config.model, config.comm_overlap
    assert model.gated_linear_unit is False
    assert model.ffn_hidden_size == 4096
    assert model.num_query_groups == 8
    assert model.add_bias_linear is True
    assert model.share_embeddings_and_output_weights is True
    assert model.cross_entropy_loss_fusion is False
    assert config.optimizer.use_distributed_optimizer is False
    assert overlap.overlap_grad_reduce is False
    assert config.optimizer.adam_beta2 == 0.999
    assert config.mixed_precision.name == "fp8ds"
    assert config.mixed_precision.grad_reduce_in_fp32 is True
    assert config.train.global_batch_size == 16
    _, experts = bring(
        f"{SMALL} --bf16 --swiglu --num-experts 4 --tensor-model-parallel-size 2", *PLACE
    )
    assert experts.model.moe_ffn_hidden_size == 2688
    assert experts.model.expert_tensor_parallel_size == 2
    _, older = bring(f"{SMALL} --bf16 --num-experts 4", *PLACE, "--engine", "0.6")
    assert experts.model.dispatcher == "alltoall"
    assert older.model.dispatcher == "allgather"


def test_dropout_masks_take_memory(bring):
    usual, without = (
        estimate(bring(f"{SMALL} --bf16 {flag}", *PLACE)[1]) for flag in ("", "--hidden-dropout 0")
    )
    masks = 2 * 8 * 2 * 1024 * 1024  # Two a layer, of one byte a value.
    assert usual.stages[0].activation_bytes - without.stages[0].activation_bytes == pytest.approx(
        masks, rel=0.2
    )


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\\\n", "\n"),
        lambda text: text.replace("\\\n", "\\ \n").replace("--lr 1e-4", "--lr=1e-4"),
        lambda text: (
            f"#!/bin/bash\n#SBATCH -N 8\n# It's $5 an hour\nset -e\ncd /work; {text.strip()} 2>&1 | tee run.log\n"
        ),
        lambda text: "$ " + text.strip() + " > run.log &",
        lambda text: text.replace("torchrun", "python -m torch.distributed.run").replace(
            "--lr 1e-4", "--lr 5 --lr '1e-4'"
        ),
    ],
)
def test_a_command_as_people_save_it(bring, rewrite):
    assert bring(rewrite(MIXTRAL))[1] == bring(MIXTRAL)[1] is not None


def test_standard_input_without_torchrun_needs_the_count(tmp_path, bring):
    def run(*words):
        return CliRunner().invoke(main, ["import", "-", *words], input=MIXTRAL.partition(".py")[2])

    assert run().exit_code == 2
    assert "give --gpu TYPE and --gpus N" in run().stderr
    Path("piped.yaml").write_text(run("--gpu", "h100", "--gpus", "64").stdout)
    assert load("piped.yaml") == bring(MIXTRAL)[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"torchrun pretrain_gpt.py {SMALL} --lr $LR", "Put `echo` before"),
        (f'ARGS=({SMALL})\ntorchrun pretrain_gpt.py "${{ARGS[@]}}"', "variables or branches"),
        (f"if true; then\ntorchrun pretrain_gpt.py {SMALL}\nfi", "variables or branches"),
        (f'{SMALL} --save "$(touch made)"', "variables or branches"),
        (
            f"{SMALL} --num-experts 4 --moe-layer-freq \"[open('made','w')]\"",
            "--moe-layer-freq takes",
        ),
        (f"{SMALL} --num-experts 4 --moe-layer-freq '([1]*4000)*4000'", "--moe-layer-freq takes"),
        (f"{SMALL} --save 'open", "never closed"),
        (f"{SMALL} --hidden-size wide", "--hidden-size takes a whole number"),
        (f"{SMALL} --tensor-model-parallel-size 0", "--tensor-model-parallel-size must be"),
        (f"{SMALL} --bf16 true", "--bf16 takes no value"),
        ("--num-layers 8", "needs --hidden-size"),
        (f"python a.py {SMALL}\npython a.py {SMALL}", "2 commands"),
        (SMALL + " " * 2**20, "above 1 MiB"),
        (LOG[: len(LOG) // 2], "cut off"),
        ("Dear diary", "this is not"),
        ("", "this is not"),
    ],
    ids=lambda text: text[-30:].strip(),
)
def test_what_cannot_be_read_is_refused_and_nothing_is_run(bring, text, cause):
    result, _ = bring(text, *PLACE)
    assert result.exit_code == 2, result.stderr
    assert cause in result.stderr
    assert "run.txt" in result.stderr
    assert [path.name for path in Path().iterdir()] == ["run.txt"]


def test_nothing_is_dropped_in_silence_and_the_tools_keep_saying_so(cli, bring):
    extra = "--adam-eps 1e-6 --zero-bubble 2 --spec my.layers spec --exp-avg-dtype fp8 --log-straggler --ckpt-format torch"
    result, config = bring(
        f"HF_TOKEN=abc NCCL_DEBUG=INFO python pretrain_gpt.py {SMALL} --bf16 {extra}", *PLACE
    )
    passed, unaccounted, left_out = result.stderr.replace("Left out", "Not accounted").split(
        "Not accounted"
    )
    assert "+optimizer.adam_eps=1e-06" in passed
    for word in ("--zero-bubble 2", "--spec", "exp_avg_dtype fp8"):
        assert word in unaccounted
        assert word not in passed
        for command in ("check", "estimate"):
            assert word in " ".join(cli(command, "mine.yaml").stdout.split())
    assert all(word in left_out for word in ("--log-straggler", "ckpt_format torch", "HF_TOKEN"))
    assert dict(config.env_vars) == {"NCCL_DEBUG": "INFO"}
    assert "abc" not in result.output


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--bf16 --tensor-model-parallel-size 3", "dense-grid"),
        (
            "--bf16 --pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 3",
            "layers-per-chunk",
        ),
        ("", "precision-settings"),
    ],
)
def test_a_config_with_errors_is_imported_for_check_to_explain(cli, bring, flags, code):
    result, _ = bring(f"{SMALL} {flags}", *PLACE)
    assert result.exit_code == 0, result.stderr
    assert code in result.stderr
    assert f"error[{code}]" in cli("check", "mine.yaml").stdout


def test_a_vocabulary_that_is_not_stated_is_not_guessed(bring):
    command = SMALL.replace(
        "--vocab-size 32000", "--bf16 --tokenizer-type HuggingFaceTokenizer --tokenizer-model"
    )
    assert "vocabulary-unknown" in [
        problem.code for problem in check(bring(f"{command} /mine", *PLACE)[1])
    ]
    assert bring(f"{command} /mine", *PLACE, "model.vocab_size=64000")[1].vocab_size == 64000
    assert bring(f"{command} Qwen/Qwen3-30B-A3B", *PLACE)[1].vocab_size == 151936


@pytest.mark.parametrize(
    "prefix",
    ["", " 0: ", "[default0]:", "[rank0]: ", "job-name/0 [default0]:", "\x1b[32m0:\x1b[0m "],
)
def test_a_log_gives_the_config_that_its_command_does(bring, prefix):
    lines = [f"{prefix}{line}\r\n 7: NCCL INFO lr ... done\r\n" for line in LOG.splitlines()]
    text = b"\xff\x00 starting\n" + "".join(lines).encode()
    _, expected = bring(MIXTRAL)
    for name, content in (("run.log", text), ("run.log.gz", gzip.compress(text))):
        result, config = bring(content, name=name)
        assert_same_run(expected, config)
        assert "Not accounted" not in result.stderr
        assert config.passthrough == expected.passthrough
        assert config.optimizer.lr == 1e-4


def test_a_log_of_several_starts_gives_the_newest(bring):
    later = LOG.replace(
        "world_size ...................................... 64",
        "world_size ...................................... 128",
    )
    result, config = bring(LOG + later)
    assert config.cluster.num_gpus == 128
    assert "2 starts" in result.stderr


def test_an_imported_log_serves_report_and_calibrate(cli, bring):
    _, config = bring(
        LOG
        + "\n".join(line for line in run_lines(4.0, batch=256) if "Step Time" not in line)
        + "\n"
    )
    report = json.loads(cli("report", "mine.yaml", "--log", "run.txt", "--json").stdout)
    assert report["ok"] is True
    assert report["tokens_per_second_per_gpu"] == pytest.approx(256 * 4096 / 64 / 4)
    assert cli("calibrate", "mine.yaml", "--log", "run.txt", "--save", "site.json").exit_code == 0
    assert estimate(
        config, calibration=Calibration.load("site.json")
    ).step_seconds == pytest.approx(4, rel=0.1)


def test_a_checkpoint_gives_its_newest_run_config(cli):
    for step in (10, 200):
        Path(f"saved/iter_{step:07}").mkdir(parents=True)
        shutil.copy(DATA / "run_config.yaml", f"saved/iter_{step:07}")
    result = cli("import", "saved", "--gpu", "h100", "--save", "mine.yaml")
    assert "iter_0000200" in result.stderr
    assert_same_run(registry.get(QWEN_30B), config := load("mine.yaml"))
    assert config.environment() == registry.get(QWEN_30B).environment()
    assert check(config) == []


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("pathlib.Path.touch, _args_: [made]", "pathlib.Path.touch"),
        ("megatron.bridge.models.gpt_provider.local_layer_spec, _call_: false", "local_layer_spec"),
    ],
)
def test_code_that_a_run_config_names_is_named_and_not_loaded(bring, spec, name):
    own = f"transformer_layer_spec: {{_target_: {spec}}}"
    _, config = bring(
        (DATA / "run_config.yaml").read_text().replace("transformer_layer_spec: null", own)
    )
    assert config.model.not_imported == [f"model.transformer_layer_spec {name}"]
    assert not Path("made").exists()


@pytest.mark.parametrize("command", ["show", "check", "estimate", "plan", "report"])
def test_other_commands_point_to_import(cli, command):
    Path("run.sh").write_text(GPT3)
    for path in ("run.sh", DATA / "run_config.yaml", DATA / "megatron_lm.log"):
        result = cli(command, path)
        assert result.exit_code == 2
        assert f"perf-recipes import {path}" in result.stderr


@pytest.mark.parametrize("name", [LLAMA_70B, DEEPSEEK, QWEN_30B])
def test_the_flags_import_back(cli, bring, name):
    assert_same_run(
        registry.get(name), bring(cli("show", name, "--format", "megatron-lm").stdout)[1]
    )


def test_what_has_no_flag_is_named_and_text_stays_text(cli):
    assert (
        "tp_comm_overlap_cfg=userbuffers"
        in cli("show", LLAMA_70B, "--format", "megatron-lm").stderr
    )
    assert "the task lora" in cli("show", LORA, "--format", "megatron-lm").stderr
    assert (
        cli("show", QWEN35, "--format", "megatron-lm").exit_code
        == cli("show", LORA, "--format", "xml").exit_code
        == 2
    )
    words = (
        "show",
        QWEN_30B,
        f"checkpoint.save={(folder := '/a b/$(touch made)')}",
        "--format",
        "megatron-lm",
    )
    for flags in (
        shlex.split(cli(*words).stdout),
        json.loads(cli(*words, "--json").stdout)["flags"],
    ):
        assert flags[flags.index("--save") + 1] == folder


def test_a_plugin_adds_an_importer(site, tmp_path):
    source = """
        from perf_recipes import hookimpl, registry

        @hookimpl(optionalhook=True)
        def perf_recipes_importers():
            from perf_recipes_cli import Imported, Importer

            read = lambda request: Imported(registry.get(request.path.read_text()), notes=["made by us"])
            yield Importer("our own file", lambda path: path.suffix == ".ours", read)
    """
    site.add("ours", source)
    (path := tmp_path / "run.ours").write_text(QWEN_30B)
    assert "note: made by us" in site.cli("import", path).stderr
    assert "is our own file, not a config" in site.cli("check", path).stderr
