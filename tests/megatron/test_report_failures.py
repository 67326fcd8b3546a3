"""`report` names a failure's first cause, with its rank and host, and why a run is slow."""

from pathlib import Path

import pytest

from logs import BRIDGE_MEMORY, run_lines
from perf_recipes_megatron import report
from perf_recipes_megatron.reporting import log as log_reader
from reference import QWEN_30B

WHOLE, BEGUN = run_lines(), run_lines(steps=range(1, 4))
TIME_OUT = "[rank2]:[E302 09:30:00.1 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=14)"
BAD_SHAPE = "RuntimeError: shape '[7, 1, 1536]' is invalid for input of size 18432"
NAN = "RuntimeError: Rank 3, node n1, device 3, iteration 4: Unexpected result nan (message='found NaN in local grad norm')"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
NODE_FAILED = " 0: slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-03-02T09:14:07 DUE TO NODE FAILURE ***"


@pytest.fixture
def judge(tmp_path):
    def run(*logs, recipe=QWEN_30B):
        paths = [tmp_path / f"{index}.log" for index in range(len(logs))]
        for path, lines in zip(paths, logs, strict=True):
            path.write_text("\n".join(lines))
        return report(recipe, logs=paths)

    return run


def raised(exception, prefix="[rank5]: ", frames=1):
    stack = ['  File "/opt/train.py", line 10, in run', "    step()"] * frames
    return [prefix + line for line in ("Traceback (most recent call last):", *stack, exception)]


def interleaved(first, second):
    return [line for pair in zip(first, second, strict=True) for line in pair]


FAILURES = {
    "a later time-out": ([*raised(BAD_SHAPE), TIME_OUT], "exception", BAD_SHAPE, 5, None),
    "a class of its own": (raised("core.CheckpointingException: Global shape mismatch"), "exception", "Global shape mismatch", 5, None),
    "no message": (raised("StopIteration", prefix=""), "exception", "StopIteration", None, None),
    "two ranks at once": (interleaved(raised(BAD_SHAPE), raised("KeyError: 1", "[rank6]: ")), "exception", BAD_SHAPE, 5, None),
    "one that was caught": ([*raised("KeyError: 1"), "[rank5]: ", "[rank5]: During handling of the above exception, another exception occurred:", *raised(BAD_SHAPE)], "exception", BAD_SHAPE, 5, None),
    "srun's hosts": ([*raised(BAD_SHAPE, " 9: [rank9]: "), "srun: error: n1: tasks 0-7: Terminated", "srun: error: n2: tasks 8-10,12: Exited with exit code 1"], "exception", BAD_SHAPE, 9, "n2"),
    "torchrun's hosts": ([*raised(BAD_SHAPE, "[rank1]: "), *raised("errors.ChildFailedError: ", ""), "  host      : n1", "  rank      : 1 (local_rank: 1)", "srun: error: n2: task 1: Terminated"], "exception", BAD_SHAPE, 1, "n1"),
    "a prefix with a time": ([f"09:00:0{i}Z {line}" for i, line in enumerate(raised(BAD_SHAPE))], "exception", BAD_SHAPE, 5, None),
    "a time-out first": ([TIME_OUT, *raised(BAD_SHAPE)], "nccl-timeout", "SeqNum=14", 2, None),
    "DeepEP on the host": (raised("RuntimeError: DeepEP error: timeout (dispatch CPU)"), "expert-timeout", "dispatch CPU", 5, None),
    "DeepEP in a kernel": (["DeepEP timeout check failed: rank = 6, thread = 0, value = 0)"], "expert-timeout", "check failed", 6, None),
    "HybridEP": (["12: HYBRID-EP ALLGATHER TIMEOUT"], "expert-timeout", "ALLGATHER", 12, None),
    "Gloo's time-out": (raised("RuntimeError: [../gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 1800000ms for recv operation to complete"), "network-error", "Timed out", 5, None),
    "a node named by its address": (["srun: error: 10.0.0.2: task 9: Killed"], "host-kill", "Killed", 9, "10.0.0.2"),
    "a killed rank": (["srun: error: n2: task 9: Killed"], "host-kill", "Killed", 9, "n2"),
    "a NaN": (raised(NAN, "[rank3]: "), "nan", "iteration 4", 3, "n1"),
    "a node": ([NODE_FAILED, "srun: error: Node failure on n7"], "node-failure", "Node failure", None, "n7"),
    "a node that is not named": ([NODE_FAILED], "node-failure", "NODE FAILURE", None, None),
    "a busy GPU": (raised("RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"), "gpu-busy", "busy", 5, None),
}  # fmt: skip


@pytest.mark.parametrize("before", [[], BEGUN], ids=["at the start", "midway"])
@pytest.mark.parametrize(("lines", "code", "said", "rank", "host"), FAILURES.values(), ids=FAILURES)
def test_the_first_cause_is_quoted(judge, before, lines, code, said, rank, host):
    result = judge([*before, *lines])
    assert not result.ok
    assert result.ending == code
    assert said in result.problems[0].message
    assert result.attempts[-1].rank == rank
    assert result.attempts[-1].host == host


def test_the_command_shows_the_cause_and_exits_with_1(cli):
    lines = [*raised(BAD_SHAPE, " 9: "), "srun: error: n2: task 9: Exited with exit code 1"]
    Path("run.log").write_text("\n".join(lines))
    result = cli("report", QWEN_30B, "--log", "run.log")
    assert result.exit_code == 1
    assert f'Rank 9 on n2 logged: "{BAD_SHAPE}"' in " ".join(result.stdout.split())


@pytest.mark.parametrize("block_bytes", [100, 3000])
def test_a_long_traceback_may_straddle_blocks(judge, monkeypatch, block_bytes):
    monkeypatch.setattr(log_reader, "_BLOCK_BYTES", block_bytes)
    assert judge([*BEGUN, *raised(BAD_SHAPE, frames=100)]).attempts[-1].quote == BAD_SHAPE


def test_an_exception_on_one_node_comes_before_a_time_out_on_another(launch):
    launch("--mock-tokenizer")
    Path("job/logs/node0.20260302-090000.log").write_text(TIME_OUT)
    Path("job/logs/node1.20260302-090000.log").write_text("\n".join(raised(BAD_SHAPE)))
    assert report("job").ending == "exception"


def test_an_exception_that_training_survived_is_not_blamed(judge):
    caught = [*raised("ImportError: optional"), "Starting training loop at iteration 0"]
    assert judge([*caught, TIME_OUT]).ending == "nccl-timeout"


def test_a_setting_that_names_deepep_is_no_time_out(judge):
    assert judge([*WHOLE, "DeepEP is installed; timeout=100"]).ok


def test_a_faulty_node_is_named_in_the_fix(judge):
    lines = [*raised(ECC, "11: "), "srun: error: gpu-17: task 11: Exited with exit code 1"]
    assert "--sbatch=--exclude=gpu-17" in judge(lines).problems[0].fix
    assert "does not say which" in judge([NODE_FAILED]).problems[0].fix


def test_the_engines_advice_on_another_layout_is_corrected(judge):
    lines = raised(
        "RuntimeError: (TP, PP) mismatch after resume ((2, 1) vs (1, 4) from checkpoint)"
    )
    assert "dist_ckpt_optim_fully_reshardable" in judge(lines).problems[0].fix


@pytest.mark.parametrize(("precision", "is_advised"), [("bf16", False), ("fp8cs", True)])
def test_bf16_is_advised_only_below_it(judge, precision, is_advised):
    fix = judge(raised(NAN), recipe=QWEN_30B.replace("bf16", precision)).problems[0].fix
    assert ("try BF16" in fix) == is_advised
    assert "test n1" in fix


@pytest.mark.parametrize(
    ("processes", "code"),
    [
        ("Process 7 has 40.00 GiB memory in use. Including non-PyTorch memory, this process has 38.00 GiB memory in use.", "out-of-memory-other-process"),
        ("Process 7 has 40.00 GiB memory in use. Process 8 has 38.00 GiB memory in use.", "out-of-memory-other-process"),
        ("Process 8 has 78.00 GiB memory in use.", "out-of-memory"),
        ("Process 7 has 520.00 MiB memory in use. Including non-PyTorch memory, this process has 77.00 GiB memory in use.", "out-of-memory"),
    ],
)  # fmt: skip
def test_another_processes_memory(judge, processes, code):
    line = (
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total "
        f"capacity of 79.11 GiB of which 1.00 GiB is free. {processes} Of the allocated memory 33.00 "
        "GiB is allocated by PyTorch, and 1.00 GiB is reserved by PyTorch but unallocated."
    )
    result = judge(raised(line))
    assert result.ending == code
    assert ("another process held 40.0 GiB" in result.problems[0].message) == ("other" in code)


@pytest.mark.parametrize(("first_peak", "second_peak"), [(90, 70), (65, 70)])
def test_memory_logged_before_a_second_runs_first_step_is_its_own(judge, first_peak, second_peak):
    first, second = (
        [BRIDGE_MEMORY.format(rank=0, step=1, peak=peak), *WHOLE]
        for peak in (first_peak, second_peak)
    )
    assert judge([*first, *second]).peak_allocated_bytes == 70e9


SOCKETS = "n1:100:200 [0] NCCL INFO Using network Socket"
SLOW = run_lines(40.3, tflops=299.3 / 2)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (SOCKETS, "TCP sockets"),
        ("n1:1:2 [0] NCCL INFO Connected all rings, use ring PXN 0 GDR 0", "GPUDirect"),
        ("n1:1:2 [0] NCCL INFO GPU Direct RDMA Disabled for HCA 0", "GPUDirect"),
        (" 3: bind.sh: the NUMA node of GPU 3 is unknown; running unbound", "not bound"),
    ],
)
def test_a_slow_run_is_given_the_cause_in_its_log(judge, line, said):
    (problem,) = judge([line, *SLOW]).problems
    assert said in problem.message
    assert line[-20:] in problem.message
    assert "commonly differs" not in problem.fix
    assert judge([line, *WHOLE]).problems == ()


def test_what_cannot_have_slowed_the_run_is_not_blamed(judge):
    assert "sockets" not in judge([SOCKETS, *WHOLE, *SLOW]).problems[-1].message
    assert "sockets" in judge([*WHOLE, SOCKETS, *SLOW]).problems[-1].message
    one_node = judge([SOCKETS, *run_lines(900)], recipe="llama3_8b_pretrain_8gpu_h100_bf16")
    assert one_node.problems[-1].code == "slower-than-reference"
    assert "sockets" not in one_node.problems[-1].message
