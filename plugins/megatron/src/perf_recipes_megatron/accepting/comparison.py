"""`--against`: what has changed since an earlier folder."""

from typing import NamedTuple

from perf_recipes_megatron.accepting.assessment import Assessment
from perf_recipes_megatron.accepting.rows import Row


class RowChange(NamedTuple):
    """One workload at one size. It may be in only one of the two folders."""

    before: Row | None
    now: Row | None

    @property
    def row(self) -> Row:
        row = self.now or self.before
        assert row is not None
        return row

    @property
    def change(self) -> float | None:
        before, now = self.before and self.before.speed, self.now and self.now.speed
        return now / before - 1 if before and now else None

    @property
    def settings(self) -> list[str]:
        """The settings in which the two configs differ."""
        configs = [
            next((outcome.config for outcome in row.outcomes if outcome.config), None)
            for row in (self.before, self.now)
            if row
        ]
        if len(configs) == 2 and configs[0] and configs[1]:
            return list(configs[0].diff(configs[1]))
        return []


class Comparison(NamedTuple):
    name: str
    rows: list[RowChange]
    versions: dict[str, tuple[str | None, str | None]]
    """The earlier and the present value of those that differ. None if it was not logged."""
    node_speeds: dict[str, float]
    """The relative change in each median of the node check."""
    newly_bad: set[str]
    no_longer_named: set[str]


def compare(before: Assessment, now: Assessment) -> Comparison:
    old_rows = {(row.workload, row.gpus): row for row in before.rows}
    new_rows = {(row.workload, row.gpus): row for row in now.rows}
    old, new = before.versions, now.versions
    old_medians = {s.metric: s.median for s in before.nodes.summaries} if before.nodes else {}
    is_all_in = now.nodes.is_complete if now.nodes else False
    has_run_groups = any(outcome.entry.group and outcome.speed for outcome in now.outcomes)
    return Comparison(
        name=before.name,
        rows=[
            RowChange(old_rows.get(key), new_rows.get(key)) for key in sorted(old_rows | new_rows)
        ],
        versions={
            name: (old.get(name), new.get(name))
            for name in old | new
            if old.get(name) != new.get(name)
        },
        node_speeds={
            summary.metric.title: summary.median / old_medians[summary.metric] - 1
            for summary in (now.nodes.summaries if now.nodes else ())
            if summary.metric in old_medians
        },
        newly_bad=now.excluded - before.excluded,
        no_longer_named=before.excluded - now.excluded if is_all_in or has_run_groups else set(),
    )
