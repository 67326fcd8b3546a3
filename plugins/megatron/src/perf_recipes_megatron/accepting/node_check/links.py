"""Telling a bad NIC from its innocent partners.

A link is as slow as its slower end. So a NIC is as good as its best link, and is to blame only if
all of its links are slow, and some partner has shown on another link that it is not the cause.
"""

import collections
import statistics
from collections.abc import Iterator

from perf_recipes_megatron.accepting.hosts import compress_hosts
from perf_recipes_megatron.accepting.node_check.figures import LINK, Figure
from perf_recipes_megatron.accepting.node_check.results import Link, Place, Results
from perf_recipes_megatron.accepting.node_check.verdict import Finding, Summary, numbered, with_unit
from perf_recipes_megatron.accepting.outliers import norm_of

_FEWEST_PARTNERS = 2
_SLOW_ROUTE = 0.6
"""A link below this share of what both of its NICs reach elsewhere is held back between them."""
_FEWEST_SLOW_ROUTES = 3
_ALIKE = 1.3


def judge_links(
    results: Results, published: Figure | None, least_shortfall: float
) -> tuple[list[Finding], Summary | None]:
    # A node that died has a finding of its own, and its links say nothing about its partners.
    links = {
        link: speed
        for link, speed in results.links.items()
        if speed or results.absent.isdisjoint((link.one.node, link.other.node))
    }
    best: dict[Place, float] = collections.defaultdict(float)
    partners: dict[Place, set[Place]] = collections.defaultdict(set)
    for link, speed in links.items():
        for end, partner in ((link.one, link.other), (link.other, link.one)):
            best[end] = max(best[end], speed)
            partners[end].add(partner)
    working = [speed for speed in best.values() if speed]
    if not working:
        return list(_failed_links(results, list(links))), None

    norm = norm_of(working, least_shortfall)
    suspects = {nic for nic, speed in best.items() if speed < norm.limit}
    # Where links across switches are slower, a NIC may only have lacked a near partner.
    healthy = [speed for link, speed in links.items() if speed and not _touches(link, suspects)]
    typical = statistics.median_low(healthy) if healthy else norm.median
    limit = min(norm.limit, typical * (1 - least_shortfall))
    suspects = {nic for nic in suspects if best[nic] < limit}
    guilty = {
        nic
        for nic in suspects
        if len(partners[nic]) >= _FEWEST_PARTNERS and partners[nic] - suspects
    }
    slow_routes = {
        link: speed
        for link, speed in links.items()
        if 0 < speed < _SLOW_ROUTE * min(best[link.one], best[link.other])
    }
    of_the_fabric = []
    if len(slow_routes) >= max(_FEWEST_SLOW_ROUTES, len(links) / 100):
        route_speed = statistics.median(slow_routes.values())
        of_the_fabric.append(_slow_fabric(results, slow_routes, route_speed))
        # A NIC at about that speed may have had nothing but such routes.
        guilty = {nic for nic in guilty if not 1 / _ALIKE < best[nic] / route_speed < _ALIKE}
    failed = [link for link, speed in links.items() if not speed and not _touches(link, suspects)]
    findings = [
        *of_the_fabric,
        *_bad_nics(results, {nic: best[nic] for nic in guilty}, typical),
        *_unresolved(results, {nic: best[nic] for nic in suspects - guilty}, typical),
        *_failed_links(results, failed),
    ]
    can_blame = any(len(others) >= _FEWEST_PARTNERS for others in partners.values())
    summary = Summary(
        metric=LINK,
        speeds=working,
        median=typical,
        resolution=1 - limit / typical if can_blame else None,
        published=published,
    )
    return findings, summary


def _touches(link: Link, nics: set[Place]) -> bool:
    return link.one in nics or link.other in nics


def _bad_nics(results: Results, best: dict[Place, float], typical: float) -> Iterator[Finding]:
    for node in sorted({nic.node for nic in best}):
        own = {nic.gpu: speed for nic, speed in best.items() if nic.node == node}
        message = (
            f"the network of {numbered('GPU', list(own))} {_how_slow(max(own.values()), typical)} "
            "with every partner"
        )
        yield Finding("slow-nic", results.name(node), message)


def _unresolved(results: Results, best: dict[Place, float], typical: float) -> Iterator[Finding]:
    for rail in sorted({nic.gpu for nic in best}):
        own = {results.name(nic.node): speed for nic, speed in best.items() if nic.gpu == rail}
        message = (
            f"the network of GPU {rail} {_how_slow(max(own.values()), typical)} on "
            f"{compress_hosts(own)}. The check cannot tell which node is the cause, or whether a "
            "switch is: they had too few healthy partners"
        )
        yield Finding("slow-link", None, message)


def _slow_fabric(results: Results, routes: dict[Link, float], speed: float) -> Finding:
    first = min(routes)
    message = (
        f"{len(routes)} of {len(results.links)} links reached only about {with_unit(speed, LINK)}, "
        "between NICs that were each fast with another partner, so suspect a switch or an uplink. "
        f"One was between {results.name(first.one.node)} and {results.name(first.other.node)}"
    )
    return Finding("slow-fabric", None, message)


def _failed_links(results: Results, failed: list[Link]) -> Iterator[Finding]:
    if failed:
        first = min(failed)
        message = (
            f"{len(failed)} of {len(results.links)} tests between nodes failed, and the check "
            f"cannot tell which node is the cause. The first was on GPU {first.one.gpu} of "
            f"{results.name(first.one.node)} and {results.name(first.other.node)}: "
            f"{results.link_errors[first]}"
        )
        yield Finding("failed-link", None, message)


def _how_slow(speed: float, typical: float) -> str:
    if not speed:
        return "failed"
    return f"reached at most {with_unit(speed, LINK)} ({speed / typical:.0%} of the median)"
