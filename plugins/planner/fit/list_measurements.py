"""List the layouts in runs.jsonl, which `plan` takes as evidence.

    python plugins/planner/fit/list_measurements.py

Rewrites the package's measurements.jsonl.
"""

import json
from pathlib import Path

from measured import read_runs
from perf_recipes_planner.measurements import PUBLISHED_FILE, Measurement

PACKAGE = Path(__file__).resolve().parent.parent / "src/perf_recipes_planner"


def measurements() -> list[Measurement]:
    return [
        Measurement.of(run.config, run.speed, run.row["source"])
        for run in read_runs()
        if run.speed and run.row.keys().isdisjoint(("left_out", "doubt"))
    ]


def write_measurements() -> None:
    lines = (json.dumps(measurement) + "\n" for measurement in measurements())
    (PACKAGE / PUBLISHED_FILE.name).write_text("".join(lines))


if __name__ == "__main__":
    write_measurements()
