"""How rules are declared. A rule's name is its code, and its docstring its entry in the manual."""

import types
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from perf_recipes import ConfigContainer, Model
from perf_recipes_preflight.engine.releases import NEWEST
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.problems import Problem, Remedy, Severity, describe_remedies

ENGINE = str(NEWEST)
"""The versions of Megatron Bridge and Megatron Core that the rules follow, in words."""


class Finding:
    """What a rule returns when a config breaks it: a message, and ways to fix the config.

    Each remedy is a change for `ConfigContainer.update`, and `advice` is a fix in words. A layout
    rule can leave the remedies to a search: `vary` names the Layout fields to try, or "split".
    """

    def __init__(
        self, message: str, *remedies: Remedy, advice: str = "", vary: Sequence[str] = ()
    ) -> None:
        self.message = message
        self.remedies = remedies
        self.advice = advice
        self.vary = vary


LayoutTest = Callable[[Model, Layout], Finding | None]
"""Takes only the architecture from the model. Parallel sizes and splits come from the Layout."""
ConfigTest = Callable[[ConfigContainer, Layout], Finding | None]


@attrs.frozen
class Rule:
    """One check of a config. Make one with the decorator `error`, `warning` or `layout_error`."""

    severity: Severity
    test: Callable[[Any, Layout], Finding | None]
    is_about_layout: bool = False

    @property
    def code(self) -> str:
        """The name of the rule's function, with hyphens."""
        return self.test.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        """The docstring of the rule's function, on one line."""
        return " ".join((self.test.__doc__ or "").split())

    @property
    def is_built_in(self) -> bool:
        """Whether the rule is preflight's own, and not a plugin's."""
        return self.test.__module__.startswith(f"{__package__}.")

    def __call__(self, subject: Any, layout: Layout) -> Finding | None:
        return self.test(subject, layout)

    def problem(self, finding: Finding) -> Problem:
        """Return a finding of this rule as the problem that `check` reports."""
        fixes = (describe_remedies(finding.remedies), finding.advice)
        fix = "; ".join(text for text in fixes if text)
        return Problem(self.severity, self.code, finding.message, fix, finding.remedies)


def layout_error(test: LayoutTest) -> Rule:
    """Make a rule of a function of `(model, layout)`. `plan` skips the layouts that it refuses."""
    return Rule("error", test, is_about_layout=True)


def error(test: ConfigTest) -> Rule:
    """Make a rule of a function of `(config, layout)`. What it finds stops the job."""
    return Rule("error", test)


def warning(test: ConfigTest) -> Rule:
    """Make a rule of a function of `(config, layout)`. What it finds lets the job run."""
    return Rule("warning", test)


def rules_in(*modules: types.ModuleType) -> list[Rule]:
    """Return the rules that these modules define, without those that they import."""
    return [
        rule
        for module in modules
        for rule in vars(module).values()
        if isinstance(rule, Rule) and rule.test.__module__ == module.__name__
    ]
