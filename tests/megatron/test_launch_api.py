"""`launch` from Python."""

import inspect
import shutil
from pathlib import Path

import pytest

import perf_recipes_megatron
import perf_recipes_preflight
from launching import IMAGE, PROFILES, directives, stand_in
from perf_recipes import RecipeError, load, registry
from perf_recipes_megatron import launch as launch_from_python
from perf_recipes_preflight import ConfigError, for_training
from reference import LORA, QWEN_30B


@pytest.fixture(autouse=True)
def in_a_folder_with_profiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("clusters.yaml").write_text(PROFILES)


def job_files():
    return {path.name: path.read_bytes() for path in Path("job").iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({}, ""),
        ({"container": Path("nemo.sqsh"), "mounts": (Path("/a"),)}, "--container nemo.sqsh --mount /a"),
        ({"cluster": "aws", "profiles": "clusters.yaml", "env": {"A": 1}, "time": 30, "gres": False, "account": None},
         "--cluster aws --profiles clusters.yaml --env A=1 --time 30 --no-gres"),
        ({"cluster": "aws", "profiles": Path("clusters.yaml"), "container": ""}, "--cluster aws --profiles clusters.yaml --no-container"),
        ({"gpu": "gb200", "engine": "0.6", "numa_nodes": 0}, "--gpu gb200 --engine 0.6 --numa-nodes 0"),
        ({"launcher": "kubeflow", "container": IMAGE, "resources": {"cpu": 4}}, f"--launcher kubeflow --container {IMAGE} --resource cpu=4"),
        ({"rehearse": True, "mock_tokenizer": True, "trust_remote_code": True}, "--rehearse --mock-tokenizer --trust-remote-code"),
    ],
)  # fmt: skip
def test_it_writes_the_commands_job_and_prints_nothing(cli, capsys, keywords, words):
    printed = cli("launch", QWEN_30B, "--out", "job", *words.split())
    expected = job_files()
    shutil.rmtree("job")
    config = registry.get(QWEN_30B)
    job = launch_from_python(config, out="job", **keywords)
    assert job_files() == expected
    assert job.config == load("job/config.yaml")
    assert config == registry.get(QWEN_30B)
    assert capsys.readouterr() == ("", "")
    for notice in job.notices:
        assert notice in printed.stderr


def test_the_result_says_what_changed_and_its_repr_is_short():
    job = launch_from_python(QWEN_30B, Path("my job"), gpu="h200", fabric="efa", container=IMAGE)
    assert job.changes["cluster.gpu"] == ("h100", "h200")
    assert job.downloads == ["tokenizer Qwen/Qwen3-30B-A3B"]
    assert job.start_command == "cd 'my job' && sbatch job.sbatch"
    assert repr(job) == (
        "<Launched 'my job' for slurm, not submitted; warnings: hybridep-on-efa; notices: 1; "
        f"changes: {len(job.changes)}>"
    )


def test_it_exports_and_submits(tmp_path, monkeypatch):
    stand_in(monkeypatch, "sbatch", "echo 'low priority' >&2; echo 12")
    config = for_training(registry.get(QWEN_30B), ["/data/corpus"])
    job = launch_from_python(config, "job", export=Path("model"), submit=True, resubmit=True)
    assert job.job_id == "12"
    assert job.log == tmp_path / "job/logs/slurm.12.log"
    assert job.notices[-1] == "low priority"
    assert "--requeue" in directives()
    assert f'"folder": "{tmp_path}/model"' in Path("job/job.json").read_text()


def test_it_refuses_what_the_command_refuses():
    config = registry.get(QWEN_30B)
    config.train.global_batch_size = 1000
    with pytest.raises(ConfigError) as refusal:
        launch_from_python(config, "job")
    assert [problem.code for problem in refusal.value.problems] == ["global-batch"]
    with pytest.raises(ConfigError, match="LoRA starts from trained weights"):
        launch_from_python(LORA, "job")
    launch_from_python(QWEN_30B, "job")
    with pytest.raises(RecipeError, match="job is not empty"):
        launch_from_python(QWEN_30B, "job")
    assert launch_from_python("job/config.yaml", "job", force=True).changes == {}


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"containr": IMAGE}, "no keyword containr; did you mean container"),
        ({"mount": ["/data"]}, "did you mean mounts"),
        ({"rehearsal": True}, "did you mean rehearse"),
        ({"zzz": 1}, "the keys of a cluster profile are account, "),
        ({"no_container": True}, 'give container=""'),
        ({"gpus": 32}, "change the config first, with perf_recipes_preflight.scale"),
        ({"mounts": "/data"}, "mounts must be a list of text, not '/data'"),
        ({"env": ["A=1"]}, "env must be a mapping"),
        ({"fabric": "wifi"}, "fabric must be infiniband, roce or efa"),
        ({"launcher": 3}, "launcher must be text"),
        ({"force": "no"}, "force must be true or false"),
        ({"export": True}, "export must be a path"),
        ({"out": None}, "out must be a path"),
        ({"config": {}}, "config must be a config, a file or a recipe's name"),
        ({"time": "2h"}, "HH:MM:SS"),
        ({"merge": True}, "--merge goes with --export"),
        ({"profiles": "absent.yaml"}, "absent.yaml"),
        ({"env": {"HF_TOKEN": "x"}}, "looks like a secret"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, said):
    with pytest.raises(RecipeError, match=said):
        launch_from_python(**{"config": QWEN_30B, "out": "job"} | keywords)
    assert not Path("job").exists()


@pytest.mark.parametrize("keyword", ["gpus", "task", "weights", "data"])
def test_an_option_that_edits_the_config_points_to_a_function_that_exists(keyword):
    with pytest.raises(RecipeError) as refusal:
        launch_from_python(QWEN_30B, "job", **{keyword: 1})
    assert str(refusal.value).rpartition(".")[2] in perf_recipes_preflight.__all__


@pytest.mark.parametrize("name", perf_recipes_megatron.__all__)
def test_every_exported_name_loads_and_is_documented(name):
    assert inspect.getdoc(getattr(perf_recipes_megatron, name))
    assert name in dir(perf_recipes_megatron)
