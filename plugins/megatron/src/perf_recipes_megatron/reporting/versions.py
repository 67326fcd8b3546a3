"""The versions of the software on an attempt's hosts."""

import functools
import re

import attrs

from perf_recipes_preflight import Problem

_PART = re.compile(r"([A-Za-z][A-Za-z ]{0,30}) (\d[\w.+!-]{0,60})")
_MOST_KINDS = 20
_MOST_HOSTS_NAMED = 3


@attrs.define
class Versions:
    _hosts: dict[str, dict[str, dict[str, None]]] = attrs.Factory(dict)
    """The hosts, in their order, by the name of the software and its version."""

    def add(self, host: str, text: str) -> None:
        """`text` is as a job logs it: `driver 580.65.06; CUDA 13.0`."""
        for name, version in _parsed(text):
            if name in self._hosts or len(self._hosts) < _MOST_KINDS:
                self._hosts.setdefault(name, {}).setdefault(version, {})[host] = None

    def by_name(self) -> dict[str, str]:
        """Return each version. Where hosts differ, all are listed, the commonest first."""
        return {name: ", ".join(self._commonest_first(name)) for name in self._hosts}

    def disagreement(self) -> Problem | None:
        differing = [
            f"{name} "
            + ", but ".join(
                f"{version} on {_few(list(hosts[version]))}"
                for version in self._commonest_first(name)
            )
            for name, hosts in self._hosts.items()
            if len(hosts) > 1
        ]
        if not differing:
            return None
        message = f"the hosts differ in their software: {'; '.join(differing)}."
        return Problem("warning", "versions-differ", message, "give all the same driver and image")

    def _commonest_first(self, name: str) -> list[str]:
        hosts = self._hosts[name]
        return sorted(hosts, key=lambda version: (-len(hosts[version]), version))


@functools.lru_cache(maxsize=16)  # Most hosts log the same text.
def _parsed(text: str) -> list[tuple[str, str]]:
    matches = (_PART.fullmatch(part.strip()) for part in text.split(";"))
    return [(match[1], match[2]) for match in matches if match]


def _few(hosts: list[str]) -> str:
    more = len(hosts) - _MOST_HOSTS_NAMED
    named = ", ".join(hosts[:_MOST_HOSTS_NAMED])
    return f"{named} and {more} more" if more > 0 else named
