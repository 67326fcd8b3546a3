"""Registers the built-in speed switches, through the hook that any plugin uses."""

from perf_recipes import hookimpl
from perf_recipes_preflight.switches import communication, compute, experts, graphs
from perf_recipes_preflight.switches.record import Switch


@hookimpl
def perf_recipes_switches() -> list[Switch]:
    return [*graphs.SWITCHES, *experts.SWITCHES, *compute.SWITCHES, *communication.SWITCHES]
