"""Train this folder's config with Megatron Bridge. One copy runs on each GPU."""

import argparse
import contextlib
import hashlib
import importlib
import json
import logging
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perf_recipes_megatron.in_job import (
        job_adapters,
        job_caches,
        job_continuing,
        job_corpus,
        job_data,
        job_engine,
        job_export,
        job_feeding,
        job_flight_recorder,
        job_helpers,
        job_hf_weights,
        job_host,
        job_inputs,
        job_loading,
        job_problems,
        job_resuming,
        job_rows,
        job_saving,
        job_trace,
        job_vocabulary,
        job_weights,
    )
else:
    import job_adapters
    import job_caches
    import job_continuing
    import job_corpus
    import job_data
    import job_engine
    import job_export
    import job_feeding
    import job_flight_recorder
    import job_helpers
    import job_hf_weights
    import job_host
    import job_inputs
    import job_loading
    import job_problems
    import job_resuming
    import job_rows
    import job_saving
    import job_trace
    import job_vocabulary
    import job_weights

FOLDER = Path(__file__).resolve().parent
_REFUSALS = (
    job_export.ExportError,
    job_feeding.TooFewSamplesError,
    job_vocabulary.UnknownTokenError,
)
_FROM_SLURM = {"RANK": "SLURM_PROCID", "WORLD_SIZE": "SLURM_NTASKS", "LOCAL_RANK": "SLURM_LOCALID"}


def main() -> None:
    arguments, job = parse_arguments(), read_job()
    settings = job["settings"]
    if stop_signal := os.environ.get("PERF_RECIPES_STOP_SIGNAL"):  # It stands for SIGTERM.
        signal.signal(int(stop_signal), lambda *_: signal.raise_signal(signal.SIGTERM))
    if job["runs_in_folder"]:
        os.chdir(FOLDER)
    # Before anything imports torch, which reads many of these only once.
    for name, value in job["environment"].items():
        if not (arguments.keep_env and name in os.environ):
            os.environ[name] = value
    job_caches.set_homes(job, keep_env=arguments.keep_env)
    take_tokenizer_from_weights(job)
    take_processor_from_weights(job)
    job_continuing.follow_own_checkpoints(settings, job_resuming.in_this_job)
    job_continuing.forget_lost_weights(settings)
    if arguments.fetch:
        refuse(job_caches.fetch(job["downloads"]))
        print(f"The job's downloads are in {os.environ['HF_HOME']}, and it needs no network.")
        return
    take_rank(settings["cluster"]["num_gpus"], arguments.dry_run)
    if arguments.export:
        job["trace"] = None
    if not arguments.dry_run:
        job_trace.restart_under_nsys(job)
    is_first_rank, is_first_on_node = os.environ["RANK"] == "0", os.environ["LOCAL_RANK"] == "0"
    if is_first_on_node:  # Each node has its own view of the files.
        print(attempt_line(job, arguments), flush=True)
        print(job_host.host_line(job["gpus_per_node"]), flush=True)
        refuse(job_problems.input_problems(job, exports_alone=arguments.export))
    with refusing(job_rows.DataError):
        data = job_data.Data(job, is_first_rank=is_first_rank)
    saved = {} if job["rehearses"] else resume(job, arguments, is_first_rank=is_first_rank)
    if not job_caches.go_offline(job["downloads"]) and is_first_rank:
        refuse(job_caches.fetch(job["downloads"]))

    handoff = importlib.import_module("handoff")
    with refusing(handoff.HandoffError):
        environment = {name: os.environ[name] for name in job["environment"]}
        config = handoff.build_config(settings, environment)
    adjust(config, job, data)
    stop_token = None
    if is_first_rank:
        tokenizer, problems = job_engine.load_tokenizer(config)
        refuse(problems)
        weights = config.checkpoint.pretrained_checkpoint
        refuse(job_weights.megatron_shape_problems(weights, config.model))
        with refusing(job_rows.DataError):
            stop_token = data.fill(config, tokenizer)
        refuse(job_corpus.problems(settings, config.model.vocab_size or tokenizer.vocab_size))
    train, forward_step = load(job["train_function"]), load(settings["model"]["forward_step"])
    if not arguments.dry_run:
        dumps = job_flight_recorder.turn_on(
            config.dist, job["outputs"], is_first_rank=is_first_rank
        )
        if dumps and is_first_rank:
            print(f"perf-recipes: {dumps}", flush=True)
        callbacks = callbacks_for(job, config, saved, stop_token, exports_alone=arguments.export)
        if (
            config.checkpoint.dist_ckpt_optim_fully_reshardable
            and job_problems.installed_release(job) == "0.6"
        ):
            job_saving.gather_with_padding()
        try:
            with (
                orderly_stop(settings, job["unfinished_file"] if is_first_rank else None),
                job_trace.tracing(job, callbacks),
            ):
                train(config, forward_step, callbacks=callbacks)
        except job_export.ExportError as error:
            sys.exit(str(error))
        except job_feeding.TooFewSamplesError as error:
            refuse([str(error)])
        except job_vocabulary.UnknownTokenError as error:
            refuse([job_vocabulary.message_of(error)])
        if is_first_on_node and not arguments.export:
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


def resume(job: Any, arguments: argparse.Namespace, *, is_first_rank: bool) -> dict[str, Any]:
    """Return the settings of the checkpoint to resume. Stops if that is wrong, or needless."""
    settings = job["settings"]
    resumption = job_resuming.Resumption(settings, job["training"], job_resuming.in_this_job)
    if is_first_rank:
        refuse(filter(None, [resumption.problem()]))
        for remark in resumption.remarks():
            print(f"perf-recipes: {remark}", flush=True)
        if not (arguments.dry_run or arguments.export or resumption.is_finished):
            resumption.write_record()
    overlap = settings["comm_overlap"]
    overlap["bucket_size"] = resumption.bucket_size or overlap["bucket_size"]
    if resumption.is_finished and not arguments.dry_run:
        if not job["export"]:
            if is_first_rank:
                print("perf-recipes: attempt finished on rank 0.", flush=True)
            sys.exit()
        arguments.export = True
    return resumption.saved.settings if resumption.saved else {}


def adjust(config: Any, job: Any, data: job_data.Data) -> None:
    """Make the changes to the engine and its config that this job needs."""
    if data.index_folder and not config.dataset.path_to_cache:
        config.dataset.path_to_cache = str(data.index_folder)
    job_engine.skip_needless_build()
    job_saving.choose_async_writer(config)
    job_vocabulary.allow_added_tokens()
    if job["trust_remote_code"]:
        job_engine.trust_remote_code(config)
    if data.examples:
        has_images = job["settings"]["dataset"]["kind"] == "vision"
        job_feeding.read_cached_samples(config, has_images=has_images)
    if config.peft:
        job_adapters.adapt_before_norms()
    if job["rehearses"]:
        job_engine.start_from_random_weights(config)
    if job_hf_weights.config_in(weights := config.checkpoint.pretrained_checkpoint):
        job_loading.prepare(weights)


def callbacks_for(
    job: Any, config: Any, saved: dict[str, Any], stop_token: int | None, *, exports_alone: bool
) -> Any:
    """Return what the engine calls as it trains. `saved` has the settings of what it resumes."""
    callbacks = load("megatron.bridge.training.callbacks.CallbackManager")()
    if job["export"]:
        job_export.add_callbacks(callbacks, job, config, stop_token, alone=exports_alone)
    job_continuing.change_rates_after_loading(callbacks, config, saved)
    if job["reshards_if_it_can"]:
        job_saving.reshard_only_if_possible(callbacks)
    return callbacks


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    switches = {
        "--dry-run": "go as far as the engine's set-up goes without GPUs, and stop",
        "--export": "export the latest checkpoint, and train no further",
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


def attempt_line(job: Any, arguments: argparse.Namespace) -> str:
    """Return the line that tells `report` where an attempt starts, and which config it ran."""
    what = "attempt"
    if arguments.dry_run:
        what = "dry run"
    elif arguments.export:
        what = "export"
    return (
        f"perf-recipes: {what} of config "
        f"{job['config_sha256'][:16]} ({job['summary']}) on rank {os.environ['RANK']} at "
        + time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    )


def refuse(problems: Iterable[str]) -> None:
    if found := [f"error: {problem}" for problem in dict.fromkeys(problems)]:
        sys.exit("\n".join([f"perf-recipes: the job cannot start. {found[0]}", *found[1:]]))


@contextlib.contextmanager
def refusing(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind as error:
        refuse([str(error)])


def take_tokenizer_from_weights(job: Any) -> None:
    """Find the tokenizer of weights that `launch` could not see. Failing that, use the model's."""
    settings = job["settings"]
    weights = (job["rehearses"] or settings)["checkpoint"]["pretrained_checkpoint"]
    if not weights or settings["tokenizer"]["tokenizer_model"] != weights:
        return
    own = settings["model"]["hf_model_id"] if os.path.isdir(weights) else None
    name = job_weights.tokenizer_in(weights) or own or weights
    settings["tokenizer"]["tokenizer_model"] = name
    if job_inputs.is_on_hub(name):
        download = {"what": "tokenizer", "name": name, "revision": None, "can_be_fetched": True}
        job["downloads"].append(download)


def take_processor_from_weights(job: Any) -> None:
    """Where weights that `launch` could not see have no image processor, use the model's."""
    dataset, name = job["settings"]["dataset"], job["own_processor"]
    weights = (job["rehearses"] or job["settings"])["checkpoint"]["pretrained_checkpoint"]
    if not name or dataset["hf_processor_path"] != weights or not os.path.isdir(weights):
        return
    if any(Path(weights, file).exists() for file in job_inputs.PROCESSOR_FILES):
        return
    dataset["hf_processor_path"] = name
    if job_inputs.is_on_hub(name):
        download = {"name": name, "revision": None, "can_be_fetched": True}
        job["downloads"].append({"what": "image processor", **download})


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
    except Exception:
        # Data loaders outlive SIGTERM here, so Python would wait for them forever as it exits.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # PyTorch would report each as a new error.
        for loader in multiprocessing.active_children():
            loader.kill()
        raise


def is_news(record: logging.LogRecord) -> bool:
    """Some releases log that orderly stop, and our refusals, with a traceback from each rank."""
    error = record.exc_info[1] if record.exc_info else None
    while error and not isinstance(error, (SystemExit, *_REFUSALS)):
        error = error.__context__
    if isinstance(error, _REFUSALS):
        return False
    return not isinstance(error, SystemExit) or bool(error.code)


def load(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":  # The name of this module in a process that a rank spawns.
    job_helpers.end_only_with_the_rank()
