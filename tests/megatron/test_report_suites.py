"""`report` on a suite's folder, and on several job folders."""

import json
import re
import shutil
from pathlib import Path

import pytest

from accepting import Scheduler, add_log, check_nodes, jobs_in, run_at, run_out_of_memory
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
        return [row | {"jobs": None, "changes": None} for row in report(*folders)["rows"]]

    assert table("a", "b", "c", "d") == table("suite")
    assert table(*Path("suite").glob("[!.]*")) == table("suite")


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["suite", "train.train_iters=5"], "as they ran"),
        (["suite", "--min-ratio", 95], "write --min-ratio 0.95"),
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


def text_of_page(cli):
    cli("report", "suite", "--html", "page.html")
    body = Path("page.html").read_text().partition("<body>")[2]
    return " ".join(re.sub("<[^>]*>", " ", body).split())


def due(cli, *words):
    result = cli("accept", *words, "--out", "suite", "--no-container", "--json")
    assert result.exit_code == 0, result.output
    data = json.loads(result.stdout)
    jobs = filter(None, [data["node_check"], *data["jobs"]])
    return [job for job in jobs if job["standing"] in ("new", "again")]


def test_a_replaced_node_is_tested_and_the_other_racks_keep_their_passes(suite, report, cli):
    each = (QWEN_30B, "--each", "rack", "--nodes", "n[000-001]")
    suite(*each, "--nodes", "n[002-003]", "--nodes", "n[004-005]", shares=[1, 0.5, 1])
    check, rack = due(cli, *each, "--nodes", "n[004-005]", "--nodes", "n002,spare", "--force")
    assert check["name"] == "node-check"
    assert rack["nodes"] == ["n002", "spare"]
    assert rack["group"] == "rack2"
    assert states(report()) == ["passed", "passed", "not run"]
    run_at(rack["folder"], SPEED)
    assert "has yet to test the other nodes" in report()["summary"]
    assert not report()["ok"]
    check_nodes("suite")
    assert report()["ok"]
    assert report()["without_nodes"] == ["n003"]


def test_a_rack_that_passed_does_not_run_again_for_losing_a_node(suite, report, cli):
    words = (QWEN_30B, "--nodes", "n[000-007]", "--each", "rack")
    suite(*words, shares=[1, 1])
    assert due(cli, *words, "--sbatch=--exclude=n001") == []
    assert report()["ok"]


def test_a_suite_passes_without_an_excluded_node_and_says_so(suite, report, cli):
    words = (QWEN_30B, "--nodes", "n[000-005]", "--rack-size", 2, "--each", "rack")
    suite(*words, shares=[1, 0.5, 1])
    assert due(cli, *words, "--sbatch=--exclude=n[002-003]") == []
    assert report()["ok"]
    assert "does not cover n[002-003]" in report()["summary"]
    assert "passed, without 2 nodes" in text_of_page(cli)
    assert [job["group"] for job in due(cli, *words)] == ["rack2"]
    assert report()["verdict"] == "FAIL"


def test_asking_for_a_price_leaves_no_trace_after_the_next_command(suite, report, cli, monkeypatch):
    Scheduler(monkeypatch)
    suite(QWEN_30B, shares=[1])
    before = report()
    _, priced = due(cli, QWEN_30B, "--gpus", "24,128")
    assert report()["verdict"] == "INCOMPLETE"
    assert due(cli, QWEN_30B) == []
    assert report() == before
    assert not Path(priced["folder"]).exists()


def test_asking_for_fewer_jobs_hides_no_failure_and_no_submitted_job(
    suite, report, cli, monkeypatch
):
    scheduler = Scheduler(monkeypatch)
    suite(QWEN_30B, "--repeats", 3, "--submit", shares=[1, 0.5])
    scheduler.drain()
    due(cli, QWEN_30B)
    assert states(report()) == ["passed", "slow", "queued"]


def test_a_dropped_jobs_folder_stays_if_the_user_has_added_to_it(suite, cli, monkeypatch):
    Scheduler(monkeypatch)
    _, second = suite(QWEN_30B, "--repeats", 2)
    (second / "notes.txt").write_text("mine")
    due(cli, QWEN_30B)
    assert len(jobs_in("suite")) == 1
    assert (second / "notes.txt").exists()


def test_every_change_to_a_recipe_is_shown(suite, report, cli):
    suite(QWEN_30B, "model.num_layers=4", "--gpus", 32, "--fabric", "efa", shares=[1])
    assert report()["rows"][0]["changes"] == ["model.num_layers=4"]
    assert "The recipes were changed: model.num_layers=4." in report()["summary"]
    assert "bf16 (changed)" in cli("report", "suite").stdout
    assert "bf16 differs from its recipe: model.num_layers=4" in text_of_page(cli)


def test_a_doubt_about_a_jobs_speed_reaches_the_report(suite, cli):
    (folder,) = suite(QWEN_30B, "train.train_iters=3")
    run_at(folder, SPEED, steps=3)
    log = folder / "logs/slurm.1.log"
    log.write_text(re.sub(r"/ +50 ", "/       3 ", log.read_text()))
    assert "unsettled: the window starts" in cli("report", "suite").stdout
    assert "unsettled: the window starts" in text_of_page(cli)


def test_an_impossible_speed_does_not_pass_or_make_its_peers_look_slow(suite, report, cli):
    words = (QWEN_30B, "--nodes", "n[000-003]", "--rack-size", 2, "--each", "rack")
    suite(*words, shares=[3, 1])
    assert states(report()) == ["unjudged", "passed"]
    assert report()["exclude"] == ""
    assert [job["group"] for job in due(cli, *words)] == ["rack1"]


ON_TWO_NODES = [
    "perf-recipes: host n002 has ranks 0-7",
    "perf-recipes: host n003 has ranks 8-15",
]
NODE_FAILURE = (
    "slurmstepd: error: *** JOB 7 ON n002 CANCELLED AT 2026-01-01T00:00:00 DUE TO NODE FAILURE ***"
)


@pytest.mark.parametrize("words", [RACKS, (QWEN_30B, "--repeats", 6)], ids=["racks", "plain"])
@pytest.mark.parametrize(
    ("lines", "excluded"),
    [
        (["[rank9]: RuntimeError: CUDA error: uncorrectable ECC error encountered"], "n003"),
        (["srun: error: Node failure on n003", NODE_FAILURE], "n003"),
        ([NODE_FAILURE, "srun: error: Node failure on n003"], "n003"),
        ([NODE_FAILURE], ""),
        (["[rank9]: OSError: [Errno 28] No space left on device"], ""),
        (["[rank9]: Watchdog caught collective operation timeout"], ""),
    ],
)
def test_only_a_node_whose_hardware_the_log_blames_is_excluded(
    suite, report, words, lines, excluded
):
    add_log(suite(*words, shares=[1] * 6)[1], [*ON_TWO_NODES, *lines])
    data = report()
    assert data["verdict"] == "FAIL"
    assert data["exclude"] == excluded


def test_a_slower_gpus_published_speed_is_a_floor(suite, report):
    suite(QWEN_30B, "--gpu", "h200", "--repeats", 2, shares=[0.93, 1])
    data = report()
    assert states(data) == ["slow", "passed"]
    assert "published for the slower H100" in data["jobs"][0]["reason"]
    assert "are a floor" in data["summary"]


def test_a_gpu_with_slower_links_has_no_floor(suite, report):
    suite(QWEN_30B, "--gpu", "h800", shares=[0.93])
    assert report()["rows"][0]["floor"] is None


def test_a_near_miss_does_not_read_as_the_limit(suite, report, cli):
    suite(QWEN_30B, shares=[0.9496])
    assert report()["jobs"][0]["reason"] == "94.96% of the published speed, and it needs 95.00%"
    assert re.search(r"94.96% +- +FAIL", cli("report", "suite").stdout)


def test_queued_jobs_and_retries_are_told_from_those_never_submitted(
    suite, report, cli, monkeypatch
):
    scheduler = Scheduler(monkeypatch)
    (folder,) = suite(QWEN_30B, "--submit", nodes=False)
    assert states(report()) == ["queued"]
    assert "The node check is queued" in report()["summary"]
    run_at(folder, 0.5 * SPEED)
    scheduler.drain()
    assert "retry" not in cli("report", "suite").stdout
    due(cli, "--submit")
    assert "1 job will run again" in report()["summary"]
    assert "A retry is queued as job 104." in text_of_page(cli)


def test_the_page_lists_each_rack(suite, cli):
    suite(*RACKS, shares=[1, 1, 0.5, 1, 1, 1])
    page = text_of_page(cli)
    assert re.search(r"rack1 n\[000-001\] qwen3_30b_a3b bf16 13,01\d PASS", page)
    assert re.search(r"rack3 n\[004-005\] qwen3_30b_a3b bf16 6,50\d FAIL", page)


@pytest.mark.slow
def test_very_many_groups_that_passed_share_a_line_of_the_page(suite, cli):
    suite(QWEN_30B, "--nodes", "n[000-059]", *RACKS[3:], shares=[0.5] + [1] * 29)
    page = text_of_page(cli)
    assert "29 groups n[002-059]" in page
    assert "rack1 n[000-001]" in page


def test_the_page_of_a_node_check_claims_no_training(suite, cli):
    suite(QWEN_30B, "--node-check", "only")
    page = text_of_page(cli)
    assert "PASS of the node check alone No training was run." in page
    assert "every job" not in page


def test_the_page_has_no_advice_on_commands(suite, cli):
    suite(QWEN_30B, "--gpus", "16,24", shares=[1])
    page = text_of_page(cli)
    assert "does not divide 24" in page
    assert "perf-recipes plan" not in page


def test_a_rack_that_was_only_behind_its_peers_stays_replaced(suite, report, cli):
    words = (QWEN_30B, "--nodes", "n[000-007]", "--each", "rack")
    suite(*words, shares=[1, 1.2])
    first = due(cli, *words, "--sbatch=--exclude=n001")
    assert len(first) == 2
    assert due(cli, *words, "--sbatch=--exclude=n001") == first
    assert [job["state"] for job in report()["replaced_jobs"]] == ["slow"]


def test_with_a_ratio_of_0_any_speed_passes(suite, report):
    suite(QWEN_30B, "--min-ratio", 0, shares=[0.001])
    assert report()["ok"]


@pytest.mark.parametrize(
    ("recipe", "is_said"), [("qwen3_30b_a3b_pretrain_8gpu_vrnvl72_bf16", True), (QWEN_30B, False)]
)
def test_a_verdict_from_provisional_figures_says_so(suite, cli, recipe, is_said):
    suite(recipe, shares=[4])
    shown = cli("report", "suite", "--html", "page.html").stdout
    assert ("figures are provisional" in shown) == is_said
    assert ("figures are provisional" in Path("page.html").read_text()) == is_said
