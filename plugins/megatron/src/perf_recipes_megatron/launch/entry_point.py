"""Train this folder's config with Megatron Bridge. One copy runs on each GPU.

Needs only the engine. `python train.py --dry-run` tests a container in seconds.
"""

import argparse
import hashlib
import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parent
_FROM_SLURM = {"RANK": "SLURM_PROCID", "WORLD_SIZE": "SLURM_NTASKS", "LOCAL_RANK": "SLURM_LOCALID"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="resolve the config, and stop")
    parser.add_argument(
        "--keep-env", action="store_true", help="let variables that are set win over the job's"
    )
    arguments = parser.parse_args()
    job = read_job()
    # Before anything imports torch, which reads many of these only once.
    for name, value in job["environment"].items():
        if not (arguments.keep_env and name in os.environ):
            os.environ[name] = value
    take_rank(job["settings"]["cluster"]["num_gpus"], arguments.dry_run)

    handoff = importlib.import_module("handoff")
    environment = {name: os.environ[name] for name in job["environment"]}
    try:
        config = handoff.build_config(job["settings"], environment)
    except handoff.HandoffError as error:
        sys.exit(f"error: {error}")
    train, forward_step = (
        load(job["train_function"]),
        load(job["settings"]["model"]["forward_step"]),
    )
    if not arguments.dry_run:
        train(config, forward_step)
        return
    load("megatron.bridge.training.config.runtime_config_update")(config)
    print(
        f"Dry run passed on rank {os.environ['RANK']} of {os.environ['WORLD_SIZE']}: "
        f"DP={config.data_parallel_size}; would call {job['train_function']} with "
        f"{forward_step.__module__}.{forward_step.__name__}"
    )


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
    if is_dry_run:
        os.environ["WORLD_SIZE"] = str(num_gpus)
    elif (started := os.environ.setdefault("WORLD_SIZE", "1")) != str(num_gpus):
        sys.exit(f"error: the config is for {num_gpus} GPUs, but {started} ranks were started")


def load(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


if __name__ == "__main__":
    main()
