"""What a job does after a failure under --resubmit. tests/slurm has the real Slurm."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from launching import stand_in
from logs import run_lines
from perf_recipes_megatron import report
from reference import QWEN_30B

FAILURES_OF_REPORT = runpy.run_path(Path(__file__).with_name("test_report_failures.py"))["FAILURES"]
BEGUN = run_lines(steps=range(1, 4))
TIME_OUT = "[rank2]:[E302 09:30:00.1 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=14)"
BAD_SHAPE = "RuntimeError: shape '[7, 1, 1536]' is invalid for input of size 18432"
NAN = "RuntimeError: Rank 3, node n1, device 3, iteration 4: Unexpected result nan"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
HOSTS = [
    f" {8 * n}: perf-recipes: host n{n} has ranks {8 * n}-{8 * n + 7}; CUDA 13.0" for n in (0, 1)
]
KILLED = "srun: error: n1: task 9: Killed"
CANCELLED = " 0: slurmstepd: error: *** STEP 7.0 ON n0 CANCELLED AT 2026-03-02T09:14:07"
RESET = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:1"
INFINIBAND = " 2: n0:1:2 [0] NCCL WARN NET/IB: Got completion from peer 10.0.0.2<1> with status=12"
SAVED = " 0:   successfully saved checkpoint from iteration {:7d} to checkpoints [ t 1/1, p 1/1 ]"
NODE_FAILED = f"{CANCELLED} DUE TO NODE FAILURE ***"


def raised(exception, prefix="[rank5]: "):
    frame = ['  File "/opt/train.py", line 10, in run', "    step()"]
    return [prefix + line for line in ("Traceback (most recent call last):", *frame, exception)]


TRANSIENT = {
    "a killed rank": ([KILLED, *raised(RESET, " 0: "), f"{CANCELLED} ***"], "n1"),
    "a rank that a peer missed first": ([*raised(RESET, " 0: "), KILLED], "n1"),
    "a time-out": ([f" 2: {TIME_OUT}", "srun: error: n0: task 2: Aborted", KILLED], None),
    "a reset": ([*raised(RESET, " 0: [rank0]: "), "srun: error: n0: task 0: Exited with exit code 1"], None),
    "InfiniBand": ([INFINIBAND, *raised("torch.distributed.DistBackendError: ncclRemoteError")], None),
    "DeepEP": (["DeepEP timeout check failed: rank = 6, thread = 0, value = 0)"], None),
    "ECC": ([f" 2: {TIME_OUT}", *raised(ECC, "11: [rank11]: ")], "n1"),
    "a peer's memory": (raised("RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"), None),
    "a node": ([NODE_FAILED, "srun: error: Node failure on n7"], "n7"),
    "a node that is not named": ([NODE_FAILED], None),
    "an exception that was survived": ([*raised("ImportError: optional"), *BEGUN, TIME_OUT], None),
    "a full disk that was survived": (["warning: No space left on device", *BEGUN, TIME_OUT], None),
    "an Xid that was survived": ([" 9: NVRM: Xid 63", *BEGUN, TIME_OUT], None),
    "an exception that was ignored": (["Exception ignored in: <function f>", *raised("KeyError: 1", ""), TIME_OUT], None),
}  # fmt: skip
LASTING = {
    "a NaN": [TIME_OUT, *raised(NAN), KILLED],
    "GPU memory": [*raised("torch.OutOfMemoryError: CUDA out of memory."), TIME_OUT],
    "host memory": [KILLED, "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0."],
    "an exception": [*raised(BAD_SHAPE), TIME_OUT, KILLED],
    "a class of its own": [*raised("core.Mismatch: of shapes"), *raised(RESET, "[rank1]: ")],
    "a refusal": ["perf-recipes: the job cannot start. error: no data", KILLED],
    "a bad access": [*raised("RuntimeError: CUDA error: an illegal memory access"), TIME_OUT],
    "a crash": ["srun: error: n1: task 9: Segmentation fault", TIME_OUT],
    "scancel": [f"{CANCELLED} ***", KILLED],
}
LASTING_IN_DISGUISE = {
    "an exit": [" 9: error: no", *raised(RESET, " 0: "), "srun: error: n1: task 9: Exited with exit code 1"],
    "a misuse": [*raised("torch.distributed.DistBackendError: NCCL error"), "ncclInvalidUsage: Duplicate GPU"],
    "a NaN before more steps": [*raised(NAN), *BEGUN, TIME_OUT],
    "silence": [],
}  # fmt: skip


@pytest.fixture
def attempt(launch, monkeypatch):
    """Run the batch script once, and return its decisions and what it asked of scontrol."""
    launch("--data", "/corpus", "--resubmit")
    record = "   ReqNodeList=(null) ExcNodeList=mine[1-2]"
    stand_in(monkeypatch, "scontrol", f'[ "$1" = show ] && echo "{record}" || echo "asked: $*"')
    stand_in(monkeypatch, "sbatch", "true")

    def run(lines, ending="exit 1"):
        Path("output").write_text("".join(f"{line}\n" for line in [*HOSTS, *lines]))
        stand_in(monkeypatch, "srun", f"cat ../output; {ending}")
        job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n"}
        done = subprocess.run(
            ["job/job.sbatch"], env=os.environ | job, capture_output=True, text=True
        )
        assert done.returncode != 0
        assert done.stderr == ""
        kept = ("asked: ", "perf-recipes: resubmit: ")
        return "\n".join(line for line in done.stdout.splitlines() if line.startswith(kept))

    return run


@pytest.mark.parametrize(("lines", "blamed"), TRANSIENT.values(), ids=TRANSIENT)
def test_it_goes_on_and_avoids_only_a_node_that_is_to_blame(attempt, lines, blamed):
    decision, *asked = attempt([*BEGUN, *lines]).splitlines()
    exclusion = [f"asked: update JobId=7 ExcNodeList=mine[1-2],{blamed}"] if blamed else []
    assert asked == ["asked: requeue 7", *exclusion]
    assert decision.endswith(f"It avoids {blamed}." if blamed else "The log blames no node.")


@pytest.mark.parametrize("name", LASTING | LASTING_IN_DISGUISE)
def test_it_repeats_no_other_failure(attempt, name):
    (decision,) = attempt([*BEGUN, *(LASTING | LASTING_IN_DISGUISE)[name]]).splitlines()
    assert decision.endswith("is not known to pass, so the job is not queued again.")


@pytest.mark.parametrize("name", LASTING)
def test_it_names_the_cause_as_report_does(attempt, name):
    said = attempt([*BEGUN, *LASTING[name]])
    assert f"({report(QWEN_30B, logs=['output']).ending})" in said


@pytest.mark.parametrize("name", FAILURES_OF_REPORT)
def test_it_finds_the_cause_of_each_failure_that_report_is_tested_on(launch, name):
    lines, code, *_ = FAILURES_OF_REPORT[name]
    launch("--data", "/corpus", "--resubmit")
    printed = subprocess.check_output(
        ["awk", "-f", "job/first_cause.awk"], input="\n".join([*BEGUN, *lines]), text=True
    )
    assert printed.split()[0].replace("killed", "host-kill") == code


def test_it_gives_up_after_three_failures_without_a_newer_checkpoint(attempt):
    for lines in ([], [], [SAVED.format(10)], [SAVED.format(10)], []):
        assert "requeue 7" in attempt([*lines, TIME_OUT])
    Path("job/checkpoints").mkdir()
    Path("job/checkpoints/latest_checkpointed_iteration.txt").write_text("20")
    for _ in range(3):
        assert "to go on from step 20" in attempt([TIME_OUT])
    (decision,) = attempt([TIME_OUT]).splitlines()
    assert "giving up: 3 attempts in a row" in decision


@pytest.mark.parametrize(("reason", "gives_up"), [("NODE FAILURE", True), ("PREEMPTION", False)])
def test_slurms_own_requeues_count_unless_they_are_pre_emptions(attempt, reason, gives_up):
    for _ in range(4):
        said = attempt([f"{CANCELLED} DUE TO {reason} ***"], ending='sleep 0.1; kill "$PPID"')
    assert ("giving up" in said) is gives_up


def test_a_node_stays_if_the_job_could_not_run_without_it(attempt, monkeypatch):
    stand_in(monkeypatch, "sbatch", "exit 1")
    said = attempt([KILLED])
    assert "It cannot avoid n1" in said
    assert said.endswith("asked: requeue 7")


def test_the_scripts_pass_shellcheck(launch):
    launch("--data", "/corpus", "--resubmit", "--checkpoint-dir", "/it's $(here)")
    shellcheck = Path(sys.executable).with_name("shellcheck")
    subprocess.run([shellcheck, "job/job.sbatch", "job/resubmit.sh"], check=True)
