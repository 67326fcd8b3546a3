"""Which jobs a suite lists after another `accept`, and which of them its verdict counts."""

import collections

from perf_recipes_megatron.accepting.folder import EVERY_TEST, Entry, LeftOut, Selection
from perf_recipes_megatron.accepting.hosts import expand_hosts
from perf_recipes_megatron.accepting.planning import Plan


def is_replaced(entry: Entry, plan: Plan, *, has_passed: bool) -> bool:
    """Whether an earlier job that is not in the plan no longer counts, as the nodes have changed.

    Asking for fewer jobs replaces none, so that cannot hide a failure.
    """
    gone = set(entry.nodes) - plan.nodes
    if entry.group and gone == set(entry.nodes):
        return True
    if has_passed:
        return False
    if entry.group:
        is_planned = any(is_same_run(entry, planned.entry) for planned in plan.jobs)
        return is_planned or entry.is_replaced
    has_no_room = any((e.workload, e.gpus) == (entry.workload, entry.gpus) for e in plan.left_out)
    return bool(gone) and (has_no_room or entry.is_replaced)


def is_same_run(one: Entry, other: Entry) -> bool:
    """Whether two jobs are the same repeat of the same workload, on whichever nodes."""
    return (one.workload, one.repeat) == (other.workload, other.repeat)


def without_covered_jobs(plan: Plan, passed: list[Entry]) -> Plan:
    """A rack that has passed need not run again because it has lost a node."""
    earlier = collections.defaultdict(list)
    for entry in passed:
        for node in entry.nodes:
            earlier[node].append(entry)

    def is_covered(entry: Entry) -> bool:
        return bool(entry.group) and any(
            is_same_run(entry, other) and set(entry.nodes) < set(other.nodes)
            for other in earlier.get(entry.nodes[0], ())
        )

    names = {entry.name for entry in passed}
    jobs = [job for job in plan.jobs if job.entry.name in names or not is_covered(job.entry)]
    return plan._replace(jobs=jobs)


def nodes_not_covered(jobs: list[Entry], selection: Selection, plan: Plan) -> list[str]:
    """Return those that are excluded or taken out, or whose rack is too small for its workload."""
    if not selection.nodes:
        return []
    listed = {node for text in selection.nodes for node in expand_hosts(text)}
    used = {node for entry in jobs for node in entry.nodes}
    tested = {
        node for entry in jobs if entry.group and not entry.is_replaced for node in entry.nodes
    }
    covered = plan.nodes & tested if tested else plan.nodes
    return sorted((listed | used) - covered)


def left_out_of(jobs: list[Entry], earlier: list[LeftOut], plan: Plan) -> list[LeftOut]:
    """What was left out earlier stays listed for as long as other jobs of its size do."""
    counted = [entry for entry in jobs if not entry.is_replaced]
    sizes = {entry.gpus for entry in counted if not entry.group}
    before = [e for e in earlier if e.gpus in sizes and e.workload != EVERY_TEST]
    reasons = {(entry.workload, entry.gpus): entry for entry in before}
    present = {(entry.workload, entry.gpus) for entry in counted if not entry.group}
    for entry in plan.left_out:
        reasons.pop((entry.workload, entry.gpus), None)
    return [e for e in (*reasons.values(), *plan.left_out) if (e.workload, e.gpus) not in present]
