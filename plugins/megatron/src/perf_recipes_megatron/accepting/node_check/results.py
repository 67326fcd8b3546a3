"""Reading the node check's settings, and the results in its log."""

import contextlib
import gzip
import json
import math
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from perf_recipes import Count, RecipeError, read_mapping
from perf_recipes_megatron.accepting.folder import read_fields
from perf_recipes_megatron.accepting.hosts import expand_hosts
from perf_recipes_megatron.accepting.node_check import figures

SETTINGS_FILE = "node_check.json"
_MARK = "node-check: "


@attrs.frozen(kw_only=True)
class Settings:
    """The contents of node_check.json, which the check and its judge both read."""

    gpu: str
    num_nodes: Count
    gpus_per_node: Count
    is_usual_node: bool
    nic_gbit_per_second: float
    nodes: list[str] = attrs.Factory(list)
    """Those that the job asks for. Empty if the scheduler chooses."""
    environment: dict[str, str] = attrs.Factory(dict)
    start_seconds: float = 600
    """How long to wait for a node to start its container."""
    test_seconds: float = 180
    """How long one test may take before it counts as hung."""


class Place(NamedTuple):
    """A GPU, and the NIC next to it."""

    node: int
    gpu: int


class Link(NamedTuple):
    round: int
    one: Place
    other: Place


@attrs.define
class Results:
    """What a check has logged. Nodes go by their number in the job."""

    hosts: dict[int, str] = attrs.Factory(dict)
    devices: dict[Place, str] = attrs.Factory(dict)
    speeds: dict[figures.Metric, dict[Place, float]] = attrs.Factory(dict)
    clock_events: dict[Place, int] = attrs.Factory(dict)
    error_counts: dict[Place, dict[str, int]] = attrs.Factory(dict)
    versions: dict[Place, dict[str, str]] = attrs.Factory(dict)
    gpu_errors: dict[Place, str] = attrs.Factory(dict)
    node_errors: dict[int, str] = attrs.Factory(dict)
    links: dict[Link, float] = attrs.Factory(dict)
    """In GB/s. A link that failed has 0."""
    link_errors: dict[Link, str] = attrs.Factory(dict)
    absent: set[int] = attrs.Factory(set)
    """The nodes that stopped answering the first node."""
    lost: set[int] = attrs.Factory(set)
    """The nodes that the first node stopped answering."""
    started: set[Place] = attrs.Factory(set)
    ended: set[Place] = attrs.Factory(set)

    def name(self, node: int) -> str:
        return self.hosts.get(node, f"node {node}")


def is_node_check(folder: Path) -> bool:
    return (folder / SETTINGS_FILE).is_file()


def read_settings(folder: Path) -> Settings:
    data = read_mapping(path := folder / SETTINGS_FILE)
    try:
        return read_fields(Settings, data)
    except RecipeError as error:
        raise RecipeError(f"{path}: {error}") from None


def read_results(logs: Iterable[Path]) -> Results:
    results = Results()
    for record in _records(logs):
        with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError, OverflowError):
            place = Place(int(record["node"]), int(record["gpu"]))
            if record["event"] == "start" and place in results.started:
                results = Results()  # A job that is queued again adds to its log.
            _add(results, place, record)
    return results


def _records(logs: Iterable[Path]) -> Iterator[Any]:
    for log in logs:
        opener = gzip.open if log.suffix == ".gz" else open
        with (
            opener(log, "rt", encoding="utf-8", errors="replace") as lines,
            contextlib.suppress(EOFError, zlib.error),  # The archive was cut short.
        ):
            for line in lines:
                if _MARK in line:
                    with contextlib.suppress(ValueError):  # The line was cut short.
                        yield json.loads(line.rpartition(_MARK)[2])


def _add(results: Results, place: Place, record: dict[str, Any]) -> None:
    match record["event"]:
        case "start":
            results.started.add(place)
            results.hosts[place.node] = str(record["host"])
            with contextlib.suppress(RecipeError):
                listed = expand_hosts(record.get("hosts", ""))
                results.hosts = dict(enumerate(listed)) | results.hosts
        case "gpu" if "error" in record:
            results.gpu_errors[place] = str(record["error"])
        case "gpu":
            _add_gpu(results, place, record)
        case "node" if "error" in record:
            results.node_errors.setdefault(place.node, str(record["error"]))
        case "node":
            _add_speeds(results, place, record, (figures.ALL_REDUCE, figures.ALL_TO_ALL))
        case "link":
            _add_link(results, place, record)
        case "absent":
            results.absent.add(int(record["absent"]))
        case "lost":
            results.lost.add(place.node)
        case "end":
            results.ended.add(place)


def _add_gpu(results: Results, place: Place, record: dict[str, Any]) -> None:
    _add_speeds(results, place, record, (figures.MATMUL, figures.MEMORY))
    results.devices[place] = str(record["device"])
    results.versions[place] = {name: str(text) for name, text in record["versions"].items()}
    if record.get("clock_events") is not None:
        results.clock_events[place] = int(record["clock_events"])
    if counts := record.get("error_counts"):
        results.error_counts[place] = {name: int(count) for name, count in counts.items()}


def _add_speeds(
    results: Results, place: Place, record: dict[str, Any], metrics: Iterable[figures.Metric]
) -> None:
    for metric in metrics:
        speed = _speed(record[metric.key])
        results.speeds.setdefault(metric, {})[place] = speed


def _add_link(results: Results, place: Place, record: dict[str, Any]) -> None:
    """Both ends log a link. The slower reading counts."""
    link = Link(int(record["round"]), *sorted((place, Place(int(record["partner"]), place.gpu))))
    speed = 0.0 if "error" in record else _speed(record[figures.LINK.key])
    results.links[link] = min(speed, results.links.get(link, speed))
    if "error" in record:
        results.link_errors.setdefault(link, str(record["error"]))


def _speed(value: Any) -> float:
    if not 0 < float(value) < math.inf:
        raise ValueError(value)
    return float(value)
