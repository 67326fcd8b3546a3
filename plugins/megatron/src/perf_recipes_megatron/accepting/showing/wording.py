"""The cells and sentences that the terminal and the page share."""

import collections
from collections.abc import Iterator

from perf_recipes_cli import output
from perf_recipes_megatron.accepting.assessment import Assessment
from perf_recipes_megatron.accepting.comparison import Comparison
from perf_recipes_megatron.accepting.folder import EVERY_TEST, LeftOut
from perf_recipes_megatron.accepting.groups import BadGroup
from perf_recipes_megatron.accepting.hosts import compress_hosts, is_host_name
from perf_recipes_megatron.accepting.node_check.verdict import NodeVerdict, with_unit
from perf_recipes_megatron.accepting.outcomes import Outcome, State
from perf_recipes_megatron.accepting.rows import Row
from perf_recipes_megatron.reporting.facts import percent_beside
from perf_recipes_megatron.reporting.signs import ENDINGS

HEADERS = ("workload", "GPUs", "runs", "speed", "spread", "share", "scaling", "verdict")
NUMBERS = ".######."
NODE_HEADERS = ("test", "median", "lowest", "published", "limit")
CHANGE_HEADERS = ("workload", "GPUs", "before", "now", "change", "verdict")
LEGEND = (
    "Speed is in tokens/s a GPU, as the mean of the runs that finished. Spread is from the slowest "
    "run to the fastest. Share is of the published speed or, with ~, of an estimate. Scaling is "
    "against the workload's smallest size."
)
_VERDICTS: dict[State, str] = {"passed": "PASS", "failed": "FAIL", "slow": "FAIL"}
_COUNTED: dict[State, str] = {
    "failed": "failed",
    "slow": "too slow",
    "unfinished": "unfinished",
    "not run": "not run",
    "queued": "queued",
    "unjudged": "unjudged",
}
_MOST_SETTINGS_NAMED = 4
_MOST_GROUPS_NAMED = 3


def headline(assessment: Assessment) -> str:
    if assessment.ok:
        return "PASS"
    return "FAIL" if assessment.has_failure else "INCOMPLETE"


def summary(assessment: Assessment) -> str:
    sentences = []
    if outcomes := assessment.outcomes:
        counts = collections.Counter(outcome.state for outcome in outcomes)
        others = [f"{counts[state]} {words}" for state, words in _COUNTED.items() if counts[state]]
        passed = f"{counts['passed']} of {output.counted(len(outcomes), 'job')} passed"
        sentences.append(f"{passed}{'; ' if others else ''}{', '.join(others)}.")
        slow = [group for group in assessment.bad_groups if group.is_slow]
        if 0 < len(slow) <= _MOST_GROUPS_NAMED:
            sentences.append(f"Slower than the others: {', '.join(map(_group_name, slow))}.")
        if estimated := sum(map(_passed_on_an_estimate, outcomes)):
            sentences.append(f"For {estimated} of those that passed, there is only an estimate.")
        if floors := _floor_gpus(assessment):
            sentences.append(
                f"These GPUs are no slower than {floors}s in any respect, so the speeds that are "
                "published for those are a floor."
            )
        if retried := sum(map(_awaits_a_retry, outcomes)):
            sentences.append(
                f"{output.counted(retried, 'job')} will run again; until then the last run counts."
            )
        if warned := sum(bool(outcome.warnings) for outcome in outcomes):
            sentences.append(f"There are warnings about {output.counted(warned, 'job')}.")
        if repeated := sum(outcome.starts > 1 for outcome in outcomes):
            sentences.append(f"{output.counted(repeated, 'job')} had to be started again.")
    else:
        sentences.append("No training was run.")
    if changes := list(dict.fromkeys(c for row in assessment.rows for c in row.changes)):
        sentences.append(f"The recipes were changed: {', '.join(changes)}.")
    if assessment.without_nodes:
        hosts = compress_hosts(assessment.without_nodes)
        sentences.append(f"The verdict does not cover {hosts}, which the suite runs without.")
    if failed := sum(outcome.state in ("failed", "slow") for outcome in assessment.replaced):
        sentences.append(f"Not counted: {output.counted(failed, 'failed job')} on earlier nodes.")
    if sizes := [entry for entry in assessment.left_out if entry.workload != EVERY_TEST]:
        sentences.append(f"Left out: {output.counted(len(sizes), 'workload size')}.")
    sentences.append(node_summary(assessment))
    return " ".join(sentences)


def node_summary(assessment: Assessment) -> str:
    if not assessment.has_node_check:
        return "There was no node check."
    if (nodes := assessment.nodes) is None:
        return (
            f"The node check {'is queued' if assessment.is_node_check_queued else 'has not run'}."
        )
    where = output.counted(nodes.num_nodes, "node") + (", on CPUs" if nodes.is_on_cpu else "")
    if nodes.bad_hosts:
        found = f"names {output.counted(len(nodes.bad_hosts), 'bad node')}"
    elif nodes.findings:
        found = "found a fault, but no one node to blame"
    else:
        found = "found no fault" if nodes.is_complete else "has found no fault so far"
    unfinished = "" if nodes.is_complete else " It is still running, or was cut short."
    outdated = " It has yet to test the other nodes." if assessment.is_node_check_outdated else ""
    queued = " It is queued to run again." if assessment.is_node_check_queued else ""
    return f"The node check ({where}) {found}.{unfinished}{outdated}{queued}"


def verdict_of(row: Row) -> str:
    verdict = _VERDICTS.get(row.state, row.state)
    worst = [outcome for outcome in row.outcomes if outcome.state == row.state]
    return f"{verdict}, retry queued" if all(map(_awaits_a_retry, worst)) else verdict


def cells(row: Row, min_ratio: float) -> list[str]:
    """Return all but the verdict."""
    is_estimated = row.reference is not None and row.reference.kind == "estimated"
    return [
        f"{row.label} (changed)" if row.changes else row.label,
        f"{row.gpus:,}",
        f"{len(row.speeds)}/{len(row.outcomes)}",
        _speed(row),
        _percent(row.spread),
        ("~" if is_estimated else "")
        + (percent_beside(row.ratio, min_ratio) if row.ratio else "-"),
        _percent(row.scaling),
    ]


def reference_of(row: Row) -> str | None:
    if (reference := row.reference) is None:
        return None
    speed = f"{reference.tokens_per_second_per_gpu:,.0f} tokens/s a GPU"
    if reference.published:
        source = output.describe_source(reference.published)
        return f"{speed}, measured on {reference.num_gpus} GPUs: {source}"
    band = reference.band
    within = f", with a band of {band[0]:,.0f} to {band[1]:,.0f}" if band else ""
    estimate = f"An estimate, not a measurement: {speed}{within}"
    if floor := row.floor:
        return (
            f"{estimate}. The floor is {floor.speed:,.0f}, measured on {floor.num_gpus} "
            f"{floor.gpu.upper()} GPUs: {output.describe_source(floor.published)}"
        )
    return estimate


def row_notes(assessment: Assessment) -> Iterator[str]:
    """Yield what was changed in each workload, its share of a floor, and its estimate's caveat."""
    for row in assessment.rows:
        if row.caveat:
            yield row.caveat
        if row.changes:
            yield f"{row.label} differs from its recipe: {', '.join(row.changes)}."
        if row.floor and row.speed:
            share = percent_beside(row.speed / row.floor.speed, assessment.min_ratio)
            gpu = row.floor.gpu.upper()
            yield f"{row.label} on {row.gpus} GPUs has {share} of the {gpu}'s published speed."


def warnings(assessment: Assessment) -> Iterator[tuple[str, str]]:
    """Yield the jobs of a row that have a kind of warning, and the first one's message."""
    for row in assessment.rows:
        by_code = collections.defaultdict(list)
        for outcome in row.outcomes:
            for problem in outcome.warnings:
                by_code[problem.code].append((outcome.entry.name, problem.message))
        for code, ((name, message), *others) in by_code.items():
            yield f"{name} and {len(others)} more" if others else name, f"{code}: {message}"


def job_troubles(assessment: Assessment) -> Iterator[tuple[str, str]]:
    """Yield the name of each job that has not passed, and the reason."""
    bad_hosts = assessment.bad_hosts
    for outcome in assessment.outcomes:
        if outcome.reason:
            named = compress_hosts(bad_hosts.intersection(outcome.hosts))
            on_bad_nodes = f" It ran on {named}, which the node check names." if named else ""
            retry = (
                f" A retry is queued as job {outcome.awaited_job}." if outcome.awaited_job else ""
            )
            yield outcome.entry.name, _with_full_stop(outcome.reason) + on_bad_nodes + retry


def node_troubles(assessment: Assessment) -> Iterator[tuple[str, str]]:
    """Yield each bad node or rack, and what is wrong with it."""
    for finding in assessment.nodes.findings if assessment.nodes else ():
        yield finding.host or "no one node", _with_full_stop(finding.message)
    for outcome in assessment.outcomes:
        if outcome.report and outcome.blamed_hosts:
            cause = ENDINGS[str(outcome.report.attempts[-1].ending)].message
            yield compress_hosts(outcome.blamed_hosts), f"{cause}, in {outcome.entry.name}."
    for group in assessment.bad_groups:
        yield _group_name(group), f"{group.message}."


def _group_name(group: BadGroup) -> str:
    is_a_node = group.nodes == [group.name]
    return group.name if is_a_node else f"{group.name} ({compress_hosts(group.nodes)})"


def exclude_option(assessment: Assessment) -> str | None:
    """The names come from logs, and the result goes into a shell."""
    hosts = [host for host in assessment.excluded if is_host_name(host)]
    return f"--exclude={compress_hosts(hosts)}" if hosts else None


def node_cells(nodes: NodeVerdict) -> Iterator[list[str]]:
    for one in nodes.summaries:
        yield [
            one.metric.title,
            with_unit(one.median, one.metric),
            f"{min(one.speeds) / one.median:.0%}",
            with_unit(one.published.value, one.metric) if one.published else "-",
            "cannot tell" if one.resolution is None else f"{1 - one.resolution:.0%}",
        ]


def left_out_line(entry: LeftOut) -> str:
    return f"{entry.workload} on {entry.gpus} GPUs: {_with_full_stop(entry.reason)}"


def change_cells(comparison: Comparison) -> Iterator[list[str]]:
    for change in comparison.rows:
        before, now = (verdict_of(row) if row else "absent" for row in change)
        yield [
            change.row.label,
            f"{change.row.gpus:,}",
            _speed(change.before),
            _speed(change.now),
            "-" if change.change is None else f"{change.change:+.1%}",
            now if before == now else f"{before} -> {now}",
        ]


def other_changes(comparison: Comparison) -> Iterator[str]:
    for name, (old, new) in comparison.versions.items():
        yield f"{name}: {old or 'not logged'} -> {new or 'not logged'}"
    if not comparison.versions:
        yield "No version that was logged has changed."
    for change in comparison.rows:
        if keys := change.settings:
            unnamed = len(keys) - _MOST_SETTINGS_NAMED
            named = ", ".join(keys[:_MOST_SETTINGS_NAMED])
            more = f" and {unnamed} more" if unnamed > 0 else ""
            yield f"{change.row.label} on {change.row.gpus} GPUs differs in {named}{more}."
    if comparison.node_speeds:
        changes = (f"{title} {change:+.1%}" for title, change in comparison.node_speeds.items())
        yield f"The node check's medians: {', '.join(changes)}."
    if comparison.newly_bad:
        yield f"Newly named as bad: {compress_hosts(comparison.newly_bad)}"
    if comparison.no_longer_named:
        yield f"No longer named as bad: {compress_hosts(comparison.no_longer_named)}"


def _passed_on_an_estimate(outcome: Outcome) -> bool:
    reference = outcome.report.reference if outcome.report else None
    is_estimated = reference is not None and reference.kind == "estimated"
    return outcome.state == "passed" and is_estimated and not outcome.floor


def _awaits_a_retry(outcome: Outcome) -> bool:
    return bool(outcome.awaited_job) and outcome.state not in ("queued", "passed")


def _floor_gpus(assessment: Assessment) -> str:
    return "s or ".join(sorted({row.floor.gpu.upper() for row in assessment.rows if row.floor}))


def _with_full_stop(text: str) -> str:
    return text if text.endswith((".", '"')) else f"{text}."


def _speed(row: Row | None) -> str:
    return f"{row.speed:,.0f}" if row and row.speed else "-"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
