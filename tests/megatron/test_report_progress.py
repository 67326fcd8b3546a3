"""`report` on a run that is still going."""

import json
import os
import random
import time
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from logs import run_lines, step_lines
from perf_recipes_megatron import report
from perf_recipes_megatron.reporting.run_log import RunLog
from reference import QWEN_30B

START = datetime(2026, 3, 2)
TOKENS_A_STEP = 1024 * 4096


class Run:
    """A run of 1,000 steps of 20 s. Every hundredth step is saved, which takes 50 s."""

    def __init__(self, loss=lambda step: 2 + 5 / step):
        self.lines, self.now, self.loss = [], START, loss

    def train(self, first, last, seconds=20):
        self.lines.append(f"Starting training loop at iteration {first - 1}")
        for step in range(first, last + 1):
            self.wait(seconds)
            self.lines += [
                f"Step Time : {seconds:.2f}s GPU utilization: 301.5MODEL_TFLOP/s/GPU",
                f" [{self.now}] iteration {step:8d}/    1000 | consumed samples: {step * 1024:12d} | "
                f"elapsed time per iteration (ms): {seconds * 1000:.1f} | learning rate: 1.0E-05 | "
                f"global batch size:  1024 | lm loss: {self.loss(step):.6E} | loss scale: 1.0 | "
                "grad norm: 1.000 | number of skipped iterations:   0 | number of nan iterations:   0 |",
            ]
            if step % 100 == 0:
                self.wait(50)
                self.lines += [
                    f" validation loss at iteration {step} | lm loss value: {3 - step / 1000:.6E} | ",
                    f"  successfully saved checkpoint from iteration {step:7d} to checkpoints",
                    "    save-checkpoint ................................: (49000.00, 50000.00)",
                ]
        return self

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self

    def log(self, line):
        self.lines.append(line)
        return self

    def report(self, **options):
        Path("run.log").write_text("\n".join(self.lines))
        return report(QWEN_30B, logs="run.log", **options)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def restarted():
    run = Run().train(1, 250).log("srun: error: Node failure on n7").wait(1800)
    run.train(201, 400).log("[exiting program after 230 minutes]").wait(600)
    return run.train(401, 550)


def codes(result):
    return [problem.code for problem in result.problems]


def test_tokens_losses_and_the_expected_end():
    run = Run().train(1, 501)
    progress = run.report().progress
    assert progress.tokens == 501 * TOKENS_A_STEP
    assert progress.planned_tokens == 1000 * TOKENS_A_STEP
    assert progress.training_loss == pytest.approx(2.01, abs=0.001)
    assert progress.validation_loss == 2.5
    assert progress.validation_iteration == 500
    assert progress.remaining_seconds == pytest.approx(499 * 20.5)
    assert abs(progress.expected_end - run.now - timedelta(seconds=499 * 20.5)).seconds <= 1


def test_each_attempt_and_the_time_lost():
    run = restarted()
    result = run.report()
    assert [(a.first_iteration, a.last_iteration, a.ending, a.host) for a in result.attempts] == [
        (1, 250, "node-failure", "n7"),
        (201, 400, "stopped", None),
        (401, 550, None, None),
    ]
    seconds = (run.now - START).total_seconds() - 20
    assert result.progress.time_lost.restarts == pytest.approx(2400 / seconds)
    assert result.progress.time_lost.saves == pytest.approx(250 / seconds)
    assert result.progress.time_lost.repeated_steps == pytest.approx(50 * 20 / seconds)
    assert result.ok


def test_every_attempt_has_its_own_ending():
    run = Run()
    for index in range(4):
        run.train(100 * index + 1, 100 * index + 150).log(f"srun: error: Node failure on n{index}")
    result = run.report()
    assert [attempt.host for attempt in result.attempts] == ["n0", "n1", "n2", "n3"]
    assert result.progress.expected_end is None


def test_what_the_log_does_not_time_is_not_guessed():
    run = restarted()
    run.lines = [line.rpartition("] iter")[1:] for line in run.lines if "elapsed" in line]
    run.lines = ["".join(parts) for parts in run.lines] + ["successfully saved checkpoint"]
    progress = run.report().progress
    assert progress.time_lost.restarts is None
    assert progress.time_lost.saves is None
    assert progress.expected_end is None


def test_the_text_and_the_json(cli):
    restarted().report()
    shown = " ".join(cli("report", QWEN_30B, "--log", "run.log").stdout.split())
    assert "iteration 550 of 1000; 2.31B of 4.19B tokens (55%)" in shown
    assert "Attempt 1 iterations 1-250: node-failure, n7" in shown
    assert "16.4% to restarts, 1.7% to saves, 6.8% to repeated steps" in shown
    data = json.loads(cli("report", QWEN_30B, "--log", "run.log", "--json").stdout)
    assert data["progress"]["tokens"] == 550 * TOKENS_A_STEP
    assert data["progress"]["expected_end"].startswith("2026-03-02T06:")
    assert data["attempts"][0]["quote"] == "srun: error: Node failure on n7"


def test_a_benchmark_shows_no_progress(cli):
    Path("run.log").write_text("\n".join(run_lines()))
    shown = cli("report", QWEN_30B, "--log", "run.log").stdout
    for label in ("Progress", "Remaining", "Loss", "Time lost", "Attempt"):
        assert label not in shown


@pytest.mark.parametrize("window", [None, (30, 40)])
def test_divergence_fails_the_run_whatever_the_window(window):
    result = Run(lambda step: 2.3 if step < 300 else 7.3).train(1, 450).report(window=window)
    assert result.ending == "diverged"
    assert not result.ok


def test_a_run_that_went_back_to_before_its_divergence_is_healthy():
    run = Run(lambda step: 2.3 if step < 320 else 7.3).train(1, 450)
    run.loss = lambda step: 2.3
    assert codes(run.train(301, 360).report()) == []


@pytest.mark.parametrize("seed", range(8))
def test_a_noisy_run_that_resumes_raises_no_alarm(seed):
    rng = random.Random(seed)
    run = Run(lambda step: (1 + 20 / (step + 10)) * rng.lognormvariate(0, 0.3))
    for first in range(1, 900, 200):
        run.train(first, min(1000, first + rng.randrange(200, 299))).wait(900)
    assert codes(run.report()) == []


def test_a_restart_on_slower_nodes_is_named():
    result = Run().train(1, 420).train(401, 600, seconds=25).report()
    assert "since iteration 402, its steps take 25% longer" in str(result.problems)


@pytest.mark.parametrize(
    ("steps", "silent_seconds", "is_stalled"),
    [(450, 600, False), (450, 7200, True), (1000, 7200, False)],
)
def test_a_log_that_stays_silent_has_stalled(steps, silent_seconds, is_stalled):
    Run().train(1, steps).report()
    os.utime("run.log", (time.time() - silent_seconds,) * 2)
    result = report(QWEN_30B, logs="run.log")
    assert ("stalled after iteration 450" in str(result.problems)) == is_stalled
    assert (result.progress.expected_end is None) == (silent_seconds == 7200)


def test_a_run_that_is_going_has_not_stopped_early():
    result = Run().train(1, 450).report()
    assert codes(result) == []
    assert result.status == "unfinished"
    assert result.ending == "still-going"


@pytest.mark.parametrize("slow_lines", [6, 20, 200])
def test_a_late_slowdown_shows_in_a_log_of_every_hundredth_step(slow_lines):
    last, lines = 70_000, []
    for step in range(100, last + 1, 100):
        seconds = 30 if step > last - 100 * slow_lines else 20 + step % 7 / 100
        lines.append(step_lines(step, seconds, total=100_000)[1])
    Path("run.log").write_text("\n".join(lines))
    result = report(QWEN_30B, logs="run.log")
    assert result.slowed_at == last - 100 * (slow_lines - 1)
    assert "slow-steps" not in codes(result)
    assert result.progress.remaining_seconds == pytest.approx(30_000 * 30)


def test_an_outlier_within_a_slowdown_is_still_one():
    run = Run().train(1, 400).train(401, 450, 30).train(451, 460, 30)
    run.lines = [
        line.replace("30000.0", "90000.0") if " 455/" in line else line for line in run.lines
    ]
    run.lines = [line for line in run.lines if "Starting" not in line]
    (outliers,) = (problem for problem in run.report().problems if problem.code == "slow-steps")
    assert outliers.message.endswith("are slow outliers: iteration 455 (3.0x).")


FORMS_OF_A_LINE = {
    "as it is": lambda line: line,
    "from two ranks": lambda line: f"{line}\n{line}",
    "short": lambda line: line.partition(" loss scale")[0],
    "cut off": lambda line: line.partition(" grad norm")[0] if " 601/" in line else line,
    "with a NaN": lambda line: line.replace("1.000 |", "nan |") if " 650/" in line else line,
    "without a loss": lambda line: line.replace("lm loss", "other") if " 650/" in line else line,
}


@pytest.mark.parametrize("form", FORMS_OF_A_LINE.values(), ids=FORMS_OF_A_LINE)
def test_steps_read_at_once_are_those_read_one_by_one(monkeypatch, form):
    run = restarted().train(551, 700, seconds=25)
    run.lines = [form(line) if "elapsed" in line else line for line in run.lines]
    added, add_steps = [], RunLog.add_steps
    monkeypatch.setattr(
        RunLog, "add_steps", lambda *given: added.append(add_steps(*given)) or added[-1]
    )
    at_once = run.report()
    assert any(added)
    monkeypatch.setattr(RunLog, "add_steps", lambda *given: False)
    one_by_one = run.report()
    assert at_once == one_by_one
    assert at_once.curves == one_by_one.curves
