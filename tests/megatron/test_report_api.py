"""`report` from Python."""

import json
import shutil
from pathlib import Path

import attrs
import pytest

from logs import run_lines
from perf_recipes import RecipeError, registry
from perf_recipes_megatron.reporting.api import Report, report
from reference import DATA, GBS, QWEN_30B

WHOLE, HALF = run_lines(), run_lines(steps=range(1, 31))
SPEED = 1024 * 4096 / 16 / 20.15


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(lines, path="run.log"):
    Path(path).write_text("\n".join(lines))
    return path


def test_a_job_folder_gives_the_commands_figures(cli):
    shutil.copytree(DATA / "job_folder_1", "job", copy_function=shutil.copy)
    Path("job/logs").mkdir()
    write(WHOLE, "job/logs/slurm.1.log")
    result, data = report(Path("job")), json.loads(cli("report", "job", "--json").stdout)
    assert isinstance(result, Report)
    assert result.tokens_per_second_per_gpu == pytest.approx(SPEED)
    assert result.logs == (Path("job/logs/slurm.1.log"),)
    for name in ("ok", "ratio", "model_tflops_per_gpu", "peak_allocated_bytes"):
        assert getattr(result, name) == data[name]


def test_the_result_is_frozen_and_its_repr_is_short():
    result = report(registry.get(QWEN_30B), logs=write(WHOLE))
    assert repr(result) == (
        "Report(status='finished', ok=True, tokens_per_second_per_gpu=13010, "
        "reference='published', ratio=1.0, problems=[])"
    )
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        result.status = "failed"


@pytest.mark.parametrize(
    ("lines", "status", "ending"),
    [
        (WHOLE, "finished", None),
        (["collective operation timeout", *WHOLE], "finished", None),
        (HALF, "unfinished", "stopped-early"),
        ([*HALF, "CUDA out of memory"], "failed", "out-of-memory"),
        (run_lines(nan_from=30), "failed", "nan"),
    ],
)
def test_how_a_run_ended(lines, status, ending):
    result = report(QWEN_30B, logs=[write(lines)])
    assert result.status == status
    assert result.ending == ending
    assert result.ok == (status != "failed")
    assert report(QWEN_30B, logs="run.log", min_ratio=0.5).ok == (status == "finished")


def test_the_window_and_the_least_ratio():
    result = report(QWEN_30B, logs=write(WHOLE), window=(10, 20), min_ratio=0.95)
    assert [step.iteration for step in result.measurement.window] == list(range(10, 21))
    assert result.ratio == pytest.approx(1 / 1.1, abs=0.01)
    assert not result.ok


def test_a_profile_a_calibration_and_a_plot_print_nothing(cli, capsys):
    write(run_lines(10, batch=512))
    cli("calibrate", QWEN_30B, f"{GBS}=512", "--log", "run.log", "--save", "site.json")
    Path("clusters.yaml").write_text("clusters: {hall: {gpu: b200}}")
    config = registry.get(QWEN_30B)
    config.train.global_batch_size = 512
    calibrated = report(config, logs="run.log", calibration=Path("site.json"), plot="run.svg")
    assert calibrated.reference.tokens_per_second_per_gpu == (
        calibrated.calibrated_tokens_per_second_per_gpu
    )
    assert "step time" in Path("run.svg").read_text()
    moved = report(config, logs="run.log", cluster="hall", profiles="clusters.yaml")
    assert moved.config.cluster.gpu == "b200"
    assert config.cluster.gpu == "h100"
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (QWEN_30B, {}, "logs="),
        (QWEN_30B, {"logs": "missing.log"}, "missing.log: cannot be read"),
        (QWEN_30B, {"logs": None}, "logs must be a path"),
        (QWEN_30B, {"window": (9, 3)}, r"window must be \(first, last\)"),
        (QWEN_30B, {"window": "35-44"}, "window must be"),
        (QWEN_30B, {"min_ratio": float("nan")}, "min_ratio must be"),
        (QWEN_30B, {"plot": "run.gif"}, ".png or .svg"),
        (None, {}, "source must be a path"),
        (".", {}, "config.yaml"),
        ("sweep", {}, "sweep is a sweep.*sweep/trial-1"),
    ],
)
def test_bad_input_gets_its_cause(source, options, cause):
    Path("sweep").mkdir()
    Path("sweep/sweep.json").write_text("{}")
    with pytest.raises(RecipeError, match=cause):
        report(source, **options)
