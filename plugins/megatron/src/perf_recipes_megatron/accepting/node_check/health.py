"""The faults that need no comparison: nodes that died, tests that failed, throttling and errors."""

import collections
from collections.abc import Iterator

from perf_recipes_megatron.accepting.hosts import compress_hosts
from perf_recipes_megatron.accepting.node_check.results import Place, Results, Settings
from perf_recipes_megatron.accepting.node_check.verdict import Finding, numbered

# The other bits are normal. Under this load, so is the power cap.
_SLOWDOWNS = {
    0x08: "a hardware slowdown",
    0x20: "heat, in software",
    0x40: "heat, in hardware",
    0x80: "the power brake",
}
_ERROR_COUNTS = {
    "uncorrected_ecc_errors": "uncorrected ECC errors",
    "row_remapping_pending": "memory rows that wait to be remapped",
    "row_remapping_failed": "memory rows that could not be remapped",
}


def lost_nodes(results: Results, settings: Settings) -> Iterator[Finding]:
    """The first node calls the roll, so its own silence shows only in the others' logs."""
    is_cut_off = 2 * len(results.lost) >= settings.num_nodes
    for node in sorted(results.absent):
        if not (is_cut_off and node in results.lost):
            has_started = any(place.node == node for place in results.started)
            what = "died, hung or lost its network" if has_started else "never started the check"
            # Without its name, there is nothing to exclude.
            host = results.hosts.get(node)
            yield Finding("no-answer", host, what if host else f"node {node} of the job {what}")
    if is_cut_off and Place(0, 0) not in results.ended:
        message = "died or hung. As the job's first node, it stopped the tests between the others"
        host = results.hosts.get(0)
        yield Finding("no-answer", host, message if host else f"node 0 {message}")
    elif is_cut_off:
        others = compress_hosts(map(results.name, results.lost))
        message = f"{others} could not reach {results.name(0)}; the check cannot tell whose fault"
        yield Finding("unreachable", None, f"{message} that is")


def failed_tests(results: Results, settings: Settings) -> Iterator[Finding]:
    failures = {}
    for node, error in results.node_errors.items():
        if node not in results.absent:
            failures[node] = f"the collectives among its GPUs failed: {error}"
    if "cuda" in results.devices.values():
        for place, device in results.devices.items():
            if device != "cuda":
                failures[place.node] = "PyTorch finds no GPU on it"
    for place, error in sorted(results.gpu_errors.items(), reverse=True):
        failures[place.node] = f"GPU {place.gpu} failed: {error}"

    if len(failures) == settings.num_nodes > 1:
        message = "a test failed on every node, so suspect the container or the settings"
        yield Finding("failed-test", None, f"{message}. On {results.name(0)}, {failures.get(0)}")
        return
    for node, message in sorted(failures.items()):
        yield Finding("failed-test", results.name(node), message)


def unhealthy_gpus(results: Results) -> Iterator[Finding]:
    gpus = collections.defaultdict(list)
    for place, mask in results.clock_events.items():
        if reasons := [reason for bit, reason in _SLOWDOWNS.items() if mask & bit]:
            gpus[place.node, "throttled", f"throttled by {' and '.join(reasons)}"].append(place.gpu)
    for place, counts in results.error_counts.items():
        for name, meaning in _ERROR_COUNTS.items():
            if counts.get(name):
                gpus[place.node, "memory-errors", meaning].append(place.gpu)
    for (node, code, what), numbers in sorted(gpus.items()):
        yield Finding(code, results.name(node), f"{numbered('GPU', numbers)}: {what}")
