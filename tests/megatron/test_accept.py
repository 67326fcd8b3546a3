"""`accept`: which jobs it writes, and which it submits."""

import json
import shutil
from pathlib import Path

import pytest

from accepting import Scheduler, check_nodes, jobs_in, run_at, run_out_of_memory
from launching import stand_in
from perf_recipes import load, registry, save
from reference import LLAMA_8B, LLAMA_70B, PUBLISHED, QWEN_30B, QWEN_235B, SFT

SPEED = PUBLISHED[QWEN_30B]["tokens_per_second_per_gpu"]
SUITE = (QWEN_30B, "--gpus", "16,32", "--repeats", 2)


@pytest.fixture
def accept(cli):
    def run(*words, exit_code=0):
        result = cli("accept", "--out", "suite", "--no-container", *words)
        assert result.exit_code == exit_code, result.output
        return result

    return run


@pytest.fixture
def scheduler(cli, monkeypatch):
    return Scheduler(monkeypatch)


def directive(folder, name):
    lines = Path(folder, "job.sbatch").read_text().splitlines()
    return next(line.partition("=")[2] for line in lines if line.startswith(f"#SBATCH --{name}="))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_there_is_a_job_for_each_size_and_repeat_with_the_sites_options(accept):
    accept(*SUITE, "--partition", "batch", "--env", "NCCL_IB_HCA=mlx5")
    configs = [load(folder / "config.yaml") for folder in jobs_in("suite")]
    assert [config.cluster.num_gpus for config in configs] == [16, 32, 16, 32]
    assert [config.train.global_batch_size for config in configs] == [1024, 2048, 1024, 2048]
    for folder in (*jobs_in("suite"), Path("suite/node-check")):
        assert directive(folder, "partition") == "batch"
        assert directive(folder, "chdir") == str(folder.resolve())
        assert "export NCCL_IB_HCA=mlx5" in (folder / "job.sbatch").read_text()
    assert directive("suite/node-check", "nodes") == "4"


def test_the_nodes_need_no_network_and_the_published_result_is_kept(accept):
    assert "published" in accept(*SUITE).stdout
    for folder in jobs_in("suite"):
        assert json.loads((folder / "job.json").read_text())["downloads"] == []
    assert "estimate" not in accept(*SUITE).stdout


def test_only_the_node_checks_folder_has_its_code(accept):
    accept(QWEN_30B)
    assert Path("suite/node-check/check_speeds.py").exists()
    assert not Path("suite/node-check/handoff.py").exists()
    assert not (jobs_in("suite")[0] / "check_speeds.py").exists()


def test_the_gpu_hours_are_those_of_the_published_speed_and_the_start(accept):
    data = json.loads(accept(QWEN_30B, "--repeats", 3, "--json").stdout)
    training_hours = 50 * 1024 * 4096 / SPEED / 3600
    assert data["gpu_hours"] == pytest.approx(3 * (training_hours + 16 * 5 / 60) + 16 * 10 / 60)


def test_what_cannot_run_at_a_size_is_left_out_with_the_reason(accept):
    data = json.loads(accept(QWEN_30B, LLAMA_70B, SFT, "--gpus", "24,64", "--json").stdout)
    reasons = {(entry["workload"], entry["gpus"]): entry["reason"] for entry in data["left_out"]}
    assert "does not divide 24" in reasons[QWEN_30B, 24]
    assert "download" in reasons[SFT, 64]
    assert [job["gpus"] for job in data["jobs"]] == [64, 64]


def test_a_size_at_which_it_would_not_fit_in_memory_is_left_out(accept):
    result = accept(LLAMA_8B, "--gpus", "2,8")
    assert "on 2 GPUs: this config needs an estimated" in result.stdout
    assert len(jobs_in("suite")) == 1


def test_if_nothing_can_run_nothing_is_written(accept):
    assert "no workload can run" in accept(QWEN_235B, "--gpus", 8, exit_code=1).stderr
    assert not Path("suite").exists()


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["h100", "h200", "b200", "b300", "gb200", "gb300"])
def test_the_whole_suite_of_each_gpu_type_can_run_on_512_gpus(accept, gpu):
    data = json.loads(accept("--gpu", gpu, "--gpus", 512, "--engine", "0.6", "--json").stdout)
    assert data["left_out"] == []
    assert len(data["jobs"]) >= 7


def test_a_config_file_and_overrides_can_be_given(accept):
    save(registry.get(LLAMA_8B), "mine.yaml")
    accept("mine.yaml", "train.train_iters=30")
    (folder,) = jobs_in("suite")
    assert folder.name == "mine.8gpu.1"
    assert load(folder / "config.yaml").train.train_iters == 30


@pytest.mark.slow
def test_a_third_party_brings_a_suite_and_a_broken_one_is_named(site, tmp_path):
    site.add(
        "ours",
        f"""
        from perf_recipes import Suite, hookimpl

        @hookimpl(optionalhook=True)
        def perf_recipes_suites():
            return [Suite("burn-in", ["{LLAMA_8B}", "gone"]), Suite("odd", "{LLAMA_8B}")]
        """,
    )
    done = site.cli("accept", "--suite", "burn-in", "--gpu", "h100", "--out", tmp_path / "suite")
    assert done.returncode == 0, done.stderr
    assert [folder.name for folder in jobs_in(tmp_path / "suite")] == [f"{LLAMA_8B}.8gpu.1"]
    assert "goes without one recipe" in done.stderr
    assert "is no Suite" in done.stderr


@pytest.mark.parametrize("launcher", ["torchrun", "kubeflow"])
def test_other_launchers_get_the_same_jobs(cli, launcher):
    result = cli("accept", *SUITE, "--launcher", launcher, "--container", "a/b:1", "--out", "suite")
    assert result.exit_code == 0, result.output
    assert len(jobs_in("suite")) == 4
    assert Path("suite/node-check/train.py").exists()


def test_the_node_check_can_run_alone_on_nodes_too_few_for_any_workload(accept, cli):
    accept("--gpu", "gb300", "--nodes", "n000", "--node-check", "only")
    assert jobs_in("suite") == []
    assert cli("report", "suite").exit_code == 1
    assert directive("suite/node-check", "nodelist") == "n000"
    assert directive("suite/node-check", "chdir") == str(Path("suite/node-check").resolve())


def test_a_suite_can_be_written_for_another_path(accept):
    accept(QWEN_30B, "--job-dir", "/lustre/suite")
    for folder in (*jobs_in("suite"), Path("node-check")):
        assert directive(f"suite/{folder.name}", "chdir") == f"/lustre/suite/{folder.name}"


def test_the_node_check_can_be_skipped(accept, cli):
    accept(QWEN_30B, "--node-check", "skip")
    run_at(jobs_in("suite")[0], SPEED)
    assert not Path("suite/node-check").exists()
    assert cli("report", "suite").exit_code == 0


def test_each_rack_runs_on_exactly_its_own_nodes(accept):
    accept("--gpu", "gb200", "--nodes", "gb[001-036]", "--each", "rack")
    first, second = (directive(folder, "nodelist").split(",") for folder in jobs_in("suite"))
    assert first == [f"gb{number:03}" for number in range(1, 19)]
    assert second == [f"gb{number:03}" for number in range(19, 37)]
    assert directive("suite/node-check", "nodelist").split(",") == first + second


def test_a_rack_that_the_workload_cannot_fill_is_run_from_both_ends(accept):
    accept(QWEN_30B, "--nodes", "a[1-4]", "--nodes", "b[1-3]", "--each", "rack")
    lists = [directive(folder, "nodelist") for folder in jobs_in("suite")]
    assert lists == ["a1,a2,a3,a4", "b1,b2", "b2,b3"]


@pytest.mark.parametrize("gpu", ["h100", "gb300"])
def test_each_node_gets_a_workload_that_fits_one(accept, gpu):
    accept("--gpu", gpu, "--nodes", "n[1-3]", "--each", "node")
    assert [directive(folder, "nodelist") for folder in jobs_in("suite")] == ["n1", "n2", "n3"]


def test_repeats_take_turns_on_the_nodes_and_stay_inside_racks(accept):
    recipe = "gpt_oss_120b_pretrain_64gpu_gb200_bf16"
    result = accept(recipe, "--nodes", "n[01-36]", "--gpus", "64,256", "--repeats", 2)
    lists = {directive(folder, "nodelist") for folder in jobs_in("suite")}
    assert lists == {",".join(f"n{n:02}" for n in range(first, first + 16)) for first in (1, 19)}
    assert "--nodes has too few" in result.stdout


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "give --gpu"),
        (["--gpu", "h100", "--each", "node"], "--each needs --nodes"),
        ([QWEN_30B, "--each", "node", "--nodes", "a", "--gpus", 8], "takes no --gpus"),
        ([QWEN_30B, "--nodes", "n[1-3],n2"], "n2 more than once"),
        ([QWEN_30B, "--nodes", "n1\n#SBATCH --x"], "no name of a node"),
        ([QWEN_30B, "--nodes", ""], "--nodes is empty"),
        ([QWEN_30B, "--nodes", "n1", "--launcher", "torchrun"], "cannot choose nodes"),
        ([QWEN_30B, "--gpus", "16,many"], "numbers of GPUs"),
        ([QWEN_30B, "llama3_8b_pretrain_8gpu_gb200_fp8cs"], "one kind of node"),
        ([QWEN_30B, "--min-ratio", 95], "for 95%, write --min-ratio 0.95"),
        (["--gpu", "gb200", "--nodes", "g[01-17],g[19-36]", "--each", "rack"], "for each rack"),
        (["--gpu", "gb200", "--nodes", "g[01-17,19-37]", "--each", "rack"], "skips a number"),
        (["--gpu", "gb200", "--nodes", "g[01-17]", "--nodes", "g[19-53]"], "not whole NVLink"),
        (["no_such_recipe"], "no recipe"),
        (["missing.yaml"], "missing.yaml"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(accept, words, reason):
    assert reason in accept(*words, exit_code=2).stderr
    assert not Path("suite").exists()


def test_the_node_check_is_submitted_first_and_the_jobs_wait_for_it(accept, scheduler):
    output = accept(*SUITE, "--submit").output
    check, *jobs = scheduler.calls.read_text().splitlines()
    assert check == "node-check --parsable job.sbatch"
    assert len(jobs) == 4
    assert all("--dependency=afterany:101" in job for job in jobs)
    assert output.index("GPU hours") < output.index("Submitted")


def test_jobs_in_the_queue_are_not_submitted_again(accept, scheduler):
    accept(*SUITE, "--submit")
    run_out_of_memory(jobs_in("suite")[0])  # It has yet to leave the queue.
    assert "5 queued or running" in accept(*SUITE, "--submit").stdout
    assert len(scheduler.submitted) == 5


def test_a_job_that_was_submitted_by_hand_is_seen_in_the_queue(accept, scheduler):
    accept(QWEN_30B)
    scheduler.queue.write_text(f"77 {Path('suite/node-check').resolve()}\n")
    accept(QWEN_30B, "--submit")
    assert scheduler.submitted == [f"{QWEN_30B}.16gpu.1"]
    assert "afterany:77" in scheduler.calls.read_text()


def test_only_what_is_missing_or_has_failed_is_submitted_again(accept, scheduler):
    words = (QWEN_30B, "--repeats", 6, "--submit")
    accept(*words)
    passed, slow, crashed, cut_short, never_started, deleted = jobs_in("suite")
    check_nodes("suite")
    run_at(passed, SPEED)
    run_at(slow, 0.8 * SPEED)
    run_out_of_memory(crashed)
    run_at(cut_short, SPEED, steps=20)
    shutil.rmtree(deleted)
    scheduler.drain()
    before = contents(passed) | contents(slow / "logs")

    accept(*words, "--sbatch=--exclude=n001")
    again = [slow, crashed, cut_short, never_started, deleted]
    assert scheduler.submitted[7:] == [folder.name for folder in again]
    assert directive(slow, "exclude") == "n001"
    assert contents(passed) | contents(slow / "logs") == before


def test_the_folder_alone_goes_on_with_the_same_jobs(accept, scheduler):
    accept(*SUITE)
    accept("--submit")
    assert len(scheduler.submitted) == 5


def test_the_folder_alone_goes_on_with_the_same_site(cli, monkeypatch):
    Path("ours.yaml").write_text("clusters: {hall: {gpu: h100, container: /a.sqsh, account: team}}")
    words = ("--profiles", "ours.yaml", "--nodes", "n1", "--each", "node", "--env", "A=1")
    assert cli("accept", *words, "--out", "suite").exit_code == 0
    monkeypatch.chdir("suite")
    result = cli("accept", "--out", ".", "--partition", "other")
    assert result.exit_code == 0, result.output
    assert directive("node-check", "account") == "team"
    assert directive("node-check", "partition") == "other"


def test_more_sizes_add_to_the_folder_and_enlarge_the_node_check(accept, scheduler):
    accept(QWEN_30B)
    check_nodes("suite")
    run_at(jobs_in("suite")[0], SPEED)
    accept(QWEN_30B, "--gpus", 64, "--submit")
    assert scheduler.submitted == ["node-check", f"{QWEN_30B}.64gpu.1"]
    assert len(jobs_in("suite")) == 2
    assert directive("suite/node-check", "nodes") == "8"


def test_after_a_refusal_the_same_command_submits_the_rest(accept, scheduler):
    scheduler.refused.write_text(f"{QWEN_30B}.16gpu.2")
    assert "QOSMaxSubmit" in accept(*SUITE, "--submit", exit_code=1).stderr
    scheduler.refused.unlink()
    accept(*SUITE, "--submit")
    assert len(scheduler.submitted) == len(set(scheduler.submitted)) == 5


def test_without_the_queue_only_jobs_whose_logs_show_an_end_run_again(
    accept, scheduler, monkeypatch
):
    accept(*SUITE, "--submit")
    crashed, running, *_ = jobs_in("suite")
    run_out_of_memory(crashed)
    run_at(running, SPEED, steps=20)
    stand_in(monkeypatch, "squeue", "echo 'Socket timed out' >&2; exit 1")
    assert "Socket timed out" in accept(*SUITE, "--submit").stderr
    accept(*SUITE, "--submit")
    assert scheduler.submitted[5:] == [crashed.name]


@pytest.mark.parametrize("change", ["train.train_iters=30", "--env=NCCL_DEBUG=INFO"])
def test_another_set_up_needs_force_and_leaves_results_as_they_are(accept, scheduler, change):
    accept(QWEN_30B, "--repeats", 2)
    passed, crashed = jobs_in("suite")
    run_at(passed, SPEED)
    run_out_of_memory(crashed)
    before, failing = contents("suite"), contents(crashed)
    assert "was written with" in accept(QWEN_30B, "--repeats", 2, change, exit_code=2).stderr
    assert contents("suite") == before
    accept(QWEN_30B, "--repeats", 2, change, "--force")
    assert contents(passed).items() <= before.items()
    assert contents(crashed) != failing


def test_an_edited_config_is_not_replaced_without_force(accept):
    accept(QWEN_30B)
    path = jobs_in("suite")[0] / "config.yaml"
    path.write_text(path.read_text().replace("train_iters: 50", "train_iters: 60"))
    assert "has been edited" in accept(QWEN_30B, exit_code=2).stderr


@pytest.mark.slow
def test_a_launcher_whose_key_clashes_is_set_aside_for_this_command(site, tmp_path):
    site.add(
        "grid",
        """
        from perf_recipes import hookimpl
        from perf_recipes_megatron import Launcher, ProfileKey

        @hookimpl(optionalhook=True)
        def perf_recipes_launchers():
            return [Launcher(
                name="grid", files=lambda job: {"go.sh": ""}, file_names=["go.sh"],
                start_command="sh go.sh", export_command="sh go.sh --export",
                keys=[ProfileKey("nodes", "Use this class of nodes.")],
            )]
        """,
    )
    words = ("accept", QWEN_30B, "--nodes", "n[1-2]", "--out", tmp_path / "suite")
    assert "cannot use the launcher grid" in site.cli(*words, "--launcher", "grid").stderr
    assert site.cli(*words).returncode == 0


def test_a_folder_keeps_its_nodes_without_force(accept):
    accept(QWEN_30B, "--nodes", "n[1-2]")
    assert "another --nodes" in accept(QWEN_30B, "--nodes", "n[3-4]", exit_code=2).stderr


@pytest.mark.parametrize(
    "name", ["suite.json", "node-check/train.py", f"{QWEN_30B}.16gpu.1/train.py"]
)
def test_a_users_file_is_never_replaced(accept, name):
    mine = Path("suite", name)
    mine.parent.mkdir(parents=True)
    mine.write_text('{"mine": 1}')
    accept(QWEN_30B, exit_code=2)
    accept(QWEN_30B, "--force", exit_code=2)
    assert mine.read_text() == '{"mine": 1}'


def test_an_excluded_node_leaves_its_rack_and_the_node_check(accept, scheduler):
    words = (QWEN_30B, "--nodes", "n[000-007]", "--each", "rack", "--submit")
    accept(*words)
    check_nodes("suite", shares={("matmul_tflops", 1, None): 0.5})
    slow, fine = jobs_in("suite")
    run_at(slow, 0.5 * SPEED)
    run_at(fine, SPEED)
    scheduler.drain()
    assert "n001 excluded" in accept(*words, "--sbatch=--exclude=n001").stdout
    lists = [directive(f"suite/{name}", "nodelist") for name in scheduler.submitted[3:]]
    assert lists == ["n000,n002,n003,n004,n005,n006,n007", "n000,n002", "n002,n003"]
    assert len(jobs_in("suite")) == 4  # The job on the whole rack keeps its folder and its log.
