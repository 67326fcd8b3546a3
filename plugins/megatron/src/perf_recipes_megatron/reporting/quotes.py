"""A line of a log, with the rank and the host that it came from."""

import re
from typing import NamedTuple

import attrs

_QUOTED_CHARACTERS = 400
_MOST_HOSTS = 20_000
_MOST_SPANS = 72
_HOST = r"[A-Za-z][\w.-]{0,62}"
_NODE = r"\w[\w.-]{0,62}"  # Where Slurm's words show that it is a name, it may start with a digit.
# What NeMo-Run, `srun --label`, torchrun and PyTorch put before a line.
_PREFIX = re.compile(r"(?:\S{1,80}/\d{1,9} )? *(?:(\d{1,9}): )? *(?:\[[a-z]+\d{1,9}\]: *)*")
_RANKS = (
    re.compile(r"\[rank(\d{1,9})\]:"),
    re.compile(r": task (\d{1,9}): "),
    re.compile(r"\b[Rr]ank(?: =|:)? (\d{1,9})\b"),
)
_HOSTS = (
    re.compile(rf"Rank \d+, node ({_HOST}),"),
    re.compile(rf"({_HOST}):\d+:\d+ \[\d+\] "),
    re.compile(rf"srun: error: ({_NODE}): tasks? \d"),
    re.compile(rf"(?:Node failure on|failed on node) ({_NODE}(?:\[[\d,-]{{1,200}}\])?)"),
    re.compile(rf"({_HOST}) kernel: "),
)
# Slurm's `ON HOST CANCELLED` comes from the job's first node, whichever node is at fault.
_FROM_SLURM = (" CANCELLED AT ", "Node failure on", "failed on node")


class Quote(NamedTuple):
    text: str
    """The line, without its prefixes."""
    rank: int | None = None
    host: str | None = None
    task: int | None = None
    """The label that srun gave the line."""
    file_index: int = 0
    """Which file it is in. The order of lines in different files is not known."""

    @property
    def excerpt(self) -> str:
        is_long = len(self.text) > _QUOTED_CHARACTERS
        return f"{self.text[:_QUOTED_CHARACTERS]}..." if is_long else self.text

    def cited(self) -> str:
        """Return a sentence such as `Rank 5 on node2 logged: "..."`."""
        if self.rank is not None:
            speaker = f"Rank {self.rank}" + (f" on {self.host}" if self.host else "")
            verb = "ended with" if self.text.startswith("srun: ") else "logged"
            return f'{speaker} {verb}: "{self.excerpt}"'
        if self.host and self.host not in self.excerpt:
            return f'Node {self.host} logged: "{self.excerpt}"'
        return f'The log says: "{self.excerpt}"'


def quote(line: str) -> Quote:
    """Take a line apart. A rank in its prefix is preferred, since a library's may be a group's."""
    prefix = _PREFIX.match(line)
    assert prefix  # Every part of the pattern is optional.
    text = line[prefix.end() :].strip()
    host = next((match[1] for pattern in _HOSTS if (match := pattern.search(text))), None)
    if any(words in text for words in _FROM_SLURM):
        return Quote(text, host=host)
    task = int(prefix[1]) if prefix[1] else None
    in_prefix, of_srun, in_message = (
        int(match[1]) if (match := pattern.search(line)) else None for pattern in _RANKS
    )
    # Under torchrun, a task is a whole node.
    is_task_a_rank = "[default" not in prefix[0] and "local_rank" not in text
    ranks = (in_prefix, of_srun, task if is_task_a_rank else None, in_message)
    return Quote(text, next((rank for rank in ranks if rank is not None), None), host, task)


def _ranges(text: str) -> list[range]:
    spans = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", text)
    return [range(int(first), int(last or first) + 1) for first, last in spans]


@attrs.define
class Hosts:
    """Where the ranks and Slurm's tasks ran, as far as the log says."""

    _by_rank: dict[int, str] = attrs.Factory(dict)
    _by_tasks: dict[range, str] = attrs.Factory(dict)
    _nodes: dict[str, list[range]] = attrs.Factory(dict)
    """The ranks that each node has said that it has."""

    def add_node(self, host: str, ranks: str) -> bool:
        """`ranks` is such as `8-15`. Return whether there was room for the node."""
        if len(self._nodes) >= _MOST_HOSTS:
            return False
        known = self._nodes.setdefault(host, [])
        known += [span for span in _ranges(ranks) if span not in known][: _MOST_SPANS - len(known)]
        return True

    def names(self) -> tuple[str, ...]:
        """Return the nodes in the order of their ranks."""
        firsts = {host: [span.start for span in spans] for host, spans in self._nodes.items()}
        return tuple(sorted(firsts, key=lambda host: min(firsts[host], default=0)))

    def of_rank(self, rank: int) -> str | None:
        for host, spans in self._nodes.items():
            if any(rank in span for span in spans):
                return host
        return self._by_rank.get(rank)

    def add_rank(self, rank: int, host: str) -> None:
        if len(self._by_rank) < _MOST_HOSTS:
            self._by_rank[rank] = host

    def add_tasks(self, tasks: str, host: str) -> None:
        """`tasks` is as Slurm writes them, such as `0-3,5`."""
        for span in _ranges(tasks):
            if len(self._by_tasks) < _MOST_HOSTS:
                self._by_tasks[span] = host

    def located(self, line: Quote) -> Quote:
        """Return the line with its host, if another line gave that."""
        if line.host:
            return line
        if line.rank is not None and (host := self.of_rank(line.rank)):
            return line._replace(host=host)
        # It is torchrun that names the ranks' hosts, and its ranks are not Slurm's tasks.
        task = line.rank if line.task is None and not self._by_rank else line.task
        if task is None:
            return line
        hosts = (host for tasks, host in self._by_tasks.items() if task in tasks)
        return line._replace(host=next(hosts, None))
