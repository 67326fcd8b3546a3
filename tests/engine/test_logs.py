"""`report` reads lines that the engine's own logging code wrote."""

import contextlib
import io
import json
from unittest import mock

import pytest
import torch

from driver import start
from perf_recipes import registry
from reference import LLAMA_8B

STEP_SECONDS, STEPS, FLOPS_A_STEP = 12.5, 50, 5.4e16
PEAK_BYTES = 61_234_000_000
MEMORY_STATS = {
    "allocated_bytes.all.current": 40e9,
    "allocated_bytes.all.peak": PEAK_BYTES,
    "reserved_bytes.all.current": 66e9,
    "reserved_bytes.all.peak": 66e9,
}


@contextlib.contextmanager
def one_rank_without_a_gpu():
    tensor = torch.tensor
    with (
        mock.patch("torch.tensor", lambda data, device=None, **options: tensor(data, **options)),
        mock.patch("torch.distributed.get_rank", return_value=0),
        mock.patch("torch.cuda.memory_stats", return_value=MEMORY_STATS),
        mock.patch("torch.cuda.memory_allocated", return_value=40e9),
        mock.patch("torch.cuda.max_memory_allocated", return_value=PEAK_BYTES),
        mock.patch("torch.cuda.memory_reserved", return_value=66e9),
        mock.patch("torch.cuda.max_memory_reserved", return_value=66e9),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        yield printed


def bridge_log(nan_from=None):
    from megatron.bridge.training.utils import train_utils

    config = start(registry.get(LLAMA_8B))
    state = mock.MagicMock(energy_monitor=None, _flops_at_last_log=0.0)
    state.tensorboard_logger = state.wandb_logger = state.mlflow_logger = state.comet_logger = None
    state.timers.return_value.elapsed.return_value = STEP_SECONDS
    state.train_state.skipped_train_samples = 0
    stand_ins = {
        "get_num_microbatches": lambda: 32,
        "get_world_size_safe": lambda: 8,
        "reduce_max_stat_across_model_parallel_group": lambda value, **_: value,
        "report_theoretical_memory": mock.Mock(),
        "_consume_zero_token_iters": lambda _: 0,
        "print_rank_0": print,
        "print_rank_last": print,
    }
    totals, reports_memory = {}, True
    with mock.patch.multiple(train_utils, **stand_ins), one_rank_without_a_gpu() as printed:
        for step in range(1, STEPS + 1):
            state.train_state.step, state.train_state.consumed_train_samples = step, 128 * step
            state.train_state.floating_point_operations_so_far = FLOPS_A_STEP * step
            loss = float("nan") if nan_from and step >= nan_from else 8.0
            reports_memory = train_utils.training_log(
                {"lm loss": torch.tensor([loss])}, totals, 3e-4, None, 1.0, reports_memory, 0, loss,
                None, None, config, state, [], [], pg_collection=mock.Mock(),
            )  # fmt: skip
    return printed.getvalue()


def megatron_lm_log():
    from megatron.training import training
    from megatron.training.utils import common_utils

    config = mock.MagicMock()
    config.logger.configure_mock(log_interval=1, timing_log_level=0, tensorboard_log_interval=1)
    config.logger.configure_mock(
        log_energy=False, log_memory_interval=None, log_device_memory_used=False
    )
    config.train.configure_mock(train_iters=STEPS, train_samples=None, micro_batch_size=1)
    config.model.transformer.configure_mock(
        num_moe_experts=None, mtp_num_layers=None, dsa_indexer_loss_coeff=None
    )
    config.profiling.record_memory_history = False
    config.get_batch_parallel_size.return_value = 4
    config.get_model_world_size.return_value = 8
    timers = mock.MagicMock()
    timers.return_value.elapsed.return_value = STEP_SECONDS
    stand_ins = {
        "get_run_config": lambda: config,
        "get_train_state": lambda: mock.Mock(consumed_train_samples=128, skipped_train_samples=0),
        "get_timers": lambda: timers,
        "get_num_microbatches": lambda: 32,
        "num_floating_point_operations": lambda *_, **__: FLOPS_A_STEP,
        "reduce_max_stat_across_model_parallel_group": lambda value, **_: value,
        "print_rank_last": print,
        "report_theoretical_memory": mock.Mock(),
        "one_logger_utils": mock.Mock(),
        "get_loaded_iteration": lambda: 0,
    } | dict.fromkeys(
        (
            "get_tensorboard_writer",
            "get_wandb_writer",
            "get_one_logger",
            "get_energy_monitor",
            "get_telemetry",
        ),
        lambda: None,
    )
    stand_ins = {name: value for name, value in stand_ins.items() if hasattr(training, name)}
    totals, reports_memory = {}, True
    with (
        mock.patch.multiple(training, **stand_ins),
        mock.patch.object(common_utils, "get_run_config", return_value=config),
        mock.patch.object(common_utils.mpu, "get_data_parallel_rank", return_value=0),
        one_rank_without_a_gpu() as printed,
    ):
        for step in range(1, STEPS + 1):
            reports_memory = training.training_log(
                {"lm loss": torch.tensor([8.0])}, totals, 3e-4, step, 1.0, reports_memory, 0, 0.9,
                None, None, None,
            )  # fmt: skip
    return printed.getvalue()


@pytest.mark.parametrize("write_log", [bridge_log, megatron_lm_log])
def test_report_reads_what_the_engine_writes(cli, tmp_path, write_log):
    (tmp_path / "run.log").write_text(write_log())
    report = json.loads(cli("report", LLAMA_8B, "--log", "run.log", "--json").stdout)
    assert report["tokens_per_second_per_gpu"] == pytest.approx(128 * 8192 / 8 / STEP_SECONDS)
    assert report["logged_tflops_per_gpu"] == pytest.approx(
        FLOPS_A_STEP / 8 / STEP_SECONDS / 1e12, 1e-3
    )
    assert report["peak_allocated_bytes"] == pytest.approx(PEAK_BYTES, 1e-4)
    assert (report["window"], report["problems"]) == ([41, 50], [])


def test_report_sees_the_engines_nans(cli, tmp_path):
    (tmp_path / "run.log").write_text(bridge_log(nan_from=17))
    result = cli("report", LLAMA_8B, "--log", "run.log")
    assert result.exit_code == 1
    assert "NaNs from iteration 17" in result.stdout
