"""Wrapping the functions in a plugin's records, so that a failure names the plugin."""

import functools
from collections.abc import Callable
from typing import Any

from perf_recipes.errors import PluginError, blaming


def guarded(record: Any, plugin: str) -> Any:
    """Return a NamedTuple whose functions raise a PluginError when they fail.

    The record's `_answer_types` can say what type each function must return.
    """
    if not hasattr(record, "_asdict"):
        return record
    answer_types = getattr(record, "_answer_types", {})
    functions = {
        field: _guard(value, f"plugin {plugin}: {field} of {record.name}", answer_types.get(field))
        for field, value in record._asdict().items()
        if callable(value) and not isinstance(value, type)
    }
    return record._replace(**functions) if functions else record


def _guard(function: Callable[..., Any], name: str, answer_type: type | None) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with blaming(name):
            answer = function(*arguments, **keywords)
        if answer_type and not isinstance(answer, answer_type):
            raise PluginError(f"{name} gave {answer!r}, which is no {answer_type.__name__}")
        return answer

    return call
