"""How rules are declared. A rule's docstring is its entry in the manual."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import attrs

from perf_recipes import ConfigContainer, Model
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Remedy, Severity
from perf_recipes_preflight.releases import NEWEST

ENGINE = str(NEWEST)


class Misfit(NamedTuple):
    """What a layout rule found, and the knobs among which `remedies` looks for a way out."""

    message: str
    knobs: str


class Finding:
    """What a config rule found, with the changes that each remove it."""

    def __init__(self, message: str, *remedies: Remedy, advice: str = "") -> None:
        self.message, self.remedies, self.advice = message, remedies, advice


LayoutTest = Callable[[Model, Layout], Misfit | None]
"""Reads only the model's architecture: every size and split comes from the Layout."""
ConfigTest = Callable[[ConfigContainer, Layout], Finding | None]
_Test = TypeVar("_Test", bound=Callable[..., Any])


@attrs.frozen
class Rule(Generic[_Test]):
    code: str
    severity: Severity
    test: _Test

    @property
    def summary(self) -> str:
        return " ".join((self.test.__doc__ or "").split())


LAYOUT_RULES: list[Rule[LayoutTest]] = []
CONFIG_RULES: list[Rule[ConfigTest]] = []


def layout_error(test: LayoutTest) -> LayoutTest:
    return _add(LAYOUT_RULES, "error", test)


def error(test: ConfigTest) -> ConfigTest:
    return _add(CONFIG_RULES, "error", test)


def warning(test: ConfigTest) -> ConfigTest:
    return _add(CONFIG_RULES, "warning", test)


def _add(rules: list[Rule[_Test]], severity: Severity, test: _Test) -> _Test:
    """The function's name is the rule's code, so renaming one breaks users' scripts."""
    rules.append(Rule(test.__name__.replace("_", "-"), severity, test))
    return test
