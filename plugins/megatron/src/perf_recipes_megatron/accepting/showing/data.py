"""A suite's report as plain data, for `--json`."""

from typing import Any

import attrs

from perf_recipes_megatron.accepting.assessment import Assessment
from perf_recipes_megatron.accepting.comparison import Comparison
from perf_recipes_megatron.accepting.hosts import compress_hosts
from perf_recipes_megatron.accepting.node_check.verdict import NodeVerdict
from perf_recipes_megatron.accepting.outcomes import Outcome
from perf_recipes_megatron.accepting.rows import Row
from perf_recipes_megatron.accepting.showing import wording


def as_data(assessment: Assessment, comparison: Comparison | None) -> dict[str, Any]:
    return {
        "ok": assessment.ok,
        "verdict": wording.headline(assessment),
        "summary": wording.summary(assessment),
        "min_ratio": assessment.min_ratio,
        "rows": [_row(row) for row in assessment.rows],
        "jobs": [_job(outcome) for outcome in assessment.outcomes],
        "replaced_jobs": [_job(outcome) for outcome in assessment.replaced],
        "without_nodes": assessment.without_nodes,
        "left_out": [attrs.asdict(entry) for entry in assessment.left_out],
        "node_check": _node_check(assessment.nodes) if assessment.nodes else None,
        "bad_groups": [group._asdict() for group in assessment.bad_groups],
        "bad_nodes": sorted(assessment.excluded),
        "exclude": compress_hosts(assessment.excluded),
        "versions": assessment.versions,
        "against": _comparison(comparison) if comparison else None,
    }


def _row(row: Row) -> dict[str, Any]:
    return {
        "workload": row.workload,
        "gpus": row.gpus,
        "state": row.state,
        "tokens_per_second_per_gpu": row.speed,
        "spread": row.spread,
        "ratio": row.ratio,
        "scaling": row.scaling,
        "reference": attrs.asdict(row.reference) if row.reference else None,
        "floor": row.floor and {"gpu": row.floor.gpu, "tokens_per_second_per_gpu": row.floor.speed},
        "changes": row.changes,
        "jobs": [outcome.entry.name for outcome in row.outcomes],
    }


def _job(outcome: Outcome) -> dict[str, Any]:
    report = outcome.report
    return attrs.asdict(outcome.entry) | {
        "nodes": outcome.entry.nodes or (list(report.hosts) if report else []),
        "state": outcome.state,
        "starts": outcome.starts,
        "queued_as": outcome.awaited_job,
        "warnings": [{"code": each.code, "message": each.message} for each in outcome.warnings],
        "blamed_nodes": outcome.blamed_hosts,
        "reason": outcome.reason or None,
        "tokens_per_second_per_gpu": outcome.speed,
        "ratio": report.ratio if report and outcome.speed else None,
    }


def _node_check(nodes: NodeVerdict) -> dict[str, Any]:
    return {
        "ok": nodes.ok,
        "num_nodes": nodes.num_nodes,
        "is_complete": nodes.is_complete,
        "is_on_cpu": nodes.is_on_cpu,
        "findings": [attrs.asdict(finding) for finding in nodes.findings],
        "notes": nodes.notes,
        "speeds": {
            summary.metric.key: {
                "median": summary.median,
                "lowest": min(summary.speeds),
                "resolution": summary.resolution,
                "published": summary.published._asdict() if summary.published else None,
            }
            for summary in nodes.summaries
        },
    }


def _comparison(comparison: Comparison) -> dict[str, Any]:
    return {
        "name": comparison.name,
        "rows": [
            {
                "workload": change.row.workload,
                "gpus": change.row.gpus,
                "before": _row(change.before) if change.before else None,
                "change": change.change,
                "settings": change.settings,
            }
            for change in comparison.rows
        ],
        "versions": {name: list(values) for name, values in comparison.versions.items()},
        "node_speeds": comparison.node_speeds,
        "newly_bad": sorted(comparison.newly_bad),
        "no_longer_named": sorted(comparison.no_longer_named),
    }
