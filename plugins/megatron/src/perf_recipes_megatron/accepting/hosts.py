"""Lists of hosts as Slurm writes them, such as gb[001-018,020]."""

import collections
import itertools
import math
import re
from collections.abc import Iterable

from perf_recipes import RecipeError

_MOST_HOSTS = 100_000
_ENTRY = re.compile(r"(?:[^,\s\[\]]|\[[^\[\]]*\])+")
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)
_NUMBERED = re.compile(r"(.*?)(\d{1,9})", re.ASCII)


def is_host_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def expand_hosts(text: str) -> list[str]:
    """Return the names in a host list, in its order."""
    if _ENTRY.sub("", text).replace(",", "").strip():
        raise RecipeError(f"{text!r} is no list of nodes: its brackets do not match")
    hosts: list[str] = []
    for entry in _ENTRY.findall(text):
        # Splitting leaves the plain text at even places, and what was in brackets at odd ones.
        parts = re.split(r"\[(.*?)\]", entry)
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        if len(hosts) + math.prod(map(len, choices)) > _MOST_HOSTS:
            raise RecipeError(f"{text!r} has more than {_MOST_HOSTS:,} nodes")
        hosts += map("".join, itertools.product(*choices))
    for host in hosts:
        if not is_host_name(host):
            raise RecipeError(f"{host!r} is no name of a node; write a list such as gb[001-018]")
    return hosts


def compress_hosts(hosts: Iterable[str]) -> str:
    """Return the host list of these names, sorted."""
    plain, numbers = [], collections.defaultdict(list)
    for host in set(hosts):
        if match := _NUMBERED.fullmatch(host):
            numbers[match[1]].append(match[2])
        else:
            plain.append(host)
    entries = plain + [prefix + _ranges(digits) for prefix, digits in numbers.items()]
    return ",".join(sorted(entries))


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise RecipeError(f"[{ranges}] is no range of nodes; write one such as [001-018,020]")
        first, last = int(match[1]), int(match[2] or match[1])
        if len(numbers) + last - first >= _MOST_HOSTS:
            raise RecipeError(f"[{ranges}] has more than {_MOST_HOSTS:,} nodes")
        numbers += [str(number).zfill(len(match[1])) for number in range(first, last + 1)]
    return numbers


def _ranges(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda number: (len(number), number)):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return f"[{','.join(run[0] if len(run) == 1 else f'{run[0]}-{run[-1]}' for run in runs)}]"
