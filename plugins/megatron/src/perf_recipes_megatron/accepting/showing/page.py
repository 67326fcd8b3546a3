"""A suite's report as a page for a customer: the verdict, then the method, versions and sources."""

import collections
import contextlib
import re
from datetime import date
from pathlib import Path

from perf_recipes_cli import Badge, Curve, Page, Plot, output
from perf_recipes_megatron.accepting.assessment import Assessment
from perf_recipes_megatron.accepting.comparison import Comparison
from perf_recipes_megatron.accepting.hosts import compress_hosts
from perf_recipes_megatron.accepting.node_check import figures
from perf_recipes_megatron.accepting.node_check.verdict import NodeVerdict, with_unit
from perf_recipes_megatron.accepting.rows import Row, short_name
from perf_recipes_megatron.accepting.showing import wording

_HEADLINES = {
    "PASS": "PASS: every job has run and passed",
    "FAIL": "FAIL: the cluster has not passed",
    "INCOMPLETE": "INCOMPLETE: there is no verdict yet",
}
_MOST_GROUPS_LISTED = 24
_NODE_METHOD = (
    "The node check ran in the same container, with PyTorch alone. It loaded all GPUs at once with "
    "BF16 matmuls of random 8,192-square matrices for 30 seconds, copied 1 GiB of memory, and read "
    "throttling and memory errors from nvidia-smi. It then timed collectives of 1 GiB inside each "
    "node, and an all-reduce on each NIC between pairs of nodes, in up to five rounds with other "
    "partners. Bandwidths are bus bandwidths, as in nccl-tests."
)
_CPU_METHOD = (
    "The node check found no GPU. It timed small matmuls and copies on the CPUs, and collectives "
    "over Gloo."
)
_BLAME_METHOD = (
    "A part is named if it is further below the fleet's median than the fleet's own noise can "
    "explain. A NIC is named only if it was slow with every partner."
)


def write_page(assessment: Assessment, comparison: Comparison | None, path: Path) -> None:
    page = Page(f"Cluster acceptance: {assessment.name}", _subtitle(assessment))
    tone = _badge(wording.headline(assessment)).tone
    page.verdict(_headline(assessment), tone, wording.summary(assessment))
    if assessment.rows:
        page.heading("Training speed")
        rows = [
            [*wording.cells(row, assessment.min_ratio), _badge(wording.verdict_of(row))]
            for row in assessment.rows
        ]
        page.table([h[0].upper() + h[1:] for h in wording.HEADERS], rows, numbers=wording.NUMBERS)
        page.paragraph(wording.LEGEND)
        for note in dict.fromkeys(wording.row_notes(assessment)):
            page.paragraph(note)
    _add_groups(page, assessment)
    if troubles := list(wording.node_troubles(assessment)):
        page.heading("Slow or faulty nodes and racks")
        page.table(("Where", "What"), troubles)
    if exclude := wording.exclude_option(assessment):
        page.paragraph("To keep Slurm jobs off them:")
        page.code(exclude)
    if troubles := list(wording.job_troubles(assessment)):
        page.heading("Jobs that have not passed")
        page.table(("Job", "Why"), [(name, _for_a_customer(why)) for name, why in troubles])
    if warnings := list(wording.warnings(assessment)):
        page.heading("Warnings")
        page.table(("Job", "What"), [(name, _for_a_customer(what)) for name, what in warnings])
    if assessment.left_out:
        page.heading("Left out")
        left_out = [
            (short_name(e.workload), e.gpus, _for_a_customer(e.reason)) for e in assessment.left_out
        ]
        page.table(("Workload", "GPUs", "Why"), left_out, numbers=".#.")
    if assessment.nodes:
        _add_node_check(page, assessment.nodes)
    if comparison:
        _add_comparison(page, comparison)
    _add_method(page, assessment)
    page.heading("Versions")
    page.facts(assessment.versions or {"None": "No job has logged its versions."})
    _add_sources(page, assessment)
    page.save(path)
    output.say(f"Wrote {path}")


def _headline(assessment: Assessment) -> str:
    if not assessment.ok:
        return _HEADLINES[wording.headline(assessment)]
    headline = _HEADLINES["PASS"] if assessment.rows else "PASS of the node check alone"
    if any(row.changes for row in assessment.rows):
        headline += ", with changed recipes"
    if assessment.without_nodes:
        headline += f", without {output.counted(len(assessment.without_nodes), 'node')}"
    return headline


def _for_a_customer(text: str) -> str:
    """Leave out the sentences that tell an operator which command to run."""
    first, *others = re.split(r"(?<=\.) (?=[A-Z`])", text)
    kept = [sentence for sentence in others if "`perf-recipes " not in sentence]
    return " ".join([first, *kept]).replace("`", "")


def _add_groups(page: Page, assessment: Assessment) -> None:
    """List each rack or node. Of very many, those with the same verdict share a line."""
    jobs = collections.defaultdict(list)
    for row in assessment.rows:
        for outcome in row.outcomes:
            if outcome.entry.group:
                jobs[row.label, outcome.entry.group].append(outcome)
    lines = collections.defaultdict(list)
    for (label, name), outcomes in jobs.items():
        group = Row(workload=name, label=label, gpus=0, outcomes=outcomes)
        verdict = wording.verdict_of(group)
        stands_alone = len(jobs) <= _MOST_GROUPS_LISTED or verdict == "FAIL"
        lines[label, verdict, name if stands_alone else ""].append(group)
    rows = []
    for (label, verdict, name), groups in lines.items():
        nodes = [node for group in groups for run in group.outcomes for node in run.entry.nodes]
        speeds = sorted(group.speed for group in groups if group.speed)
        span = dict.fromkeys(f"{speed:,.0f}" for speed in (*speeds[:1], *speeds[-1:]))
        where = (name or output.counted(len(groups), "group"), compress_hosts(nodes))
        rows.append((*where, label, " to ".join(span) or "-", _badge(verdict)))
    if rows:
        page.heading("Each rack or node")
        rows.sort(key=lambda row: row[1])
        page.table(("Group", "Nodes", "Workload", "Speed", "Verdict"), rows, numbers="...#.")


def _badge(verdict: str) -> Badge:
    if verdict == "PASS":
        return Badge(verdict, "good")
    return Badge(verdict, "bad" if verdict.startswith("FAIL") else "doubtful")


def _subtitle(assessment: Assessment) -> str:
    configs = [outcome.config for outcome in assessment.outcomes if outcome.config]
    gpus = ", ".join(sorted({config.cluster.gpu.upper() for config in configs}))
    days = set()
    for outcome in assessment.outcomes:
        if outcome.report and outcome.report.logs:
            with contextlib.suppress(OSError):
                days.add(date.fromtimestamp(outcome.report.logs[-1].stat().st_mtime))
    parts = [f"{gpus} GPUs"] if gpus else []
    if days:
        span = " to ".join(map(str, sorted({min(days), max(days)})))
        parts.append(f"Logs dated {span}")
    return ". ".join([*parts, f"Report of {date.today()}."])


def _add_node_check(page: Page, nodes: NodeVerdict) -> None:
    page.heading("Node check")
    if nodes.summaries:
        headers = [header.capitalize() for header in wording.NODE_HEADERS]
        page.table(headers, wording.node_cells(nodes), numbers=".####")
        page.paragraph(
            "Lowest and limit are shares of the median. A part below the limit is named."
        )
    for note in nodes.notes:
        page.paragraph(_for_a_customer(note))
    for summary in nodes.summaries:
        if summary.metric in (figures.MATMUL, figures.LINK) and summary.resolution is not None:
            count, limit = len(summary.speeds), summary.median * (1 - summary.resolution)
            slow = sorted(speed for speed in summary.speeds if speed < limit)
            if not slow:  # The table says it all.
                continue
            curves = [
                Curve("measured", range(1, count + 1), sorted(summary.speeds), "line and dots"),
                Curve("too slow", range(1, len(slow) + 1), slow, "dots"),
                Curve("limit", [1, count], [limit, limit], "dashed"),
            ]
            title = f"{summary.metric.title.capitalize()}, {summary.metric.unit}"
            page.plot(Plot(title, "GPUs, from the slowest to the fastest", curves))


def _add_comparison(page: Page, comparison: Comparison) -> None:
    page.heading(f"Changes since {comparison.name}")
    if comparison.rows:
        headers = [header[0].upper() + header[1:] for header in wording.CHANGE_HEADERS]
        page.table(headers, wording.change_cells(comparison), numbers=".####.")
    for line in wording.other_changes(comparison):
        page.paragraph(line)


def _add_method(page: Page, assessment: Assessment) -> None:
    page.heading("Method")
    if assessment.rows:
        page.paragraph(
            "Each job trains one workload with Megatron Bridge. Its speed is the tokens of the "
            "measured steps over their time. Only the newest run of each job counts."
        )
        page.paragraph(
            f"A job passes if it finishes without an error, at {assessment.min_ratio:.1%} or more "
            "of the published speed for each GPU, which may have been measured at another size. "
            "Where there is only an estimate, a job fails only below its band or a floor, which is "
            "a weaker test. A row passes if all of its jobs do."
        )
        measured = [(row.label, f"{row.gpus:,}", *_how_run(row)) for row in assessment.rows]
        page.table(("Workload", "GPUs", "Layout", "Batch", "Steps"), measured, numbers=".#.##")
    if assessment.nodes:
        how = _CPU_METHOD if assessment.nodes.is_on_cpu else _NODE_METHOD
        page.paragraph(f"{how} {_BLAME_METHOD}")
    page.paragraph("This report is from perf-recipes. It is not a certification by NVIDIA.")


def _how_run(row: Row) -> tuple[str, str, str]:
    """Return a row's layout, its batch, and the steps that were measured."""
    outcome = row.outcomes[0]
    if outcome.config is None:
        return "-", "-", "-"
    measured = outcome.report.measurement if outcome.report else None
    steps = f"{measured.window[0].iteration}-{measured.window[-1].iteration}" if measured else "-"
    batch = f"{outcome.config.train.global_batch_size:,}"
    return output.describe_layout(outcome.config), batch, steps


def _add_sources(page: Page, assessment: Assessment) -> None:
    sizes = collections.defaultdict(list)
    for row in assessment.rows:
        if reference := wording.reference_of(row):
            sizes[row.label, reference].append(str(row.gpus))
    sources = [(f"{label} on {', '.join(gpus)}", text) for (label, text), gpus in sizes.items()]
    for summary in assessment.nodes.summaries if assessment.nodes else ():
        if figure := summary.published:
            metric = summary.metric
            text = (
                f"{with_unit(figure.value, metric)}, from {figure.source}. It was measured under "
                f"better conditions, so the median must reach {metric.least_share:.0%} of it"
            )
            sources.append((metric.title, text))
    if sources:
        page.heading("Sources")
        page.table(("For", "Reference"), sources)
