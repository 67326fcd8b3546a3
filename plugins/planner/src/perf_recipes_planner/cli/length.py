"""How the tokens of a budget relate to a run's own length, its progress and its data."""

import math
from pathlib import Path
from typing import Any

import click

from perf_recipes import ConfigContainer
from perf_recipes_cli import ConfigRequest, Resolved
from perf_recipes_planner.cli.outlay import ROUNDING, in_bytes, in_short
from perf_recipes_planner.real_run import edited_intervals, is_benchmark
from perf_recipes_preflight import as_overrides, saved_step

_LENGTHS = {"steps", "epochs", "train.train_iters", "train.num_epochs"}
_BYTES_A_TOKEN = 4
"""Usual for English text."""
_FEW_STEPS_AN_EPOCH = 50
"""Below this, `launch` lowers the batch. It follows STEPS_AN_EPOCH in the job's job_batches.py."""
_MANY_PASSES = 2
"""At one byte a token. With the usual tokens, that is four times as many."""


def is_given(request: ConfigRequest, resolved: Resolved) -> bool:
    """Return whether the command line says how long the run is, in steps or in epochs."""
    return bool(_LENGTHS & {*request.training, *resolved.typed_keys})


def refusal(message: str, config: ConfigContainer) -> click.UsageError:
    """Return an error about `--tokens`, with the tokens that the config's own length has."""
    has_length = config.dataset.is_users_own  # A benchmark's few steps are nobody's budget.
    return click.UsageError(f"{message}. {_own_length(config)}" if has_length else message)


def notes(
    request: ConfigRequest, resolved: Resolved, tokens: float, *, sets_length: bool = False
) -> list[str]:
    """Return what a budget of these tokens counts, where a user may expect something else.

    With `sets_length`, the run is saved with the steps of these tokens, and so keeps its batch.
    """
    config, found = resolved.config, []
    steps, done = config.train.train_iters or 0, 0
    if resolved.has_started:
        done = _saved_step(resolved)
        found.append(_about_the_progress(resolved, tokens, done))
    is_the_whole_or_the_rest = any(
        math.isclose(tokens, count * _tokens_a_step(config), rel_tol=ROUNDING)
        for count in (steps, steps - done)
    )
    has_length = is_given(request, resolved) or resolved.resumes_a_run
    if has_length and not is_the_whole_or_the_rest:
        found.append(f"The budget is of --tokens, not of the run's length. {_own_length(config)}")
    if is_benchmark(config) and resolved.is_from_file and (own := _intervals_in_file(resolved)):
        found.append(
            f"The budget counts on this file's {as_overrides(own)}. --data sets its own intervals, "
            "so give these again beside it."
        )
    if config.dataset.is_for_fine_tuning:
        found.append(_about_the_sequences(config, tokens))
    if config.train.fit_batch_to_data and not sets_length and _has_few_steps(config, tokens):
        found.append(
            "These tokens make few steps at this batch. If the data is that small, `launch` lowers "
            "the batch and may stop packing, which can cost many times more. For that run's "
            "figures, write the job and estimate its folder."
        )
    return found


def _intervals_in_file(resolved: Resolved) -> dict[str, Any]:
    in_file, now = edited_intervals(resolved.opened), edited_intervals(resolved.config)
    return {key: value for key, value in in_file.items() if now.get(key) == value}


def _has_few_steps(config: ConfigContainer, tokens: float) -> bool:
    epochs = config.train.num_epochs or 1
    return tokens / epochs < _FEW_STEPS_AN_EPOCH * _tokens_a_step(config)


def _saved_step(resolved: Resolved) -> int:
    """Return the step of the run's checkpoint, or 0 if none is seen here."""
    folder = resolved.checkpoints_in_job_folder.get("load", resolved.config.checkpoint.load)
    return (saved_step(folder) or 0) if folder and Path(folder).is_absolute() else 0


def _about_the_progress(resolved: Resolved, tokens: float, step: int) -> str:
    run = resolved.opened
    text = f"The budget is of all {in_short(tokens)} from step 0."
    calibrating = (
        f"run `perf-recipes calibrate {resolved.job_folder or 'JOB'} --save site.json` and add "
        "--calibration site.json."
    )
    if not step:
        text += " No checkpoint of this job is seen here."
        return f"{text} Once it has logged steps, {calibrating}"
    done = in_short(step * _tokens_a_step(run))
    if run.train.fit_batch_to_data:  # The job may have lowered the batch.
        done = f"at most {done}"
    text += f" The run's checkpoint is at step {step:,}, so {done} tokens are done."
    if (left := (run.train.train_iters or 0) - step) > 0:
        text += f" {_as_option(left * _tokens_a_step(run))} budgets the rest of its steps."
    return f"{text} For its measured speed to count, {calibrating}"


def _own_length(config: ConfigContainer) -> str:
    if epochs := config.train.num_epochs:
        length = "1 epoch" if epochs == 1 else f"{epochs:g} epochs"
        if not config.dataset.enable_offline_packing:
            rule = f"the rows of the data times {config.model.seq_length:,} times {epochs:g}"
            return f"For its {length}, give --tokens {rule}."
        text = f"For its {length}, give --tokens the tokens of the data times {epochs:g}"
        if size := _data_bytes(config):
            option = _as_option(epochs * size / _BYTES_A_TOKEN)
            text += f": roughly {option}, from {in_bytes(size)} at {_BYTES_A_TOKEN} bytes a token"
        return f"{text}."
    if steps := config.train.train_iters:
        option, batch = _as_option(steps * _tokens_a_step(config)), config.train.global_batch_size
        return f"For its {steps:,} steps at a batch of {batch:,}, give {option}."
    return ""


def _about_the_sequences(config: ConfigContainer, tokens: float) -> str:
    length = f"{config.model.seq_length:,}"
    if not config.dataset.enable_offline_packing:
        return f"--tokens counts {length} for each sample, however short, in full batches."
    text = f"--tokens counts whole packed sequences of {length}, in full batches."
    size = _data_bytes(config)
    if size and (passes := tokens / size) >= _MANY_PASSES:  # No token is shorter than a byte.
        text += (
            f" The data is far too small for {in_short(tokens)}: its {in_bytes(size)} would be "
            f"read at least {in_short(int(passes))} times, and more likely about "
            f"{in_short(round(passes * _BYTES_A_TOKEN))}."
        )
    return text


def _data_bytes(config: ConfigContainer) -> int:
    """Return the size of the rows' files, or 0 if they are not seen here or are compressed."""
    if not config.dataset.dataset_root:
        return 0
    root = Path(config.dataset.dataset_root)
    try:
        files = list(root.iterdir()) if root.is_dir() else [root]
        if any(file.suffix.lower() in (".gz", ".parquet") for file in files):
            return 0
        return sum(file.stat().st_size for file in files if "json" in file.suffix.lower())
    except (OSError, ValueError):
        return 0


def _tokens_a_step(config: ConfigContainer) -> int:
    return config.train.global_batch_size * config.model.seq_length


def _as_option(tokens: float) -> str:
    return f"--tokens {in_short(tokens).replace(',', '')}"
