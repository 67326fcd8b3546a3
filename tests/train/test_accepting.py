"""On a real two-node Slurm, through Apptainer: the node check over Gloo, and a whole suite."""

import json
import subprocess
from pathlib import Path

import pytest

import container
import tiny
from two_nodes import NODES

# Stands in for the nodes' Python, and runs the job's script with one node made faulty.
FAULTY_PYTHON = """\
#!{python}
import os, resource, runpy, signal, sys, time
if os.path.exists("node_check.json") and os.environ["SLURMD_NODENAME"] == "{node}":
    import torch
    def delayed(function, seconds):
        return lambda *arguments, **options: (time.sleep(seconds), function(*arguments, **options))[1]
    {fault}
if os.path.exists("node_check.json"):  # Too few files for the store, until the check asks for more.
    import torch.distributed, multiprocessing, concurrent.futures.thread
    resource.setrlimit(resource.RLIMIT_NOFILE, (10, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
sys.argv = sys.argv[1:]
sys.path.insert(0, os.getcwd())
runpy.run_path(sys.argv[0], run_name="__main__")
"""
ALLOW_CPUS = "--env=PERF_RECIPES_CHECK_CPUS=1"
SLOW = "torch.matmul = delayed(torch.matmul, 0.02); torch.Tensor.copy_ = delayed(torch.Tensor.copy_, 0.02)"
HUNG = "torch.matmul = delayed(torch.matmul, 1000)"
DEAD = "os.kill(os.getpid(), signal.SIGKILL)"

# A tiny recipe in a third party's suite. A CPU's speed is not known, so any share of this passes.
PLUGIN = f"""
from perf_recipes import Published, Suite, hookimpl, parse_overrides, recipe, registry

@recipe(published=Published(tokens_per_second_per_gpu=10**9, source="a test"))
def tiny_pretrain_1gpu_h100_bf16_config():
    name, *overrides = {tiny.DENSE_WITHOUT_CP!r}
    config = registry.get(name)
    config.update(parse_overrides([*overrides, "cluster.num_gpus=1", "cluster.gpus_per_node=1"]))
    config.update({{"train.train_iters": 12, "validation.eval_iters": 0, "tokenizer.vocab_size": 512}})
    return config

@hookimpl
def perf_recipes_register():
    return [tiny_pretrain_1gpu_h100_bf16_config]

@hookimpl(optionalhook=True)
def perf_recipes_suites():
    return [Suite("tiny", ["tiny_pretrain_1gpu_h100_bf16"])]
"""


def faulty_python(folder, node, fault):
    python = Path(container.environment()["PATH"].partition(":")[0], "python")
    path = Path(folder, "faulty-python").resolve()
    path.write_text(FAULTY_PYTHON.format(python=python, node=node, fault=fault))
    path.chmod(0o755)
    return path


def logs_of(suite):
    return "\n".join(log.read_text()[-3000:] for log in Path(suite).glob("*/logs/*"))


def test_a_suite_runs_in_apptainer_and_the_node_check_names_the_slowed_node(
    slurm, thin_image, site, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    site.add("tiny_suite", PLUGIN)
    (tmp_path / "bin").mkdir()
    python = faulty_python("bin", NODES[1], SLOW)
    words = ["accept", "--suite", "tiny", "--gpu", "h100", "--gpus", "1,2", "--out", "suite"]
    words += ["--container", thin_image.path, *thin_image.mounts, "--mount", f"{python.parent}:ro"]
    words += ["--python", python, ALLOW_CPUS, "--min-ratio", "0", "--submit", "--json"]
    for name in ("OMP_NUM_THREADS", "PYTHONPATH"):
        words.append(f"--env={name}={container.environment(container.TRAINING)[name]}")

    def accept():
        done = site.cli(*words)
        assert done.returncode == 0, done.stderr
        data = json.loads(done.stdout)
        return [data["node_check"], *data["jobs"]]

    first = accept()
    meanwhile = accept()
    assert [job["job_id"] for job in meanwhile[1:]] == [job["job_id"] for job in first[1:]]
    for job in first:
        assert "JobState=COMPLETED" in slurm.wait_for(job["job_id"]), logs_of("suite")

    done = site.cli("report", "suite", "--json", "--html", "page.html")
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert [job["state"] for job in report["jobs"]] == ["passed", "passed"], report
    assert [row["reference"]["kind"] for row in report["rows"]] == ["published", "published"]
    assert report["node_check"]["is_complete"], logs_of("suite")
    assert report["exclude"] == NODES[1], report["node_check"]
    assert report["versions"]["Megatron Bridge"].startswith(container.bridge_version())
    assert f"--exclude={NODES[1]}" in Path("page.html").read_text()

    faulty_python("bin", "no node", SLOW)
    check, *jobs = accept()
    assert [job["standing"] for job in jobs] == ["done", "done"]
    slurm.wait_for(check["job_id"])
    done = site.cli("report", "suite")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("node", "fault", "code"),
    [(NODES[1], HUNG, "failed-test"), (NODES[1], DEAD, "no-answer"), (NODES[0], DEAD, "no-answer")],
    ids=["hung", "dead", "the first dead"],
)
def test_the_node_check_outlives_a_node_and_names_it(slurm, cli, tmp_path, node, fault, code):
    words = [tiny.LLAMA_8B, "--gpus-per-node", 2, "--nodes", ",".join(NODES)]
    words += ["--python", faulty_python(tmp_path, node, fault), "--no-container"]
    result = cli("accept", *words, ALLOW_CPUS, "--node-check", "only", "--out", "suite")
    assert result.exit_code == 0, result.output
    settings = Path("suite/node-check/node_check.json")
    short = {"start_seconds": 6, "test_seconds": 8}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | short))
    job_id = subprocess.check_output(["sbatch", "--parsable", "job.sbatch"], cwd=settings.parent)
    slurm.wait_for(job_id.decode().strip())

    check = json.loads(cli("report", "suite", "--json").stdout)["node_check"]
    found = {(finding["code"], finding["host"]) for finding in check["findings"]}
    assert found == {(code, node)}, logs_of("suite")
    assert "matmul_tflops" in check["speeds"]
    assert ("all_reduce_gb_per_second" in check["speeds"]) == (node != NODES[0])
