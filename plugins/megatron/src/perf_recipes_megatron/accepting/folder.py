"""A suite's folder: a job folder for each run, and the list of them."""

import json
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import attrs

from perf_recipes import Count, RecipeError, convert, to_json, write_whole

SUITE_FILE = "suite.json"
NODE_CHECK_FOLDER = "node-check"
DEFAULT_MIN_RATIO = 0.95
"""What NVIDIA's Exemplar validation asks for."""
EVERY_TEST = "every test"
"""The workload that is left out on excluded nodes."""
_FORMAT_VERSION = 1

_Record = TypeVar("_Record")


@attrs.frozen(kw_only=True)
class Selection:
    """What the user has asked `accept` to run. The fields hold the options of the same names."""

    sources: list[str] = attrs.Factory(list)
    """Recipes' names, and the absolute paths of config files."""
    overrides: list[str] = attrs.Factory(list)
    suites: list[str] = attrs.Factory(list)
    gpu: str | None = None
    engine: str | None = None
    sizes: list[Count] = attrs.Factory(list)
    repeats: Count = 1
    nodes: list[str] = attrs.Factory(list)
    each: Literal["rack", "node"] | None = None
    rack_size: Count | None = None
    node_check: Literal["first", "only", "skip"] = "first"
    min_ratio: float = DEFAULT_MIN_RATIO


@attrs.frozen(kw_only=True)
class Entry:
    """One job of a suite."""

    name: str
    """The name of its folder."""
    workload: str
    gpus: Count
    group: str | None = None
    """With `--each`: the rack or the node that it tests."""
    nodes: list[str] = attrs.Factory(list)
    is_replaced: bool = False
    """Whether the suite has gone on with other nodes, so that this job does not count."""

    @property
    def repeat(self) -> str:
        return self.name.rpartition(".")[2]


@attrs.frozen(kw_only=True)
class LeftOut:
    workload: str
    gpus: Count
    reason: str


class SuiteList(NamedTuple):
    """The contents of suite.json."""

    selection: Selection
    """The latest. The folder also keeps the jobs of earlier ones."""
    jobs: list[Entry]
    left_out: list[LeftOut]
    has_node_check: bool
    node_check: Entry | None
    """The nodes that the check was last asked to test."""
    without_nodes: list[str]
    """The nodes that the verdict does not cover, such as those that are excluded."""
    site_options: dict[str, Any]
    """Those that were last typed, by their names in a profile."""


def is_suite(folder: Path) -> bool:
    return (folder / SUITE_FILE).is_file()


def write_suite(folder: Path, suite: SuiteList) -> None:
    data = {
        "suite_version": _FORMAT_VERSION,
        "selection": attrs.asdict(suite.selection),
        "has_node_check": suite.has_node_check,
        "node_check": suite.node_check and attrs.asdict(suite.node_check),
        "without_nodes": suite.without_nodes,
        "site_options": suite.site_options,
        "jobs": [attrs.asdict(entry) for entry in suite.jobs],
        "left_out": [attrs.asdict(entry) for entry in suite.left_out],
    }
    write_whole(folder / SUITE_FILE, to_json(data).encode())


def read_suite(folder: Path) -> SuiteList:
    path = folder / SUITE_FILE
    try:
        data = json.loads(path.read_bytes())  # It can be larger than a config file may be.
        if not isinstance(data, dict) or "suite_version" not in data:
            raise RecipeError("it is no list of a suite's jobs, as `accept` writes one")
        if convert("suite_version", int, data["suite_version"]) > _FORMAT_VERSION:
            raise RecipeError("its format is too new; upgrade perf-recipes")
        check = data.get("node_check")
        suite = SuiteList(
            node_check=None if check is None else read_fields(Entry, check),
            without_nodes=convert("without_nodes", list[str], data.get("without_nodes", [])),
            site_options=convert("site_options", dict[str, Any], data.get("site_options", {})),
            selection=read_fields(Selection, data.get("selection")),
            jobs=[read_fields(Entry, entry) for entry in _list(data, "jobs")],
            left_out=[read_fields(LeftOut, entry) for entry in _list(data, "left_out")],
            has_node_check=convert("has_node_check", bool, data.get("has_node_check")),
        )
        for entry in suite.jobs:
            if Path(entry.name).name != entry.name or entry.name in ("", ".."):
                raise RecipeError(f"{entry.name!r} is no name of a folder beside it")
    except (RecipeError, ValueError, RecursionError) as error:
        raise RecipeError(f"{path}: {error}") from None
    return suite


def read_fields(kind: type[_Record], data: object) -> _Record:
    """Make an attrs record from plain data, and refuse a value of the wrong type."""
    if not isinstance(data, dict):
        raise RecipeError(f"expected a mapping, not {data!r}")
    fields: Any = attrs.fields(kind)  # type: ignore[arg-type]
    needed = [f for f in fields if f.name in data or f.default is attrs.NOTHING]
    return kind(**{f.name: convert(f.name, f.type, data.get(f.name)) for f in needed})


def _list(data: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(entries := data.get(key), list):
        raise RecipeError(f"{key} must be a list")
    return entries
