"""Made-up checkpoints of a job."""

import json
from pathlib import Path

import yaml

from perf_recipes_megatron.in_job import job_resuming


def save_checkpoint(job, *steps):
    """Leave what a job and the engine would, apart from the weights."""
    record = json.loads(Path(job, "job.json").read_text())
    settings = record["settings"]
    folder = Path(job, settings["checkpoint"]["save"]).resolve()
    settings["checkpoint"]["save"] = str(folder)
    job_resuming.Resumption(settings, record["training"], job_resuming.in_this_job).write_record()
    for step in steps:
        (inner := folder / f"iter_{step:07d}").mkdir()
        (inner / "run_config.yaml").write_text(yaml.safe_dump(settings))
        (inner / "metadata.json").touch()
        (inner / "__0_0.distcp").touch()
    (folder / "latest_checkpointed_iteration.txt").write_text(str(steps[-1]))
    return folder
