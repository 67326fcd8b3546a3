"""The measured runs. A row's `config` has every setting that differs from an empty config."""

import functools
import json
from pathlib import Path
from typing import Any

import attrs

from perf_recipes import ConfigContainer, registry


@attrs.frozen(slots=False)
class Run:
    row: dict[str, Any]
    config: ConfigContainer

    @property
    def speed(self) -> float | None:
        return self.row.get("tokens_per_second_per_gpu")

    @property
    def group(self) -> str:
        """One publisher's runs on one cluster."""
        return str(self.row["group"])

    @property
    def source(self) -> str:
        return self.group.partition("/")[0]

    @functools.cached_property
    def series(self) -> str:
        """Equal for a cluster's runs that differ only in their batch and number of replicas."""
        config = self.config
        job = (config.model.to_dict(), config.mixed_precision.name, config.train.micro_batch_size)
        return repr((self.group, job, config.comm_overlap, config.ddp, config.task))


def read_runs() -> list[Run]:
    runs = []
    for line in Path(__file__).with_name("runs.jsonl").read_text().splitlines():
        row = json.loads(line)
        if (name := row.get("published_with")) and (figures := registry.recipe(name).published):
            row |= {key: value for key, value in attrs.asdict(figures).items() if value}
        config = ConfigContainer()
        config.update(row.pop("config"))
        runs.append(Run(row, config))
    return runs
