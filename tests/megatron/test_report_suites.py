"""`report` on a suite's folder, and on several job folders."""

import json
import re
import shutil
from pathlib import Path

import pytest

from accepting import add_log, check_nodes, jobs_in, run_at, run_out_of_memory
from browser import chromium
from logs import step_lines
from reference import DATA, LLAMA_8B, PUBLISHED, QWEN_30B

SPEED = PUBLISHED[QWEN_30B]["tokens_per_second_per_gpu"]


@pytest.fixture
def suite(cli):
    """Write a suite, and leave logs in which its jobs ran at these shares of the published speed."""

    def write(*words, shares=(), out="suite", nodes=None, **run):
        result = cli("accept", *words, "--out", out, "--no-container")
        assert result.exit_code == 0, result.output
        if nodes is not False:
            check_nodes(out, **nodes or {})
        for folder, share in zip(jobs_in(out), shares, strict=False):
            run_at(folder, share * SPEED, **run)
        return jobs_in(out)

    return write


@pytest.fixture
def report(cli):
    def run(*words):
        result = cli("report", *words or ["suite"], "--json")
        data = json.loads(result.stdout)
        assert result.exit_code == (0 if data["ok"] else 1), result.output
        return data

    return run


def states(data):
    return [job["state"] for job in data["jobs"]]


def test_a_row_has_the_speed_its_spread_its_share_and_its_scaling(suite, report, cli):
    suite(QWEN_30B, "--gpus", "16,64", "--repeats", 2, shares=[1.02, 0.97, 0.98, 0.97])
    data = report()
    small, large = data["rows"]
    assert small["tokens_per_second_per_gpu"] == pytest.approx(SPEED, rel=1e-3)
    assert small["spread"] == pytest.approx(0.04, abs=1e-3)
    assert large["ratio"] == pytest.approx(0.97, abs=1e-3)
    assert large["scaling"] == pytest.approx(0.97, abs=1e-3)
    assert large["reference"]["kind"] == "published"
    assert data["ok"]
    text = cli("report", "suite").stdout
    assert re.search(r"qwen3_30b_a3b bf16 +64 +2/2 +[\d,]+ +0.0% +97.0% +97.0% +PASS", text)
    assert "Published at another size: qwen3_30b_a3b bf16 on 16 GPUs" in text


def test_one_slow_repeat_fails_its_row_unless_the_ratio_allows_it(suite, report):
    suite(QWEN_30B, "--repeats", 3, shares=[1.05, 0.94, 1.05])
    assert states(report()) == ["passed", "slow", "passed"]
    assert report()["verdict"] == "FAIL"
    assert report("suite", "--min-ratio", 0.93)["ok"]


def test_the_folder_remembers_the_ratio_that_accept_was_given(suite, report):
    suite(QWEN_30B, "--min-ratio", 0.9, shares=[0.92])
    assert report()["ok"]


def test_it_passes_only_when_every_job_has_run(suite, report):
    _, running, deleted, _ = suite(QWEN_30B, "--repeats", 4, shares=[1])
    run_at(running, SPEED, steps=30)
    shutil.rmtree(deleted)
    data = report()
    assert states(data) == ["passed", "unfinished", "not run", "not run"]
    assert data["verdict"] == "INCOMPLETE"


def test_it_does_not_pass_before_the_node_check_has_run(suite, report):
    suite(QWEN_30B, shares=[1], nodes=False)
    assert "node check has not run" in report()["summary"]
    assert not report()["ok"]


def test_a_failure_is_named_and_a_later_run_takes_its_place(suite, report):
    (folder,) = suite(QWEN_30B)
    run_out_of_memory(folder)
    assert report()["jobs"][0]["reason"].startswith("out-of-memory")
    run_at(folder, SPEED)
    assert report()["ok"]
    assert "1 job had to be started again" in report()["summary"]


def test_an_estimate_fails_a_job_only_below_its_band(suite, report, cli):
    estimate = json.loads(cli("estimate", LLAMA_8B, "--json").stdout)["tokens_per_second_per_gpu"]
    inside, below = suite(LLAMA_8B, "--repeats", 2)
    run_at(inside, 0.93 * estimate)
    run_at(below, 0.5 * estimate)
    assert states(report("suite", "--min-ratio", 0.99)) == ["passed", "slow"]
    assert "only below its band" in cli("report", "suite").stdout


def test_bad_nodes_fail_the_suite_and_are_listed_to_paste(suite, cli):
    shares = {("matmul_tflops", 2, None): 0.6, ("link_gb_per_second", 3, 1): 0.5}
    suite(QWEN_30B, "--gpus", 64, shares=[0.7], nodes={"shares": shares}, host="n002")
    result = cli("report", "suite")
    assert result.exit_code == 1
    assert "--exclude=n[002-003]" in result.stdout.splitlines()
    assert "It ran on n002, which the node check names" in result.stdout
    assert "--exclude=n[002-003]" in cli("report", "suite/node-check").stdout


RACKS = (QWEN_30B, "--nodes", "n[000-011]", "--rack-size", 2, "--each", "rack")


def test_a_slow_rack_is_excluded_whole(suite, report):
    suite(*RACKS, shares=[1, 1.01, 0.88, 0.99, 1, 1])
    assert [group["name"] for group in report()["bad_groups"]] == ["rack3"]
    assert report()["exclude"] == "n[004-005]"


def test_a_slow_rack_that_a_bad_node_explains_keeps_its_other_nodes(suite, report):
    suite(*RACKS, shares=[1, 1, 0.7, 1, 1, 1], nodes={"shares": {("matmul_tflops", 5, 0): 0.6}})
    assert report()["exclude"] == "n005"


def test_racks_that_are_all_slow_fail_and_none_is_excluded(suite, report):
    suite(*RACKS, shares=[0.8, 0.81, 0.79, 0.8, 0.8, 0.82])
    assert report()["verdict"] == "FAIL"
    assert report()["exclude"] == ""


def test_a_node_far_behind_its_peers_fails_even_above_the_reference(suite, report):
    words = (QWEN_30B, "--nodes", "n[000-031]", "--rack-size", 2, "--each", "rack")
    suite(*words, shares=[1.1, 1.11, 1.09] * 5 + [0.98])
    assert states(report())[-1] == "slow"
    assert report()["exclude"] == "n[030-031]"


def test_against_shows_speeds_versions_and_nodes_that_changed(suite, report, cli):
    bad = {"shares": {("matmul_tflops", 1, None): 0.5}}
    suite(QWEN_30B, "--gpus", "16,32", shares=[1, 1], out="november", driver="570.1", nodes=bad)
    suite(QWEN_30B, "--gpus", "16,64", shares=[0.9, 1])
    against = report("suite", "--against", "november")["against"]
    assert [row["gpus"] for row in against["rows"]] == [16, 32, 64]
    assert against["rows"][0]["change"] == pytest.approx(-0.1, abs=1e-3)
    assert "570.1" in against["versions"]["driver"][0]
    assert against["no_longer_named"] == ["n001"]
    text = cli("report", "suite", "--against", "november").stdout
    assert re.search(r"-10.0% +PASS -> FAIL", text)


def test_several_job_folders_give_the_same_table(suite, report, cli):
    suite(QWEN_30B, "--gpus", "16,32", "--repeats", 2, shares=[1, 0.97, 0.98, 0.96])
    for out, gpus, share in (("a", 16, 1), ("b", 32, 0.97), ("c", 16, 0.98), ("d", 32, 0.96)):
        cli("launch", QWEN_30B, "--gpus", gpus, f"rng.seed={ord(out)}", "--out", out)
        run_at(out, share * SPEED)

    def table(*folders):
        return [row | {"jobs": None} for row in report(*folders)["rows"]]

    assert table("a", "b", "c", "d") == table("suite")
    assert table(*Path("suite").glob("[!.]*")) == table("suite")


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["suite", "train.train_iters=5"], "as they ran"),
        (["suite", "--plot", "a.png"], "as they ran"),
        (["suite", "suite/node-check"], "give it alone"),
        (["suite/node-check", "nowhere"], "nowhere is no folder"),
        (["suite", "--against", "."], "is no folder from"),
    ],
)
def test_bad_input_is_refused(suite, cli, words, reason):
    suite(QWEN_30B)
    result = cli("report", *words)
    assert result.exit_code == 2
    assert reason in result.stderr


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"suite_version": 2}, "too new"),
        ({"jobs": 3}, "jobs must be a list"),
        (
            {"jobs": [{"name": "../x", "workload": "w", "gpus": 8, "nodes": []}]},
            "no name of a folder",
        ),
        ({"selection": {"repeats": "x"}}, "suite.json"),
    ],
)
def test_a_damaged_list_is_refused(suite, cli, edit, reason):
    suite(QWEN_30B)
    path = Path("suite/suite.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    result = cli("report", "suite")
    assert result.exit_code == 2
    assert reason in result.stderr


def test_a_folder_of_format_1_is_read(report):
    data = report(DATA / "suite_folder_1")
    assert states(data) == ["not run", "not run"]
    assert data["exclude"] == "n002"


def test_calibrate_learns_from_a_suite(suite, cli):
    suite(QWEN_30B, "--gpus", "16,32,64", shares=[1, 0.98])
    data = json.loads(cli("calibrate", "suite", "--save", "ours.json", "--json").stdout)
    assert len(data["runs"]) == 2
    assert list(data["left_out"].values()) == ["has not run"]


@pytest.mark.slow
def test_the_page_has_the_verdict_first_and_a_logs_text_stays_text(suite, cli):
    error = {(1, 0): {"error": "<img src=x onerror=alert(1)>"}}
    suite(QWEN_30B, "--gpus", 32, shares=[1], nodes={"gpu_facts": error})
    assert cli("report", "suite", "--html", "page.html").exit_code == 1
    page = chromium(Path("page.html"), "--dump-dom")
    order = ["FAIL: the cluster", "--exclude=n001", ">Method<", "580.65.06", ">Sources<", "stas00"]
    assert sorted(order, key=page.index) == order
    assert PUBLISHED[QWEN_30B]["source"] in page
    assert "<img" not in page


def test_a_run_whose_only_logged_time_holds_its_first_step_is_unjudged(suite, report, cli):
    (folder,) = suite(QWEN_30B, "logger.log_interval=50")
    add_log(folder, step_lines(50, 24.0))
    assert states(report()) == ["unjudged"]
    alone = cli("report", folder, "--min-ratio", 0.5)
    assert "UNJUDGED" in alone.stdout
    assert alone.exit_code == 1
