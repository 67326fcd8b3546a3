"""The rows of a suite's table: one for each workload and size."""

import collections
import statistics
from typing import get_args

import attrs

from perf_recipes import RecipeName
from perf_recipes_cli import output
from perf_recipes_megatron.accepting.floors import Floor
from perf_recipes_megatron.accepting.outcomes import Outcome, State
from perf_recipes_megatron.reporting.record import Reference


@attrs.frozen(kw_only=True)
class Row:
    workload: str
    label: str
    """The workload's name, without the parts that all rows share."""
    gpus: int
    outcomes: list[Outcome]
    scaling: float | None = None
    """Its speed for each GPU, as a share of that at the workload's smallest size."""

    @property
    def speeds(self) -> list[float]:
        return [outcome.speed for outcome in self.outcomes if outcome.speed]

    @property
    def speed(self) -> float | None:
        return statistics.fmean(self.speeds) if self.speeds else None

    @property
    def spread(self) -> float | None:
        """From the slowest run to the fastest, as a share of the mean."""
        speeds = self.speeds
        return (max(speeds) - min(speeds)) / statistics.fmean(speeds) if len(speeds) > 1 else None

    @property
    def reference(self) -> Reference | None:
        reports = (outcome.report for outcome in self.outcomes if outcome.speed)
        return next((report.reference for report in reports if report), None)

    @property
    def caveat(self) -> str:
        """What must be said of the GPU's figures, if it is judged by an estimate from them."""
        if self.reference is None or self.reference.published:
            return ""
        reports = (outcome.report for outcome in self.outcomes if outcome.report)
        return next(reports).config.cluster.hardware.caveat

    @property
    def floor(self) -> Floor | None:
        return next((outcome.floor for outcome in self.outcomes if outcome.floor), None)

    @property
    def changes(self) -> list[str]:
        """How its jobs differ from their recipe."""
        return list(dict.fromkeys(change for run in self.outcomes for change in run.changes))

    @property
    def ratio(self) -> float | None:
        speed, reference = self.speed, self.reference
        return speed / reference.tokens_per_second_per_gpu if speed and reference else None

    @property
    def state(self) -> State:
        """That of its worst job."""
        return min((outcome.state for outcome in self.outcomes), key=get_args(State).index)


def rows_of(outcomes: list[Outcome]) -> list[Row]:
    cells = collections.defaultdict(list)
    for outcome in outcomes:
        cells[outcome.entry.workload, outcome.entry.gpus].append(outcome)
    labels = _labels({workload for workload, _ in cells})
    rows = []
    for (workload, gpus), runs in sorted(cells.items()):
        for number, alike in enumerate(_by_experiment(runs), 1):
            suffix = f" ({number})" if number > 1 else ""
            label = labels[workload] + suffix
            rows.append(Row(workload=workload + suffix, label=label, gpus=gpus, outcomes=alike))

    smallest: dict[str, float] = {}
    sizes = collections.Counter(row.workload for row in rows if row.speed)
    for index, row in enumerate(rows):
        if row.speed and sizes[row.workload] > 1:
            scaling = row.speed / smallest.setdefault(row.workload, row.speed)
            rows[index] = attrs.evolve(row, scaling=scaling)
    return rows


def _by_experiment(runs: list[Outcome]) -> list[list[Outcome]]:
    """Runs of one name are repeats only if they have the same layout, batch and reference."""
    alike = collections.defaultdict(list)
    unmeasured = []
    for run in runs:
        if run.config and run.report and run.speed:
            reference = run.report.reference
            key = (
                output.describe_layout(run.config),
                run.config.train.global_batch_size,
                reference and reference.tokens_per_second_per_gpu,
            )
            alike[key].append(run)
        else:
            unmeasured.append(run)
    first, *others = list(alike.values()) or [[]]
    return [first + unmeasured, *others]


def _labels(workloads: set[str]) -> dict[str, str]:
    short = {workload: short_name(workload) for workload in workloads}
    counts = collections.Counter(short.values())
    return {name: label if counts[label] == 1 else name for name, label in short.items()}


def short_name(workload: str) -> str:
    """Return a recipe's name without its GPUs, and without the usual task."""
    if (name := RecipeName.parse(workload)) is None:
        return workload
    task = None if name.task == "pretrain" else name.task
    return " ".join(filter(None, (name.model, task, name.precision, name.variant)))
