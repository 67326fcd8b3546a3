"""Train this folder's config with Megatron Bridge. One copy runs on each GPU."""

import argparse
import contextlib
import hashlib
import importlib
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perf_recipes_megatron.in_job import job_caches, job_corpus, job_engine, job_inputs
else:
    import job_caches
    import job_corpus
    import job_engine
    import job_inputs

FOLDER = Path(__file__).resolve().parent
_FROM_SLURM = {"RANK": "SLURM_PROCID", "WORLD_SIZE": "SLURM_NTASKS", "LOCAL_RANK": "SLURM_LOCALID"}


def main() -> None:
    arguments, job = parse_arguments(), read_job()
    settings = job["settings"]
    if job["runs_in_folder"]:
        os.chdir(FOLDER)
    # Before anything imports torch, which reads many of these only once.
    for name, value in job["environment"].items():
        if not (arguments.keep_env and name in os.environ):
            os.environ[name] = value
    job_caches.set_homes(job, keep_env=arguments.keep_env)
    if arguments.fetch:
        refuse(job_caches.fetch(job["downloads"]))
        print(f"The job's downloads are in {os.environ['HF_HOME']}, and it needs no network.")
        return
    take_rank(settings["cluster"]["num_gpus"], arguments.dry_run)
    is_first_rank = os.environ["RANK"] == "0"
    if (
        is_first_on_node := os.environ["LOCAL_RANK"] == "0"
    ):  # Each node has its own view of the files.
        print(attempt_line(job, arguments.dry_run), flush=True)
        refuse(input_problems(job))
    if not job_caches.go_offline(job["downloads"]) and is_first_rank:
        refuse(job_caches.fetch(job["downloads"]))

    config = build_config(job)
    job_caches.use_data_cache(config, job, may_write=is_first_rank)
    job_engine.skip_needless_build()
    if job["rehearses"]:
        job_engine.start_from_random_weights(config)
    if is_first_rank:
        tokenizer, problems = job_engine.load_tokenizer(config)
        refuse(
            problems
            or job_corpus.problems(settings, config.model.vocab_size or tokenizer.vocab_size)
        )
    train, forward_step = load(job["train_function"]), load(settings["model"]["forward_step"])
    if not arguments.dry_run:
        with orderly_stop(settings, job["unfinished_file"] if is_first_rank else None):
            train(config, forward_step)
        if is_first_on_node:
            print(f"perf-recipes: attempt finished on rank {os.environ['RANK']}.", flush=True)
        return
    job_engine.resolve(config, job["gpu"])
    if is_first_rank:
        refuse(job_engine.data_problems(config, tokenizer))
    print(
        f"Dry run passed on rank {os.environ['RANK']} of {os.environ['WORLD_SIZE']}: "
        f"DP={config.data_parallel_size}; would call {job['train_function']} with "
        f"{forward_step.__module__}.{forward_step.__name__}. Not tried, as they need GPUs: "
        "building the model, loading weights, and the network."
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    switches = {
        "--dry-run": "go as far as the engine's set-up goes without GPUs, and stop",
        "--fetch": "download what the job needs from Hugging Face, and stop; needs no engine",
        "--keep-env": "let variables that are set win over the job's",
    }
    for name, meaning in switches.items():
        parser.add_argument(name, action="store_true", help=meaning)
    return parser.parse_args()


def read_job() -> Any:
    job = json.loads((FOLDER / "job.json").read_bytes())
    saved = (FOLDER / "config.yaml").read_text(encoding="utf-8")
    if hashlib.sha256(saved.encode()).hexdigest() != job["config_sha256"]:
        sys.exit(
            "error: config.yaml was edited after this job was written. To check and apply the "
            "edit, run `perf-recipes launch config.yaml ... --force` again."
        )
    return job


def take_rank(num_gpus: int, is_dry_run: bool) -> None:
    """Ranks come from torchrun's variables, or else from Slurm's."""
    if "RANK" not in os.environ and "SLURM_PROCID" in os.environ:
        os.environ.update({name: os.environ.get(slurm, "1") for name, slurm in _FROM_SLURM.items()})
    os.environ.setdefault("RANK", "0")
    os.environ.setdefault("LOCAL_RANK", "0")
    if is_dry_run:
        os.environ["WORLD_SIZE"] = str(num_gpus)
    elif (started := os.environ.setdefault("WORLD_SIZE", "1")) != str(num_gpus):
        sys.exit(f"error: the config is for {num_gpus} GPUs, but {started} ranks were started")


def attempt_line(job: Any, is_dry_run: bool) -> str:
    """Tells `report` where an attempt starts in a log, and which config it ran."""
    return (
        f"perf-recipes: {'dry run' if is_dry_run else 'attempt'} of config "
        f"{job['config_sha256'][:16]} ({job['summary']}) on rank {os.environ['RANK']} at "
        + time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    )


def input_problems(job: Any) -> Iterator[str]:
    """All that can be told before the engine is imported. A rehearsal checks the real run's too."""
    settings = job["settings"]
    real = job["rehearses"] or settings
    yield from job_corpus.problems(settings, settings["model"]["vocab_size"])
    yield from job_inputs.data_problems(settings)
    yield from job_inputs.tokenizer_problems(settings)
    yield from job_inputs.weight_problems(real)
    yield from job_inputs.folder_problems("checkpoint.save", settings["checkpoint"]["save"])
    if job["rehearses"]:
        save = real["checkpoint"]["save"]
        yield from job_inputs.folder_problems("checkpoint.save", save, may_write=False)
    if job_caches.data_files(settings) or settings["dataset"]["kind"] != "pretrain":
        yield from job_inputs.folder_problems("--cache-dir", job["cache"])
    plugin = os.environ.get("NCCL_NET_PLUGIN", "")
    if plugin.startswith("/") and not os.path.exists(plugin):
        print(
            f"warning: NCCL_NET_PLUGIN: {plugin} is missing, so NCCL may use TCP", file=sys.stderr
        )


def refuse(problems: Iterable[str]) -> None:
    if found := [f"error: {problem}" for problem in dict.fromkeys(problems)]:
        sys.exit("\n".join([f"perf-recipes: the job cannot start. {found[0]}", *found[1:]]))


def build_config(job: Any) -> Any:
    handoff = importlib.import_module("handoff")
    try:
        return handoff.build_config(
            job["settings"], {name: os.environ[name] for name in job["environment"]}
        )
    except handoff.HandoffError as error:
        refuse([str(error)])


@contextlib.contextmanager
def orderly_stop(settings: Any, unfinished_file: str | None) -> Iterator[None]:
    """The engine ends with SystemExit(0) when it has saved before a time limit, or on SIGTERM."""
    if settings["train"]["exit_signal_handler"]:
        # The engine puts this handler back as it stops, and a late signal must not undo that stop.
        signal.signal(signal.SIGTERM, lambda *_: None)
    logging.getLogger("megatron.bridge.training.pretrain").addFilter(is_news)
    try:
        yield
    except SystemExit as stop:
        if not stop.code and unfinished_file:
            Path(unfinished_file).touch()
        raise


def is_news(record: logging.LogRecord) -> bool:
    """Some releases log that orderly stop as a failure, with a traceback from every rank."""
    error = record.exc_info[1] if record.exc_info else None
    while error and not isinstance(error, SystemExit):
        error = error.__context__
    return not isinstance(error, SystemExit) or bool(error.code)


def load(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


if __name__ == "__main__":
    main()
