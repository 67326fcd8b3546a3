import json
import os
import re
from pathlib import Path

import pytest

from logs import BRIDGE_MEMORY, run_lines
from perf_recipes_megatron.reporting import log as log_reader
from reference import GBS, LORA, QWEN_30B

CLEAN = run_lines()
SPEED = 1024 * 4096 / 16 / 20.15
OUT_OF_MEMORY = (
    "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 8.00 GiB. GPU 3 has a total "
    "capacity of 276.62 GiB of which 1.50 GiB is free. Of the allocated memory {} is allocated by "
    "PyTorch, and {} is reserved by PyTorch but unallocated."
)
TIME_OUT = (
    "[Rank 5] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE)"
)


@pytest.fixture
def report(cli):
    def run(*logs, words=(), recipe=QWEN_30B):
        for index, log in enumerate(logs):
            Path(f"{index}.log").write_bytes(
                log if isinstance(log, bytes) else "\n".join(log).encode()
            )
        return cli("report", recipe, "--log", *(f"{i}.log" for i in range(len(logs))), *words)

    return run


@pytest.fixture
def verdict(report):
    def run(*logs, words=(), **options):
        result = report(*logs, words=[*words, "--json"], **options)
        data = json.loads(result.stdout)
        return data | {
            "status": result.exit_code,
            "codes": [problem["code"] for problem in data["problems"]],
        }

    return run


def text(lines):
    return "\n".join(lines).encode()


def test_help_groups_the_options_and_hides_those_of_no_use(cli, report):
    shown = cli("report", "--help").stdout
    assert shown.index("The run:") < shown.index("--min-ratio") < shown.index("Config:")
    for flag in ("--epochs", "--steps", "--tokenizer", "--checkpoint-dir", "--weights"):
        assert flag not in shown
    words = ["--data", "/corpus", "--steps", 50, "--tokenizer", "/mine", "--checkpoint-dir", "/c"]
    assert report(CLEAN, words=words).exit_code == 0


def test_a_clean_log(verdict, report):
    data = verdict(CLEAN)
    assert data["tokens_per_second_per_gpu"] == pytest.approx(SPEED)
    assert data["model_tflops_per_gpu"] == pytest.approx(299.3, abs=0.1)
    assert data["window"] == [41, 50]
    assert data["peak_allocated_bytes"] == 62.166e9
    assert data["status"] == 0
    assert data["codes"] == []
    assert data["reference"]["kind"] == "published"
    shown = report(CLEAN).stdout
    for fact in (
        "iterations 41-50",
        "13,010 tokens/s",
        "57.9 GiB allocated",
        "100% of the published",
        "SKILL.md",
    ):
        assert fact in shown


UNTIDY = {
    "srun": [[f" 15: {line}" for line in CLEAN]],
    "torchrun": [[f"[default7]:[rank7]: {line}" for line in CLEAN]],
    "nemo-run": [[f"job-name/0 [default0]:{line}" for line in CLEAN]],
    "colour": [text(CLEAN).replace(b"(ms): ", b"(ms): \x1b[1;32m").replace(b" |", b"\x1b[0m |")],
    "crlf": [b"\xef\xbb\xbf" + text(CLEAN).replace(b"\n", b"\r\n")],
    "progress bars": [text(CLEAN).replace(b"\n", "\n 40%|██  | 4/10\r".encode())],
    "stray bytes": [text(CLEAN).replace(b"\n", b"\n\xff\x00\xfe")],
    "pasted from a page": [text(CLEAN).replace(b": ", b":\xc2\xa0")],
    "shared lines": [text(CLEAN).replace(b"\n", b"")],
    "two files": [
        [ln for ln in CLEAN if "elapsed" in ln],
        [ln for ln in CLEAN if "elapsed" not in ln],
    ],
    "rank 0 only": [[line for line in CLEAN if "elapsed" not in line]],
    "no throughput field": [[re.sub(r" throughput per GPU [^|]*\|", "", line) for line in CLEAN]],
    "older Bridge": [text(CLEAN).replace(b"MODEL_", b"")],
    "Megatron-LM": [
        [line.replace("07]", "07.123456]") for line in CLEAN if "Step Time" not in line]
    ],
    "no timestamps": [[line.replace(" [2026-03-02 09:14:07]", "") for line in CLEAN]],
    "other rates": [
        [
            *CLEAN,
            "Job throughput: 5.0 TFLOP/s/GPU",
            "Theoretical memory footprints: total=999999.00 MB",
        ]
    ],
    "restart": [run_lines(99, range(1, 46)) + run_lines(steps=range(2, 51))],
    "every rank logs": [[line for line in CLEAN for _ in range(1 + ("elapsed" in line))]],
    "an enormous line": [b"iteration " * 500_000 + text(CLEAN) + b"(after 1 " * 500_000],
}


@pytest.mark.parametrize("logs", UNTIDY.values(), ids=UNTIDY)
def test_an_untidy_log_gives_the_result_of_a_clean_one(verdict, logs):
    clean, untidy = verdict(CLEAN), verdict(*logs)
    for key in ("tokens_per_second_per_gpu", "logged_tflops_per_gpu", "peak_allocated_bytes"):
        assert untidy[key] == pytest.approx(clean[key], rel=1e-3)
    assert untidy["window"] == [41, 50]
    assert untidy["codes"] == []


@pytest.mark.parametrize("block_bytes", [7, 100, 333, 2048])
def test_a_record_may_straddle_any_two_blocks(verdict, monkeypatch, block_bytes):
    logs = [UNTIDY["shared lines"], UNTIDY["rank 0 only"]]
    expected = [verdict(*log) for log in logs]
    monkeypatch.setattr(log_reader, "_BLOCK_BYTES", block_bytes)
    assert [verdict(*log) for log in logs] == expected


def test_a_log_interval_and_a_chosen_window(verdict):
    sparse = verdict(run_lines(steps=range(5, 51, 5)))
    assert sparse["tokens_per_second_per_gpu"] == pytest.approx(SPEED)
    assert sparse["codes"] == []
    early = verdict(CLEAN, words=["--window", "10-20"])
    assert early["window"] == [10, 20]
    assert early["codes"][0] == "unsettled"
    assert early["step_seconds"] == pytest.approx(20.15 * 1.1)


def test_memory_of_both_formats_is_in_one_unit(verdict):
    line = "[Rank 6] (after 2 iterations) memory (MB) | allocated: 1.0 | max allocated: 74019.37 | max reserved: 74732.0"
    data = verdict([*CLEAN, line])
    assert data["peak_allocated_bytes"] == 74019.37 * 2**20
    assert data["peak_reserved_bytes"] == 74732 * 2**20


def test_a_slow_run_is_compared_with_the_published_result(report, verdict):
    slow = run_lines(20.15 * 619 / 562, tflops=299.3 * 562 / 619)
    shown = report(slow).stdout
    assert "91% of the published" in shown
    assert "the container, the environment, CPU pinning, and forced expert balance" in shown
    assert [verdict(slow, words=["--min-ratio", r])["status"] for r in (0.9, 0.95)] == [0, 1]


def test_the_published_runs_container_and_switches_are_named(report):
    shown = report(run_lines(29.7, tflops=203), recipe=QWEN_30B.replace("bf16", "fp8cs")).stdout
    assert "container 26.06; measured with model.cuda_graph_impl=none" in shown


def test_an_edited_config_is_compared_with_an_estimate_if_there_is_a_planner(report, site):
    words = [f"{GBS}=512"]
    assert (
        "the planner's estimate, not a measurement"
        in report(run_lines(10, batch=512), words=words).stdout
    )
    done = site.cli(
        "report",
        QWEN_30B,
        *words,
        "--log",
        "0.log",
        "--min-ratio",
        0.5,
        PERF_RECIPES_BLOCK_PLUGINS="planner",
    )
    assert "no estimate" in done.stdout
    assert "13,107 tokens/s" in done.stdout
    assert done.returncode == 1


@pytest.mark.parametrize(
    ("lines", "status", "codes", "said"),
    [
        (run_lines(nan_from=30), 1, ["nan"], "NaNs from iteration 30"),
        ([ln.replace("nan iterations:   0", "nan iterations:   1") for ln in CLEAN], 1, ["nan"], "no valid result"),
        (run_lines(steps=range(1, 41)), 0, ["stopped-early"], "iteration 40 of 50"),
        ([*run_lines(steps=range(1, 41)), "JOB 7 CANCELLED DUE TO TIME LIMIT"], 1, ["stopped-early"], "time limit"),
        ([OUT_OF_MEMORY.format("210.00 GiB", "59.00 GiB")], 1, ["out-of-memory-fragmentation"], "expandable_segments:True and env_vars.NCCL_GRAPH_REGISTER=0"),
        ([OUT_OF_MEMORY.format("270.00 GiB", "512.00 MiB"), TIME_OUT, "task 1: Killed"], 1, ["out-of-memory"], "beyond its capacity"),
        (["srun: error: node3: task 17: Killed"], 1, ["host-kill"], "host memory or NUMA binding, not GPU"),
        (["slurmstepd: error: Detected 1 oom_kill event", TIME_OUT], 1, ["host-kill"], "host memory"),
        ([TIME_OUT, "traceback : Signal 9 (SIGKILL) received"], 1, ["nccl-timeout"], "NCCL collective timed out"),
        ([TIME_OUT, *CLEAN], 0, ["nccl-timeout"], "NCCL"),
        (run_lines(slow=[30, 45]), 0, ["slow-steps", "slower-than-reference"], "30 (3.0x), 45 (3.0x)"),
        (run_lines(10.075, batch=512), 0, ["batch-size"], "is 512, not the config's 1024"),
        ([ln for ln in CLEAN if "memory" not in ln] + [BRIDGE_MEMORY.format(rank=0, step=1, peak=50)], 0, ["early-memory"], "below the true peak"),
    ],
)  # fmt: skip
def test_diagnoses(verdict, lines, status, codes, said):
    data = verdict(lines)
    assert data["status"] == status
    assert data["codes"] == codes
    assert said in json.dumps(data["problems"])
    assert (data["tokens_per_second_per_gpu"] is None) == ("nan" in codes or len(lines) < 5)


def test_a_run_that_stopped_early_fails_an_acceptance_test(verdict):
    assert verdict(run_lines(steps=range(1, 41)), words=["--min-ratio", 0.5])["status"] == 1


def test_a_lora_run_that_logs_too_many_flops(verdict):
    data = verdict(run_lines(6.2, batch=32, tflops=1145), recipe=LORA)
    assert data["codes"] == ["flop-count"]
    assert data["model_tflops_per_gpu"] == pytest.approx(735, abs=1)
    assert data["problems"][0]["fix"] == "compare tokens/s first"


@pytest.mark.parametrize(
    ("log", "words", "cause"),
    [
        (b"", [], "no training step"),
        (bytes(range(256)) * 50, [], "as plain text"),
        (b"Training epoch 0, iteration 3/49 | train_step_timing in s: 2.1", [], "NeMo 2 log"),
        (b"Traceback (most recent call last):\n  File", [], "failed before its first"),
        (text(CLEAN), ["--window", "60-70"], "the log ends at iteration 50"),
        (text(CLEAN), ["--window", "9-3"], "FIRST-LAST"),
        (text(CLEAN), ["missing.log"], "missing.log: cannot be read"),
        (text(CLEAN), ["--plot", "run.gif"], ".png or .svg"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_gets_its_cause(report, log, words, cause):
    result = report(log, words=words)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_job_folder_is_reported_on_by_its_newest_log(cli):
    cli("launch", QWEN_30B, "--mock-tokenizer", "--out", "job")
    assert "has no log yet" in cli("report", "job").stderr
    Path("job/logs/slurm.9.log").write_bytes(text(run_lines(nan_from=3)))
    os.utime("job/logs/slurm.9.log", (0, 0))
    Path("job/logs/slurm.10.log").write_bytes(text(CLEAN))
    result = cli("report", "job", "--min-ratio", 0.95, "--plot", "run.svg")
    assert result.exit_code == 0
    assert "100% of the published" in result.stdout
    assert "published: 20.15 s" in Path("run.svg").read_text()


HALF = run_lines(steps=range(1, 31))
OOM = OUT_OF_MEMORY.format("270.00 GiB", "512.00 MiB")
TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 1']
SLURM_ENDS = "slurmstepd: error: *** {} ON n1 CANCELLED AT 2026-03-02T09:14:07 {}***"
STEP_CANCELLED, KILLED = SLURM_ENDS.format("STEP 7.0", ""), "srun: error: n2: task 9: Killed"


def rank_0(lines):
    return [line for line in lines if "elapsed" not in line]


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        (["srun: error: n1: task 3: Segmentation fault (core dumped)", STEP_CANCELLED, KILLED], "segmentation-fault"),
        (["failed (exitcode: -11) local_rank: 3", *TRACEBACK, "ChildFailedError: "], "segmentation-fault"),
        ([TIME_OUT, SLURM_ENDS.format("JOB 7", "DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS "), KILLED], "node-failure"),
        ([SLURM_ENDS.format("JOB 7", ""), KILLED], "cancelled"),
        (["srun: Job step aborted: Waiting up to 32 seconds", SLURM_ENDS.format("JOB 7", "DUE TO PREEMPTION "), KILLED], "pre-empted"),
        ([KILLED, STEP_CANCELLED], "host-kill"),
        ([*TRACEBACK, "KeyboardInterrupt"], "cancelled"),
        ([TIME_OUT, "n1:100:200 [0] include/alloc.h:103 NCCL WARN Cuda failure 2 'out of memory'"], "out-of-memory"),
        ([*TRACEBACK, "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED"], "out-of-memory"),
        ([*TRACEBACK, "RuntimeError: CUDA error: uncorrectable ECC error encountered"], "gpu-fault"),
        ([*TRACEBACK, "RuntimeError: CUDA error: an illegal memory access was encountered", TIME_OUT], "cuda-error"),
        ([*TRACEBACK, "torch.distributed.DistBackendError: NCCL error, ncclRemoteError"], "network-error"),
        ([*TRACEBACK, "OSError: [Errno 122] Disk quota exceeded"], "disk-full"),
        ([*TRACEBACK, "RuntimeError: Rank 3: Unexpected result inf (message='found Inf in local grad norm')"], "nan"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("before", [HALF, CLEAN], ids=["midway", "after the last step"])
def test_each_way_of_dying_is_named_and_fails(verdict, before, ending, code):
    data = verdict([*before, *ending])
    errors = [problem["code"] for problem in data["problems"] if problem["severity"] == "error"]
    assert data["status"] == 1
    assert [error for error in errors if error != "stopped-early"] == [code]
    assert (data["ratio"] is None) == (code == "nan")


@pytest.mark.parametrize(
    "logs",
    [
        [CLEAN, [OOM]],
        [CLEAN, TRACEBACK],
        [CLEAN, rank_0(HALF)],
        [rank_0([*HALF, OOM, *run_lines(steps=range(1, 26)), OOM])],
        [rank_0(HALF), rank_0(HALF)],
        [rank_0([*HALF, "Starting training loop at iteration 0", *HALF])],
        [[*CLEAN, *TRACEBACK, "ValueError: no", STEP_CANCELLED]],
        [[*CLEAN, "srun: error: n1: task 3: Exited with exit code 3"]],
        [[*run_lines(steps=range(1, 30)), OOM, *run_lines(steps=[30])]],
        [run_lines(steps=[1, 2, 40])],
    ],
)
def test_a_run_that_did_not_end_well_never_passes(verdict, logs):
    assert verdict(*logs, words=["--min-ratio", 0])["status"] == 1


def test_a_crash_after_a_whole_run_does_not_show_that_runs_speed(verdict):
    data = verdict(CLEAN, [OOM])
    assert data["codes"] == ["out-of-memory"]
    assert data["ratio"] is None


def test_harmless_noise_does_not_fail_a_whole_run(verdict):
    leaving = [
        "Exception ignored in: <function __del__>",
        *TRACEBACK,
        "OSError: [Errno 9] Bad file descriptor",
    ]
    data = verdict(
        [*TRACEBACK, "ImportError: optional", *CLEAN, *leaving], words=["--min-ratio", 0.95]
    )
    assert data["status"] == 0
    assert data["codes"] == []


def test_what_casts_doubt_on_a_log_is_said(verdict):
    assert "3 separate runs" in verdict(CLEAN, CLEAN, CLEAN)["problems"][0]["message"]
    assert verdict(run_lines(20.15 / 2, tflops=2 * 299.3))["codes"] == ["faster-than-reference"]
    with_mean = verdict([re.sub(r"(\(ms\): [\d.]+)", r"\1/99999.0", line) for line in CLEAN])
    assert with_mean["tokens_per_second_per_gpu"] == pytest.approx(SPEED)
    assert with_mean["codes"] == []
    unread = verdict([line.replace("(ms): 20351.5", "(ms): n/a") for line in CLEAN])
    assert unread["problems"][0]["message"].startswith("1 step lines")


def test_advice_on_fragmentation_keeps_what_a_whole_step_graph_needs(verdict):
    words = ["env_vars.PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:512"]
    data = verdict(
        [OUT_OF_MEMORY.format("210.00 GiB", "59.00 GiB")],
        recipe="qwen3_30b_a3b_pretrain_8gpu_b300_fp8mx",
        words=words,
    )
    assert (
        "expandable_segments:True,graph_capture_record_stream_reuse:True,max_split_size_mb:512"
        in data["problems"][0]["fix"]
    )


def test_rounding_does_not_hide_why_a_run_fails(report):
    shown = report(run_lines(20.15 / 0.953), words=["--min-ratio", 0.955]).stdout
    assert "FAIL: needs a whole run at 95.5% or more. This one has 95.3%." in shown
