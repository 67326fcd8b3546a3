"""How rules are declared. A rule's name is its code, and its docstring its entry in the manual."""

import types
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from perf_recipes import ConfigContainer, Model
from perf_recipes_preflight.engine.releases import NEWEST
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Remedy, Severity

ENGINE = str(NEWEST)


class Finding:
    """What a rule found, with the changes that each remove it.

    A layout rule leaves those to a search. `vary` has the Layout fields to try, or "split".
    """

    def __init__(
        self, message: str, *remedies: Remedy, advice: str = "", vary: Sequence[str] = ()
    ) -> None:
        self.message, self.remedies, self.advice, self.vary = message, remedies, advice, vary


LayoutTest = Callable[[Model, Layout], Finding | None]
"""Reads only the model's architecture: every size and split comes from the Layout."""
ConfigTest = Callable[[ConfigContainer, Layout], Finding | None]


@attrs.frozen
class Rule:
    severity: Severity
    test: Callable[[Any, Layout], Finding | None]
    is_about_layout: bool = False

    @property
    def code(self) -> str:
        return self.test.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        return " ".join((self.test.__doc__ or "").split())

    def __call__(self, subject: Any, layout: Layout) -> Finding | None:
        return self.test(subject, layout)


def layout_error(test: LayoutTest) -> Rule:
    return Rule("error", test, is_about_layout=True)


def error(test: ConfigTest) -> Rule:
    return Rule("error", test)


def warning(test: ConfigTest) -> Rule:
    return Rule("warning", test)


def rules_in(*modules: types.ModuleType) -> list[Rule]:
    """The rules that these modules define."""
    return [
        rule
        for module in modules
        for rule in vars(module).values()
        if isinstance(rule, Rule) and rule.test.__module__ == module.__name__
    ]
