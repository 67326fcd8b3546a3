"""`report` knows which of a job folder's logs to judge."""

import gzip
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from launching import record
from logs import run_lines
from perf_recipes_megatron import report
from reference import DATA, QWEN_30B

WHOLE, HALF = run_lines(), run_lines(steps=range(1, 31))
OOM = ["torch.OutOfMemoryError: CUDA out of memory."]


@pytest.fixture
def judge(cli, launch):
    launch("--mock-tokenizer")

    def run(logs, source=("job",)):
        for name, lines in logs.items():
            text = "\n".join(lines).encode()
            Path("job/logs", name).write_bytes(
                gzip.compress(text) if name.endswith(".gz") else text
            )
        result = cli("report", *source, "--min-ratio", 0.95, "--json")
        data = json.loads(result.stdout)
        return (
            result.exit_code,
            [problem["code"] for problem in data["problems"]],
            [Path(log).name for log in data["logs"]],
        )

    return run


def started(rank=0, kind="attempt"):
    job = record()
    return f" {rank}: perf-recipes: {kind} of config {job['config_sha256'][:16]} ({job['summary']}) on rank {rank} at 2026-03-02T09:00:00Z"


def finished(rank=0):
    return f" {rank}: perf-recipes: attempt finished on rank {rank}."


def test_the_newest_job_id_is_judged_whatever_the_files_times(judge):
    logs = {
        "slurm.100.log": OOM,
        "slurm.99.log": WHOLE,
        "slurm.98.log.gz": WHOLE,
        "notes.gz": WHOLE,
    }
    assert judge(logs) == (1, ["out-of-memory"], ["slurm.100.log"])
    assert judge({"slurm.101.log.gz": WHOLE, "slurm.100.log": OOM}) == (0, [], ["slurm.101.log.gz"])
    assert judge({"slurm.102.log": [started(kind="dry run")]}) == (0, [], ["slurm.101.log.gz"])


@pytest.mark.parametrize("is_stamped", [True, False])
def test_a_log_from_before_the_job_was_replaced_is_not_scored(judge, launch, is_stamped):
    logs = {"slurm.1.log": [started(), *WHOLE, finished()] if is_stamped else WHOLE}
    assert judge(logs)[:2] == (0, [])
    launch("--mock-tokenizer", "--force", "--account", "other")
    assert judge({})[:2] == (0, [])
    for _ in range(2):
        launch("--mock-tokenizer", "--force", "model.seq_length=8192")
        assert judge({})[:2] == (1, ["other-config"])


def test_a_stamped_log_is_not_scored_against_another_size(judge):
    logs = {"slurm.1.log": [started(), *WHOLE, finished()]}
    given = ("--log", "job/logs/slurm.1.log")
    assert judge(logs, (QWEN_30B, *given))[:2] == (0, [])
    assert judge(logs, (QWEN_30B, "--gpus", 32, *given))[:2] == (1, ["other-config"])


def test_every_node_must_have_finished(judge):
    assert judge({"slurm.1.log": [started(), started(8), *WHOLE, finished(8)]})[:2] == (
        1,
        ["unclear-end"],
    )
    assert judge({"slurm.1.log": [started(), started(8), *WHOLE, finished(8), finished()]})[:2] == (
        0,
        [],
    )


def test_a_requeued_job_is_judged_by_its_last_attempt(judge):
    assert judge({"slurm.1.log": [started(), *WHOLE, finished(), started()]})[:2] == (
        1,
        ["stopped-early"],
    )
    resumed = [started(), *HALF, *OOM, started(), *run_lines(steps=range(26, 51)), finished()]
    assert judge({"slurm.1.log": resumed})[:2] == (0, ["out-of-memory"])


def test_a_resumed_run_is_followed_back_to_its_start_and_no_further(judge):
    paused = [
        started(),
        *HALF,
        "[exiting program after receiving SIGTERM.]",
        "Traceback (most recent call last):",
        "SystemExit: 0",
    ]
    logs = {"slurm.1.log": run_lines(nan_from=3), "slurm.2.log": paused, "slurm.3.log": [started()]}
    logs["slurm.4.log"] = [started(), *run_lines(steps=range(31, 51)), finished()]
    assert judge(logs) == (0, [], ["slurm.2.log", "slurm.3.log", "slurm.4.log"])


def test_each_nodes_log_of_the_newest_start_counts(judge):
    first, last = (
        [line for line in WHOLE if ("elapsed" in line) is wanted] for wanted in (False, True)
    )
    logs = {"node0.20260302-090000.log": first, "node1.20260302-090002.log": last}
    assert judge(logs) == (0, [], list(logs))
    assert judge({"node0.20260302-090000.log": [*first, *OOM]})[:2] == (1, ["out-of-memory"])
    assert judge({"node0.20260303-090000.log": first[:9]}) == (
        1,
        ["stopped-early", "unsettled", "slower-than-reference"],
        ["node0.20260303-090000.log"],
    )


def test_a_folder_of_the_first_release_is_still_reported_on(judge, cli):
    shutil.rmtree("job")
    shutil.copytree(DATA / "job_folder_1", "job", copy_function=shutil.copy)
    Path("job/logs").mkdir()
    assert judge({"slurm.7.log": WHOLE})[:2] == (0, [])
    os.utime("job/logs/slurm.7.log", (0, 0))
    assert judge({})[:2] == (1, ["other-config"])
    assert cli("launch", "job/config.yaml", "--out", "job", "--force").exit_code == 0


REAL = ("--mock-tokenizer", "--force", "checkpoint.save=/c", "checkpoint.load=/c", "train.train_iters=1000", "train.global_batch_size=1024")  # fmt: skip


def attempt(name, first, last, seconds=20, **options):
    steps = run_lines(seconds, range(first, last + 1), total=1000, **options) if last else []
    loop = [f"Starting training loop at iteration {first - 1}"] if last else []
    Path("job/logs", name).write_text("\n".join([started(), *loop, *steps]))


def spans(result):
    return [(each.first_iteration, each.last_iteration) for each in result.attempts]


def test_a_run_that_moved_to_fewer_gpus_keeps_its_attempts_and_has_not_slowed(launch):
    launch(*REAL, "--gpus", 32)
    attempt("slurm.1.log", 1, 450, seconds=10)
    launch(*REAL)
    attempt("slurm.2.log", 401, 460)
    result = report("job")
    assert spans(result) == [(1, 450), (401, 460)]
    assert result.progress.tokens == 460 * 1024 * 4096
    assert result.progress.remaining_seconds == pytest.approx(540 * 20)
    assert result.tokens_per_second_per_gpu == pytest.approx(1024 * 4096 / 20 / 16)
    assert list(result.curves.losses.iterations) == list(range(1, 461))
    assert not result.problems


@pytest.mark.parametrize(
    ("first", "edits", "batch"),
    [(1, [], 1024), (801, [], 1024), (401, ["model.seq_length=8192"], 1024), (401, [], 512)],
)
def test_another_run_in_the_same_folder_does_not_inherit_attempts(launch, first, edits, batch):
    launch(*REAL, "--gpus", 32, *edits)
    attempt("slurm.1.log", 1, 450, batch=batch)
    launch(*REAL)
    attempt("slurm.2.log", first, first + 50)
    assert spans(report("job")) == [(first, first + 50)]


def test_a_run_that_moved_to_a_new_folder_counts_its_earlier_tokens(launch):
    launch(*REAL)
    attempt("slurm.2.log", 401, 460)
    assert report("job").progress.tokens == 460 * 1024 * 4096


def test_a_run_that_is_starting_again_keeps_its_progress(launch):
    launch(*REAL)
    attempt("slurm.1.log", 1, 450)
    attempt("slurm.2.log", 401, None)
    assert report("job").progress.iteration == 450


@pytest.mark.parametrize(
    ("first", "last", "speed"), [(42, 48, pytest.approx(1024 * 4096 / 20.15 / 16)), (2, 49, None)]
)
def test_traced_steps_count_neither_for_speed_nor_as_outliers(launch, first, last, speed):
    launch("--mock-tokenizer")
    trace = {"tool": "torch", "first_step": first, "last_step": last}
    Path("job/job.json").write_text(json.dumps(record() | {"trace": trace}))
    Path("job/logs/slurm.1.log").write_text("\n".join(run_lines(slow=range(first, 50))))
    result = report("job")
    assert result.tokens_per_second_per_gpu == speed
    assert [problem.code for problem in result.problems] == (
        ["only-traced"] if speed is None else []
    )


def test_each_attempt_says_which_steps_it_traced(launch):
    launch(*REAL)
    for name, first in (("slurm.1.log", 1), ("slurm.2.log", 101)):
        tracing = f"perf-recipes: tracing steps {first + 90}-{first + 92} with torch into /t"
        steps = run_lines(
            20, range(first, first + 100), total=1000, slow=range(first + 90, first + 94)
        )
        Path("job/logs", name).write_text("\n".join([started(), tracing, *steps]))
    result = report("job")
    assert result.tokens_per_second_per_gpu == pytest.approx(1024 * 4096 / 20 / 16)
    assert not result.problems


def saving_in(folder):
    return [word.replace("=/c", f"={folder}") for word in REAL]


def codes(result):
    return [problem.code for problem in result.problems]


def append(*lines, silent_hours=0):
    log = Path("job/logs/slurm.1.log")
    log.write_text("\n".join([log.read_text(), *lines, ""]))
    os.utime(log, (time.time() - 3600 * silent_hours,) * 2)


KILLED = "srun: error: n07: task 5: Killed"
QUEUED = "perf-recipes: resubmit: after the loss of a rank, the job goes back into the queue, to go on from step 400. It avoids n07."
PAUSED = ["[exiting program after 230 minutes]", "perf-recipes: the run is saved but unfinished, and goes back into the queue."]  # fmt: skip
REFUSED = "perf-recipes: resubmit: Slurm refused to requeue it, so the job is not queued again."
REQUEUED = "slurmstepd: error: *** JOB 1 ON n01 CANCELLED AT 2026-03-02T10:00:00 DUE TO JOB REQUEUE ***"  # fmt: skip


@pytest.mark.parametrize(
    ("lines", "silent_hours", "ending", "is_ok"),
    [
        ([], 5, "stopped-early", True),
        ([], 7, "stalled", False),
        ([KILLED], 0, "host-kill", False),
        ([KILLED, QUEUED], 72, "queued", True),
        ([KILLED, QUEUED, REFUSED], 0, "host-kill", False),
        (PAUSED, 72, "queued", True),
        ([*PAUSED, REFUSED], 0, "stopped-early", False),
        ([REQUEUED], 72, "queued", True),
    ],
)
def test_a_dead_run_alarms_and_a_queued_one_does_not(launch, lines, silent_hours, ending, is_ok):
    launch(*REAL)
    attempt("slurm.1.log", 1, 450)
    append(*lines, silent_hours=silent_hours)
    result = report("job")
    assert result.ending == ending
    assert result.ok == is_ok


def test_a_relaunched_run_keeps_its_progress_while_it_waits(launch):
    launch(*REAL)
    attempt("slurm.1.log", 1, 450)
    append(KILLED, silent_hours=72)
    for edits in (["checkpoint.most_recent_k=5"], ["--gpus", 32], ["--gpus", 32]):
        launch(*REAL, *edits)
        result = report("job")
        assert codes(result) == ["not-started", "host-kill"]
        assert result.ok
        assert result.progress.iteration == 450
        assert result.tokens_per_second_per_gpu is None


@pytest.mark.parametrize("edits", [[*REAL, "optimizer.lr=1e-4"], saving_in("/d")])
def test_another_run_that_waits_does_not_inherit_progress(launch, edits):
    launch(*REAL)
    attempt("slurm.1.log", 1, 450)
    launch(*edits)
    assert codes(report("job")) == ["other-config"]


@pytest.mark.parametrize(
    ("onset", "on_disk", "advice"),
    [
        (750, [], "step 700 should still exist"),
        (750, [], "+checkpoint.ckpt_step=700 checkpoint.save=NEW"),
        (350, [], "probably deleted (checkpoint.most_recent_k=3), and the oldest left is step 700"),
        (350, [200, 900], "step 200 still exists"),
        (750, [800, 900], "are gone"),
    ],
)
def test_advice_to_go_back_knows_which_checkpoints_are_kept(launch, onset, on_disk, advice):
    launch(*saving_in("c"), "checkpoint.save_interval=100", "checkpoint.most_recent_k=3")
    attempt("slurm.1.log", 1, onset)
    high = run_lines(20, range(onset + 1, 951), total=1000)
    append(*(line.replace("lm loss: 8", "lm loss: 18") for line in high))
    for step in on_disk:
        Path(f"job/c/iter_{step:07d}").mkdir(parents=True)
    assert advice in report("job").problems[0].fix


@pytest.mark.parametrize("line", [*OOM, "found NaN in local grad norm"])
def test_advice_to_change_a_saved_run_names_a_new_folder(launch, line):
    launch(*REAL)
    attempt("slurm.1.log", 1, 450)
    append(line)
    assert "checkpoint.save=NEW" in report("job").problems[0].fix
