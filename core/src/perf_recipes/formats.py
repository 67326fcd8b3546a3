"""YAML and JSON as plain data, within limits. Nothing in a document is ever run."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from perf_recipes.config.bare import MAX_DEPTH, Bare, infer
from perf_recipes.errors import InvalidValueError

MAX_VALUES = 50_000
_TOO_DEEP = f"nesting deeper than {MAX_DEPTH} is refused"


class _Number(Bare):
    """JSON has one kind of number, so 8.0 may be meant as a count, or as the text 8."""

    __slots__ = ()

    def __str__(self) -> str:
        return re.sub(r"\.0+$", "", self[:])


def parse_json(content: bytes) -> Any:
    try:
        data = json.loads(content, object_pairs_hook=_without_duplicates, parse_float=_Number)
    except RecursionError:
        raise InvalidValueError(_TOO_DEEP) from None
    except InvalidValueError:
        raise
    except ValueError as error:
        raise InvalidValueError(f"not valid JSON: {error}") from None
    count_values(data)
    return data


def parse_yaml(content: bytes) -> Any:
    """An unquoted scalar comes back as `Bare`: YAML's own guess would make text of 3e-4."""
    try:
        events = yaml.parse(content, Loader=yaml.CSafeLoader)
        documents = [
            _YamlBuilder(events).build(next(events), 0)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise InvalidValueError(f"not valid YAML: {cause}") from None
    documents = [document for document in documents if document != ""]
    if len(documents) > 1:
        raise InvalidValueError(f"it holds {len(documents)} YAML documents, not one")
    data = documents[0] if documents else None
    count_values(data)
    return data


def to_json(data: Any) -> str:
    """Return valid JSON, which has no NaN or Infinity. Only a number ends a line unquoted."""
    text = json.dumps(data, indent=2) + "\n"
    return re.sub(r"NaN(?=,?\n)", "null", re.sub(r"Infinity(?=,?\n)", "1e999", text))


def is_unicode(data: Any) -> bool:
    """Return whether data is free of stray bytes, which Python reads as lone surrogates."""
    return not re.search("[\ud800-\udfff]", json.dumps(data, ensure_ascii=False, default=str))


def to_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=1000)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if "\n" in text:
            style = "|"
        elif infer(text) != text:  # Without quotes, it would be read as a number or the like.
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


class _YamlBuilder:
    """Builds from parser events, so that a document is refused the moment it passes a limit."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Any] = {}
        self._values = 0

    def build(self, event: Any, depth: int) -> Any:
        line = f"line {event.start_mark.line + 1}"
        self._count(1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InvalidValueError(f"{line}: *{event.anchor} names no anchor; quote it")
            self._count(count_values(self._anchors[event.anchor]))
            return self._anchors[event.anchor]
        if event.tag not in (None, "tag:yaml.org,2002:str", "tag:yaml.org,2002:set"):
            raise InvalidValueError(f"{line}: the tag {event.tag} is refused")
        if isinstance(event, yaml.ScalarEvent):
            value: Any = event.value if event.style or event.tag else Bare(event.value)
        elif depth >= MAX_DEPTH:
            raise InvalidValueError(f"{line}: {_TOO_DEEP}")
        else:
            value = list(self._children(depth + 1))
            if isinstance(event, yaml.MappingStartEvent):
                keys_and_values = list(zip(value[::2], value[1::2], strict=True))
                value = _merge(_without_duplicates(keys_and_values))
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _children(self, depth: int) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self.build(event, depth)

    def _count(self, values: int) -> None:
        self._values += values
        _limit_values(self._values)


def _merge(mapping: dict[str, Any]) -> dict[str, Any]:
    """Resolve YAML's `<<` key."""
    sources = mapping.pop("<<", [])
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise InvalidValueError("<< must be given a mapping")
        mapping = source | mapping
    return mapping


def _without_duplicates(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise InvalidValueError("a key must be text")
        if key in mapping:
            raise InvalidValueError(f"duplicate key {key}")
        mapping[str(key)] = value
    return mapping


def count_values(data: Any) -> int:
    """Return how many values `data` holds. Refuses too many, and too deep a nesting."""
    level, total = [data], 1
    for _ in range(MAX_DEPTH + 1):
        collections = [item for item in level if isinstance(item, dict | list)]
        if not collections:
            return total
        total += sum(map(len, collections))
        _limit_values(total)
        level = [v for c in collections for v in (c.values() if isinstance(c, dict) else c)]
    raise InvalidValueError(_TOO_DEEP)


def _limit_values(count: int) -> None:
    if count > MAX_VALUES:
        raise InvalidValueError(f"more than {MAX_VALUES:,} values, aliases included, are refused")
