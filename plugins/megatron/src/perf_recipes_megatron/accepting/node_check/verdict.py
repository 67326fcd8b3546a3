"""What the node check has found."""

import attrs

from perf_recipes_megatron.accepting.node_check.figures import Figure, Metric


@attrs.frozen
class Finding:
    """Something that is wrong."""

    code: str
    host: str | None
    """The node that is to blame. None if that is no one node, or the results cannot tell which."""
    message: str


@attrs.frozen(kw_only=True)
class Summary:
    """One measurement over the whole fleet."""

    metric: Metric
    speeds: list[float]
    median: float
    resolution: float | None
    """The shortfall from the median at which one GPU, node or NIC is named, if any can be."""
    published: Figure | None


@attrs.frozen(kw_only=True)
class NodeVerdict:
    num_nodes: int
    is_complete: bool
    """Whether every node that stayed alive has been through every test."""
    is_on_cpu: bool = False
    findings: list[Finding] = attrs.Factory(list)
    notes: list[str] = attrs.Factory(list)
    """What the check could not tell, and other things that do not fail it."""
    summaries: list[Summary] = attrs.Factory(list)
    versions: dict[str, set[str]] = attrs.Factory(dict)

    @property
    def ok(self) -> bool:
        return self.is_complete and not self.findings

    @property
    def bad_hosts(self) -> set[str]:
        return {finding.host for finding in self.findings if finding.host}


def with_unit(speed: float, metric: Metric) -> str:
    return f"{speed:,.0f} {metric.unit}" if speed >= 100 else f"{speed:.3g} {metric.unit}"


def numbered(noun: str, numbers: list[int]) -> str:
    """Return "GPU 3", or "GPUs 3, 5"."""
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(map(str, sorted(numbers)))}"
