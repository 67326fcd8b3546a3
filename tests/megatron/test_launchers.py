"""Launchers are plugins, and a wrong one is named."""

import ast
import json
import sys
import types
import warnings
from pathlib import Path
from typing import Any

import attrs
import click
import pytest
from click.testing import CliRunner

import perf_recipes_qwen.plugin
from import_graph import modules_in
from logs import run_lines
from perf_recipes import PluginError, PluginWarning, RecipeError, Registry, hookimpl, registry
from perf_recipes_cli.app import main
from perf_recipes_megatron import Launcher, ProfileKey, launch, report
from perf_recipes_megatron.launching.command import make_launch_command
from perf_recipes_megatron.launching.installed import installed_launchers
from reference import QWEN_30B, ROOT

QUEUE = ProfileKey("queue", "The queue.")
MINE = Launcher(
    name="mine",
    files=lambda job: {"go.sh": f"#!/bin/sh\necho {job.num_nodes}-{job.site['queue']}\n"},
    file_names=["go.sh"],
    start_command="./go.sh",
    export_command="./go.sh --export",
    keys=[QUEUE],
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mine(**fields):
    return attrs.evolve(MINE, **fields)


def config_with(**launchers):
    """A recipe from a registry that has a plugin of each name, which gives that launcher."""
    plugins = {"qwen": perf_recipes_qwen.plugin}
    for name, launcher in launchers.items():
        plugins[name] = types.ModuleType(name)
        plugins[name].perf_recipes_launchers = hookimpl(lambda given=launcher: [given])
    return Registry(plugins).get(QWEN_30B)


def problems_of(config):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PluginWarning)
        installed_launchers(config.plugins)
    return {plugin.name: " ".join(plugin.problems) for plugin in config.plugins if plugin.problems}


def fail(*_):
    raise ValueError("boom")


def fail_later(job):
    yield "First."
    fail()


@pytest.mark.slow
def test_only_the_launchers_folder_knows_a_launchers_name():
    found = []
    for source in [ROOT / "core/src", *ROOT.glob("plugins/*/src")]:
        for module in modules_in(source):
            if "launchers" in module.path.parts[-2:]:
                continue
            for node in ast.walk(ast.parse(module.text)):
                is_name = isinstance(node, ast.Constant) and node.value in ("slurm", "kubeflow")
                is_test = isinstance(node, ast.Compare | ast.MatchValue)
                if is_name or (is_test and "'torchrun'" in ast.unparse(node)):
                    found.append(f"{module.name}, line {node.lineno}")
            found += [
                f"{module.name} imports {imported}"
                for imported in module.imports()
                if str(imported).startswith("perf_recipes_megatron.launchers.")
                and imported.name != "BUILT_IN"
            ]
    assert not found


def test_a_plugins_launcher_writes_and_submits_a_job_from_a_profile():
    Path("clusters.yaml").write_text("clusters: {a: {launcher: mine, queue: long}}")
    launcher = mine(submit_command=["./go.sh"], notices=lambda job: ["Mind the gap."])
    job = launch(config_with(a=launcher), "job", profiles="clusters.yaml", submit=True)
    assert job.job_id == "2-long"
    assert job.log is None
    assert job.start_command == "cd job && ./go.sh"
    assert "Mind the gap." in job.notices
    assert {"go.sh", "train.py", "job.json"} <= set(job.files)


def test_force_removes_the_script_of_a_plugins_launcher():
    config = config_with(a=MINE)
    launch(config, "job", launcher="mine")
    launch(config, "job", force=True)
    assert not Path("job/go.sh").exists()


def test_a_job_reports_without_its_launcher():
    launch(config_with(a=MINE), "job", launcher="mine")
    Path("job/logs/mine.7.log").write_text("\n".join(run_lines()))
    assert "mine" not in installed_launchers(registry.plugins).usable
    assert report("job").status == "finished"


def test_a_missing_launcher_is_named_and_not_its_keys(cli):
    Path("clusters.yaml").write_text("clusters: {a: {queue: long, launcher: pbs}}")
    result = cli("launch", QWEN_30B, "--profiles", "clusters.yaml", "--out", "job")
    assert result.exit_code == 2
    assert "no launcher 'pbs' is installed; choose slurm, torchrun or kubeflow" in result.stderr
    with pytest.raises(RecipeError, match="no launcher 'pbs'"):
        launch(QWEN_30B, "job", queue="long", launcher="pbs")


@pytest.mark.parametrize(
    ("annotation", "in_profile", "words", "default", "expected"),
    [
        (str, "a", ["--extra", "b"], None, "b"),
        (int, "1", ["--extra", "0"], None, 0),
        (float, "1.5", [], None, 1.5),
        (bool, "true", ["--no-extra"], False, False),
        (bool, "true", [], False, True),
        (list[str], "[a]", ["--extra", "b", "--extra", "a"], [], ["a", "b"]),
        (dict[str, str], "{a: 1, b: 2}", ["--extra", "b=3"], {}, {"a": "1", "b": "3"}),
        (dict[str, Any], "{a: 1}", ["--extra", "{b: [2]}"], {}, {"a": 1, "b": [2]}),
    ],
)
def test_each_type_of_key_is_an_option(annotation, in_profile, words, default, expected):
    launcher = mine(
        keys=[ProfileKey("extra", "More.", annotation)],
        files=lambda job: {"go.sh": json.dumps(job.site["extra"])},
    )
    command = make_launch_command(installed_launchers(config_with(a=launcher).plugins))

    def written(*more):
        arguments = [QWEN_30B, "--launcher", "mine", "--out", "job", "--force", *more]
        assert CliRunner().invoke(command, arguments, catch_exceptions=False).exit_code == 0
        return json.loads(Path("job/go.sh").read_text())

    Path("clusters.yaml").write_text(f"clusters: {{a: {{extra: {in_profile}}}}}")
    assert written() == default
    assert written("--profiles", "clusters.yaml", *words) == expected


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"queue": "a\nb"}, "queue holds the control character"),
        ({"limits": {"a\nb": "1"}}, "the name 'limits.a.nb' holds the control character"),
        ({"extra": ["-v HF_TOKEN=x"]}, "HF_TOKEN looks like a secret"),
        ({"env": {"MINE_ID": "1"}}, "MINE_ID is set"),
        ({"submit": True}, "--submit needs the slurm launcher"),
        ({"resubmit": True}, "--resubmit needs the slurm launcher"),
    ],
)
def test_a_plugins_launcher_gets_the_shared_refusals(keywords, said):
    keys = [
        QUEUE,
        ProfileKey("extra", "More.", list[str]),
        ProfileKey("limits", "Limits.", dict[str, str]),
    ]
    config = config_with(a=mine(keys=keys, reserved_variables=["MINE_*"]))
    with pytest.raises(RecipeError, match=said):
        launch(config, "job", launcher="mine", **keywords)
    assert not Path("job").exists()


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"files": fail}, r"files failed in .*, line \d+: ValueError: boom"),
        ({"files": lambda job: sys.exit(3)}, "files failed.*SystemExit"),
        ({"files": lambda job: job.site["absent"]}, "files failed.*KeyError: 'absent'"),
        ({"files": dict}, "files failed.*TypeError"),
        ({"files": lambda job: None}, "files: its result must be a mapping"),
        ({"files": lambda job: {"go.sh": b""}}, "files: its result must be a mapping"),
        ({"files": lambda job: {}}, "files returned no file"),
        ({"files": lambda job: {"train.py": ""}}, "'train.py', which is not in file_names"),
        ({"notices": fail_later}, "notices failed.*boom"),
        ({"notices": lambda job: "One."}, "notices: its result must be a list"),
        ({"keeps_nodes_together": lambda job, nodes: 4}, "must be true or false"),
        ({"keys": [attrs.evolve(QUEUE, time_limit=fail)]}, "key queue: time_limit failed"),
        ({"keys": [attrs.evolve(QUEUE, for_rehearsal=len)]}, "for_rehearsal: its result must"),
    ],
)
def test_a_function_that_fails_names_its_plugin_and_nothing_is_written(fields, said):
    config = config_with(broken=mine(**fields))
    with pytest.raises(PluginError, match=f"plugin broken: the launcher mine.*{said}"):
        launch(config, "job", launcher="mine", queue="q", gpu="gb200", rehearse=True)
    assert not Path("job").exists()


def test_a_failure_after_submitting_says_that_the_job_was_submitted():
    config = config_with(broken=mine(submit_command=["./go.sh"], log_name=fail))
    with pytest.raises(PluginError, match=r"was submitted \(2-q\).*log_name failed"):
        launch(config, "job", launcher="mine", queue="q", submit=True)


@pytest.mark.parametrize(
    ("launcher", "said"),
    [
        ("mine", "gave 'mine', which is no Launcher"),
        (mine(name=["a"]), "its name must be"),
        (mine(files="go.sh"), "files must be a function"),
        (mine(files=None), "files is empty"),
        (mine(file_names="go.sh"), "file_names must be a list"),
        (mine(file_names=["../go.sh"]), "not a plain file name"),
        (mine(file_names=["train.py"]), "job folders already use"),
        (mine(start_command=None), "start_command must be text"),
        (mine(submit_command="qsub go.sh"), "submit_command must be a list"),
        (mine(runs_in_folder=False), "must start a container"),
        (mine(keys={"queue": str}), "keys must be a list of ProfileKey"),
        (mine(keys=[ProfileKey("a-b", "")]), "'a-b': its name must be"),
        (mine(keys=[ProfileKey("a", "", Path)]), "its type must be"),
        (mine(keys=[ProfileKey("a", "", int, default="x")]), "default must be a whole number"),
        (mine(keys=[ProfileKey("a", "", flag="a")]), "its flag must"),
        (mine(keys=[QUEUE, QUEUE]), "the key queue is claimed by"),
        (mine(name="slurm"), "the name slurm belongs to the built-in launcher slurm"),
        (mine(keys=[ProfileKey("partition", "")]), "belongs to the built-in launcher slurm"),
        (mine(keys=[ProfileKey("resource", "")]), "--resource belongs to the built-in"),
        (mine(keys=[ProfileKey("account", "")]), "the key account belongs to the command"),
        (mine(keys=[ProfileKey("ngpus_per_node", "")]), "for a misspelt gpus_per_node"),
    ],
)
def test_a_wrong_launcher_is_named_and_the_others_work(launcher, said):
    config = config_with(broken=launcher)
    assert said in problems_of(config)["broken"]
    assert "job.sbatch" in launch(config, "job").files
    with pytest.raises(RecipeError, match=r"plugin broken|no launcher 'mine'"):
        launch(config, "other", launcher="mine")


@pytest.mark.parametrize("name", ["launch", "sweep"])
@pytest.mark.slow
def test_no_key_can_take_an_option_of_the_commands(name):
    for parameter in main.get_command(click.Context(main), name).params:
        assert problems_of(config_with(a=mine(keys=[ProfileKey(parameter.name, "", flag="--x")])))
        for flag in (*parameter.opts, *parameter.secondary_opts):
            assert problems_of(config_with(a=mine(keys=[ProfileKey("x", "", flag=flag)]))), flag


@pytest.mark.parametrize(
    ("other", "shared"), [(mine(keys=[]), "the name mine"), (mine(name="theirs"), "the key queue")]
)
def test_two_plugins_that_clash_are_both_named_and_neither_wins(other, shared):
    config = config_with(first=MINE, second=other)
    assert set(problems_of(config)) == {"first", "second"}
    for name in ("mine", other.name):
        with pytest.raises(PluginError, match=f"{shared} is claimed by .*first and by .*second"):
            launch(config, "job", launcher=name)


@pytest.mark.slow
def test_the_commands_name_a_hook_that_raises_and_keep_working(site):
    source = """
        from perf_recipes import hookimpl

        @hookimpl
        def perf_recipes_launchers():
            raise ValueError("boom")
        """
    site.add("broken", source)
    result = site.cli("launch", QWEN_30B, "--out", "job")
    assert result.returncode == 0
    assert "plugin broken (broken): perf_recipes_launchers failed: ValueError" in result.stderr
    (row,) = [r for r in json.loads(site.cli("plugins", "--json").stdout) if r["name"] == "broken"]
    assert row["problems"] == ["perf_recipes_launchers failed: ValueError: boom"]


def test_a_lookup_and_a_launchers_records_import_none_of_the_launch_code(site):
    script = f"""
import sys
from perf_recipes import registry
from perf_recipes_megatron import Launcher, ProfileKey
registry.get({QWEN_30B!r})
print(*sys.modules)
"""
    imported = site.python("-c", script).stdout.split()
    assert "perf_recipes_megatron.hookspecs" in imported
    assert {"click", "jinja2", "perf_recipes_megatron.launching"}.isdisjoint(imported)


def test_a_rehearsal_also_shrinks_a_keys_default():
    queue = attrs.evolve(QUEUE, default="long", for_rehearsal=lambda name: "short")
    launch(config_with(site=mine(keys=[queue])), "job", launcher="mine", rehearse=True)
    assert "1-short" in Path("job/go.sh").read_text()


def test_mounts_that_no_container_uses_are_named():
    job = launch(config_with(site=mine()), "job", launcher="mine", mounts=["/data"])
    assert any("does not use the mounts" in notice for notice in job.notices)
