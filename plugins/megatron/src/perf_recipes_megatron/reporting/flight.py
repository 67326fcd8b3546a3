"""Which rank hung, by the dumps of PyTorch's flight recorder."""

import io
import pickle
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from perf_recipes import ConfigContainer
from perf_recipes_megatron.reporting.quotes import Hosts

_DUMP_NAME = re.compile(r".*?(\d{1,9})", re.ASCII)
_LARGEST_DUMP_BYTES = 2**24
_MOST_RANKS_LISTED = 8
_WHOLE_WORLD = "0"


class Hang(NamedTuple):
    """What the dumps show. Without `ranks`, the message says why they do not tell."""

    message: str
    ranks: tuple[int, ...] = ()
    hosts: tuple[str, ...] = ()


class _Dump(NamedTuple):
    is_waiting: bool
    """Whether the rank had a collective that had not finished."""
    enqueued: dict[str, int]
    """How many collectives it had enqueued, in each group that other ranks can be compared in."""


class _PlainData(pickle.Unpickler):
    """A dump holds only plain data. Refusing every class keeps any other pickle from running."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def find_hang(config: ConfigContainer, logged: str, logs: Sequence[Path], hosts: Hosts) -> Hang:
    """Read the dumps in the folder that the job has `logged`."""
    folder, world = _local_folder(logged, logs), config.cluster.num_gpus
    files = _dump_files(folder, world)
    is_one_program = config.model.pipeline_model_parallel_size == 1
    dumps = {rank: dump for rank, path in files.items() if (dump := _read(path, is_one_program))}
    if not files:
        return _untold(f"there is no dump in {folder}")
    if 2 * len(dumps) < world:
        return _untold(
            f"only {len(dumps)} of {world} ranks left a dump in {folder} that can be read"
        )
    reasons = dict.fromkeys(sorted(set(range(world)) - files.keys()), "left no dump")
    if is_held_up := any(dump.is_waiting for dump in dumps.values()):
        idle = {rank for rank, dump in dumps.items() if not dump.is_waiting}
        for rank in idle & _furthest_behind(dumps) or idle:
            reasons[rank] = "had not entered the collective that others waited in"
    # A rank can be behind only because it waits for one of which nothing is known, or in a pipeline
    # for another stage.
    if not reasons and len(dumps) == world and (is_one_program or not is_held_up):
        reasons = dict.fromkeys(_furthest_behind(dumps), "had enqueued the fewest collectives")
    if not reasons and len(dumps) < world:
        return _untold(
            f"the dumps of {_named('rank', sorted(files.keys() - dumps))} cannot be read"
        )
    if not reasons:
        waited = " Every rank was in a collective, so suspect the network or a GPU."
        return _untold("no rank is behind the others", waited if is_held_up else "")
    if 2 * len(reasons) > world:
        return _untold(f"{len(reasons)} of {world} ranks may have")
    return _told(reasons, hosts)


def _untold(reason: str, more: str = "") -> Hang:
    return Hang(f"The flight recorder does not tell which rank hung: {reason}.{more}")


def _told(reasons: dict[int, str], hosts: Hosts) -> Hang:
    def hosts_of(ranks: list[int]) -> list[str]:
        return list(dict.fromkeys(filter(None, map(hosts.of_rank, ranks))))

    parts = []
    for reason in dict.fromkeys(reasons.values()):
        ranks = sorted(rank for rank in reasons if reasons[rank] == reason)
        place = f" on {_listed(hosts_of(ranks))}" if hosts_of(ranks) else ""
        parts.append(f"{_named('rank', ranks)}{place}, which {reason}")
    ranks = sorted(reasons)
    message = f"The flight recorder points to {', and to '.join(parts)}."
    return Hang(message, tuple(ranks), tuple(hosts_of(ranks)))


def _named(noun: str, items: Sequence[object]) -> str:
    return f"{noun}{'s' if len(items) > 1 else ''} {_listed(items)}"


def _listed(items: Sequence[object]) -> str:
    more = len(items) - _MOST_RANKS_LISTED
    return ", ".join(map(str, items[:_MOST_RANKS_LISTED])) + (f" and {more} more" * (more > 0))


def _local_folder(logged: str, logs: Sequence[Path]) -> Path:
    """Prefer the dumps beside the log: the job's folder may have been copied or mounted."""
    _, is_in_job_folder, attempt = logged.rpartition("/logs/flight/")
    beside = logs[-1].parent / "flight"
    return beside / attempt if is_in_job_folder and beside.is_dir() else Path(logged)


def _dump_files(folder: Path, world: int) -> dict[int, Path]:
    try:
        named = [(_DUMP_NAME.fullmatch(path.name), path) for path in sorted(folder.iterdir())]
        return {int(m[1]): path for m, path in named if m and int(m[1]) < world and path.is_file()}
    except OSError:
        return {}


def _read(path: Path, is_one_program: bool) -> _Dump | None:
    try:
        with path.open("rb") as file:
            data = _PlainData(io.BytesIO(file.read(_LARGEST_DUMP_BYTES))).load()
        return _summary(data, is_one_program)
    except Exception:  # A rank that is killed as it writes can leave anything.
        return None


def _summary(data: dict[str, Any], is_one_program: bool) -> _Dump:
    """`pg_status` has each rank's own numbers for its groups, and `entries` their shared names.

    The numbers compare only if every rank runs the same program, as it does without a pipeline.
    """
    is_waiting, enqueued = False, {}
    for number, status in data["pg_status"].items():
        last = int(status["last_enqueued_collective"])
        is_waiting |= last > max(0, int(status["last_completed_collective"]))
        if is_one_program:
            enqueued[str(number)] = last
    if not is_one_program:
        for entry in data.get("entries", ()):
            if not entry.get("is_p2p"):
                name = str(entry["process_group"][0])
                enqueued[name] = max(enqueued.get(name, 0), int(entry["collective_seq_id"]))
        if status := data["pg_status"].get(_WHOLE_WORLD):
            enqueued[_WHOLE_WORLD] = int(status["last_enqueued_collective"])
    return _Dump(is_waiting, enqueued)


def _furthest_behind(dumps: dict[int, _Dump]) -> set[int]:
    """Return the ranks that are behind in some group, and ahead in none."""
    groups: dict[str, dict[int, int]] = defaultdict(dict)
    for rank, dump in dumps.items():
        for name, count in dump.enqueued.items():
            groups[name][rank] = count
    behind, ahead = set[int](), set[int]()
    for counts in groups.values():
        fewest, most = min(counts.values()), max(counts.values())
        behind.update(rank for rank, count in counts.items() if count < most)
        ahead.update(rank for rank, count in counts.items() if count > fewest)
    return behind - ahead
